import os

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks import frames, variants
from benchmarks.error_rates import damage
from benchmarks.robustness import Trial
from tests.models.conftest import engine_with
from virtface_models import Limits
from virtface_models.detectors.yunet import YuNet
from virtface_models.errors import InvalidRequest, MultipleFaces, NoFace, TooLarge
from virtface_models.pipeline.decode import open_photo

# The full size of these checks is `python -m benchmarks robustness`.
_SLOW = ("small face in 12 MP", "panorama", "48 MP portrait")
_FRAMINGS = [name for name in list(variants.LOSSY)[10:] if name not in _SLOW]


def trial_of(engine, files):
    return Trial(engine, [str(number // 4) for number in range(len(files))], files)


def scene(size, *placed):
    canvas = Image.new("RGB", size, (90, 100, 110))
    for image, scale, corner in placed:
        canvas.paste(image.resize((round(image.width * scale), round(image.height * scale))), corner)
    return canvas


@pytest.fixture(scope="module")
def trial(sface, files):
    return trial_of(sface, files)


@pytest.mark.parametrize("name", _FRAMINGS)
@pytest.mark.slow
def test_a_turned_or_tight_photo_keeps_its_matches(trial, name):
    assert trial.matches_kept(variants.LOSSY[name]) >= 0.97


@pytest.mark.parametrize("name", _SLOW)
def test_a_large_photo_keeps_its_matches(sface, files, name):
    assert trial_of(sface, files[:2]).matches_kept(variants.LOSSY[name]) == 1


def test_a_profile_is_found_upside_down_beside_clearer_faces(sface, files):
    assert sface.face(variants.LOSSY["turned 180°"](files[4])).embedding @ sface.face(files[4]).embedding >= 0.8


def test_a_portrait_under_an_id_cards_lines_is_found_where_it_lies(sface, files):
    for file in files[::6]:
        box = sface.face(variants.save(variants.lined_id_card(variants.load(file)))).box
        assert abs(complex(box.x + box.width / 2, box.y + box.height / 2) - (160 + 300j)) < 30


def test_a_jpeg_decoded_small_gives_the_embedding_of_its_full_pixels(sface, files):
    for file in files[:12:4]:
        jpeg = variants.oriented(variants.enlarged(variants.load(file), (1503, 2001)), 6, "JPEG")
        upright = ImageOps.exif_transpose(variants.load(jpeg))
        assert sface.face(jpeg).embedding @ sface.face(upright).embedding >= 0.99


def test_every_sample_face_is_found_alone_upright_and_usable(engine, samples):
    paths = sorted(samples.glob("*/*.png"))[:: 1 if os.environ.get("VIRTFACE_TEST_LONG") else 5]
    for path in paths:
        quality = engine.face(path, face="only").quality
        assert quality.usable, path
        assert abs(quality.roll) < 30, path


@pytest.mark.slow
def test_face_free_pictures_give_no_face(engine):
    crops = list(variants.face_free_crops(15 if engine.detector == "yunet" else 3, seed=3))
    found = [name for name, crop in crops if engine.faces(crop)]
    assert len(found) <= len(crops) / 100, found


@pytest.mark.parametrize("size", [(16, 16), (16, 9000), (700, 17)])
def test_an_odd_shape_has_no_face(engine, size):
    assert engine.faces(variants.save(Image.new("RGB", size, "tan"))) == []


@pytest.mark.parametrize("quarters", range(4))
@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_coordinates_are_in_the_photo_as_shown(engine, orl, quarters, orientation):
    upright = scene((1301, 903), (orl(1), 3, (900, 120)))
    expected = [complex(*point) * 3 + 900 + 120j for point in engine.face(orl(1)).landmarks]
    shown = upright
    for _ in range(quarters):
        expected = [(point - shown.width) * -1j for point in expected]
        shown = shown.transpose(Image.Transpose.ROTATE_90)
    face = engine.face(variants.oriented(shown, orientation, "JPEG"))
    assert np.abs([complex(*point) for point in face.landmarks] - np.array(expected)).max() < 0.1 * face.quality.size
    assert all(0 < x - face.box.x < face.box.width and 0 < y - face.box.y < face.box.height for x, y in face.landmarks)
    assert (face.box.height > face.box.width) == (quarters % 2 == 0)


@pytest.mark.parametrize("scale", [0.5, 1.5])
def test_a_group_of_fifty_is_found_whole_and_largest_first(engine, orl, scale):
    corners = [(80 + 230 * (n % 10), 400 + 200 * (n // 10)) for n in range(50)]
    people = [orl(n % 40 + 1, n // 40 + 1) for n in range(50)]
    faces = engine.faces(scene((2400, 1600), *((p, scale, c) for p, c in zip(people, corners, strict=True))))
    assert sorted((round((f.box.y - 400) / 200), round((f.box.x - 80) / 230)) for f in faces) == [
        divmod(n, 10) for n in range(50)
    ]
    areas = [face.box.width * face.box.height for face in faces]
    assert areas == pytest.approx(sorted(areas, reverse=True), rel=0.01)


@pytest.mark.parametrize(("name", "count"), [("thirteen-faces", 13), ("one-sideways", 2)])
def test_a_clear_face_hides_no_other(sface, cases, name, count):
    photo = cases / f"crowds/{name}.jpg"
    assert len(sface.faces(photo)) == len(sface.faces(photo, min_face=20)) == count
    with pytest.raises(MultipleFaces, match=f"{count} faces"):
        sface.face(photo, face="only")


@pytest.mark.parametrize(
    ("name", "plain"), [("hdr-pq.heic", "hdr-pq-as-sdr.webp"), ("film-in-trailer.jpg", "film-in-trailer-without.jpg")]
)
def test_a_cameras_file_gives_the_face_of_a_plain_one(sface, cases, name, plain):
    assert sface.verify(cases / "cameras" / name, cases / "cameras" / plain).similarity > 0.95


def test_a_sister_does_not_match(sface, cases):
    sisters = [face.crop for face in sface.faces(cases / "crowds/sisters.jpg")]
    assert [sface.verify(cases / "crowds/one-sister.webp", crop, aligned_b=True).match for crop in sisters] == [
        True,
        False,
    ]


def test_the_only_face_is_refused_beside_one_that_is_upside_down_in_a_small_photo(sface, orl):
    with pytest.raises(MultipleFaces):
        sface.face(scene((250, 150), (orl(1), 1, (15, 20)), (orl(2).rotate(180), 1, (140, 20))), face="only")


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.63, 0.24])
def test_all_of_a_dense_crowd_is_found(sface, files, scale):
    heads = [variants.load(file).crop((50, 30, 200, 220)) for file in files]
    rows = ((head, scale, (60 + n % 20 * 110, 200 + n // 20 * 130)) for n, head in enumerate(heads))
    boxes = [face.box for face in sface.faces(variants.save(scene((4000, 3000), *rows)))]
    assert len({((box.x + box.width / 2 - 60) // 110, (box.y + box.height / 2 - 200) // 130) for box in boxes}) == len(
        heads
    )


def test_a_masked_face_that_fills_the_frame_is_found(sface, files):
    for photo in map(variants.load, files[-24::4]):
        landmarks = np.array(sface.face(photo, face="center").landmarks) @ [1, 1j]
        masked = damage.mask(photo, landmarks, None, (30, 30, 32)).crop((85, 85, 165, 175))
        assert not sface.face(masked.resize((160, 160))).defects.doubtful


def test_a_forty_pixel_face_is_found_in_twelve_megapixels(sface, orl):
    face = sface.face(variants.save(scene((4000, 3000), (orl(1), 0.55, (3300, 200)))))
    assert (face.box.x, face.box.y) == pytest.approx((3305, 208), abs=10)


@pytest.mark.parametrize(("width", "degrees"), [(44, 0), (100, 270)])
def test_a_small_or_turned_face_is_found_in_a_cameras_frame(sface, files, width, degrees):
    for frame, center in frames.scattered(files[::30], width, degrees):
        assert frames.is_found(sface.faces(frame), center)


def test_an_empty_frame_is_searched_finely_only_on_request(sface, monkeypatch):
    frame, survey, pixels = frames.empty("coffee.png"), YuNet.survey, []

    def counted(self, image, least):
        pixels.append(image.width * image.height)
        return survey(self, image, least)

    monkeypatch.setattr(YuNet, "survey", counted)

    def passes(**options):
        pixels.clear()
        assert sface.faces(frame, **options) == []
        return [count for count in pixels if count >= 240 * 135]  # not the looks at single spots

    assert passes(search="quick", min_face=80) == [480 * 270]
    assert passes(search="quick", min_face=160) == [240 * 135]
    assert max(passes()) == 480 * 270 < max(passes(min_face=20))
    pixels.clear()
    with pytest.raises(NoFace):
        sface.face(frame)
    assert max(pixels) > 480 * 288  # Whoever asks for one face expects one, and gets the whole search.


def test_a_quick_search_that_finds_nothing_names_its_options(sface, orl):
    with pytest.raises(NoFace, match=r"upright face at least 300 pixels wide.*search=quick and min_face"):
        sface.face(orl(1), search="quick", min_face=300)


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"restart_marker_rows": 1}, {"progressive": True}])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_finer_part_of_a_jpeg_has_the_pixels_of_a_whole_decoding(files, orientation, options):
    jpeg = variants.oriented(variants.load(files[0]).resize((403, 517)), orientation, "JPEG", **options)
    whole = np.asarray(ImageOps.exif_transpose(variants.load(jpeg)))
    with open_photo(jpeg, Limits()) as photo:
        photo.decode(4)
        for bottom in (64, 50, 130, 517):
            assert np.array_equal(photo.view(1, (0, 0, 90, bottom))[0], whole[:bottom, :90])


@pytest.mark.usefixtures("bundled")
def test_more_faces_than_the_limit_are_refused(orl):
    engine = engine_with(None, "virtface-s1", threads=1, limits=Limits(faces=2))
    row = [(orl(n + 1), 1, (20 + 130 * n, 20)) for n in range(3)]
    assert len(engine.faces(scene((400, 160), *row[:2]))) == 2
    with pytest.raises(TooLarge, match="limit of 2 faces"):
        engine.faces(scene((400, 160), *row))


def test_the_choice_of_face(engine, orl):
    photo = scene((640, 320), (orl(1), 2.5, (10, 20)), (orl(2), 0.8, (290, 110)))
    large, small = engine.faces(photo)
    chosen = engine.face(photo, strict=True)
    assert (chosen.box, chosen.faces_seen, chosen.ambiguous) == (large.box, 2, False)
    assert engine.face(photo, face="largest").box == large.box
    assert engine.face(photo, face="center").box == small.box
    with pytest.raises(MultipleFaces, match="face=only"):
        engine.face(photo, face="only")
    with pytest.raises(InvalidRequest, match="dominant, largest"):
        engine.face(photo, face="biggest")
    with pytest.raises(NoFace):
        engine.face(scene((200, 200)))


def test_two_equal_faces_are_refused_when_strict_and_flagged_otherwise(engine, orl):
    photo = scene((320, 200), (orl(1), 1, (40, 40)), (orl(2), 1, (190, 40)))
    with pytest.raises(MultipleFaces, match="none clearly dominates"):
        engine.face(photo, strict=True)
    assert engine.face(photo, face="largest", strict=True).faces_seen == 2
    assert "image_b: None of the 2 faces" in " ".join(engine.verify(orl(3), photo).warnings)


def test_min_face_ignores_smaller_faces_in_either_search(engine, orl):
    frame = variants.save(scene((1920, 1080), (orl(1), 3, (300, 200)), (orl(2), 1.5, (1200, 500))))
    large, small = engine.faces(frame)
    assert small.quality.size < 160 < large.quality.size
    for search in ("thorough", "quick"):
        (kept,) = engine.faces(frame, search=search, min_face=160)
        assert kept.embedding @ large.embedding >= 0.95
        assert len(engine.faces(frame, search=search, min_face=80)) == 2
        assert engine.faces(frame, search=search, min_face=400) == []


@pytest.mark.parametrize("option", [{"search": "quick"}, {"min_face": 40}])
def test_the_only_face_needs_the_whole_search(sface, orl, option):
    with pytest.raises(InvalidRequest, match="a second face could go unseen"):
        sface.face(orl(1), face="only", **option)
    with pytest.raises(InvalidRequest, match="face=only"):
        sface.verify(orl(1), orl(1, 2), face_b="only", **option)


@pytest.mark.parametrize("option", [{"search": "fast"}, {"min_face": -1}, {"min_face": "80"}, {"min_face": np.nan}])
def test_a_wrong_search_option_is_named(sface, orl, option):
    with pytest.raises(InvalidRequest, match=f"`{next(iter(option))}` must be"):
        sface.faces(orl(1), **option)
