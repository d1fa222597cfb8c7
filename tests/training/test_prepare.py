import csv
import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.conftest import require
from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidRequest, Unavailable
from virtface_training.data.sources import open_faces
from virtface_training.prepare.preparation import prepare


@pytest.fixture
def source(samples, tmp_path):
    for person in ("s1", "s2", "s3"):
        (tmp_path / "photos" / person).mkdir(parents=True)
        for photo in range(1, 5):
            shutil.copy(samples / person / f"{photo}.png", tmp_path / "photos" / person)
    return tmp_path / "photos"


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_crops_are_those_of_serving_and_the_rest_is_listed(source, tmp_path):
    two = Image.new("L", (400, 180))
    for left, person in ((50, "s1"), (258, "s2")):
        two.paste(Image.open(source / person / "1.png"), (left, 34))
    two.save(source / "s1/two.png")
    (source / "=cmd").mkdir()
    Image.new("RGB", (200, 200), "white").save(source / "=cmd/wall,\n.jpg")
    (source / "s2/cut.png").write_bytes((source / "s2/1.png").read_bytes()[:500])
    (source / "s2/Thumbs.db").write_text("litter")
    for name in ("1.jpg", "long" * 62 + ".jpg"):
        Image.open(source / "s3/2.png").save(source / "s3" / name)

    result = prepare(source, tmp_path / "crops")
    assert (result.people, result.crops, result.new) == (3, 14, 14)
    assert len(list(tmp_path.glob("crops/*/*.png"))) == 14
    assert np.array_equal(Image.open(tmp_path / "crops/s3/1.png.png"), FaceEngine().face(source / "s3/1.png").crop)
    listed = table(tmp_path / "crops/skipped.csv")
    assert [row["photo"] for row in listed] == ["'=cmd/wall,\\n.jpg", "s1/two.png", "s2/cut.png"]
    assert [row["reason"] for row in listed] == [reason for _, reason in result.skipped]
    assert len(json.loads(json.dumps(result.to_json()))["skipped"]) == 3
    assert any("skipped.csv" in line for line in result.lines())
    assert stat.S_IMODE((tmp_path / "crops").stat().st_mode) == 0o700


def test_it_goes_on_after_an_interruption_and_follows_the_source(source, tmp_path):
    def interrupt(done, _):
        if done == 6:
            raise KeyboardInterrupt

    target = tmp_path / "crops"
    with pytest.raises(KeyboardInterrupt):
        prepare(source, target, progress=interrupt)
    assert prepare(source, target).new == 7
    assert prepare(source, target).new == 0

    shutil.rmtree(source / "s3")
    shutil.copy(source / "s1/1.png", source / "s1/2.png")
    (source / "s1/3.png").write_text("no longer a photo")
    (target / "s2/1.png.png").unlink()
    result = prepare(source, target)
    assert (result.people, result.crops, result.new, len(result.skipped)) == (2, 7, 2, 1)
    assert len(list(target.glob("*/*"))) == 7
    assert not (target / "s3").exists()


def test_no_other_folder_is_written_over(source, tmp_path):
    other = shutil.copytree(source, tmp_path / "other")
    prepare(source, tmp_path / "crops")
    before = sorted(tmp_path.rglob("*"))
    for wrong, message in ((source / "crops", "inside"), (tmp_path, "inside"), (other, "other files")):
        with pytest.raises(InvalidRequest, match=message):
            prepare(source, wrong)
    with pytest.raises(InvalidRequest, match="holds the crops of"):
        prepare(other, tmp_path / "crops")
    assert sorted(tmp_path.rglob("*")) == before


def test_a_full_disk_stops_it_and_is_not_blamed_on_a_photo(source, tmp_path):
    require(Path("/dev/full").exists(), "needs /dev/full")
    unfinished = tmp_path / "crops/s2/.1.png.png"
    unfinished.parent.mkdir(parents=True)
    unfinished.symlink_to("/dev/full")
    with pytest.raises(Unavailable, match="is full"):
        prepare(source, tmp_path / "crops")
    unfinished.unlink(missing_ok=True)
    result = prepare(source, tmp_path / "crops")
    assert (result.crops, result.new, result.skipped) == (12, 8, [])


def test_a_name_that_is_not_valid_text_is_kept(source, tmp_path):
    try:
        (source / "s1").rename(source / os.fsdecode(b"Jos\xe9"))
    except OSError:
        pytest.skip("this file system takes only valid text as names")
    assert "José" in open_faces(source, size=16, cache_dir=tmp_path / "cache").people


@pytest.mark.usefixtures("with_sface")
def test_misfiled_photos_are_reported_with_the_person_they_show(photos, tmp_path):
    people = [shutil.copytree(folder, tmp_path / "photos" / folder.name) for folder in sorted(photos.iterdir())[:6]]
    for folder in people:
        folder.chmod(0o700)
    min(people[0].iterdir()).rename(people[1] / "misfiled.jpg")
    shutil.copy(min(max(photos.iterdir()).iterdir()), people[2] / "stranger.jpg")
    result = prepare(tmp_path / "photos", tmp_path / "crops")
    expected = {f"{people[1].name}/misfiled.jpg": people[0].name, f"{people[2].name}/stranger.jpg": ""}
    assert {row["photo"]: row["looks_like"] for row in table(tmp_path / "crops/mislabelled.csv")} == expected
    assert len(result.mislabelled) == 2

    (tmp_path / "photos/again").mkdir()
    min(people[3].iterdir()).rename(tmp_path / "photos/again/1.jpg")
    last = prepare(tmp_path / "photos", tmp_path / "crops").mislabelled[-1]
    assert (last.photo, last.similarity, last.looks_like) == ("again/1.jpg", None, people[3].name)


@pytest.mark.parametrize("square", [False, True])
def test_training_aligns_raw_photos_and_takes_ready_crops_as_they_are(square, source, tmp_path):
    if square:
        for file in source.glob("*/*"):
            ImageOps.expand(Image.open(file), (34, 24)).save(file)
    prepare(source, tmp_path / "crops")
    expected = np.stack([Image.open(file) for file in sorted(tmp_path.glob("crops/*/*"))])
    Image.open(source / "s1/1.png").resize((160, 160)).crop((0, 0, 200, 200)).save(tmp_path / "crops/s1/raw.png")
    for folder, skipped in ((source, []), (tmp_path / "crops", ["s1/raw.png"])):
        faces = open_faces(folder, size=112, cache_dir=tmp_path / "cache")
        assert [name for name, _ in faces.skipped] == skipped
        assert np.array_equal(faces.read(np.arange(len(faces))), expected)
