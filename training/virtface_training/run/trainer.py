"""One training run, from the user's folders to a calibrated pack."""

import json
import math
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import torch

from virtface_models.cpus import available_cpus
from virtface_models.errors import InvalidRequest, Unavailable
from virtface_models.terminal import note, progress
from virtface_training.backbones.unfold import remeasure_statistics
from virtface_training.data.augment import as_images
from virtface_training.data.cache import FaceSet
from virtface_training.data.sources import open_faces
from virtface_training.data.split import Split
from virtface_training.recipes.settings import Recipe
from virtface_training.run.checkpoint import Checkpoint, read_checkpoint
from virtface_training.run.folder import RunFolder
from virtface_training.run.log import RunLog
from virtface_training.run.outcome import Outcome, conclude
from virtface_training.run.starting_model import starting_model
from virtface_training.run.validation import Validation, class_means
from virtface_training.step.batches import Batches
from virtface_training.step.learner import Learner
from virtface_training.step.optimizers import rate_factor
from virtface_training.step.world import World, join_world

_FACES_FOR_STATISTICS = 1024


def train(
    recipe: Recipe, data: Sequence[Path], out: Path, *, init: str | None = None, resume: bool = False
) -> Outcome | None:
    """With `resume`, `recipe` must be the run's own but for what may change. Only the leader gets an outcome."""
    folder = RunFolder(out)
    with join_world(recipe.run.device) as world:
        if recipe.run.threads or world.size == 1:
            torch.set_num_threads(recipe.run.threads or min(torch.get_num_threads(), available_cpus()))
        try:
            return Trainer(recipe, data, folder, world, init, resume).run()
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
                raise
            raise Unavailable(
                f"Training ran out of memory, and any checkpoint is whole. Repeat the command with --resume --set "
                f"schedule.accumulate={2 * recipe.schedule.accumulate}, which takes each batch in more passes. Class "
                "vectors that do not fit by themselves need head.sharded=true and more GPUs."
            ) from error
        finally:
            folder.lock.release()


class Trainer:
    """Every process of a run makes one. The leader alone measures, logs and writes."""

    def __init__(
        self, recipe: Recipe, data: Sequence[Path], folder: RunFolder, world: World, init: str | None, resume: bool
    ) -> None:
        saved = read_checkpoint(folder.path) if world.on_leader(lambda: folder.claim(resume=resume)) else None
        self.folder, self.world, self.resumed, self.fine_tunes = folder, world, saved is not None, init is not None
        self.recipe, self.start = starting_model(recipe, init, saved)
        if world.size > 1:  # The leader fills the cache, and the others then find it full.
            world.on_leader(lambda: len(self._open_sources(data, tell=True)))
        known = None if self.start.known_people is None else self.start.known_people.numpy()
        self.split = Split(self._open_sources(data, tell=world.size == 1), self.recipe.data, known)
        if saved is not None and saved.data != self.split.fingerprint:
            raise InvalidRequest(
                f"These are not the faces that {folder.path} began with. Give the same --data in the same order, "
                f"or start a new run from it with --init {folder.path}."
            )
        if saved is None and self.recipe.backbone.unfold:
            faces = np.random.default_rng(0).permutation(self.split.training)[:_FACES_FOR_STATISTICS]
            remeasure_statistics(self.start.backbone, as_images(torch.from_numpy(self.split.read(faces))))
        self.batches = Batches(self.split, self.recipe.schedule, self.recipe.seed, world)
        self.learner = Learner(self.recipe, self.start.backbone, self.split.classes, world)
        self.validation = Validation(self.learner, self.split, self.recipe.data.pair_sets if world.leads else ())
        self.step, self.before = (saved.step, saved.before) if saved else (0, None)
        if saved is not None:
            self.learner.load_state(saved.learner)

    def run(self) -> Outcome | None:
        folder, steps = self.folder, self.batches.steps
        if self.world.leads:
            for line in (*self.split.describe(), self.learner.describe()):
                note(line)
        if not self.resumed:
            self._begin()
        elif self.step == steps:
            if folder.has_exported(steps, self.recipe.pack):
                return Outcome.finished_earlier(folder, steps) if self.world.leads else None
            self._save()  # The export reads the `pack.*` keys from the checkpoint.
        interrupted = self._take_steps()
        if not self.world.leads:
            return None
        if interrupted:
            return Outcome(self.step, steps, [f"Stopped and saved at step {self.step:,}. Add --resume to go on."])
        return conclude(folder, self.learner, self.split, self.validation, steps)

    def _open_sources(self, data: Sequence[Path], *, tell: bool) -> list[FaceSet]:
        recipe, folder = self.recipe, self.folder
        cache = Path(recipe.run.cache).expanduser() if recipe.run.cache else folder.cache
        sources = []
        for path in data:
            with progress(f"Reading {path.name}") as advance:
                size, aligned = recipe.backbone.size, recipe.data.aligned
                sources.append(open_faces(path, size=size, cache_dir=cache, aligned=aligned, progress=advance))
        skipped = [{"file": str(name), "reason": reason} for source in sources for name, reason in source.skipped]
        if skipped and tell:
            folder.skipped.write_text("".join(json.dumps(row) + "\n" for row in skipped))
            note(f"Skipped {len(skipped):,} files; {folder.skipped} says which and why.")
        return sources

    def _begin(self) -> None:
        """Measures the starting model, and saves step 0."""
        if self.fine_tunes:
            self.before = self.world.on_leader(lambda: self.validation.embeddings(mirror=self.start.mirror))
        if self.recipe.head.start == "means":
            self.learner.classifier.load_state_dict({"vectors": class_means(self.learner, self.split)})
        crops, labels, data = self.validation.crops, self.validation.labels, self.split.fingerprint
        self.world.on_leader(lambda: np.savez(self.folder.held_out, crops=crops, labels=labels, data=data))
        self._save()

    def _take_steps(self) -> bool:
        """Until the last step, the time limit or a signal, which it says. The step in hand is always saved."""
        recipe, batches, world = self.recipe, self.batches, self.world
        interrupted, saved_at = False, time.monotonic()
        deadline = saved_at + 60 * (recipe.run.minutes or math.inf)
        with ExitStack() as stack:
            signals: list[int] = []
            for number in (signal.SIGINT, signal.SIGTERM):  # They are only noted, so that the step in hand is saved.
                stack.callback(signal.signal, number, signal.signal(number, lambda caught, _: signals.append(caught)))
            log = stack.enter_context(closing(RunLog(self.folder.path, self.step, batches))) if world.leads else None
            for batch in stack.enter_context(closing(batches.starting_at(self.step))):
                factor = rate_factor(self.step, batches.steps, recipe.schedule)
                loss = self.learner.step(batch, self.step, factor)
                self.step += 1
                now = time.monotonic()
                due = now - saved_at >= recipe.run.checkpoint_seconds
                interrupted, late, due = world.any_of(bool(signals), now >= deadline, due)
                last = interrupted or late or self.step == batches.steps
                if log is not None:
                    log.losses.append(loss)
                    if self.step % recipe.run.log_steps == 0 or last:
                        log.add_progress(self.step, recipe.optimizer.rate * factor, deadline)
                if batches.epochs_done(self.step) > batches.epochs_done(self.step - 1):
                    # Through on_leader, the others wait for it without a GPU collective timing out.
                    world.on_leader(lambda: log.add_epoch(self.step, self.validation.figures()) if log else None)
                if due or last:
                    self._save()
                    saved_at = time.monotonic()
                if last:
                    break
        return interrupted

    def _save(self) -> None:
        checkpoint = Checkpoint(
            recipe=self.recipe,
            graph=self.start.graph,
            backbone=self.learner.backbone.state_dict(),
            learner=self.learner.state(),
            step=self.step,
            data=self.split.fingerprint,
            before=self.before,
            known_people=torch.from_numpy(self.split.known_people),
            inherited_licence=self.start.licence,
            starting_manifest=self.start.manifest,
        )
        self.world.on_leader(lambda: checkpoint.write(self.folder.checkpoint))
