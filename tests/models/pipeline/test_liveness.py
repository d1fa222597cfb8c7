"""The liveness step, on the three frames that Minivision publishes with its nets."""

import io
import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.conftest import SHARED, require
from virtface_models import Box, Embedding, FaceEngine, Limits
from virtface_models.errors import InvalidRequest, NotFound, NotLive, Unavailable
from virtface_models.evaluation.liveness import Verdict, frame_rate, measure_liveness
from virtface_models.packs.hub import HubFile
from virtface_models.pipeline.decode import open_photo
from virtface_models.pipeline.liveness import LIVENESS_FILES, LivenessCheck, missing_weights, patches

FRAMES = SHARED / "cases/liveness"
LIVE, PRINT, SCREEN = (FRAMES / f"{name}.jpg" for name in ("live", "attack-1", "attack-2"))
BLANK = Image.new("RGB", (64, 64))

pytestmark = pytest.mark.usefixtures("with_sface")


@pytest.fixture(scope="module", autouse=True)
def _frames():
    require(FRAMES.is_dir(), "needs the frames in ../shared/cases")


def opened(source):
    return open_photo(source, Limits())


@pytest.mark.parametrize(("frame", "live"), [(LIVE, True), (PRINT, False), (SCREEN, False)], ids=["live", "1", "2"])
def test_the_published_frames_are_judged_rightly_with_either_detector(sface, bundled, frame, live):
    for engine in (sface, bundled):
        face = engine.face(frame, liveness=True)
        found = face.liveness
        assert (found.live, bool(found), found.score >= 0.5) == (live, live, live)
        assert face.to_json()["liveness"] == {"live": live, "score": found.score, "threshold": 0.5, "detail": None}


def test_scores_agree_with_the_published_code():
    """These came from Silent-Face-Anti-Spoofing's own cropper and PyTorch weights. Most are far from 0 and 1."""
    check = LivenessCheck(0.5, device="cpu", threads=1)
    for frame, box, published in [
        (LIVE, (122, 115, 169, 239), 0.9999),
        (PRINT, (192, 114, 183, 240), 0.1547),
        (PRINT, (0, 0, 120, 150), 0.3570),
        (PRINT, (330, 480, 150, 160), 0.6532),
        (SCREEN, (142, 224, 213, 285), 0.0023),
        (SCREEN, (200, 200, 90, 110), 0.7650),
    ]:
        with opened(frame) as photo:
            assert check.score(photo, Box(*box)) == pytest.approx(published, abs=0.03)


def test_a_box_is_grown_shifted_inside_the_frame_and_sampled_as_by_opencv():
    pixels = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
    with opened(pixels) as photo:
        near, far = patches(photo, Box(10, 200, 100, 110))
    for patch, region in ((near, pixels[106:404, :271]), (far, pixels[35:476, :401])):
        assert np.abs(patch.astype(int) - cv2.resize(region, (80, 80))).max() <= 1


@pytest.mark.parametrize(("frame", "live"), [(LIVE, True), (SCREEN, False)], ids=["live", "attack"])
def test_a_frame_on_its_side_or_from_a_finer_camera_is_judged_alike(sface, frame, live):
    image = Image.open(frame)
    upright = sface.face(image, liveness=True).liveness
    for other in (image.rotate(90, expand=True), image.rotate(270, expand=True), image.resize((1920, 2560))):
        found = sface.face(other, liveness=True).liveness
        assert (found.live, found.score) == (live, pytest.approx(upright.score, abs=0.1))


def test_an_attack_matches_nobody_whatever_the_threshold(sface):
    assert sface.verify(SCREEN, SCREEN).match
    for side in ("a", "b"):
        result = sface.verify(SCREEN, SCREEN, threshold=-1, **{f"liveness_{side}": True})
        assert not result.match
        assert "not_live" in [flag.code for flag in result.flags]
        assert any(warning.startswith(f"image_{side}: ") for warning in result.warnings)


def test_only_the_side_that_is_asked_for_is_checked(sface):
    result = sface.verify(SCREEN, LIVE, threshold=-1, liveness_b=True)
    assert (result.match, result.face_a.liveness, result.face_b.liveness.live) == (True, None, True)
    assert "liveness" not in result.face_a.to_json()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda frame: frame.resize((72, 96)), "pixels wide"),
        (lambda frame: frame.point(lambda level: level // 7), "dark"),
        (lambda frame: frame.filter(ImageFilter.GaussianBlur(12)), "blurred"),
        (lambda frame: frame.crop((112, 100, 302, 370)), "too little around the face"),
    ],
    ids=["small", "dark", "blurred", "tight"],
)
def test_a_face_that_cannot_be_judged_says_why_and_does_not_match(sface, change, reason):
    result = sface.verify(change(Image.open(LIVE)), LIVE, threshold=-1, liveness_a=True)
    found = result.face_a.liveness
    assert (found.live, found.score, result.match) == (None, None, False)
    assert reason in found.detail
    assert found.detail in [flag.detail for flag in result.flags if flag.code == "not_live"]


def test_neither_an_aligned_crop_nor_an_embedding_gets_round_it(sface):
    face = sface.face(LIVE)
    assert not sface.verify(face.crop, LIVE, threshold=-1, aligned_a=True, liveness_a=True).match
    for embedding in (face.embedding, Embedding(face.embedding.tolist(), sface.pack.id)):
        with pytest.raises(NotLive) as refused:
            sface.verify(LIVE, embedding, liveness_b=True)
        assert refused.value.field == "embedding_b"


def test_each_face_of_a_frame_is_judged_by_itself(sface):
    frame = Image.new("RGB", (960, 640))
    frame.paste(Image.open(LIVE))
    frame.paste(Image.open(SCREEN), (480, 0))
    faces = sorted(sface.faces(frame, liveness=True), key=lambda face: face.box.x)
    assert [face.liveness.live for face in faces] == [True, False]


def test_the_threshold_is_a_setting_and_the_stage_is_timed():
    stages = []
    engine = FaceEngine("virtface-s1", threads=1, liveness_threshold=0.001, on_stage=lambda s, _: stages.append(s))
    engine.face(PRINT)
    assert "liveness" not in stages
    found = engine.face(PRINT, liveness=True).liveness
    assert (found.live, found.threshold, stages.count("liveness")) == (True, 0.001, 1)


@pytest.mark.parametrize("threshold", [0, 1, -1, float("nan"), "0.5", None, True])
def test_a_threshold_that_would_decide_nothing_is_refused(threshold):
    with pytest.raises(InvalidRequest, match="above 0 and below 1"):
        FaceEngine("virtface-s1", liveness_threshold=threshold)


def test_without_whole_weights_a_check_fails_and_all_else_works(weights_dir, tmp_path, monkeypatch):
    engine = FaceEngine("virtface-s1", threads=1)
    monkeypatch.setenv("VIRTFACE_WEIGHTS_DIR", str(tmp_path))
    fetched, fetch = [], HubFile.fetch
    monkeypatch.setattr(HubFile, "fetch", lambda file, **how: fetched.append(file.name) or fetch(file, **how))
    assert engine.verify(LIVE, LIVE).match
    assert fetched == []

    for source in (LIVE, BLANK):
        with pytest.raises(Unavailable, match="models pull liveness"):
            engine.faces(source, liveness=True)
    assert len(fetched) == 1, "a hub that has just failed is not asked again"
    with pytest.raises(Unavailable):
        measure_liveness(engine, FRAMES, shutil.copytree(FRAMES, tmp_path / "attacks"))

    for file in LIVENESS_FILES:
        shutil.copyfile(weights_dir / LIVENESS_FILES[0].name, tmp_path / file.name)
    assert "SHA-256" in missing_weights()
    for check in (engine._liveness, LivenessCheck(0.5, device="cpu", threads=1)):
        with pytest.raises(Unavailable):
            check.load()

    shutil.copyfile(weights_dir / LIVENESS_FILES[1].name, tmp_path / LIVENESS_FILES[1].name)
    assert missing_weights() is None
    assert engine.face(LIVE, liveness=True).liveness.live


def test_both_error_rates_are_measured_and_the_worst_kind_of_attack_counts(sface, tmp_path):
    BLANK.save(blank := io.BytesIO(), "PNG")
    live, attack, blank = LIVE.read_bytes(), SCREEN.read_bytes(), blank.getvalue()
    for folder, frames in {
        "live": [live, live, attack, blank, b"no photo"],
        "attacks/print": [attack, blank],
        "attacks/mask/monday": [attack, live],
    }.items():
        (tmp_path / folder).mkdir(parents=True)
        for number, frame in enumerate(frames):
            (tmp_path / folder / f"{number}.jpg").write_bytes(frame)
    rates = measure_liveness(sface, tmp_path / "live", tmp_path / "attacks")
    body = json.loads(json.dumps(rates.to_json(), allow_nan=False))
    assert [body["bpcer"][name] for name in ("rate", "errors", "frames", "unjudged")] == [0.5, 2, 4, 1]
    assert {kind: rate["rate"] for kind, rate in body["apcer_by_kind"].items()} == {"print": 0, "mask": 0.5}
    assert body["apcer"] == body["apcer_by_kind"]["mask"]
    assert [row["path"] for row in body["skipped"]] == [str(tmp_path / "live/4.jpg")]
    assert "APCER, attacks passed (of the worst kind): 50.00%" in "\n".join(rates.lines())

    (tmp_path / "empty").mkdir()
    for wrong, error in (("empty", InvalidRequest), ("", InvalidRequest), ("absent", NotFound)):
        with pytest.raises(error):
            measure_liveness(sface, tmp_path / "attacks/print", tmp_path / wrong)


def test_an_interval_is_wilsons_and_widens_where_errors_come_from_one_recording(tmp_path):
    def rate(folder_of):
        return frame_rate([Verdict(tmp_path / f"{folder_of(n)}/{n}", n < 10) for n in range(100)], live=False)

    spread, bunched = rate(lambda n: n % 10), rate(lambda n: n // 10)
    assert (spread.rate, spread.low, spread.high) == pytest.approx((0.1, 0.0552, 0.1744), abs=1e-4)
    assert (bunched.rate, bunched.low, bunched.high) == pytest.approx((0.1, 0, 0.3))
