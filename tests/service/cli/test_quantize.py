"""`virtface models quantize`, with the real NNCF on real faces."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.conftest import require
from tests.models.tiny_packs import FACES, MATRIX, linear, tiny_pack
from virtface_models import FaceEngine
from virtface_models.errors import InvalidPack
from virtface_models.packs.catalog import load_pack
from virtface_models.packs.importing import _face_by_face
from virtface_models.packs.quantizing import quantize

pytestmark = pytest.mark.slow

# In a process of its own, as NNCF turns its telemetry off by itself under pytest. And as a user without torch runs it.
WATCHED = """
import os, sys
sys.addaudithook(lambda event, _: event.startswith(("socket.connect", "socket.getaddr")) and os._exit(9))
sys.modules["torch"] = None
from virtface_service.cli import main
try:
    main()
finally:
    assert not any(module for name, module in sys.modules.items() if name.startswith("openvino_telemetry"))
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def people(samples, tmp_path_factory):
    require(find_spec("nncf"), "needs the quantize extra")
    folder = tmp_path_factory.mktemp("people")
    for person in range(1, 9):
        shutil.copytree(samples / f"s{person}", folder / f"s{person}", ignore=shutil.ignore_patterns("[4-9].png"))
    (folder / "s1/broken.png").write_bytes(b"no photo")
    return folder


@pytest.fixture(scope="module")
def made(people, tmp_path_factory):
    out = tmp_path_factory.mktemp("packs") / "int8"
    words = ["models", "quantize", "virtface-s1", "--images", people, "--out", out, "--json"]
    return out, json.loads(subprocess.check_output([sys.executable, "-c", WATCHED, *words]))


def test_the_new_pack_has_its_own_id_and_curves_and_the_old_terms(made):
    pack, original = load_pack(made[0]), load_pack("virtface-s1")
    assert made[1]["model"] == pack.id != original.id
    assert (pack.name, pack.manifest.licence) == ("virtface-s1-int8", original.manifest.licence)
    assert (pack.calibration.people, pack.manifest.accuracy) == (8, {})
    assert pack.manifest.pair_curves == original.manifest.pair_curves  # eight people are too few to measure them
    assert pack.current.regions == original.current.regions is not None
    assert "Only 8 people" in " ".join(made[1]["warnings"])
    assert ["broken" in entry["path"] for entry in made[1]["skipped"]] == [True]


def test_both_packs_are_measured_and_agree(made, samples):
    before, after = made[1]["comparison"]["models"]
    (difference,) = made[1]["comparison"]["differences"]
    assert (difference["against"], difference["model"]) == (load_pack("virtface-s1").id, made[1]["model"])
    assert after["accuracy"] >= before["accuracy"] - 0.02 > 0.9
    original, quantised = FaceEngine("virtface-s1", threads=1), FaceEngine(made[0], threads=1)
    for person in range(30, 35):
        face = original.face(samples / f"s{person}/1.png")
        assert 0.97 < face.embedding.vector @ quantised.embed_crops(face.crop[None])[0] < 0.9999


def test_a_quantised_pack_and_a_used_folder_are_refused(run_virtface, made, people, tmp_path):
    status, _, notes = run_virtface("models", "quantize", made[0], "--images", people, "--out", tmp_path / "again")
    assert (status, "already computes in integers" in notes, (tmp_path / "again").exists()) == (2, True, False)
    status, _, notes = run_virtface("models", "quantize", "virtface-s1", "--images", people, "--out", made[0])
    assert (status, "never overwritten" in notes) == (2, True)


def test_a_person_is_shown_both_accuracies_and_how_to_move_a_gallery(run_virtface, people, tmp_path):
    tiny_pack(tmp_path / "tiny")
    status, said, _ = run_virtface("models", "quantize", tmp_path / "tiny", "--images", people, "--out", tmp_path / "q")
    assert (status, said.count(": accuracy "), "virtface reembed --model" in said) == (0, 2, True)


def test_a_model_in_which_nothing_can_be_quantised_gives_no_pack(run_virtface, people, tmp_path):
    tiny_pack(tmp_path / "tiny", _face_by_face(linear(1), 16, 12))
    status, _, notes = run_virtface(
        "models", "quantize", tmp_path / "tiny", "--images", people, "--out", tmp_path / "q"
    )
    assert (status, "NNCF" in notes.splitlines()[-1], (tmp_path / "q").exists()) == (2, True, False)


@pytest.mark.usefixtures("people")
def test_a_model_that_integers_ruin_gives_no_pack(tmp_path):
    """One huge input takes the whole range, and the embedding depends only on the others."""
    matrix, faces = MATRIX.copy(), FACES.copy()
    matrix[0], faces[:, 0, 0, 0] = 0, 200
    pack = tiny_pack(tmp_path / "tiny", linear(constants={"matrix": matrix}))
    with pytest.raises(InvalidPack, match="no longer gives its own embeddings"):
        quantize(pack, faces, tmp_path / "q", name="q")
    assert not (tmp_path / "q").exists()
