"""From a file's bytes to one embedding, against the peers on one core."""

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks import frames, peers, variants
from benchmarks.cores import on_cores, usable_cores
from benchmarks.table import Options, Row, milliseconds, speed_row
from virtface_models import FaceEngine
from virtface_models.labelled.folders import photo_files
from virtface_models.packs.catalog import ALL_BUNDLED
from virtface_models.pipeline.assess import assess
from virtface_models.pipeline.liveness import missing_weights

_SMALL = "250 px photo to embedding"


def rows(options: Options) -> Iterator[Row]:
    files = [path.read_bytes() for path in photo_files([options.photos])[: 12 if options.quick else 120]]
    rounds = 1 if options.quick else 3
    with on_cores(usable_cores()[:1]):
        sface = FaceEngine("sface", threads=1)
        quantized = FaceEngine(options.quantized, threads=1) if options.quantized else None
        yield from _small_photos(sface, quantized, files, rounds)
        yield from _embedding_alone(sface, files, rounds)
        yield from _frames(sface, files[::15], rounds)
        yield from _checks(sface, files[::3], rounds)
        large = [_twelve_megapixels(file) for file in files[::24]]
        seconds = seconds_each({"ours": sface.face, "OpenCV": peers.opencv(500, reduced=8)}, large, rounds)
        work = f"12 MP JPEG of {statistics.mean(map(len, large)) / 1e6:.1f} MB to embedding, sface"
        yield speed_row(work, seconds["ours"], "OpenCV, detecting at 500 px", seconds["OpenCV"])


def _small_photos(
    sface: FaceEngine, quantized: FaceEngine | None, files: Sequence[bytes], rounds: int
) -> Iterator[Row]:
    pipelines = {
        "sface": sface.face,
        **{name: FaceEngine(name, threads=1).face for name in ALL_BUNDLED},
        "OpenCV": peers.opencv(160),
        "OpenCV at 250": peers.opencv(250),
    }
    if quantized:
        pipelines["int8"] = quantized.face
    if find_spec("yuface"):
        with mock.patch("virtface_models.engine.detector_file", return_value=None):
            pipelines["yuface"] = FaceEngine("virtface-s1", threads=1).face
    seconds = seconds_each(pipelines, files, rounds)
    ours, peer = seconds["sface"], ("OpenCV, detecting at 160 px", seconds["OpenCV"])
    yield speed_row(f"{_SMALL}, sface ({sface.runtime})", ours, *peer)
    yield speed_row("The same", ours, "OpenCV, detecting at 250 px as we do", seconds["OpenCV at 250"])
    if dlib := peers.dlib():
        seconds_of = seconds_each({"ours": sface.face, "dlib": dlib}, files[::4], 1)
        yield speed_row("The same, a quarter of the photos", seconds_of["ours"], "face_recognition", seconds_of["dlib"])
    if quantized:
        yield speed_row(f"{_SMALL}, sface quantised to int8", seconds["int8"], *peer)
    for name in ALL_BUNDLED:
        yield speed_row(f"{_SMALL}, {name} with the YuNet file", seconds[name], *peer)
    if "yuface" in seconds:
        yield speed_row(f"{_SMALL}, virtface-s1 with yuface", seconds["yuface"], *peer)


def _frames(sface: FaceEngine, files: Sequence[bytes], rounds: int) -> Iterator[Row]:
    empty, filled = frames.empty_and_filled(files)
    quick = {"ours": partial(sface.faces, search="quick", min_face=80), "480": peers.opencv(480, reduced=4)}
    thorough = {"ours": sface.faces, "640": peers.opencv(640, reduced=2), "960": peers.opencv(960, reduced=2)}
    for search, pipelines in (("`search=quick&min_face=80`", quick), ("default search", thorough)):
        for content, batch in (("Empty 1080p frame", empty), ("1080p frame with one face", filled)):
            seconds = seconds_each(pipelines, batch, rounds)
            ours = seconds.pop("ours")
            for work, (side, peer) in zip((f"{content}, {search}", "The same"), seconds.items(), strict=False):
                yield speed_row(work, ours, f"OpenCV, detecting at {side} px", peer)


def _checks(sface: FaceEngine, files: Sequence[bytes], rounds: int) -> Iterator[Row]:
    """Each within a whole photo's way, where the other networks have pushed it out of the CPU's caches."""
    spent = []

    def timed(crop: Any, face: Any, _reading: Any, **options: Any) -> object:
        started = time.thread_time()
        result = assess(crop, face, **options)  # It reads the crop again, so that the net counts.
        spent.append(time.thread_time() - started)
        return result

    with mock.patch("virtface_models.engine.assess", timed):
        seconds_each({"plain": sface.face}, files, rounds)
    yield Row("The quality assessment of one face", f"{statistics.median(spent) * 1000:.2f} ms")
    if not missing_weights():
        seconds = seconds_each({"plain": sface.face, "live": partial(sface.face, liveness=True)}, files, rounds)
        yield Row("The liveness check of one face", milliseconds(seconds["live"] - seconds["plain"]))


def _embedding_alone(sface: FaceEngine, files: Sequence[bytes], rounds: int) -> Iterator[Row]:
    crops = {file: sface.face(file).crop[None] for file in files}

    def embed(engine: FaceEngine, file: bytes) -> object:
        return engine.embed_crops(crops[file])

    engines = {"sface": sface} | {name: FaceEngine(name, threads=1) for name in ALL_BUNDLED}
    seconds = seconds_each({name: partial(embed, engine) for name, engine in engines.items()}, files, rounds)
    for name in ALL_BUNDLED:
        yield speed_row(f"Aligned crop to embedding, {name}", seconds[name], "our sface", seconds["sface"])


def seconds_each(pipelines: Mapping[str, peers.Pipeline], files: Sequence[bytes], rounds: int) -> dict[str, float]:
    """CPU time for a photo: the mean over the photos, of the median round. Pipelines take turns, 20 photos each."""
    totals = {name: [0.0] * rounds for name in pipelines}
    for number in range(rounds):
        for start in range(0, len(files), 20):
            for name, pipeline in pipelines.items():
                pipeline(files[start])  # back into the CPU's caches
                started = time.process_time()
                for file in files[start : start + 20]:
                    pipeline(file)
                totals[name][number] += time.process_time() - started
    return {name: statistics.median(times) / len(files) for name, times in totals.items()}


def _twelve_megapixels(file: bytes) -> bytes:
    """With a sensor's grain: without it the file would be a fifth of a camera's, and flatter reduced-scale decoding."""
    grain = np.random.default_rng(0).normal(0, 4, (500, 500, 1)).astype(np.int16)
    pixels = np.asarray(variants.enlarged(variants.load(file), (4000, 3000))) + np.tile(grain, (6, 8, 1))
    return variants.save(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), quality=92)
