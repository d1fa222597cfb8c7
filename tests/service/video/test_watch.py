"""`virtface watch` on files."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from PIL import Image, ImageOps

from tests.conftest import SHARED, require
from tests.service.api.conftest import png
from tests.service.video.scenes import scene, write_clip
from virtface_models.options import PhotoOptions
from virtface_service.watching.video import Video
from virtface_service.watching.watcher import Watcher

ADA, BOB, STRANGER, NOBODY = {"s1/3": 100}, {"s5/3": 100}, {"s14/1": 100}, {}


@pytest.fixture
def watch(service, run_virtface):
    def run(source, *flags):
        status, output, notes = run_virtface("watch", "staff", source, "--data-dir", service.data_dir, *flags)
        return status, [json.loads(line) for line in output.splitlines()], notes

    return run


@pytest.fixture
def clip(samples, tmp_path):
    return lambda *frames: write_clip(tmp_path / "clip.mp4", [scene(samples, each) for each in frames])


@pytest.fixture
def watcher(service):
    return Watcher(service.deployment, "staff", PhotoOptions(search="quick"), live=False, fpir=1e-5)


def name(event):
    return event["match"] and event["match"]["person"]


def visits(events):
    """Checks that each has one `arrived` and then one `left`."""
    left = sorted((event for event in events if event["event"] == "left"), key=lambda event: event["start"])
    for last in left:
        own = [(event["event"], event["start"]) for event in events if event["visit"] == last["visit"]]
        assert own == [("arrived", last["start"]), ("left", last["start"])]
    assert len(events) == 2 * len(left)
    return left


def shown(watcher, frame, start, count):
    return [event for n in range(count) for event in watcher.see(start + n / 5, frame)]


def test_each_visit_is_reported_once_though_people_turn_away_and_replace_each_other(watch, clip):
    frames = [ADA] * 4 + [NOBODY] * 10 + [{"s1/7": 100}] * 4 + [STRANGER] * 5 + [NOBODY] * 22 + [ADA] * 3
    status, events, notes = watch(clip(*frames))
    assert (status, notes) == (0, "")
    found = [(name(event), event["start"], event["end"]) for event in visits(events)]
    assert found == [("ada", 0, 3.4), (None, 3.6, 4.4), ("ada", 9, 9.4)]
    assert set(events[0]) == {"event", "visit", "start", "match", "similarity", "threshold", "flags", "frames"}


def test_a_person_is_named_at_once_and_only_needed_frames_are_embedded(watcher, service, samples):
    frame = scene(samples, ADA)
    assert [name(event) for event in shown(watcher, frame, 0, 3)] == ["ada"]
    assert shown(watcher, frame, 0.6, 7) == []
    engine, kept = service.deployment.engine, []
    find = engine.find
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "find", lambda *given: kept.append(faces := find(*given)) or faces)
        assert shown(watcher, frame, 2, 9) == []
    assert sum(map(len, kept)) == 3


def test_the_looks_at_a_stranger_share_the_rate(watcher, service, samples):
    matcher, asked = service.deployment.matcher, []
    identify = matcher.identify
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matcher, "identify", lambda *a, **k: asked.append(answer := identify(*a, **k)) or answer)
        events = [event for n in range(20) for event in watcher.see(n, scene(samples, {"s14/1": 100 + n}))]
        assert [name(event) for event in events] == [None]
        assert [event["event"] for event in watcher.close()] == ["left"]
    rates = {answer.false_match_rate for answer in asked}
    assert len(rates) > 1
    assert sum(rates) < identify("staff", png(scene(samples, STRANGER)), fpir=1e-5).false_match_rate


def test_enrolments_deletions_and_settings_count_at_once(watcher, service, samples):
    deployment, frame = service.deployment, scene(samples, {"s1/3": 10, "s14/1": 200})
    events = shown(watcher, frame, 0, 3)
    deployment.people.delete("staff", "ada")
    deployment.enroller.enroll("staff", "cy", [png(scene(samples, STRANGER))])
    events += watcher.see(10, None)
    assert (name(events[0]), {name(event) for event in visits(events)}) == ("ada", {None, "cy"})

    events = shown(watcher, frame, 20, 3)
    deployment.galleries.put("staff", {"require_liveness": True})
    events += shown(watcher, scene(samples, STRANGER).crop((104, 50, 188, 144)), 21, 3)
    last = visits([*events, *watcher.close()])[-1]
    assert (last["start"], name(last), "not_live" in [flag["code"] for flag in last["flags"]]) == (21, None, True)


@pytest.mark.parametrize("turn", [0, 90, 180, -90])
def test_rotation_tags_and_oblong_pixels_are_applied(samples, tmp_path, turn):
    upright = scene(samples, {"s1/3": 20})
    stored = upright.rotate(-turn, expand=True)
    squeezed = stored.resize((stored.width // 2, stored.height))
    path = write_clip(tmp_path / "a:b.mp4", [squeezed], rotation=turn, pixel_aspect=2)
    ((_, frame),) = Video(str(path), 5, threading.Event()).frames()
    assert frame.size == upright.size
    assert list(frame.resize((8, 4)).tobytes()) == pytest.approx(list(upright.resize((8, 4)).tobytes()), abs=6)


@pytest.mark.parametrize(
    ("source", "flags", "said"),
    [
        ("absent.mp4", [], "No such file"),
        (__file__, [], "cannot be read"),
        ("rtsp:/ada:secret@camera", [], "cannot be read"),
        ("ftp://ada:secret@127.0.0.1/a", [], "must begin with"),
        ("absent.mp4", ["--fpir", "2"], "fpir"),
        ("absent.mp4", ["--webhook", "secret"], "--webhook"),
    ],
)
def test_a_wrong_source_or_option_ends_in_a_sentence(watch, source, flags, said):
    status, events, notes = watch(source, *flags)
    assert (status, events, said in notes, "secret" in notes, notes.count("\n")) == (2, [], True, False, 1)


def test_a_webhook_is_retried_and_what_it_refuses_is_counted(watch, clip, caplog):
    statuses, received = [503, 204, 400], []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response_only(statuses.pop(0))
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            _, events, _ = watch(clip(*[BOB] * 3), "--webhook", f"http://127.0.0.1:{server.server_port}/secret")
        finally:
            server.shutdown()
    assert received == [events[0], *events]
    assert "(status 400). Dropped so far: 1." in caplog.text


@pytest.mark.slow
def test_each_real_clip_gives_one_visit_for_each_person(service):
    require((SHARED / "cases/video").is_dir(), "needs the clips in ../shared/cases")
    counts = {}
    for path in (SHARED / "cases/video").iterdir():
        watcher = Watcher(service.deployment, "staff", PhotoOptions(search="quick", min_face=40), live=False)
        events = [event for each in Video(str(path), 5, threading.Event()).frames() for event in watcher.see(*each)]
        counts[path.stem] = len(visits([*events, *watcher.close()]))
    assert counts == dict.fromkeys(counts, 1) | {"three-walk-up": 3}


@pytest.mark.slow
def test_a_print_is_a_visit_without_a_name_even_beside_a_live_face(watch, service, tmp_path):
    folder = SHARED / "cases/liveness"
    require(folder.is_dir(), "needs the frames in ../shared/cases")
    both = Image.new("RGB", (960, 640))
    for left, person in ((0, "live"), (480, "attack-1")):
        service.deployment.enroller.enroll("staff", person, [(folder / f"{person}.jpg").read_bytes()])
        both.paste(ImageOps.exif_transpose(Image.open(folder / f"{person}.jpg")).resize((480, 640)), (left, 0))
    path = write_clip(tmp_path / "door.mp4", [both] * 4)
    assert {name(event) for event in visits(watch(path)[1])} == {"live", "attack-1"}
    found = {name(event): [flag["code"] for flag in event["flags"]] for event in visits(watch(path, "--liveness")[1])}
    assert (set(found), "not_live" in found[None]) == ({"live", None}, True)
