import json
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from typer.testing import CliRunner

from virtface_service import trial
from virtface_service.cli import app, check


def run(*words):
    done = CliRunner().invoke(app, ["check", "--model", "virtface-s1", *map(str, words)], catch_exceptions=False)
    return done.exit_code, done.stdout


@pytest.mark.slow
def test_it_serves_and_trains_and_leaves_the_users_database_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("VIRTFACE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("VIRTFACE_DATABASE_URL", f"postgresql:///absent?host={tmp_path}")
    monkeypatch.setenv("VIRTFACE_API_KEY", "secret")
    status, output = run("--json", "--device", "cuda" if torch.cuda.is_available() else "cpu")
    found = json.loads(output)
    assert (status, found["serving"]["model"], found["training"]["torch"]) == (0, "virtface-s1", torch.__version__)
    assert min(found["serving"]["milliseconds"], found["training"]["images_per_second"]) > 0
    assert not (tmp_path / "data").exists()


def test_without_torch_it_times_a_photo_and_says_how_to_add_training(monkeypatch, samples):
    monkeypatch.setattr(check, "find_spec", lambda name: None)
    status, output = run("--photo", samples / "s1/1.png")
    assert status == 0
    assert "ms for the photo" in output
    assert "Training: not installed" in output


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.slow
def test_each_part_says_why_it_failed_and_torch_never_meets_faiss():
    script = """import atexit, sys, virtface_service.cli as cli
atexit.register(lambda: print({"faiss", "torch"} & set(sys.modules))); cli.main()"""
    done = subprocess.run([sys.executable, "-c", script, "check", "--device", "cuda"], capture_output=True, text=True)
    output = done.stdout
    assert (done.returncode, output.splitlines()[-1]) == (2, "{'faiss'}")
    assert "Serving: FAILED" in output
    assert "Training: FAILED. PyTorch finds no CUDA GPU" in output


def test_a_crash_in_one_part_leaves_the_other_to_be_tried(monkeypatch):
    monkeypatch.setattr(trial, "try_serving", Mock(side_effect=RuntimeError("The driver is too old")))
    monkeypatch.setattr(check, "try_training", training := Mock(side_effect=MemoryError("No room")))
    status, output = run()
    assert (status, training.call_args.args[0]) == (2, "auto")
    assert "Serving: FAILED. RuntimeError: The driver is too old" in output
    assert "Training: FAILED. MemoryError: No room" in output
