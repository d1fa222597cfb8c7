"""A run that a release began ends as it would have, and every recipe that it took is still taken."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch

from tests.released.offer import MODEL, broken_promises, command_answer, few_people, virtface


@pytest.mark.slow
def test_a_checkpoint_resumes_to_the_weights_that_the_release_reached(release, recorded, samples, tmp_path):
    shutil.unpack_archive(release / "mid-run.zip", tmp_path)
    run = tmp_path / "run"
    stopped = torch.load(run / "checkpoint.pt")["backbone"]
    resume = ("train", "--data", tmp_path / "faces", "--out", run, "--resume", "--set", "run.minutes=none")
    offered = {
        *command_answer("train", *resume),
        *command_answer("export", "export", run, "--out", tmp_path / "pack"),
        *command_answer("prepare", "prepare", few_people(samples, tmp_path), tmp_path / "crops", "--model", MODEL),
    }
    assert broken_promises(recorded("training-answers"), offered) == []

    reached = torch.load(run / "checkpoint.pt")["backbone"]
    with np.load(release / "final-weights.npz") as final:
        assert max(np.abs(stopped[name].numpy() - final[name]).max() for name in final if "weight" in name) > 0.02
        for name, weights in final.items():
            np.testing.assert_allclose(reached[name].numpy(), weights, rtol=1e-3, atol=2e-4, err_msg=name)
    np.testing.assert_allclose(outputs(tmp_path / "pack"), outputs(release / "pack"), atol=5e-3)


def outputs(pack):
    session = onnxruntime.InferenceSession(pack / "embedder.onnx")
    faces = np.random.default_rng(0).uniform(-1, 1, (4, 3, 16, 16)).astype(np.float32)
    return session.run(None, {session.get_inputs()[0].name: faces})[0]


def test_recipes_keep_their_names_keys_and_choices(recorded, tmp_path):
    (out := tmp_path / "a-file-where-the-run-should-go").touch()

    def is_taken(words):
        """A recipe is checked first, so a complaint about --out, or about this machine, means that it passed."""
        notes = virtface("train", *words.split(" ", 2), "--data", tmp_path, "--out", out)[2]
        return out.name in notes or (("cuda" in words or words.startswith("gpu")) and "GPU" in notes)

    assert not is_taken("smoke --set head.nonsense=1")
    assert [words for words in sorted(recorded("recipes")) if not is_taken(words)] == []
