"""`virtface watch` against MediaMTX, a real RTSP server, on loopback."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import count

import av
import pytest

from tests.conftest import require
from tests.service.video.scenes import scene
from virtface_service.watching.video import Video

pytestmark = pytest.mark.slow
PASSWORD = "sesame-1234"


@pytest.fixture
def camera(tmp_path):
    """`with camera(frame)` starts the server and streams that frame. Leaving the block kills the server."""
    require(shutil.which("mediamtx"), "needs MediaMTX: micromamba create -c conda-forge -p FOLDER mediamtx")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    user = {"user": "door", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
    settings = {"rtspAddress": address, "rtspTransports": ["tcp"], "authInternalUsers": [user], "paths": {"door": {}}}
    (tmp_path / "rtsp.yml").write_text(json.dumps(settings | dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)))

    def publish(frame, live, done):
        while not done.wait(0.05):
            with suppress(av.FFmpegError), av.open(running.url, "w", "rtsp", {"rtsp_transport": "tcp"}) as stream:
                video = stream.add_stream("libx264", 10, {"preset": "ultrafast", "tune": "zerolatency", "g": "5"})
                video.width, video.height = frame.width, frame.height
                for frame.pts in count():
                    stream.mux(video.encode(frame))
                    live.set()
                    if done.wait(0.1):
                        return

    @contextmanager
    def running(picture):
        live, done = threading.Event(), threading.Event()
        publisher = threading.Thread(target=publish, args=(av.VideoFrame.from_image(picture), live, done))
        with subprocess.Popen(["mediamtx", "rtsp.yml"], cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
            publisher.start()
            try:
                assert live.wait(60)
                yield
            finally:
                server.kill()
                done.set()
                publisher.join()

    running.url = f"rtsp://door:{PASSWORD}@{address}/door"
    return running


def test_it_outlasts_the_server_and_a_dead_webhook_and_closes_visits_on_sigterm(camera, service, samples):
    def next_event():
        event = json.loads(watch.stdout.readline())
        return event["event"], event["match"]["person"], datetime.fromisoformat(event["start"])

    with socket.create_server(("127.0.0.1", 0)) as silent:
        hook = f"http://127.0.0.1:{silent.getsockname()[1]}/{PASSWORD}"
        command = [sys.executable, "-c", "from virtface_service.cli import main; main()", "watch", "staff", camera.url]
        command += ["--data-dir", service.data_dir, "--webhook", hook]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
            try:
                with camera(scene(samples, {"s1/3": 100})):
                    kind, person, start = next_event()
                    assert (kind, person) == ("arrived", "ada")
                    assert abs(datetime.now(UTC) - start) < timedelta(minutes=1)
                assert next_event() == ("left", "ada", start)
                with camera(scene(samples, {"s5/3": 100})):
                    assert next_event()[:2] == ("arrived", "bob")
                    watch.terminate()
                    assert next_event()[:2] == ("left", "bob")
                    output, notes = watch.communicate(timeout=60)
            finally:
                watch.kill()
    assert (watch.returncode, output, PASSWORD in notes) == (0, "", False)
    assert "The source is back." in notes
    assert "Dropped so far: 4." in notes


def test_a_wrong_password_is_told_and_a_slow_reader_skips_ahead(camera, service, samples, run_virtface):
    with camera(scene(samples, {})):
        status, _, notes = run_virtface(
            "watch", "staff", camera.url.replace("1234", "0"), "--data-dir", service.data_dir
        )
        assert (status, "Check its user and password" in notes, "sesame" in notes) == (2, True, False)
        stop = threading.Event()
        try:
            times = (now for now, frame in Video(camera.url, 10, stop).frames() if frame)
            first = next(times)
            time.sleep(3)
            assert next(times) > first + 0.9
        finally:
            stop.set()
