import io
import pickle
import struct

import numpy as np
import pytest
from PIL import Image

from tests.conftest import SHARED, require
from virtface_models import FaceEngine
from virtface_models.errors import InvalidRequest
from virtface_models.imaging.crops import encode_crop
from virtface_training.data.pair_sets import read_pair_set
from virtface_training.data.recordio import RecordCrops
from virtface_training.data.sources import open_faces
from virtface_training.data.split import Split
from virtface_training.recipes.settings import DataSpec

MAGIC = struct.pack("<I", 0xCED7230A)
CROPS = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
# Stored without compression, this run of bytes holds the magic at aligned places, twice of them in a row.
CROPS[2].reshape(-1)[2:14] = np.frombuffer(MAGIC * 3, np.uint8)


def encoded(crop):
    file = io.BytesIO()
    Image.fromarray(crop[::-1, :, ::-1]).save(file, "BMP")  # BMP stores rows upwards, in BGR
    return file.getvalue()


DECODED = CROPS[:, ::-1, :, ::-1]


def record(label, image=b""):
    if isinstance(label, int):
        return struct.pack("<IfQQ", 0, label, 0, 0) + image
    return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, 0, 0, *label) + image


def write_records(folder, records):
    """As dmlc-core's writer does. Returns the number of parts."""
    folder.mkdir()
    content, index, count = b"", "", 0
    for key, data in records.items():
        index += f"{key}\t{len(content)}\n"
        cuts = [at for at in range(0, len(data), 4) if data[at : at + 4] == MAGIC]
        parts = [data[start + 4 : end] for start, end in zip([-4, *cuts], [*cuts, len(data)], strict=True)]
        for role, part in zip([1, *[2] * (len(parts) - 2), 3] if cuts else [0], parts, strict=True):
            content += MAGIC + struct.pack("<I", role << 29 | len(part)) + part + bytes(-len(part) % 4)
        count += len(parts)
    (folder / "train.rec").write_bytes(content)
    (folder / "train.idx").write_text(index)
    return count


LABELS = [7, 7, 7, 9, 9, 2_000_000]
LAYOUTS = {
    "with a table of people": {0: record([7, 10])}
    | {n + 1: record([LABELS[n], 0], encoded(CROPS[n])) for n in range(6)}
    | {7: record([1, 4]), 8: record([4, 6]), 9: record([6, 7])},
    "plain": {n: record(LABELS[n], encoded(CROPS[n])) for n in range(6)},
    "a photo with two labels first": {n: record([LABELS[n], 1], encoded(CROPS[n])) for n in range(6)},
}


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_recordio_gives_its_photos_and_people(layout, indexed, tmp_path):
    assert write_records(tmp_path / "set", LAYOUTS[layout]) == len(LAYOUTS[layout]) + 3
    if not indexed:
        (tmp_path / "set/train.idx").unlink()
    for source in (tmp_path / "set", tmp_path / "set/train.rec"):
        faces = open_faces(source, size=16, cache_dir=tmp_path / "cache")
        assert [int(faces.people[label]) for label in faces.labels] == LABELS
        assert np.array_equal(faces.read(np.arange(6)), DECODED)
        assert faces.skipped == []


@pytest.mark.parametrize("photos_each", [2, 3])
def test_the_same_number_in_two_sets_is_two_people(photos_each, tmp_path):
    for name, each, crops in (("one", 2, CROPS), ("other", photos_each, CROPS[::-1])):
        write_records(tmp_path / name, {n: record(n // each, encoded(crops[n % 6])) for n in range(10 * each)})
    sets = [open_faces(tmp_path / name, size=16, cache_dir=tmp_path / "cache") for name in ("one", "other")]
    split = Split(sets, DataSpec())
    assert (split.classes, split.held_out_people) == (15, 5)


@pytest.mark.slow
@pytest.mark.parametrize("aligned", [None, False])
def test_records_of_whole_photos_are_aligned_and_those_of_crops_are_not(aligned, tmp_path):
    require((case := SHARED / "cases/models/unaligned-recordio").is_dir(), "needs the records in ../shared/cases")
    photos = [RecordCrops(case / "train.rec").photo(index) for index in range(1, 7)]
    engine = FaceEngine()
    crops = np.stack([engine.face(photo).crop for photo in photos])
    for name, images in (("photos", photos), ("crops", [*map(encode_crop, crops)]))[: 2 if aligned is None else 1]:
        write_records(tmp_path / name, {n: record(n, image) for n, image in enumerate(images)})
        faces = open_faces(tmp_path / name, size=112, cache_dir=tmp_path / "cache", aligned=aligned)
        assert np.array_equal(faces.read(np.arange(6)), crops)


def test_damaged_records_are_counted(tmp_path):
    bad = {6: record(1, b"no image"), 7: b"short", 8: record(-1, encoded(CROPS[0])), 9: record(1, encoded(CROPS[0]))}
    write_records(tmp_path / "set", LAYOUTS["plain"] | bad)
    records, index = tmp_path / "set/train.rec", tmp_path / "set/train.idx"
    records.write_bytes(records.read_bytes()[:-100])
    index.write_text(index.read_text() + "10\t12\n11\t999999\n12\t-4\n")
    faces = open_faces(records, size=16, cache_dir=tmp_path / "cache")
    assert len(faces) == 6
    assert [name for name, _ in faces.skipped] == [f"train.rec, record {key}" for key in range(6, 13)]


@pytest.mark.parametrize(
    ("index", "message"),
    [("", "no RecordIO index"), ("a b", "no RecordIO index"), ("0\t4\n", "does not fit")],
)
def test_a_wrong_index_is_named(index, message, tmp_path):
    write_records(tmp_path / "set", LAYOUTS["plain"])
    path = tmp_path / "set/train.idx"
    path.write_text(index)
    with pytest.raises(InvalidRequest, match=message):
        open_faces(tmp_path / "set", size=16, cache_dir=tmp_path / "cache")


def test_without_an_index_a_cut_end_is_counted_and_damage_within_is_named(tmp_path):
    write_records(tmp_path / "set", LAYOUTS["plain"])
    (tmp_path / "set/train.idx").unlink()
    records = tmp_path / "set/train.rec"
    records.write_bytes(records.read_bytes()[:-100])
    faces = open_faces(records, size=16, cache_dir=tmp_path / "cache")
    assert (len(faces), [name for name, _ in faces.skipped]) == (5, ["train.rec, record 5"])
    records.write_bytes(b"junk" + records.read_bytes())
    with pytest.raises(InvalidRequest, match=r"damaged at byte 0.*train\.idx"):
        open_faces(records, size=16, cache_dir=tmp_path / "cache")


SAME = [True, False, True]
IMAGES = [encoded(crop) for crop in CROPS]
ARRAYS = [np.frombuffer(image, np.uint8).reshape(-1, 1).copy() for image in IMAGES]


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize(
    "content",
    [(IMAGES, SAME), (ARRAYS, np.array(SAME)), [ARRAYS, list(np.array(SAME))], (IMAGES, np.array(SAME, np.int64))],
)
def test_pair_sets_are_read_however_they_were_pickled(content, protocol, tmp_path):
    (tmp_path / "pairs.bin").write_bytes(pickle.dumps(content, protocol))
    crops, same = read_pair_set(tmp_path / "pairs.bin", 16)
    assert np.array_equal(crops, DECODED)
    assert same.tolist() == SAME


def test_a_pair_set_from_python_2_is_read(tmp_path):
    strings = b"".join(pickle.BINSTRING + struct.pack("<i", len(image)) + image for image in IMAGES[:2])
    (tmp_path / "pairs.bin").write_bytes(b"\x80\x02](" + strings + b"e]\x89a\x86.")
    crops, same = read_pair_set(tmp_path / "pairs.bin")
    assert (crops.shape, same.tolist()) == ((2, 112, 112, 3), [False])


def test_other_pickles_are_refused_and_run_nothing(tmp_path):
    path, marker = tmp_path / "pairs.bin", tmp_path / "ran"
    for content, message in (
        (b"cos\nmkdir\n(V%s\ntR." % bytes(marker), r"asks to run os\.mkdir"),
        (b"cnumpy\nsave\n(V%s\nI1\ntR." % bytes(marker), r"asks to run numpy\.save"),
        (pickle.dumps((IMAGES, SAME))[:-50], "no InsightFace pair set"),
        (pickle.dumps((IMAGES[:5], SAME)), "two images for each pair"),
        (pickle.dumps(([IMAGES[0], b"junk"], [True])), "Image 1 "),
        (b"", "no InsightFace pair set"),
    ):
        path.write_bytes(content)
        with pytest.raises(InvalidRequest, match=message):
            read_pair_set(path)
    assert list(tmp_path.iterdir()) == [path]
