import numpy as np
import pytest
import torch

from virtface_models.evaluation.calibrate import measure_calibration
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
