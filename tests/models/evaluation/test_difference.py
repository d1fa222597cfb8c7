"""The interval on the difference between two models."""

import numpy as np
import pytest

from tests.models.tiny_packs import clustered
from virtface_models.evaluation.difference import accepted_difference
from virtface_models.evaluation.scores import accepted_at


def noisier(vectors, noise, seed):
    return vectors + np.random.default_rng([seed, 1]).normal(0, noise, vectors.shape).astype(np.float32)


@pytest.mark.parametrize("fmr", [pytest.param(0.5, marks=pytest.mark.slow), 1e-2, 1e-6])
def test_probes_meet_every_reference_but_their_own_photos(fmr):
    references, labels = clustered(200, 4, noise=1.2)  # More than one block.
    probes = noisier(references, 0.1, 0)
    table = probes / np.linalg.norm(probes, axis=1, keepdims=True) @ references.T
    same = labels[:, None] == labels
    strangers = np.sort(table[~same])[::-1]
    wanted = (table[same & ~np.eye(800, dtype=bool)] > strangers[int(fmr * len(strangers))]).mean()
    assert accepted_at(probes, labels, fmr, references=references) == pytest.approx(wanted)
    found = accepted_difference(probes, references, labels, fmr, references=(references, references))
    assert (found.before, found.after) == pytest.approx((wanted, accepted_at(references, labels, fmr)))


def test_a_clearly_better_model_is_named_and_an_equal_one_is_not():
    good, labels = clustered(40, 4)
    poor = noisier(good, 0.1, 0)
    found = accepted_difference(poor, good, labels, 1e-3)
    assert (found.before, found.after) == tuple(accepted_at(each, labels, 1e-3) for each in (poor, good))
    assert 0 < found.low < found.value < found.high
    verdicts = [accepted_difference(a, b, labels, 1e-3).better for a, b in ((good, poor), (good, good))]
    assert [found.better, *verdicts] == [True, False, None]


def test_five_people_prove_nothing():
    good, labels = clustered(5, 10, noise=0.1)
    found = accepted_difference(noisier(good, 1, 0), good, labels, 1e-2)
    assert found.value > 0.9
    assert found.better is None


def test_a_photo_without_a_face_is_a_miss():
    whole, labels = clustered(10, 3, noise=0.1)
    lacking = whole.copy()
    lacking[0] = np.nan
    assert accepted_difference(whole, lacking, labels, 1e-2).value == pytest.approx(-2 / 30)


def test_two_equally_good_models_are_seldom_told_apart():
    verdicts = []
    for seed in range(40):
        vectors, labels = clustered(20, 5, seed=seed, dimension=16, noise=0.5)
        first, second = noisier(vectors, 0.1, seed), noisier(vectors, 0.1, 100 + seed)
        verdicts.append(accepted_difference(first, second, labels, 1e-2).better)
    assert verdicts.count(None) >= 37
