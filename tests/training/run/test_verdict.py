import numpy as np
import pytest
import torch

from tests.models.tiny_packs import tiny_pack
from virtface_models.evaluation.calibrate import measure_calibration
from virtface_training.run.export import ACCEPTED, ACCEPTED_BY_SFACE
from virtface_training.run.outcome import advice
from virtface_training.run.verdict import may_inherit, verdict


def faces(noise, people=60, crowding=0.0, seed=0):
    random, labels = np.random.default_rng(seed), np.arange(people * 4) // 4
    vectors = random.normal(size=(people, 32))[labels] + noise * random.normal(size=(len(labels), 32)) + crowding
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), labels


def judged(before, after, people=60):
    models = [dict(zip(("clean", "camera"), noises, strict=False)) for noises in (before, after)]
    embeddings = [{name: torch.from_numpy(faces(n, people)[0]) for name, n in model.items()} for model in models]
    return verdict(*embeddings, faces(0, people)[1])


@pytest.mark.parametrize(
    ("before", "after", "helped", "advice"),
    [
        ([1.0], [0.7], True, "Fine-tuning helped"),
        ([0.7], [1.0], False, "did harm"),
        ([1.0], [1.0], None, "show no gain"),
        ([0.7, 1.5], [0.7, 0.9], True, "Fine-tuning helped"),
        ([0.7, 3.0], [1.0, 0.9], False, "did harm"),
    ],
)
def test_the_verdict_follows_the_interval(before, after, helped, advice):
    found = judged(before, after)
    assert found.helped is helped
    assert advice in found.verdict
    assert found.verdict.count("95% interval") == len(after)


@pytest.mark.parametrize(
    ("noise", "accuracy", "tuned", "said"),
    [
        (0.4, {ACCEPTED: 0.99}, None, "Serve it"),
        (0.4, {ACCEPTED: 0.99, ACCEPTED_BY_SFACE: 0.98}, None, "Serve it"),
        (0.4, {ACCEPTED: 0.9, ACCEPTED_BY_SFACE: 0.98}, None, "sface does better"),
        (9.0, {ACCEPTED: 0.6}, None, "would turn away 100%"),
        (0.4, {ACCEPTED: 0.3}, {"helped": True, "verdict": ""}, "would turn away 70%"),
        (0.4, {ACCEPTED: 0.99}, {"helped": None, "verdict": ""}, "did not beat"),
    ],
)
def test_only_a_pack_of_use_is_advised(tmp_path, noise, accuracy, tuned, said):
    curves = measure_calibration(*faces(noise), source="held out")
    tiny_pack(tmp_path, calibration=curves, accuracy=accuracy, fine_tuning=tuned)
    assert said in advice(tmp_path)


def test_a_gain_on_a_handful_of_people_is_not_believed():
    assert judged([1.2], [0.6], people=4).helped is None


def test_curves_are_inherited_only_by_few_people_whose_scores_agree_with_them():
    curves = measure_calibration(*faces(0.7, 300, seed=1), source="many others")
    before, labels = faces(0.7, 10)
    assert may_inherit(curves, before, faces(0.69, 10)[0], labels)
    assert not may_inherit(curves, before, faces(0.7, 10, crowding=0.35)[0], labels), "the model has moved"
    alike = faces(0.7, 10, crowding=1)[0]
    assert not may_inherit(curves, alike, alike, labels), "the curves never held for these people"
    many, labels = faces(0.7, 250)
    assert not may_inherit(curves, many, many, labels), "these can be measured on"
