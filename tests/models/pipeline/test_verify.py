import json

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks import peers, variants
from tests.models.conftest import engine_with
from virtface_models import Embedding
from virtface_models.errors import InvalidImage, InvalidRequest, ModelMismatch, NoFace
from virtface_models.labelled.bulk import each_result
from virtface_models.pipeline.same_picture import same_picture


def test_one_person_matches_and_two_do_not(engine, orl):
    same, different = engine.verify(orl(2), orl(2, 2), fmr=1e-2), engine.verify(orl(1), orl(10))
    assert (bool(same), same.match, bool(different), different.match) == (True, True, False, False)
    assert different.warnings == ()
    body = json.loads(json.dumps(different.to_json(), allow_nan=False))
    assert body["similarity"] < body["threshold"]
    assert body["model"] == engine.pack.id
    assert set(body["face_a"]) == {"box", "landmarks", "confidence", "quality", "faces_seen"}


def test_crops_and_embeddings_agree_with_opencv(sface, files):
    recognizer = peers.opencv_recognizer(sface.pack)
    for file in files[::8]:
        face = sface.face(file)
        theirs = recognizer.feature(np.ascontiguousarray(face.crop[..., ::-1]))[0]
        assert face.embedding @ theirs / np.linalg.norm(theirs) >= 0.998
        row = np.r_[np.zeros(4), np.ravel(face.landmarks), 1].astype(np.float32)
        their_crop = recognizer.alignCrop(cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR), row)
        assert np.abs(their_crop[..., ::-1].astype(int) - face.crop).mean() < 2


def test_a_stored_crop_gives_its_embedding_again(engine, orl):
    face = engine.face(orl(1))
    again = engine.face(face.crop, aligned=True)
    assert np.array_equal(again.crop, face.crop)
    assert np.array_equal(engine.embed_crops(face.crop[None])[0], face.embedding)
    assert np.array_equal(engine.face(face.crop[:, 8:104], aligned=True).crop[:, 8:104], face.crop[:, 8:104])
    assert engine.face(Image.fromarray(face.crop).resize((300, 300)), aligned=True).embedding @ face.embedding > 0.98
    assert engine.embed_crops(np.empty((0, 112, 112, 3), np.uint8)).shape == (0, engine.pack.dimension)
    with pytest.raises(InvalidRequest, match="square"):
        engine.face(face.crop[:60], aligned=True)
    with pytest.raises(InvalidRequest, match="uint8"):
        engine.embed_crops(face.crop[None] / 255)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_an_embedding_stands_in_for_a_photo(bundled, orl, scale):
    vector = bundled.face(orl(1)).embedding.astype(float) * scale
    result = bundled.verify(Embedding(vector.tolist(), bundled.pack.id), orl(1))
    assert (result.similarity, result.face_a) == (pytest.approx(1), None)


@pytest.mark.parametrize(
    ("vector", "words"),
    [
        ([0.0] * 128, "all zeros"),
        ([1.0] * 127 + [float("nan")], "not finite"),
        ([1.0] * 127 + [float("inf")], "not finite"),
        ([1.0] * 512, "512 numbers"),
        ([[1.0] * 128], "flat list"),
    ],
)
def test_a_bad_embedding_is_refused(bundled, orl, vector, words):
    with pytest.raises(InvalidRequest, match=f"embedding_b: .*{words}"):
        bundled.verify(orl(1), Embedding(vector, bundled.pack.id))


@pytest.mark.parametrize("vector", [["a"] * 128, [10**400] * 128])
def test_an_embedding_is_made_of_numbers(vector):
    with pytest.raises(InvalidRequest, match="flat list"):
        Embedding(vector, "m")


def test_an_error_names_its_field(bundled, orl):
    cases = [
        (Embedding([1.0] * 128, "another"), orl(1), ModelMismatch, "embedding_a"),
        (b"", orl(1), InvalidImage, "image_a"),
        (orl(1), Image.new("RGB", (99, 99)), NoFace, "image_b"),
    ]
    for a, b, error, field in cases:
        with pytest.raises(error, match=field) as raised:
            bundled.verify(a, b)
        assert raised.value.field == field


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda image: image.resize((22, 27), Image.Resampling.BOX), "pixels wide"),
        (lambda image: image.filter(ImageFilter.GaussianBlur(4)), "blurred"),
        (lambda image: ImageEnhance.Brightness(image).enhance(0.06), "too dark"),
        (lambda image: image.point(lambda value: 235 + value // 12), "washed out"),
    ],
)
def test_a_poor_face_is_unusable_and_says_why(bundled, orl, spoil, words):
    crop = Image.fromarray(bundled.face(orl(1)).crop)
    poor = spoil(crop)
    poor = poor.resize((18, 18)) if poor.width < 112 else poor
    assert bundled.face(crop, aligned=True).quality.warnings == ()
    result = bundled.verify(poor, orl(5), aligned_a=True)
    assert not result.face_a.quality.usable
    assert words in result.warnings[0]


def test_pose_follows_the_head(sface, files):
    turned = max(files[:24], key=lambda file: abs(sface.face(file).quality.yaw))
    image = variants.load(turned)
    quality, mirrored = (sface.face(i).quality for i in (image, image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)))
    assert abs(quality.yaw) > 15
    assert mirrored.yaw == pytest.approx(-quality.yaw, abs=10)
    assert sface.face(image.rotate(-90)).quality.roll == pytest.approx(quality.roll + 90, abs=10)


def test_copies_of_a_picture_are_told_from_other_photos_of_the_person(sface, files):
    random = np.random.default_rng(5)
    crops = [sface.face(file).crop for file in files[:40]]
    for number, (file, crop) in enumerate(zip(files, crops, strict=False)):
        copy = sface.face(variants.photographed_again(variants.load(file), random), face="center")
        assert same_picture(crop, copy.crop), number
        assert not any(same_picture(crop, other) for other in crops[number // 4 * 4 : number]), number
    assert not same_picture(np.zeros_like(crops[0]), crops[0])


def test_a_selfie_with_an_id_card(sface, files):
    owner, owner_again, stranger = (variants.load(files[number]) for number in (0, 1, 8))
    card = variants.id_card(owner)

    def selfie(holder, card_width):
        photo = variants.in_scene(holder.resize((600, 600)), (1400, 1100), (400, 0))
        photo.paste(card.resize((card_width, card_width * 540 // 856)).rotate(6), (60, 1100 - card_width * 540 // 856))
        return variants.save(photo)

    assert sface.face(card, strict=True).box.x < 290
    genuine = sface.verify(selfie(owner_again, 500), card)
    assert (genuine.match, genuine.same_picture, genuine.warnings) == (True, False, ())
    assert not sface.verify(selfie(stranger, 500), card)
    card_over_the_face = sface.verify(selfie(stranger, 1340), card)
    assert card_over_the_face.same_picture
    assert "very same picture" in card_over_the_face.warnings[0]


def test_many_threads_get_the_answers_of_one(engine, orl):
    images = [orl(person).resize((92 + 9 * person, 112 + 9 * person)) for person in range(1, 13)]
    alone = [engine.face(image) for image in images]
    together = [face for _, face in each_result(engine.face, images * 3, threads=6)]
    assert together == alone * 3
    assert np.array_equal([face.embedding for face in together], [face.embedding for face in alone * 3])


@pytest.mark.usefixtures("bundled")
def test_each_stage_is_reported(orl):
    stages = []
    engine_with(None, "virtface-s1", threads=1, on_stage=lambda *stage: stages.append(stage)).face(orl(1))
    assert [name for name, seconds in stages if seconds > 0] == ["decode", "detect", "align", "embed"]
