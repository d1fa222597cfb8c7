import io
import json
from pathlib import Path

import pytest

from tests.service.cli.test_gallery_commands import virtface  # noqa: F401
from tests.service.stored import expire
from virtface_service.deployment import Deployment


@pytest.fixture
def ask(virtface, samples):  # noqa: F811
    def ask(*words):
        status, output, notes = virtface(*words, "--json")
        assert status == 0, notes
        return [json.loads(line) for line in output.splitlines()]

    ask("galleries", "set", "staff", "--create")
    details = ("--name", "Zoë", "--metadata", "desk=007", "--metadata", '{"floor": 3}')
    ask("people", "add", "staff", "ada", samples / "s1/1.png", *details)
    ask.run = virtface
    return ask


def test_a_person_is_found_changed_exported_and_erased(ask, samples):
    photo = samples / "s1/1.png"
    assert [each["person"] for each in ask("people", "list", "staff", "--q", "zoe", "--where", "floor:3")] == ["ada"]
    assert ask("people", "list", "staff", "--where", "floor:4") == []
    assert ask("identify", "staff", photo, "--where", "floor:4", "--face", "center")[0]["faces"][0]["match"] is None
    assert ask("identify", "staff", photo, "--search", "quick", "--min-face", 500)[0]["faces"] == []
    (changed,) = ask("people", "set", "staff", "ada", "--unset", "floor", "--name", "")
    assert (changed["name"], changed["metadata"]) == (None, {"desk": "007"})
    for wrong in ((), ("--metadata", "floor"), ("--metadata", "a=b", "--expires-at", "soon")):
        assert ask.run("people", "set", "staff", "ada", *wrong)[0] == 2
    assert ask("people", "show", "staff", "ada") == [changed]

    ask("people", "export", "staff", "ada", "--out", "ada.json")
    assert len(json.loads(Path("ada.json").read_text("utf-8"))["faces"][0]["embedding"]) == 128
    assert Path("ada.json").stat().st_mode & 0o077 == 0
    assert ask.run("people", "export", "staff", "ada", "--out", "ada.json")[0] == 2
    ask("people", "delete", "staff", "ada", "--face", changed["faces"][0]["id"])
    assert ask.run("people", "set", "staff", "ada", "--expires-at", "2001-01-01T00:00:00Z")[0] == 2
    with Deployment(data_dir=Path("data")) as deployment:
        expire(deployment, "staff", "ada")
    assert ask("galleries", "erase-expired") == [{"erased": 1}]


def test_erasing_crops_needs_yes_or_an_answer_at_a_terminal(ask, monkeypatch):
    words = ("galleries", "set", "staff", "--no-store-crops")
    status, _, notes = ask.run(*words)
    assert (status, "crops of 1 of" in notes, "--yes" in notes) == (2, True, True)
    for answer, expected in (("n", 2), ("y", 0)):
        typed = io.StringIO(f"{answer}\n")
        typed.isatty = lambda: True
        monkeypatch.setattr("sys.stdin", typed)
        assert ask.run(*words)[0] == expected
        assert ask("people", "show", "staff", "ada")[0]["faces"][0]["has_crop"] == (answer == "n")


def test_a_duplicate_is_refused_reviewed_dismissed_and_merged(ask, samples):
    again = ("people", "add", "staff", "twin", samples / "s1/1.png")
    assert ask("galleries", "set", "staff", "--unique", "--retention-days", 30)[0]["retention_days"] == 30
    assert ask("galleries", "set", "staff", "--retention-days", "never")[0]["retention_days"] is None
    assert ask.run(*again)[0] == 2
    ask(*again, "--no-unique")
    assert ask.run("people", "similar", "staff", "ada")[1].splitlines()[-1].split() == ["twin", "1.000"]
    (duplicate,) = ask("review", "staff")[0]["duplicates"]
    assert ask.run("review", "staff")[1].splitlines()[2].split() == ["ada", "twin", "1.00", duplicate["id"]]

    assert ask.run("--audit-log", "audit.log", "review", "staff", "--dismiss", duplicate["id"])[::2] == (0, "")
    assert json.loads(Path("audit.log").read_text())["event"] == "finding_dismissed"
    assert ask.run("--audit-log", "no/such/file", "people", "delete", "staff", "ada")[0] == 2
    assert "Duplicates: none" in ask.run("review", "staff")[1]
    assert ask("review", "staff", "--dismissed")[0]["duplicates"] == [duplicate]
    assert ask("review", "staff", "--restore", duplicate["id"]) == [{"restored": [duplicate["id"]]}]
    assert ask("review", "staff")[0]["duplicates"] == [duplicate]
    assert ask.run("people", "merge", "staff", "twin", "--into", "ada")[1].startswith("ada (Zoë)")
