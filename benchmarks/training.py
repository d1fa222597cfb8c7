"""Training at scale: what loading costs of a step, memory at ten times the data, and a head of a million classes."""

import io
import resource
import shutil
import statistics
import struct
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.table import Options, Row, milliseconds, speed_row
from virtface_models.labelled.folders import labelled_photos
from virtface_training.backbones import build_backbone
from virtface_training.data.sources import open_faces
from virtface_training.data.split import Split
from virtface_training.heads import build_head
from virtface_training.recipes.reader import load_recipe
from virtface_training.step.batches import Batches
from virtface_training.step.classifier import Classifier
from virtface_training.step.learner import Learner
from virtface_training.step.optimizers import class_optimizer
from virtface_training.step.world import World

CPU = World(torch.device("cpu"))
PEOPLE = 200


def rows(options: Options) -> Iterator[Row]:
    torch.set_num_threads(1)
    faces, classes = (1_000, 50_000) if options.quick else (10_000, 1_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        results = []
        for count in (faces, 10 * faces):
            _write_records(Path(scratch) / "set", options.photos, count)
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                results.append(fresh.submit(_train, Path(scratch) / "set", 2 if options.quick else 8).result())
            shutil.rmtree(Path(scratch) / "set")
    (_, _, less), (loading, step, more) = results
    work = "Training: loading a batch of 256"
    share = loading / step
    yield Row(work, milliseconds(loading), f"its step: {milliseconds(step)}", f"{share:.1%}")
    work, ratio = f"Training: peak memory, {10 * faces:,} faces", more / less
    yield Row(work, f"{more:,.0f} MB", f"{faces:,} faces: {less:,.0f} MB", f"{ratio:.2f}×")
    work = f"Training: a step of a head of {classes:,} classes, a tenth sampled"
    yield speed_row(work, _head_step(classes, 0.1), "all classes", _head_step(classes, 1.0))
    work, (ours, sorting) = "Training: the host's time for a step's head of 2,000,000 classes", host_seconds(2_000_000)
    yield speed_row(work, ours, "drawing the classes on the host", sorting)


def _write_records(folder: Path, photos: Path, count: int) -> None:
    """A RecordIO set that repeats a few photos: what they show changes neither time nor memory."""
    images = []
    for _, path in labelled_photos(photos)[:50]:
        file = io.BytesIO()
        Image.open(path).convert("RGB").resize((112, 112)).save(file, "JPEG")
        images.append(file.getvalue())
    folder.mkdir()
    with (folder / "train.rec").open("wb") as records, (folder / "train.idx").open("w") as index:
        for key in range(count):
            record = struct.pack("<If16x", 0, key % PEOPLE) + images[key % len(images)]
            index.write(f"{key}\t{records.tell()}\n")
            records.write(struct.pack("<II", 0xCED7230A, len(record)) + record + bytes(-len(record) % 4))


def _train(source: Path, steps: int) -> tuple[float, float, float]:
    """Packs the set, loads every batch of an epoch and trains on the last. Gives CPU seconds, and the peak MB."""
    torch.set_num_threads(1)
    recipe = load_recipe("small", ["schedule.epochs=1", "schedule.first_source_epochs=0", "schedule.batch_size=256"])
    split = Split(
        [open_faces(source, size=recipe.backbone.size, cache_dir=source.parent / "cache", aligned=True)], recipe.data
    )
    batches = Batches(split, recipe.schedule, recipe.seed, CPU)
    learner = Learner(recipe, build_backbone(recipe.backbone), split.classes, CPU)
    started = time.process_time()
    (batch,) = deque(batches.starting_at(0), maxlen=1)
    loading = (time.process_time() - started) / batches.steps
    step = _median_seconds(lambda: learner.step(batch, 0, 0.1), steps)
    return loading, step, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _head_step(classes: int, sample_rate: float) -> float:
    """Loss, gradient and update of the `gpu` recipe's head, for 128 features of 128 dimensions."""
    recipe, random = load_recipe("gpu"), np.random.default_rng(0)
    classifier = Classifier(build_head(recipe.head), classes, 128, CPU, sharded=True, sample_rate=sample_rate)
    optimizer = class_optimizer(classifier.vectors, recipe.optimizer, sampled=sample_rate < 1)

    def step() -> None:
        optimizer.zero_grad()
        classifier.sample(labels := random.integers(classes, size=128))
        classifier(torch.randn(128, 128, requires_grad=True), labels).backward()
        classifier.collect_gradient()
        optimizer.step()

    return _median_seconds(step, 3)


class _WithoutTheDevice(TorchDispatchMode):
    """A clock that stops while `meta` works out a result's shape, which it does in Python where a GPU runs a kernel."""

    stopped = 0.0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        started = time.process_time()
        result = operation(*args, **(kwargs or {}))
        if getattr(result[0] if isinstance(result, tuple) else result, "is_meta", False):
            self.stopped += time.process_time() - started
        return result

    def now(self) -> float:
        return time.process_time() - self.stopped


def host_seconds(classes: int) -> tuple[float, float]:
    """What the CPU does for the `gpu` recipe's head while a device computes: here `meta`, which computes nothing."""
    recipe, random, world = load_recipe("gpu"), np.random.default_rng(0), World(torch.device("meta"))
    rate, labels = recipe.head.sample_rate, random.integers(classes, size=recipe.schedule.batch_size)
    with world.device:
        classifier = Classifier(build_head(recipe.head), classes, 512, world, sharded=True, sample_rate=rate)
        features = torch.empty(len(labels), 512, requires_grad=True)
    optimizer = class_optimizer(classifier.vectors, recipe.optimizer, sampled=True)

    def step() -> None:
        classifier.sample(labels)
        classifier(features, labels).backward()
        classifier.collect_gradient()
        optimizer.step()

    def draw() -> None:
        np.union1d(labels, random.choice(classes, round(classes * rate), replace=False, shuffle=False))

    with _WithoutTheDevice() as clock:
        return _median_seconds(step, 21, clock.now), _median_seconds(draw, 3)


def _median_seconds(work: Callable[[], object], rounds: int, now: Callable[[], float] = time.process_time) -> float:
    work()
    seconds = []
    for _ in range(rounds):
        started = now()
        work()
        seconds.append(now() - started)
    return statistics.median(seconds)
