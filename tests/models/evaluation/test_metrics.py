"""Each measure against a plain version of its definition."""

import numpy as np
import pytest

from tests.models.tiny_packs import clustered
from virtface_models.evaluation.rates import error_rates
from virtface_models.evaluation.scores import accepted_at, fold_accuracies, hardest_pairs


@pytest.fixture
def faces():
    """Shuffled, and spread over several blocks."""
    vectors, labels = clustered(200, 4, noise=1.5)
    order = np.random.default_rng(0).permutation(len(labels))
    return vectors[order], labels[order] * 7


def plain_scores(vectors, labels):
    a, b = np.triu_indices(len(labels), 1)
    return (np.sort((vectors @ vectors.T)[a, b][(labels[a] == labels[b]) == same]) for same in (True, False))


def test_accepted_at(faces):
    same, different = plain_scores(*faces)
    wanted = {fmr: (same > different[-1 - int(fmr * len(different))]).mean() for fmr in (0.1, 1e-2, 1e-3, 1e-6)}
    assert {fmr: accepted_at(*faces, fmr) for fmr in wanted} == pytest.approx(wanted)


def test_hardest_pairs(faces):
    same, different = plain_scores(*faces)
    found_same, found_different = hardest_pairs(*faces, 7)
    assert [score for score, _, _ in found_same] == pytest.approx(same[:7], abs=1e-6)
    assert [faces[0][a] @ faces[0][b] for _, a, b in found_different] == pytest.approx(different[::-1][:7], abs=1e-6)


def test_error_rates_count_a_photo_without_a_face_as_a_miss_and_not_as_a_refused_stranger(faces):
    vectors, labels = faces
    same, different = plain_scores(vectors[1:], labels[1:])
    vectors[0] = np.nan
    rates = error_rates(vectors, labels, 0.25)
    assert (rates.misses.errors, rates.misses.pairs) == ((same < 0.25).sum() + 3, len(same) + 3)
    assert (rates.false_matches.errors, rates.false_matches.pairs) == ((different >= 0.25).sum(), len(different))


def test_intervals_cover_the_truth_where_each_persons_photos_are_alike():
    """An interval that took pairs for independent covers it in under half of these sets."""
    truth = error_rates(*clustered(3000, 1, dimension=16), 0.5).false_matches.value
    rates = [error_rates(*clustered(40, 6, seed=n, dimension=16, noise=0.1), 0.5).false_matches for n in range(40)]
    assert sum(rate.low <= truth <= rate.high for rate in rates) >= 37
    assert sum(abs(rate.value - truth) <= 1.96 * (truth / rate.pairs) ** 0.5 for rate in rates) < 20
    assert np.median([rate.high for rate in rates]) < 3 * truth


def test_seeing_no_error_does_not_claim_a_rate_of_zero():
    rates = error_rates(*clustered(10, 3, noise=0.1), 0.8)
    assert (rates.false_matches.errors, rates.misses.errors) == (0, 0)
    assert (rates.false_matches.high, rates.misses.high) == (3 / 45, 3 / 10)


def test_each_fold_is_judged_at_the_threshold_of_the_others():
    same = np.tile([True, False], 10)
    values = np.where(same, 0.8, 0.2)
    assert fold_accuracies(values, same).mean() == 1
    values[:2] = 0.3, 0.25  # a threshold chosen on this fold too would get both right
    assert fold_accuracies(values, same).mean() == pytest.approx(0.95)


def test_a_pair_that_was_not_compared_is_wrong_either_way():
    same = np.tile([True, False], 10)
    values = np.where(same, 0.8, 0.2)
    values[:2] = np.nan
    assert fold_accuracies(values, same).mean() == pytest.approx(0.9)


def test_tied_scores_are_not_split():
    assert fold_accuracies(np.zeros(40), np.tile([True, False], 20)).mean() == 0.5
