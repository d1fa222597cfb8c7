import base64
import io
import re
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
import skimage
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import Base as Tag

from benchmarks.variants import LOSSLESS, LOSSY, load, oriented, save, swapped_profile, with_segment
from virtface_models import Limits, VirtfaceError
from virtface_models.errors import InvalidImage, InvalidRequest, TooLarge, UnsupportedFormat
from virtface_models.pipeline.decode import decode_base64, open_photo, preview_jpeg

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")

PICTURE = Image.fromarray(skimage.data.astronaut()[20:223, 140:301])
JPEG = save(PICTURE)
KINDS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
FILES = {kind: save(PICTURE.reduce(4), kind) for kind in KINDS}


def shown(source, limits=None):
    with open_photo(source, limits or Limits()) as photo:
        return np.asarray(photo.view(1)[0], int)


def difference(source, expected=PICTURE):
    return np.abs(shown(source) - np.asarray(expected.convert("RGB"), int)).mean()


def png_of_zeros(width, height, rows, colour=False):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, *((8, 2) if colour else (1, 0)), 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((1 + (3 * width if colour else (width + 7) // 8)) * rows), 1))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


@pytest.mark.parametrize("name", LOSSLESS)
def test_a_lossless_variant_shows_the_same_pixels(name):
    assert difference(LOSSLESS[name](JPEG), load(JPEG)) <= (0.1 if name == "colour profile" else 0)


@pytest.mark.parametrize("name", list(LOSSY)[:10])
def test_a_lossy_format_shows_nearly_the_same_pixels(name):
    assert difference(LOSSY[name](JPEG), PICTURE.convert("L" if "grey" in name else "RGB")) < 6


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(kind, orientation):
    assert difference(oriented(PICTURE, orientation, kind, **({"speed": 10} if kind == "AVIF" else {}))) < 6


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("factor", [1, 2, 4, 8, 16])
def test_a_view_says_exactly_where_it_lies(kind, orientation, factor):
    picture = Image.new("L", (331, 203))
    picture.paste(255, (184, 104, 232, 152))
    with open_photo(oriented(picture, orientation, kind), Limits()) as photo:
        view, where = photo.view(factor, (150.5, 70.2, 400, 190))
    weights = np.asarray(view, float)[..., 0]
    rows, columns = np.indices(weights.shape) + 0.5
    assert (photo.width, photo.height, where.step) == (331, 203, factor)
    assert abs(where.to_photo(((columns + 1j * rows) * weights).sum() / weights.sum()) - (208 + 128j)) < 0.3


@pytest.mark.parametrize("data", [JPEG, JPEG[:-2]], ids=["whole", "without its end marker"])
def test_a_view_outlasts_a_finer_one(data):
    with open_photo(data, Limits()) as photo:
        views = [photo.view(factor)[0] for factor in (4, 2, 1)]
        assert [np.asarray(view).shape[1] for view in views] == [41, 81, 161]


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_is_shown_as_on_an_ordinary_screen(kind, transfer):
    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
    nits = 203 * ((np.asarray(PICTURE) / 255 + 0.055) / 1.055) ** 2.4 @ to_2020.T
    if transfer == 16:
        power = (nits / 10_000) ** 0.1593
        signal = ((0.8359 + 18.8516 * power) / (1 + 18.6875 * power)) ** 78.8438
    else:
        scene = nits / 1000 / (nits @ [[0.2627], [0.678], [0.0593]] / 1000) ** (1 / 6)
        signal = np.where(scene < 1 / 12, np.sqrt(3 * scene), 0.1788 * np.log(abs(12 * scene - 0.2847)) + 0.5599)
    tags = {"color_primaries": 1, "transfer_characteristics": 13} if kind == "HEIF" else {"speed": 10, "quality": 90}
    plain = save(Image.fromarray((255 * signal).round().astype(np.uint8)), kind, **tags)
    tagged = re.sub(rb"(?s)colrnclx....", b"colrnclx" + struct.pack(">HH", 9, transfer), plain)
    assert difference(tagged) < 6 < 15 < difference(plain)


def test_wide_samples_are_scaled_not_clipped():
    grey = np.asarray(PICTURE.convert("L"))
    colour = cv2.imencode(".png", np.asarray(PICTURE, np.uint16)[..., ::-1] * 257)[1].tobytes()
    assert difference(colour) == 0
    for wide in (grey.astype(np.uint16) * 257, grey.astype(np.uint16) * 16, grey / np.float32(255), grey.astype("i")):
        assert difference(save(Image.fromarray(wide), "TIFF"), PICTURE.convert("L")) < 1


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_shows_white(mode):
    cut_out = PICTURE.convert("RGBA")
    cut_out.paste((9, 9, 9, 0), (0, 0, 50, 50))
    assert (shown(save(cut_out.convert(mode), "PNG"))[:50, :50] == 255).all()


def test_a_large_image_is_converted_in_strips_without_seams():
    large = PICTURE.resize((2050, 2101)).convert("RGBA")
    with open_photo(large, Limits()) as photo:
        assert photo.view(4)[0].tobytes() == large.convert("RGB").reduce(4).tobytes()


@pytest.mark.parametrize("profile", [b"junk", swapped_profile()[:200], swapped_profile().replace(b"RGB ", b"CMYK", 1)])
def test_a_broken_colour_profile_is_passed_over(profile):
    assert difference(save(PICTURE, "PNG", icc_profile=profile)) == 0


def test_every_kind_of_source_gives_the_same_pixels(tmp_path):
    data = oriented(PICTURE, 6, "PNG")
    path = tmp_path / "no extension"
    path.write_bytes(data)
    own_image = Image.open(path)
    mirrored_twice = np.asarray(PICTURE)[:, ::-1].copy()[:, ::-1]
    for source in (path, str(path), data, bytearray(data), io.BytesIO(data), own_image, own_image, mirrored_twice):
        assert difference(source) == 0


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        (b"", InvalidImage, "empty"),
        (b"hello", UnsupportedFormat, "not an image"),
        (save(PICTURE, "PDF"), UnsupportedFormat, "PDF"),
        (b"\0\0\0\x20ftypisom\0\0\x02\0isomiso2avc1mp41", UnsupportedFormat, "video"),
        (b"\x1a\x45\xdf\xa3\x9f\x42\x86\x81", UnsupportedFormat, "video"),
        (b"<svg/>", UnsupportedFormat, "SVG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", UnsupportedFormat, "not an image"),
        (base64.b64encode(JPEG), UnsupportedFormat, "base64"),
        (save(Image.new("RGB", (1, 1)), "PNG"), InvalidImage, "1×1"),
        (png_of_zeros(50_000, 50_000, 10), TooLarge, "120 megapixels"),
        (png_of_zeros(1_000_000, 16, 1), TooLarge, "no side"),
        (save(PICTURE, progressive=True)[:-2] + b"\xff\xda\0\x08\1\1\0\1\x3f\0" * 999, TooLarge, "scans"),
        ("/no/such/photo.jpg", InvalidRequest, "No such file"),
        ("a\0b", InvalidRequest, "Cannot read"),
        (io.StringIO("text"), InvalidRequest, "not str"),
        (None, InvalidRequest, "NoneType"),
        (np.zeros((3, 50, 50), np.uint8), InvalidImage, "height × width"),
        (np.zeros((50, 50, 3)), InvalidImage, "float64"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_bad_input_gets_its_own_refusal(source, error, words):
    with pytest.raises(error, match=words):
        shown(source)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_off_file_is_refused(kind):
    with pytest.raises(InvalidImage, match="cut off"):
        shown(FILES[kind][: len(FILES[kind]) * 4 // 5])


JPEGS = {
    "baseline": {},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_blocks": 1},
    "progressive with restarts": {"progressive": True, "restart_marker_rows": 1},
}


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(kind, mode):
    thumbnail = b"Exif\0\0" + FILES["JPEG"]
    picture = Image.merge(mode, (PICTURE.reduce(3).split() * 2)[: Image.getmodebands(mode)])
    whole = with_segment(save(picture, **JPEGS[kind]), 0xE1, thumbnail)
    film = b"\0\0\0\x18ftypmp42\xff\xff\xaa" + np.random.default_rng(0).bytes(20_000).replace(b"\xff\xd9", b"")
    for data in (whole[:-2], whole[:-1], whole[:-2] + bytes(500), whole[:-2] + film):
        assert np.array_equal(shown(data), shown(whole))
    markers = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7\xda]", whole)]
    for end in (*range(len(whole) - 12, len(whole) - 3), len(whole) * 9 // 10, *markers[-6:]):
        with pytest.raises(InvalidImage, match="cut off"):
            shown(whole[:end])


@pytest.mark.parametrize("options", [{}, {"no_jp2": True}, {"tile_size": (64, 64), "precinct_size": (64, 64)}])
def test_jpeg_2000_is_read_in_a_box_or_bare(options):
    assert difference(save(PICTURE, "JPEG2000", **options)) == 0


@pytest.mark.parametrize(
    "data",
    [
        save(PICTURE, "TIFF", tiffinfo={Tag.DNGVersion: b"\1\4\0\0"}),
        save(PICTURE, "TIFF", tiffinfo={Tag.NewSubfileType: 1, Tag.SubIFDs: 8}),
        b"II*\0\x10\0\0\0CR\2\0" + bytes(99),
        b"IIRO\x08\0\0\0",
        b"IIU\0\x18\0\0\0",
        b"FUJIFILMCCD-RAW 0201",
    ],
    ids=["DNG", "NEF", "CR2", "ORF", "RW2", "RAF"],
)
def test_a_raw_file_is_refused_by_name_and_never_read_as_its_thumbnail(data):
    with pytest.raises(UnsupportedFormat, match="raw file"):
        shown(data)


def test_a_tiff_of_several_pages_is_no_raw_file():
    assert difference(save(PICTURE, "TIFF", save_all=True, append_images=[PICTURE.reduce(4)], big_tiff=True)) == 0


def enlarged_header(kind, side, **options):
    """A small flat picture that claims to be large."""
    if kind == "WEBP":  # whole at any size: one colour, and no bit for each pixel
        pixels = bytes.fromhex("8888fe07" + "00" * 4)
        return b"RIFF\x1a\0\0\0WEBPVP8L\x0d\0\0\0\x2f" + struct.pack("<I", (side - 1) * (1 + 2**14)) + pixels + b"\0"
    data = save(Image.new("RGB", (77, 77)), kind, **options)
    size = ">HH" if kind == "JPEG" else ">II"
    return data.replace(struct.pack(size, 77, 77), struct.pack(size, side, side))


@pytest.mark.parametrize(
    "data",
    [
        enlarged_header("WEBP", 6000),
        enlarged_header("JPEG", 8000, progressive=True, subsampling=0),
        enlarged_header("AVIF", 8000, speed=10),
        enlarged_header("JPEG2000", 5500),
        enlarged_header("JPEG2000", 2000, codeblock_size=(4, 4)),
        enlarged_header("JPEG2000", 4000, tile_size=(16, 16), num_resolutions=2),
        save(PICTURE, "TIFF", compression="tiff_lzw", tiffinfo={65000: 20_000, 65001: 20_000})
        .replace(b"\xe8\xfd\3\0", b"\x42\1\3\0")
        .replace(b"\xe9\xfd\3\0", b"\x43\1\3\0"),
    ],
    ids=["WebP", "progressive", "AVIF", "JPEG 2000", "its blocks", "its tiles", "a TIFF's tiles"],
)
def test_a_small_file_that_takes_much_memory_is_refused_unread(data):
    with pytest.raises(TooLarge, match="over the limit of 600 MB"):
        shown(data)


def test_limits_are_exact():
    assert shown(JPEG, Limits(image_bytes=len(JPEG), megapixels=0.033)).shape == (203, 161, 3)
    for limits in (Limits(image_bytes=len(JPEG) - 1), Limits(megapixels=0.032)):
        with pytest.raises(TooLarge):
            shown(io.BytesIO(JPEG), limits)
    with pytest.raises(InvalidRequest, match="faces"):
        Limits(faces=0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.usefixtures("with_sface")
@pytest.mark.slow
def test_bombs_at_once_stay_under_a_gibibyte(tmp_path):
    (tmp_path / "past the limit").write_bytes(png_of_zeros(40_000, 40_000, 40_000))
    (tmp_path / "within it").write_bytes(png_of_zeros(10_900, 10_900, 10_900, colour=True))
    (tmp_path / "within it, as WebP").write_bytes(enlarged_header("WEBP", 5900))
    script = """
import pathlib, sys
from virtface_models import FaceEngine
from virtface_models.labelled.bulk import each_result
engine = FaceEngine("virtface-s1", threads=4)
for _, error in each_result(engine.face, sorted(pathlib.Path(sys.argv[1]).iterdir()) * 2, threads=4):
    print(error.code)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
    *codes, peak = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    assert codes == ["too_large", "no_face", "no_face"] * 2
    assert int(peak) < 2**20


@settings(max_examples=400)
@given(st.sampled_from(KINDS), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=6))
def test_a_damaged_file_is_read_or_refused_by_name(kind, damage):
    data = bytearray(FILES[kind])
    for place, value in damage:
        data[place % len(data)] = value
    try:
        with open_photo(data, Limits(megapixels=4)) as photo:
            for factor in (4, 1):
                view, _ = photo.view(factor)
                assert (view.mode, view.size) == ("RGB", (-(-photo.width // factor), -(-photo.height // factor)))
    except VirtfaceError as error:
        assert isinstance(error, InvalidImage | UnsupportedFormat | TooLarge)  # noqa: PT017


@given(st.sampled_from([b"", b"II*\0\x08\0\0\0", b"MM\0*\0\0\0\x08\0\x01\x01\x12"]), st.binary(max_size=60))
def test_no_exif_stops_a_photo(start, rest):
    assert shown(with_segment(JPEG, 0xE1, b"Exif\0\0" + start + rest)).sum() == shown(JPEG).sum()


@given(
    st.binary(),
    st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]),
    st.sampled_from(["", "data:image/png;base64,", " DATA:;base64,"]),
    st.booleans(),
)
def test_base64_as_people_write_it(data, encode, prefix, padded):
    text = encode(data).decode().replace("\n", "\r\n")
    assert decode_base64(prefix + (text if padded else text.replace("=", ""))) == data


@given(st.text(), st.sampled_from("!*é\0\ud800"), st.text("ABab+/="))
def test_what_is_not_base64_is_refused(before, stray, after):
    with pytest.raises(InvalidImage):
        decode_base64(before + stray + after)


def test_a_preview_is_upright_small_and_without_metadata():
    data, width, height = preview_jpeg(oriented(PICTURE, 6, "JPEG", comment="secret"), 100, Limits())
    assert (width, height) == PICTURE.size
    assert difference(data, PICTURE.resize((79, 100))) < 8
    assert b"Exif" not in data
    assert b"secret" not in data
