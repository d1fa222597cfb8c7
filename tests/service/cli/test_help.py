"""What every command owes its user: help with a true example, JSON for scripts, and a quick answer."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.commands import all_commands, flags_of, unknown_words
from virtface_service.cli import app

COMMANDS = all_commands()
HEAVY = {
    "PIL",
    "faiss",
    "fastapi",
    "httpx",
    "numpy",
    "onnx",
    "onnxruntime",
    "openvino",
    "pydantic",
    "sqlalchemy",
    "torch",
}


def imported_by(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return done.stdout, {module.split(".")[0] for module in done.stderr.split()}


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_help_has_a_true_example_and_explains_every_flag(words):
    text = CliRunner().invoke(app, [*words, "--help"], terminal_width=400).output
    _, found, example = text.partition("Example")
    assert found
    assert re.search(rf"virtface {' '.join(words)}\b", example)
    assert unknown_words(example.replace(": ", "\n", 1)) == []
    assert [option.name for option in COMMANDS[words].params if not option.help] == []


@pytest.mark.parametrize("words", [words for words in COMMANDS if words != ("serve",)], ids=" ".join)
def test_a_command_with_a_result_offers_json(words):
    assert "--json" in flags_of(COMMANDS[words])


def test_the_manual_names_every_command():
    manual = (Path(__file__).parents[3] / "docs/cli.md").read_text(encoding="utf-8")
    assert [words for words in COMMANDS if not re.search(rf"`({words[0]} .*`?)?{words[-1]}`", manual)] == []


def test_version_needs_no_command(run_virtface):
    assert run_virtface("--version") == (0, f"virtface {version('virtface')}\n", "")


def test_a_mistyped_flag_is_explained(run_virtface):
    status, _, notes = run_virtface("keys", "create", "--scop", "read")
    assert (status, "keys create" in notes, "--scop" in notes) == (2, True, True)


def test_help_imports_nothing_heavy():
    text, modules = imported_by("from virtface_service.cli import main; sys.argv[1:] = ['--help']; main()")
    assert all(words[0] in text for words in COMMANDS)
    assert modules & HEAVY == set()


def test_the_client_imports_no_model_and_no_server():
    _, modules = imported_by("from virtface_service import Client")
    assert modules & HEAVY <= {"httpx", "pydantic", "PIL", "numpy"}  # it takes PIL images and arrays


def test_a_mistyped_example_is_noticed():
    script = "A=1 virtface verify a b --json \\\n --jsn | jq --raw-output .\nvirtface keys make\n# virtface gone"
    assert unknown_words(script) == ["--jsn", "virtface keys make"]
