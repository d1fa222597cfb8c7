"""enroll, identify, galleries, reembed, backup, restore and keys, as typed."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import pytest
from PIL import Image

from tests.service.stored import embedding, everything, fill_gallery
from virtface_models.engine import FaceEngine


@pytest.fixture
def virtface(run_virtface, tmp_path, old_pack, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIRTFACE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("VIRTFACE_MODEL", str(old_pack.weights.parent))
    return run_virtface


@pytest.fixture
def folder(samples, tmp_path):
    for person, source in (("Zoe\u0308", "s1"), ("bob\x1b[2J", "s5")):
        (tmp_path / "people" / person).mkdir(parents=True)
        shutil.copy(samples / source / "1.png", tmp_path / "people" / person)
        # To the tiny pack, another real photo could be another person.
        Image.open(samples / source / "1.png").rotate(2).save(tmp_path / "people" / person / "3.png")
    return tmp_path / "people"


def test_enroll_lists_what_it_skipped_and_is_safe_to_run_again(virtface, folder, monkeypatch):
    zoe = folder / "Zoe\u0308"
    (zoe / "notes.txt").write_text("not a photo")
    (zoe / ".DS_Store").touch()
    (zoe / "link.png").symlink_to("nowhere")
    shutil.copy(zoe / "1.png", zoe / "copy.png")
    shutil.copy(zoe / "1.png", folder / "loose.png")

    status, output, _ = virtface("enroll", "staff", "people", "--json")
    report = json.loads(output)
    assert (status, report["enrolled"], report["already_there"], report["gallery"]["people"]) == (0, 4, 1, 2)
    assert {entry["path"].rpartition("/")[2]: entry["code"] for entry in report["skipped"]} == {
        "loose.png": "invalid_request",
        "link.png": "invalid_image",
        "notes.txt": "unsupported_format",
    }

    (zoe / "notes.txt").unlink()
    monkeypatch.delattr(FaceEngine, "template")  # Nothing is embedded twice.
    status, output, _ = virtface("enroll", "staff", "people")
    assert status == 0
    assert "Photos: 0 enrolled, 5 there already, 2 skipped." in output
    assert "link.png: Cannot read" in output


def test_enroll_fails_without_a_folder_or_a_usable_photo(virtface, tmp_path):
    assert virtface("enroll", "staff", "nowhere")[0] == 2
    assert "no such gallery" in virtface("identify", "staff", __file__)[2]
    (tmp_path / "people/ada").mkdir(parents=True)
    (tmp_path / "people/ada/cv.pdf").write_text("%PDF-1.4")
    status, output, notes = virtface("enroll", "staff", "people")
    assert (status, "cv.pdf" in output, "No photo could be enrolled" in notes) == (2, True, True)


def test_identify_answers_for_every_photo_even_after_a_bad_one(virtface, folder, samples):
    virtface("enroll", "staff", folder)
    status, output, _ = virtface("identify", "staff", samples / "s5/1.png", samples / "s9/1.png", "--threshold", 0.999)
    assert status == 0
    assert [line.split(": ")[1].split(" (")[0] for line in output.splitlines()] == [r"bob\x1b[2J", "no match"]

    status, output, _ = virtface("identify", "staff", __file__, samples / "s1/1.png", "--json", "--top-k", 1)
    bad, good = map(json.loads, output.splitlines())
    assert (status, bad["error"]["code"]) == (2, "unsupported_format")
    assert [candidate["person"] for candidate in good["faces"][0]["candidates"]] == ["Zoë"]


def test_reembed_names_what_cannot_move_and_needs_force(virtface, deploy, folder, old_pack, new_pack):
    virtface("enroll", "staff", folder)
    site = deploy()
    face = site.enroll("staff", "bare", [embedding(old_pack, 1)]).faces[0]

    status, output, notes = virtface("reembed", "--model", new_pack.weights.parent)
    assert (status, f"face {face.id} of 'bare'" in output, "--force" in notes) == (2, True, True)
    assert site.galleries.get("staff").model == old_pack.id
    assert "would be deleted" in virtface("reembed", "--model", new_pack.weights.parent, "--force", "--dry-run")[1]
    status, output, _ = virtface("reembed", "--model", new_pack.weights.parent, "--force", "--json")
    assert (status, json.loads(output)["galleries"][0]["embedded"]) == (0, 4)
    assert site.galleries.get("staff").model == new_pack.id
    assert "keeps its own model" in virtface("enroll", "staff", folder)[2]


def test_reembed_stops_at_a_worse_pack_and_a_dry_run_changes_nothing(virtface, deploy, old_pack, samples, tmp_path):
    deployment = deploy(model="virtface-s1")
    deployment.galleries.put("staff", {})
    for n in range(1, 9):
        deployment.enroll("staff", f"s{n}", [(samples / f"s{n}/{k}.png").read_bytes() for k in (1, 2)])
    before = everything(deployment)

    status, output, notes = virtface("reembed", "--dry-run")
    assert (status, "staff: True pairs missed: " in output, "staff: stays on" in output) == (0, True, True)
    assert "warning: staff: The new pack is worse" in notes
    assert "default" not in output
    assert everything(deployment) == before
    status, _, notes = virtface("reembed")
    assert (status, "--force moves them" in notes, everything(deployment)) == (2, True, before)
    assert "DELETES" not in notes
    deployment.enroll("staff", "bare", [embedding(deployment.engine.pack, 1)])
    assert "also DELETES the faces listed as unable to move: 1" in virtface("reembed")[2]
    status, output, notes = virtface("reembed", "--force", "--json")
    move = json.loads(output)["galleries"][0]
    assert (status, move["switched"], move["comparison"]["worse"]) == (0, True, True)
    assert f"warning: {move['warnings'][0]}" in notes


def test_galleries_set_changes_only_what_is_given(virtface, deploy):
    def settings(*flags):
        gallery = json.loads(virtface("galleries", "set", "staff", *flags, "--json")[1])
        return [gallery[name] for name in ("fpir", "store_crops", "require_liveness", "protected")]

    assert virtface("galleries", "set", "staff", "--protected")[0] == 2
    assert virtface("galleries", "list")[:2] == (0, "")
    assert settings("--create", "--protected", "--no-store-crops") == [0.01, False, False, True]
    assert "no faces to measure" in virtface("calibrate", "--gallery", "staff")[2]
    assert settings("--fpir", 0.001, "--require-liveness") == [0.001, False, True, True]
    assert settings("--no-protected") == [0.001, False, True, False]
    assert virtface("galleries", "set", "staff", "--fmr", 0)[0] == 2
    assert virtface("galleries", "list")[1].splitlines()[-1].split()[2:] == [
        "0",
        "0",
        "1e-4",
        "1e-3",
        "no",
        "yes",
        "no",
        "no",
        "never",
    ]
    assert json.loads(virtface("galleries", "list", "--json")[1]) == {
        "galleries": [deploy().galleries.get("staff").to_json()]
    }


def test_verify_and_embed_take_a_stored_pack_only_when_the_command_line_asks(
    virtface, deploy, old_pack, new_pack, samples, tmp_path, monkeypatch
):
    deploy().galleries.put("staff", {})
    deploy(model=new_pack).galleries.put("guests", {"fmr": 0.01})
    photo, other = samples / "s1/1.png", samples / "s1/3.png"

    def models(*flags):
        answers = virtface("verify", photo, other, "--json", *flags), virtface("embed", photo, *flags)
        return {json.loads(output)["model"] for _, output, _ in answers}

    assert models("--gallery", "guests") == {new_pack.id}
    assert models("--data-dir", "data", "--model", new_pack.weights.parent) == {new_pack.id}
    monkeypatch.delenv("VIRTFACE_MODEL")
    assert models("--data-dir", "data") == {old_pack.id}
    assert not models() & {old_pack.id, new_pack.id}
    assert "(gallery 'guests', false-match rate 0.01" in virtface("verify", photo, other, "--gallery", "guests")[1]
    assert "no such gallery" in virtface("embed", photo, "--gallery", "gone")[2]


def test_each_flag_is_said_once_and_identify_shows_the_threshold_that_applied(virtface, deploy, samples, tmp_path):
    """The people of this gallery all look alike, which raises the threshold."""
    Image.open(samples / "s1/1.png").point(lambda level: level // 8).save(tmp_path / "dark.png")
    deployment = deploy()
    deployment.galleries.put("staff", {})
    face = deployment.engine.face(tmp_path / "dark.png", aligned=True)
    lookalikes = face.embedding + np.random.default_rng(0).standard_normal((60, 128), np.float32) / 12
    fill_gallery(deployment, "staff", lookalikes / np.linalg.norm(lookalikes, axis=1, keepdims=True))

    answer = json.loads(virtface("identify", "staff", "dark.png", "--aligned", "--json")[1])
    found = answer["faces"][0]
    flags = {flag["code"]: flag["detail"] for flag in found["quality"]["flags"] + found["flags"]}
    assert found["threshold"] > answer["threshold"]
    assert "dark" in flags
    _, output, notes = virtface("identify", "staff", "dark.png", "--aligned")
    assert f"threshold {found['threshold']:.3f})" in output
    assert notes.splitlines() == [f"warning: dark.png: {detail}" for detail in flags.values()]

    pair = ("verify", "dark.png", "dark.png", "--aligned-a", "--aligned-b", "--gallery", "staff")
    notes = virtface(*pair)[2]
    assert notes.count(flags["dark"]) == 2
    assert {notes.count(flag["detail"]) for flag in json.loads(virtface(*pair, "--json")[1])["flags"]} == {1}
    assert json.loads(virtface("embed", "dark.png", "--aligned", "--out", "a.npz", "--json")[1])["flags"]["dark"] == 1


def test_a_name_outside_the_consoles_code_page_is_escaped(virtface, samples, tmp_path, monkeypatch):
    (tmp_path / "people/李娜").mkdir(parents=True)
    photo = shutil.copy(samples / "s1/1.png", tmp_path / "people/李娜/照片.png")
    (tmp_path / "people/李娜/简历.txt").touch()
    console = io.TextIOWrapper(io.BytesIO(), "cp1252")
    with redirect_stdout(console), redirect_stderr(console):
        for words in (
            ("enroll", "員工", "people"),
            ("identify", "員工", photo),
            ("verify", photo, photo, "--gallery", "員工"),
            ("embed", photo, "--out", "脸.npz"),
            ("galleries", "list"),
            ("reembed",),
            ("keys", "create", "门"),
            ("keys", "list"),
            ("backup", "备份.zip"),
            ("restore", "备份.zip", "--replace", "--yes"),
        ):
            assert virtface(*words)[0] == 0, words
    assert rb"\u674e\u5a1c (similarity" in console.buffer.getvalue()


def test_backup_and_restore_carry_galleries_and_keys(virtface, deploy, folder, tmp_path, database_url):
    virtface("enroll", "staff", folder)
    secret = virtface("keys", "create", "door", "--scope", "match", "--gallery", "staff")[1].strip()
    assert virtface("backup", "new/faces.zip")[:2] == (
        0,
        "Wrote new/faces.zip: galleries 1, people 2, faces 4, keys 1.\n",
    )
    target = ["--data-dir", "copy", *(["--database-url", database_url] if database_url else [])]

    assert virtface("restore", __file__, *target)[0] == 2
    assert not (tmp_path / "copy").exists()
    assert json.loads(virtface("restore", "new/faces.zip", *target, "--json")[1])["faces"] == 4
    keys = deploy(data_dir=tmp_path / "copy", database_url=database_url).keys
    key = keys.authenticate(secret)
    assert (key.name, key.scope, key.gallery) == ("door", "match", "staff")

    assert virtface("keys", "revoke", key.id, *target)[0] == 0
    listing = virtface("keys", "list", *target)[1]
    assert (key.id in listing, "revoked" in listing, secret in listing) == (True, True, False)
    assert keys.authenticate(secret) is None


@pytest.mark.slow
def test_a_stopped_backup_leaves_no_faces_behind(virtface, folder, tmp_path):
    virtface("enroll", "staff", "people")
    out = tmp_path / "backups"
    out.mkdir()
    abandoned, in_progress = (out / f".virtface-backup-{name}.partial" for name in "ab")
    abandoned.touch(), in_progress.touch()
    os.utime(abandoned, (0, 0))
    script = (
        "import signal; from virtface_service import cli; from virtface_service.backup import save; "
        "save._people = lambda *_: signal.raise_signal(signal.SIGTERM); cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", script, "backup", "backups/faces.zip"]).returncode == 130
    assert list(out.iterdir()) == [in_progress]


def test_a_crash_does_not_exit_like_two_faces_that_differ(virtface, folder, monkeypatch):
    monkeypatch.setattr(FaceEngine, "find", lambda *_, **__: 1 / 0)
    status, _, errors = virtface("verify", *map(str, folder.glob("*/1.png")))
    assert (status, "ZeroDivisionError" in errors) == (2, True)
