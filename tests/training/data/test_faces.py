import errno
import json
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from PIL import Image

from virtface_models.errors import InvalidRequest, NotFound, Unavailable
from virtface_training.data.sources import open_faces


def write_noise(folder, people=3, photos=4, sides=(112, 64)):
    random = np.random.default_rng(0)
    for person in range(people):
        (folder / f"p{person}").mkdir(parents=True)
        for photo in range(photos):
            side = sides[photo % len(sides)]
            Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).save(folder / f"p{person}/{photo}.png")
    return folder


@pytest.fixture
def crops(tmp_path):
    return write_noise(tmp_path / "crops")


@pytest.fixture
def opened(tmp_path):
    return lambda source, size=56, **more: open_faces(
        source, size=size, cache_dir=tmp_path / "cache", **{"aligned": True} | more
    )


def everything(faces):
    return faces.read(np.arange(len(faces)))


def test_crops_of_any_size_are_scaled_as_serving_scales_them(tmp_path, opened):
    crops = write_noise(tmp_path / "crops", people=3, photos=50, sides=(32, 20, 64))
    faces, files = opened(crops, 32), sorted(crops.glob("*/*"))
    assert [faces.people[label] for label in faces.labels] == [file.parent.name for file in files]
    expected = np.stack([Image.open(file).resize((32, 32), Image.Resampling.BILINEAR) for file in files])
    orders = np.random.default_rng(0).integers(len(files), size=(16, 40))
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(faces.read, orders)), expected[orders])
    for wrong in (-1, len(files)):
        with pytest.raises(IndexError):
            faces.read(np.array([wrong]))


def test_bad_files_are_counted_and_litter_is_passed_over(crops, opened):
    whole = (crops / "p0/0.png").read_bytes()
    for name in (".DS_Store", "p0/.DS_Store", "p0/Thumbs.db", "p0/._0.png", "p1/empty.jpg"):
        (crops / name).touch()
    (crops / "p1/cut.png").write_bytes(whole[:999])
    (crops / "p1/notes.txt").write_text("no photo")
    (crops / "p2/gone.png").symlink_to("nowhere")
    (crops / "loose.png").write_bytes(whole)
    Image.new("RGB", (92, 112)).save(crops / "p2/oblong.png")
    faces = opened(crops)
    skipped = dict(faces.skipped)
    assert len(faces) == 12
    assert set(skipped) == {"loose.png", "p1/empty.jpg", "p1/cut.png", "p1/notes.txt", "p2/gone.png", "p2/oblong.png"}
    assert "square" in skipped["p2/oblong.png"]
    assert opened(crops).skipped == faces.skipped


def test_data_without_faces_says_what_is_expected(tmp_path, opened):
    with pytest.raises(NotFound, match="<person>/<photo>"):
        opened(tmp_path / "data")
    (tmp_path / "data/someone").mkdir(parents=True)
    with pytest.raises(InvalidRequest, match="<person>"):
        opened(tmp_path / "data")
    (tmp_path / "data/someone/1.jpg").write_text("no photo")
    for aligned in (True, None):
        with pytest.raises(InvalidRequest, match=r"someone/1\.jpg"):
            opened(tmp_path / "data", aligned=aligned)
    with pytest.raises(InvalidRequest, match="inside the data"):
        opened(tmp_path)


def test_the_cache_is_reused_until_the_source_changes(crops, opened, tmp_path):
    first, calls = opened(crops), []
    pixels = everything(first)
    opened(crops, 32)
    assert opened(crops, progress=lambda *call: calls.append(call)).fingerprint == first.fingerprint
    assert calls == []

    shutil.rmtree(crops / "p2")
    second = opened(crops, progress=lambda *call: calls.append(call))
    assert (second.people, calls[-1]) == (["p0", "p1"], (8, 8))
    assert second.fingerprint != first.fingerprint
    # The erased person is gone from the disk at every size, yet a run that had the old set goes on.
    assert [file.stat().st_size for file in tmp_path.glob("cache/*/*/pixels.u8")] == [8 * 56 * 56 * 3]
    assert np.array_equal(everything(first), pixels)


def test_the_fingerprint_names_the_content_and_not_the_place(crops, opened, tmp_path):
    moved = shutil.copytree(crops, tmp_path / "moved")
    assert opened(moved).fingerprint == opened(crops).fingerprint
    (moved / "p0/3.png").rename(moved / "p1/!.png")
    assert np.array_equal(everything(opened(moved)), everything(opened(crops)))
    assert opened(moved).fingerprint != opened(crops).fingerprint
    # A person's name decides whether they are held out.
    before = opened(moved).fingerprint
    (moved / "p2").rename(moved / "p3")
    assert opened(moved).fingerprint != before


def test_a_damaged_cache_is_rebuilt_and_a_newer_one_is_left_alone(crops, opened, tmp_path):
    pixels = everything(opened(crops))
    (folder,) = (file.parent for file in tmp_path.glob("cache/*/*/set.json"))
    assert stat.S_IMODE(folder.parent.stat().st_mode) == 0o700
    for name in ("pixels.u8", "labels.npy", "set.json"):
        os.truncate(folder / name, 20)
        assert np.array_equal(everything(opened(crops)), pixels)
    (folder / "set.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InvalidRequest, match="newer"):
        opened(crops)
    assert (folder / "pixels.u8").read_bytes() == pixels.tobytes()


@pytest.mark.slow
def test_processes_that_start_together_pack_once_even_after_one_was_killed(crops, tmp_path):
    script = """
import os, pathlib, sys, time
from virtface_training.data.sources import open_faces
def progress(done, total):
    if done == 5:
        os.kill(os.getpid(), 9) if sys.argv[1] == "die" else (print("packing"), time.sleep(0.5))
faces = open_faces(pathlib.Path("crops"), size=56, cache_dir=pathlib.Path("cache"), aligned=True, progress=progress)
print(len(faces), "torch" in sys.modules)
"""

    def start(fate):
        return subprocess.Popen([sys.executable, "-c", script, fate], cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    assert start("die").communicate()[0] == ""
    outputs = sorted(process.communicate()[0] for process in [start("live"), start("live")])
    assert outputs == ["12 False\n", "packing\n12 False\n"]
    assert len(list(tmp_path.glob("cache/*/56px*"))) == 1


def test_a_full_disk_is_named_and_leaves_nothing_behind(crops, opened, tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    usage = shutil.disk_usage(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
        with pytest.raises(Unavailable, match="MB free"):
            opened(crops)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", refuse)
        with pytest.raises(Unavailable, match="is full"):
            opened(crops)
    assert list(tmp_path.glob("cache/*/56px*")) == []
    assert len(opened(crops)) == 12


def test_what_was_read_does_not_stay_mapped(crops, opened):
    faces = opened(crops)
    everything(faces)
    if hasattr(psutil.Process, "memory_maps"):
        assert [part.path for part in psutil.Process().memory_maps() if part.path.endswith("pixels.u8")] == []


def test_squares_without_a_visible_face_are_not_taken_for_crops(crops, opened):
    with pytest.raises(InvalidRequest, match=r"data\.aligned=true"):
        opened(crops, aligned=None)
