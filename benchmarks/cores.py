"""Two cores against one, beside two separate processes, which show what the machine itself allows.

Run by itself, it measures `virtface serve --workers` over HTTP, or with --faces the memory that each worker costs.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.load import send_all, upload
from benchmarks.table import HEADER, Options, Row, cpu_name
from tests.service.live import live_server
from tests.service.stored import fill_gallery
from virtface_models import FaceEngine
from virtface_models.labelled.bulk import each_result
from virtface_models.labelled.folders import labelled_photos
from virtface_service.deployment import Deployment

_CLIENTS_A_CORE, _PHOTOS_A_CORE = 8, 48


def rows(options: Options) -> Iterator[Row]:
    files = [path.read_bytes() for _, path in labelled_photos(options.photos)]
    if len(usable_cores()) < 2:
        yield Row("Two cores against one", "needs two cores")
        return
    yield from scaling_rows("sface", files[:40], 5 if options.quick else 15)
    yield from http_scaling_rows("sface", files, 1 if options.quick else 25)


def scaling_rows(model: str, files: Sequence[bytes], rounds: int) -> Iterator[Row]:
    """The three take short turns, so that a shared machine's slow spells fall on all of them."""
    first, second = usable_cores()[:2]
    with ExitStack() as stack:

        def worker(*cores: int) -> tuple[ProcessPoolExecutor, int]:
            # OpenVINO keeps to the cores that its process was allowed at the start.
            with on_cores(cores):
                process = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
                process.submit(_photos_per_second, model, files, len(cores)).result()
            return process, len(cores)

        def rate(*workers: tuple[ProcessPoolExecutor, int]) -> float:
            jobs = [process.submit(_photos_per_second, model, files * cores, cores) for process, cores in workers]
            return sum(job.result() for job in jobs)

        alone, both = (worker(first), worker(second)), worker(first, second)
        turns = [(rate(alone[number % 2]), rate(both), rate(*alone)) for number in range(rounds)]
    one, threads, processes = map(statistics.mean, zip(*turns, strict=True))
    peer, gain = f"one core: {one:.0f} photos/s", threads / one
    work = f"Two cores against one, {model}"
    yield Row(work, f"{threads:.0f} photos/s", peer, f"{gain:.2f}×")
    yield Row("The same, as two separate processes", f"{processes:.0f} photos/s", peer, f"{processes / one:.2f}×")


def http_scaling_rows(model: str, files: Sequence[bytes], seconds: float) -> Iterator[Row]:
    """Short turns again. Each service's clients run on that service's cores, so they cost one core as much as two."""
    cores = usable_cores()[:2]
    with ExitStack() as stack:

        def service(cores: list[int], *flags: object) -> tuple[str, list[int]]:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            with on_cores(cores):
                return stack.enter_context(live_server(folder, "--model", model, *flags)).url, cores

        def load(url: str, cores: list[int]) -> float:
            requests = [upload("/v1/embeddings", file) for file in islice(cycle(files), _PHOTOS_A_CORE)] * len(cores)
            with on_cores(cores):
                started = time.perf_counter()
                send_all(url, requests, clients=_CLIENTS_A_CORE * len(cores))
                return len(requests) / (time.perf_counter() - started)

        def turn() -> tuple[float, float, float, float]:
            one = statistics.mean(load(*each) for each in alone)
            return one, load(*workers), load(*threads), sum(clients.map(lambda each: load(*each), alone))

        alone = [service([core]) for core in cores]
        workers, threads = service(cores, "--workers", 2), service(cores)
        clients = stack.enter_context(ThreadPoolExecutor(2))
        turn()  # warms up
        end = time.monotonic() + seconds
        turns = [turn()]
        while time.monotonic() < end:
            turns.append(turn())
    one, *rates = np.median(turns, axis=0)
    gains = np.median([np.divide(others, one) for one, *others in turns], axis=0)
    works = (
        f"Two cores against one, over HTTP with `--workers 2`, {model}",
        "The same, as one process with two threads",
        "The same, as two separate services",
    )
    for work, rate, gain in zip(works, rates, gains, strict=True):
        yield Row(work, f"{rate:.0f} photos/s", f"one core: {one:.0f} photos/s", f"{gain:.2f}×")


def memory_rows(model: str, files: Sequence[bytes], faces: int) -> Iterator[Row]:
    """Proportional set sizes, which count a shared page once, after every worker has identified some photos."""
    for size in (0, faces):
        with tempfile.TemporaryDirectory() as folder:
            with Deployment(data_dir=Path(folder), model=model) as deployment:
                vectors = np.random.default_rng(0).standard_normal((size, deployment.engine.pack.dimension), np.float32)
                fill_gallery(deployment, "crowd", vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
            held = []
            for workers in (1, 2, 3):
                with live_server(folder, "--model", model, "--workers", workers, "--threads", workers) as server:
                    requests = [upload("/v1/galleries/crowd/identify", file) for file in files[: 8 * workers]]
                    send_all(server.url, requests, clients=_CLIENTS_A_CORE * workers)
                    parent = server.processes()[0]
                    held.append(sum(each.memory_full_info().pss for each in (parent, *parent.children())) / 1e6)
        yield Row(f"Memory with 1, 2 and 3 workers, {size:,} faces, {model}", ", ".join(f"{mb:.0f} MB" for mb in held))


@cache
def _engine(model: str, cores: int) -> FaceEngine:
    return FaceEngine(model, threads=cores)


def _photos_per_second(model: str, files: Sequence[bytes], cores: int) -> float:
    engine = _engine(model, cores)
    started = time.perf_counter()
    list(each_result(engine.face, files, threads=cores))
    return len(files) / (time.perf_counter() - started)


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


@contextmanager
def on_cores(cores: Sequence[int]) -> Iterator[None]:
    """Holds for this thread and for the threads and processes that it starts, where the system can pin at all."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cores", description=__doc__)
    parser.add_argument("photos", type=Path, help="Folder of <person>/<photo>, 250 px JPEG files.")
    parser.add_argument("--model", default="sface")
    parser.add_argument("--seconds", type=float, default=25, help="How long to go on taking turns.")
    parser.add_argument("--faces", type=int, help="Measure memory instead, with a gallery of this many faces.")
    arguments = parser.parse_args()
    model, files = arguments.model, [path.read_bytes() for _, path in labelled_photos(arguments.photos)]
    print(f"{cpu_name()}\n\n{HEADER}", flush=True)
    faces = arguments.faces
    for row in memory_rows(model, files, faces) if faces else http_scaling_rows(model, files, arguments.seconds):
        print(row.markdown(), flush=True)


if __name__ == "__main__":
    main()
