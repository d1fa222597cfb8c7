"""The CPU time that `virtface serve` takes for a whole request on one core, against OpenCV with no server at all."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

from benchmarks import frames, peers
from benchmarks.cores import on_cores, usable_cores
from benchmarks.load import post_json, send_all, upload
from benchmarks.table import Options, Row, milliseconds, speed_row
from tests.service.live import Server, live_server
from virtface_models.labelled.folders import labelled_photos, photo_files
from virtface_service.deployment import Deployment
from virtface_service.galleries.enrolment.enroller import Terms

_QUICK = "search=quick&min_face=80"
_IDENTIFY = "/v1/galleries/staff/identify"
_HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
_TURN = 60


def rows(options: Options) -> Iterator[Row]:
    photos = [path.read_bytes() for path in photo_files([options.photos])]
    empty, filled = frames.empty_and_filled(photos[::15])
    small = ("250 px photo", "face=dominant", photos, 160, 1)
    works = {
        "sface": (
            small,
            (f"Empty 1080p frame, `{_QUICK}`", _QUICK, empty, 480, 4),
            (f"1080p frame with one face, `{_QUICK}`", _QUICK, filled, 480, 4),
            ("Empty 1080p frame, default search", "", empty, 640, 2),
        ),
        "virtface-s2": (small,),
    }
    rounds = 1 if options.quick else 6
    with on_cores(usable_cores()[:1]), tempfile.TemporaryDirectory() as folder:
        for model, kinds in works.items():
            with live_server(Path(folder, model), "--model", model) as server:
                for work, query, files, side, reduced in kinds:
                    turns = _turns(server, f"/v1/embeddings?{query}", peers.opencv(side, reduced), files)
                    ours, peer = np.mean(list(islice(turns, 1, 1 + rounds)), axis=0)  # the first warms up
                    yield speed_row(f"{work}, {model}, over HTTP", ours, f"OpenCV, detecting at {side} px", peer)
        yield from _identifying(Path(folder, "staff"), options.photos, rounds)


def _identifying(folder: Path, photos: Path, rounds: int) -> Iterator[Row]:
    """Each person's first photo is enrolled, and their others are looked for."""
    labelled = [(person, path.read_bytes()) for person, path in labelled_photos(photos)]
    enrolled = dict(reversed(labelled))
    probes = [photo for person, photo in labelled if photo is not enrolled[person]]
    with Deployment(data_dir=folder, model="virtface-s2", threads=1) as deployment:
        engine = deployment.engine
        deployment.galleries.put("staff", {})
        for person, photo in enrolled.items():
            deployment.enroller.enroll("staff", person, [photo], terms=Terms(force=True))
        vectors = [{"embedding": engine.face(photo).embedding.tolist(), "model": engine.pack.id} for photo in probes]
        ready, work = [post_json(_IDENTIFY, vector) for vector in vectors], f"among {len(enrolled)} people"
        with live_server(folder, "--model", "virtface-s2") as server:
            served, bare = np.mean(list(islice(_turns(server, _IDENTIFY, engine.faces, probes), 1, 1 + rounds)), axis=0)
            turns = [(_served(server, ready * 5), _served(server, [_HEALTH] * 3000)) for _ in range(1 + rounds)]
    ratio = f"{served / bare:.2f} of its time"
    yield Row(
        f"Identify a 250 px photo {work}, virtface-s2", milliseconds(served), f"engine: {milliseconds(bare)}", ratio
    )
    served, bare = np.mean(turns[1:], axis=0)
    ratio = f"{served / bare:.1f} of its time"
    yield Row(f"Identify an embedding {work}", f"{served * 1000:.2f} ms", f"/healthz: {bare * 1000:.2f} ms", ratio)


def _turns(server: Server, path: str, peer: peers.Pipeline, files: Sequence[bytes]) -> Iterator[tuple[float, float]]:
    """The seconds that each side takes for a photo."""
    photos = cycle(files)
    while True:
        batch = list(islice(photos, _TURN))
        served, started = _served(server, [upload(path, file) for file in batch]), time.process_time()
        for file in batch:
            peer(file)
        yield served, (time.process_time() - started) / _TURN


def _served(server: Server, requests: Sequence[bytes]) -> float:
    """The server's CPU seconds for each."""
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    send_all(server.url, requests, clients=1)
    return float(sum(process.cpu_times()[:2]) - before) / len(requests)
