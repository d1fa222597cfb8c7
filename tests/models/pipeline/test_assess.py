from dataclasses import astuple
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from benchmarks import variants
from benchmarks.error_rates import damage
from virtface_models.detectors.detector import Sighting
from virtface_models.pipeline.assess import assess, measure_defects
from virtface_models.pipeline.compare import compare
from virtface_models.pipeline.decide import decide
from virtface_models.pipeline.pair_rule import judge


@pytest.fixture(scope="module")
def portraits(sface, files):
    """Six people whom nothing was fitted on, each as a photo with its face."""
    return [(variants.load(file), sface.face(file, face="center")) for file in files[-24::4]]


def codes(flagged):
    return {flag.code for flag in flagged.flags}


def verified(engine, a, b):
    return compare(a.embedding @ b.embedding, judge(engine.pack, decide(engine.pack), a.defects, b.defects), a, b)


@pytest.mark.parametrize(
    ("kind", "code"), [("grain", "blurred"), ("motion", "blurred"), ("enlarged", "blurred"), ("sunglasses", "covered")]
)
def test_poor_photos_of_strangers_do_not_match_and_say_why(sface, cases, kind, code):
    photos = (cases / f"strangers/{kind}-{side}.jpg" for side in "ab")
    result = sface.verify(*photos, face_a="center", face_b="center", fmr=1e-3)
    assert result.unraised.threshold < result.similarity < result.decision.threshold
    assert (result.match, result.to_json()["threshold"]) == (False, result.decision.threshold)
    assert code in codes(result.face_a.quality) & codes(result.face_b.quality)
    assert "both_poor" in codes(result)


def test_dogs_are_doubtful_and_do_not_match(sface, cases):
    result = sface.verify(cases / "strangers/dog-a.jpg", cases / "strangers/dog-b.jpg")
    assert (result.match, result.similarity > result.unraised.threshold) == (False, True)
    for face in (result.face_a, result.face_b):
        assert ("doubtful_face" in codes(face.quality), face.quality.usable) == (True, False)


@pytest.mark.parametrize(("number", "side"), [(1, 1), (2, 1), (3, -1), (4, 1)])
def test_a_side_view_is_turned_and_still_a_face(sface, cases, number, side):
    quality = sface.face(cases / f"faces/side-view-{number}.jpg", face="center").quality
    assert 55 < side * quality.yaw <= 90
    assert codes(quality) & {"turned", "doubtful_face"} == {"turned"}


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("Out of focus", "blurred"),
        ("Blur under noise", "blurred"),
        ("Motion, any direction", "blurred"),
        ("Enlarged six times", "blurred"),
        ("Heavy compression", "blurred"),
        ("Sunglasses", "covered"),
        ("Masks", "covered"),
        ("Brow cut off", "cut_off"),
        ("Chin cut off", "cut_off"),
    ],
)
def test_each_kind_of_damage_is_flagged_and_costs_nothing_against_a_good_photo(sface, portraits, kind, code):
    random, poor = np.random.default_rng(0), []
    for photo, face in portraits[:3]:
        damaged = damage.FITTED[kind](photo, np.array(face.landmarks) @ [1, 1j], random)
        poor.append(sface.face(damaged, face="center"))
        assert code in codes(poor[-1].quality) - codes(face.quality)
        assert verified(sface, poor[-1], face).decision == decide(sface.pack)
    assert not any(verified(sface, a, b) for a, b in combinations(poor, 2))


def test_cropped_hair_is_not_cut_off(sface, portraits):
    for photo, face in portraits:
        x, y, width, height = astuple(face.box)
        head = photo.crop((x - 0.1 * width, y, x + 1.1 * width, y + 1.05 * height))
        assert not codes(sface.face(head).quality) & {"cut_off", "doubtful_face"}


def test_strangers_in_squeezed_frames_do_not_match(sface, cases):
    assert sface.verify(cases / "cameras/half-width-a.jpg", cases / "cameras/half-width-b.jpg").similarity < 0.4


@pytest.mark.parametrize("size", [(125, 250), (250, 125)])
def test_a_squeezed_face_gets_its_shape_back_and_keeps_its_place(sface, portraits, size):
    pairs = [(sface.face(photo.resize(size), face="center"), face) for photo, face in portraits]
    assert np.median([squeezed.embedding @ face.embedding for squeezed, face in pairs]) > 0.85
    for squeezed, face in pairs:
        assert np.abs(squeezed.landmarks - np.multiply(face.landmarks, size) / 250).max() < 15


def test_what_is_sent_as_aligned_is_checked(sface, portraits):
    noise = np.random.default_rng(0).integers(0, 256, (2, 112, 112, 3), np.uint8)
    for picture in (*noise, portraits[0][0], portraits[1][0], Image.new("RGB", (112, 112), "grey")):
        face = sface.face(picture, aligned=True)
        assert ("not_aligned" in codes(face.quality), face.quality.usable) == (True, False)
        assert not verified(sface, face, face)
    assert sface.verify(noise[0], noise[0], aligned_a=True, aligned_b=True, threshold=0.9)


def test_a_real_crop_passes_as_aligned_and_gives_its_defects_again(sface, portraits):
    for _, face in portraits:
        assert "not_aligned" not in codes(sface.face(face.crop, aligned=True).quality)
        assert measure_defects(face.crop).to_bytes()[:5] == face.defects.to_bytes()[:5]


@pytest.mark.parametrize(("gain", "gamma"), [(0.35, 1), (0.6, 1.5), (1, 0.6)])
def test_a_face_is_not_doubted_for_its_tone(portraits, gain, gamma):
    for _, face in portraits:
        toned = Image.fromarray((255 * gain * (face.crop / 255) ** gamma).astype(np.uint8))
        unsure = Sighting(0j, 100, 100, tuple(complex(*point) for point in face.landmarks), 0.85)
        assert not assess(toned, unsure)[1].doubtful


def test_flags_reach_the_answer_and_name_no_option(bundled, orl):
    pair = Image.new("RGB", (240, 112))
    for left in (0, 140):
        pair.paste(orl(1), (left, 0))
    answer = bundled.verify(pair, orl(1)).to_json()
    assert {flag["code"] for flag in answer["flags"]} - {"alike"} == {"same_picture", "several_faces"}
    assert all(set(flag) == {"code", "detail"} and "image_a" not in flag["detail"] for flag in answer["flags"])
