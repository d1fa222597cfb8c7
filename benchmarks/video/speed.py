"""`virtface watch` on 1080p H.264 beside OpenCV with the same nets, and its memory over an hour of video."""

import argparse
import io
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np
import psutil
from PIL import Image

from benchmarks.peers import opencv_recognizer
from benchmarks.table import cpu_name
from virtface_models.options import PhotoOptions
from virtface_models.packs.catalog import YUNET, load_pack
from virtface_service.deployment import Deployment
from virtface_service.watching.video import Video
from virtface_service.watching.watcher import Watcher

_SECONDS, _FPS = 30, 5


def filmed(path: Path, frames: Iterable[Image.Image], size: tuple[int, int], rate: int, seconds: int) -> str:
    """With a sensor's grain, as a camera's main stream is coded, and repeated to that length."""
    grains = np.random.default_rng(0).integers(0, 5, (4, *size[::-1], 1), np.uint8)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", rate, {"preset": "veryfast", "bf": "0", "g": str(2 * rate)})
        (stream.width, stream.height), stream.bit_rate, packets = size, 2 * size[0] * size[1] * rate // 25, []
        for number, frame in enumerate(frames):
            pixels = np.minimum(np.asarray(frame.resize(size)), 251) + grains[number % 4]
            packets += stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24"))
        packets += stream.encode()
        for number in range(seconds * rate):
            like = packets[number % len(packets)]
            packet = av.Packet(bytes(like))
            packet.stream, packet.time_base, packet.is_keyframe = stream, like.time_base, like.is_keyframe
            packet.pts = packet.dts = number
            file.mux(packet)
    return str(path)


def watch(deployment: Deployment, path: str, fps: float, *, liveness: bool = False) -> Iterator[tuple[float, int]]:
    """The time of each frame, with the visits so far."""
    watcher = Watcher(deployment, "staff", PhotoOptions(search="quick", min_face=40, liveness=liveness), live=False)
    visits = 0
    for now, frame in Video(path, fps, threading.Event()).frames():
        visits += sum(event["event"] == "left" for event in watcher.see(now, frame))
        yield now, visits
    yield now, visits + sum(event["event"] == "left" for event in watcher.close())


def opencv(path: str) -> Callable[[], int]:
    """Converts only the frames that it looks at, detects at 480 pixels, and embeds each face."""
    recognizer = opencv_recognizer(load_pack("sface"))
    detector = cv2.FaceDetectorYN.create(str(YUNET.fetch()), "", (480, 270), 0.7)

    def run() -> int:
        video, number, embedded = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), 0, 0
        while video.grab():
            if number % (25 // _FPS) == 0:
                frame = video.retrieve()[1]
                faces = detector.detect(cv2.resize(frame, (480, 270)))[1]
                for face in () if faces is None else faces:
                    recognizer.feature(recognizer.alignCrop(frame, face * 4))
                    embedded += 1
            number += 1
        return embedded

    return run


def timed(title: str, work: Callable[[], object]) -> None:
    started = time.process_time()
    outcome = work()
    print(f"| {title} | {(time.process_time() - started) / _SECONDS:.0%} of a core | {outcome} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.video.speed", description=__doc__)
    parser.add_argument("clip", help="A few seconds of people, in 16:9.")
    parser.add_argument("--minutes", type=int, default=60, help="Of video, for the memory.")
    given = parser.parse_args()
    clip = [frame for _, frame in Video(given.clip, 12.5, threading.Event()).frames()]
    with tempfile.TemporaryDirectory() as name, Deployment(data_dir=Path(name), model="sface", threads=1) as deployment:
        folder, engine, embedded = Path(name), deployment.engine, []
        clip[-1].save(photo := io.BytesIO(), "PNG")
        deployment.galleries.put("staff", {})
        deployment.enroller.enroll("staff", "one", [photo.getvalue()], PhotoOptions(face="largest"))
        engine.faces(clip[-1], liveness=True)
        path = filmed(folder / "door.mp4", clip + clip[::-1], (1920, 1080), 25, _SECONDS)
        print(f"{cpu_name()}; {Path(path).stat().st_size * 8 / _SECONDS / 1e6:.1f} Mbit/s")

        def ours(liveness: bool) -> str:
            embedded.clear()
            *_, (_, visits) = watch(deployment, path, _FPS, liveness=liveness)
            return f"{sum(embedded)} faces embedded, {visits} visits"

        find, peer = engine.find, opencv(path)
        engine.find = lambda *arguments: embedded.append(len(faces := find(*arguments))) or faces
        timed("Decoding alone", lambda: sum(1 for _ in Video(path, _FPS, threading.Event()).frames()))
        timed("watch", lambda: ours(False))
        timed("watch --liveness", lambda: ours(True))
        timed("OpenCV", lambda: f"{peer()} faces embedded")
        engine.find = find
        if given.minutes:
            cycle = clip[::6] + [Image.new("RGB", clip[0].size, "grey")] * 13
            for now, visits in watch(
                deployment, filmed(folder / "hour.mp4", cycle, (480, 270), 2, 60 * given.minutes + 1), 2
            ):
                if now % 600 == 0 or now == 60:
                    print(
                        f"Minute {now / 60:.0f}: {psutil.Process().memory_info().rss / 1e6:.1f} MB, {visits} visits",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
