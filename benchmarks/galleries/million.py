"""One whole identification over HTTP among a million faces, with and without `where`, and the service's memory."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.search import BATCH, Spread, spread_for
from benchmarks.table import Options, Row, milliseconds
from tests.service.live import live_server
from tests.service.stored import fill_gallery
from virtface_models.labelled.folders import labelled_photos
from virtface_service.deployment import Deployment

SITES = 100


def rows(options: Options) -> Iterator[Row]:
    faces = BATCH if options.quick else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), spread_for(options), faces)
        yield from _identifying(Path(folder), faces, options.photos)


def fill(folder: Path, spread: Spread, faces: int) -> None:
    """Makes the gallery `large`, of people with one face each, and the empty gallery `small`."""
    rng = np.random.default_rng(1)
    with Deployment(data_dir=folder, model="sface") as deployment:
        for _ in range(0, faces, BATCH):
            vectors = spread.draw(rng, BATCH)
            fill_gallery(deployment, "large", vectors, metadata=lambda n: {"site": f"s{n % SITES}", "floor": n % 7})
        deployment.galleries.put("small", {})


def _identifying(folder: Path, faces: int, photos: Path) -> Iterator[Row]:
    """The server's CPU time from a photo's bytes to a name. Each real person's first photo is enrolled at one site."""
    labelled = [(person, path.read_bytes()) for person, path in labelled_photos(photos)]
    enrolled = dict(reversed(labelled))
    probes = [(person, photo) for person, photo in labelled if photo is not enrolled[person]][::3]
    launched = time.perf_counter()
    with (
        live_server(folder, "--model", "sface", "--threads", "1") as server,
        httpx.Client(base_url=f"{server.url}/v1/galleries", timeout=600, trust_env=False) as http,
    ):
        process, ready = psutil.Process(server.process.pid), time.perf_counter() - launched

        def identify(path: str, some: list[tuple[str, bytes]]) -> tuple[float, float]:
            """The seconds for each photo, and the share in which the right person is the match."""
            started = sum(process.cpu_times()[:2])
            answers = [http.post(path, content=photo).raise_for_status().json() for _, photo in some]
            named = [{face["match"]["person"] for face in answer["faces"] if face["match"]} for answer in answers]
            right = np.mean([person in found for (person, _), found in zip(some, named, strict=True)])
            return (sum(process.cpu_times()[:2]) - started) / len(some), float(right)

        for gallery in ("large", "small"):
            for person, photo in enrolled.items():
                form = {"files": {"image": photo}, "data": {"metadata": '{"site": "s0"}'}}
                http.post(f"/{gallery}/people/{person}/faces?face=center&force=true", **form).raise_for_status()
        paths = [
            f"/{each}face=center" for each in ("small/identify?", "large/identify?", "large/identify?where=site:s0&")
        ]
        first_filter, _ = identify(paths[2], probes[:1])
        small, large, filtered = np.median([[identify(path, probes) for path in paths] for _ in range(5)], axis=0)
        memory = [server.memory_mib(kind) * 2**20 / 1e6 for kind in ("VmRSS", "VmHWM")]
    yield Row(
        f"Identify a 250 px photo over HTTP among {faces:,} faces, `sface`",
        f"{milliseconds(large[0])}; {large[1]:.0%} named",
        f"among {len(enrolled)}: {milliseconds(small[0])}; {small[1]:.0%}",
        f"{large[0] / small[0]:.2f} of its time",
    )
    yield Row(
        f"The same with a `where` that keeps {1 / SITES:.0%}",
        f"{milliseconds(filtered[0])}; {filtered[1]:.0%} named",
        f"no filter: {milliseconds(large[0])}",
        f"{filtered[0] / large[0]:.2f} of its time",
    )
    yield Row("A process's first `where` on a key", milliseconds(first_filter))
    yield Row("That service's start, until it is ready", f"{ready:.1f} s")
    yield Row("That service's memory, and its peak", f"{memory[0]:.0f} MB, {memory[1]:.0f} MB")
