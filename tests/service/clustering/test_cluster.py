import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from virtface_models.faces import Defects
from virtface_models.pipeline.pair_rule import PairRule
from virtface_service.clustering.whispers import cluster


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def groups(pack, vectors, photos=None, defects=None):
    photos = np.arange(len(vectors)) if photos is None else np.array(photos)
    return cluster(unit(vectors), photos, PairRule(pack, [defects] * len(vectors)), 0.5).tolist()


def test_a_face_between_two_people_does_not_join_them_and_bursts_do_not_part_one(old_pack):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, 128))
    bursts = np.repeat(a + random.standard_normal((2, 128)) / 2, 40, axis=0) + random.standard_normal((80, 128)) / 20
    found = groups(old_pack, np.vstack([bursts, b + random.standard_normal((5, 128)) / 2, a + b]))
    assert found[:85] == [0] * 80 + [1] * 5


def test_two_faces_of_one_photo_and_two_poor_faces_stay_apart(old_pack):
    alike = 1.2 + np.random.default_rng(0).standard_normal((4, 128))
    assert groups(old_pack, alike) == [0, 0, 0, 0]
    assert sorted(groups(old_pack, alike, photos=[0, 0, 1, 2])[:2]) == [0, 1]
    assert groups(old_pack, alike, defects=Defects(blur=1, noise=1)) == [0, 1, 2, 3]


@pytest.mark.slow
def test_an_archive_becomes_people_that_enroll_takes(run_virtface, with_sface, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b, c = (sorted(folder.iterdir()) for folder in sorted(photos.iterdir())[:3])
    for place, photo in {"a/=1.jpg": a[0], "b/=1.jpg": a[1], "b/2.jpg": b[0], "alone.jpg": c[0]}.items():
        (tmp_path / "archive" / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "archive" / place)
    Image.fromarray(np.hstack([Image.open(a[2]), Image.open(b[1])])).save("archive/both.png")
    (tmp_path / "archive/notes.txt").write_text("no photo")
    before = {path: path.read_bytes() for path in tmp_path.glob("archive/**/*.*")}

    words = ("cluster", "archive", "--out", "people", "--model", "sface", "--min-face", 70)
    status, output, _ = run_virtface(*words, "--report", "faces.csv", "--json")
    assert (status, json.loads(output)["people"]) == (0, 2)
    with (tmp_path / "faces.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["source"].removeprefix("archive/"), row["person"]) for row in rows] == [
        *((name, "person-0001") for name in ("a/=1.jpg", "b/=1.jpg", "both.png")),
        *((name, "person-0002") for name in ("b/2.jpg", "both.png")),
        ("notes.txt", ""),
        ("alone.jpg", ""),
    ]
    assert {path: path.read_bytes() for path in tmp_path.glob("archive/**/*.*")} == before

    report = json.loads(run_virtface("enroll", "g", "people", "--model", "sface", "--data-dir", "data", "--json")[1])
    assert (report["enrolled"], report["skipped"], report["warnings"]) == (5, [], [])
    assert "nothing is overwritten" in run_virtface(*words)[2]
    assert run_virtface("cluster", "archive/notes.txt", "--out", "none", "--model", "sface")[0] == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["archive", "data", "faces.csv", "people"]
