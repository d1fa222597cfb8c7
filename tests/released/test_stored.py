"""Stored data keeps opening, whole: what a release wrote is read back through today's commands and routes."""

import gzip
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from tests.released.conftest import RELEASES
from tests.released.contents import assert_holds, connect, contents, vector
from tests.released.offer import answer_of, virtface
from tests.service.live import live_server
from tests.service.postgres import postgres_programs
from tests.service.stored import everything
from virtface_models.packs.pack import Pack
from virtface_service.deployment import Deployment


def stored(release, database):
    return json.loads((release / "stored.json").read_text(encoding="utf-8"))[database]


def assert_whole_and_writable(release, database, data_dir, *flags):
    released = stored(release, database)
    with live_server(data_dir, *flags) as server, connect(server, released["secrets"]["admin"]) as http:
        assert_holds(contents(server, released["secrets"]), released["contents"])
        newcomer = {"model": released["contents"]["model"]["id"], "embedding": vector(9)}
        http.post("/v1/galleries/staff/people/new/faces", json=newcomer).raise_for_status()
        (found,) = http.post("/v1/galleries/staff/identify", json=newcomer).json()["faces"]
        assert found["candidates"][0]["person"] == "new"
        http.delete("/v1/galleries/staff/people/eileen").raise_for_status()
        assert http.get("/v1/galleries/staff").json()["people"] == 3
    with Deployment(data_dir=data_dir, database_url=flags[-1] if flags else None) as deployment:
        (photo,) = filter(None, (json.loads(face.found or "{}") for face in everything(deployment)["faces"]))
    assert (photo["quality"]["flags"], len(photo["defects"])) == ([], 16)
    assert_holds(answer_of("keys", "list", "--data-dir", data_dir, *flags), released["keys"])


@pytest.mark.slow
def test_a_data_folder_opens(release, tmp_path):
    shutil.unpack_archive(release / "data-folder.zip", tmp_path)
    assert_whole_and_writable(release, "sqlite", tmp_path)


def test_a_dry_run_leaves_an_older_database_as_its_release_can_open_it(tmp_path):
    shutil.unpack_archive(RELEASES[0] / "data-folder.zip", tmp_path)
    (database,) = tmp_path.glob("*.db")
    before = database.read_bytes()
    (tmp_path / "photos/ada").mkdir(parents=True)
    (tmp_path / "photos/ada/1.jpg").write_bytes(b"never read")
    for words in (["reembed"], ["enroll", "staff", tmp_path / "photos"]):
        status, _, notes = virtface(*words, "--dry-run", "--model", "virtface-s1", "--data-dir", tmp_path)
        assert (status, "will not upgrade" in notes, database.read_bytes() == before) == (2, True, True)


@pytest.mark.slow
def test_a_postgresql_database_opens(release, postgres, tmp_path):
    url = postgres.new_database()
    dump = gzip.decompress((release / "postgresql.sql.gz").read_bytes())
    dump = re.sub(rb"(?m)^\\(un)?restrict \w+$", b"", dump)  # an older psql lacks these commands
    load = [postgres_programs() / "psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(load, input=dump, stdout=subprocess.DEVNULL, check=True)
    assert_whole_and_writable(release, "postgresql", tmp_path, "--database-url", url)


@pytest.mark.slow
def test_a_backup_is_restored(release, tmp_path):
    answer_of("restore", release / "backup.zip", "--data-dir", tmp_path)
    assert_whole_and_writable(release, "sqlite", tmp_path)


def test_a_pack_keeps_its_id_and_its_curves(release):
    pack, released = Pack.load(release / "pack"), stored(release, "sqlite")["contents"]["model"]
    assert (pack.id, pack.calibration.id) == (released["id"], released["calibration"]["id"])
    assert_holds(pack.manifest.model_dump(mode="json"), json.loads((release / "pack/manifest.json").read_bytes()))


def test_new_embeddings_can_be_joined_to_an_npz(release, tmp_path):
    answer_of("embed", release / "astronaut.jpg", "--model", release / "pack", "--out", tmp_path / "faces.npz")
    with np.load(release / "faces.npz") as released, np.load(tmp_path / "faces.npz") as found:
        for name, array in released.items():
            assert (found[name].shape, found[name].dtype.kind) == (array.shape, array.dtype.kind), name
        assert (found["model"], found["format_version"]) == (released["model"], released["format_version"])
        assert found["embeddings"][0] @ released["embeddings"][0] > 0.99
        for name in ("boxes", "landmarks"):
            np.testing.assert_allclose(found[name], released[name], atol=3)
