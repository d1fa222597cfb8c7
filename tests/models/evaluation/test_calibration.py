import math
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.tiny_packs import clustered, tiny_pack
from virtface_models.errors import InvalidRequest
from virtface_models.evaluation.calibrate import CalibrationResult, cautious_end, measure_calibration
from virtface_models.labelled.embedded import LabelledFaces
from virtface_models.pipeline.decide import decide, decide_search

RATES = st.floats(-14, -0.001).map(lambda power: 10**power)


@pytest.fixture(scope="module")
def curve():
    return measure_calibration(*clustered(400, 4), source="made up")


@pytest.fixture(scope="module")
def pack(curve, tmp_path_factory):
    return tiny_pack(tmp_path_factory.mktemp("pack"), calibration=curve)


def chance_of_random_directions(threshold, dimension=64):
    """The exact rate for `clustered`, whose different people are independent directions."""
    grid = np.linspace(-1, 1, 200_001)
    density = (1 - grid**2) ** ((dimension - 3) / 2)
    return density[grid >= threshold].sum() / density.sum()


def test_the_curves_are_the_counted_rates(curve):
    vectors, labels = clustered(400, 4)
    first, second = np.triu_indices(len(labels), 1)
    scores, same = (vectors @ vectors.T)[first, second], labels[first] == labels[second]
    assert (curve.people, curve.faces, curve.same_pairs, curve.different_pairs) == (400, 1600, 2400, (~same).sum())
    for threshold in np.arange(-0.2, 0.46, 0.03):
        assert curve.false_match_rate(threshold) == pytest.approx((scores[~same] >= threshold).mean(), rel=0.06)
    for threshold in np.arange(-1, 1.01, 0.05):
        assert curve.miss_rate(threshold) == pytest.approx((scores[same] < threshold).mean(), abs=0.01)


@pytest.mark.parametrize("fmr", [1e-2, 1e-3, 1e-4])
def test_measured_thresholds_give_the_true_rate(curve, fmr):
    assert not curve.is_extrapolated(curve.threshold_for(fmr))
    assert chance_of_random_directions(curve.threshold_for(fmr)) == pytest.approx(fmr, rel=0.2)


@pytest.mark.parametrize("fmr", [1e-6, 1e-7, 1e-9])
def test_extrapolated_thresholds_are_flagged_and_err_on_the_strict_side(curve, fmr):
    assert curve.is_extrapolated(curve.threshold_for(fmr))
    assert fmr / 300 < chance_of_random_directions(curve.threshold_for(fmr)) < fmr


@given(RATES)
def test_threshold_and_rate_are_inverse_and_monotone(curve, fmr):
    threshold = curve.threshold_for(fmr)
    assert curve.false_match_rate(threshold) == pytest.approx(fmr, rel=1e-6)
    assert threshold < curve.threshold_for(fmr * 0.99) < 1
    assert curve.is_extrapolated(threshold) == (fmr < curve.lowest_measured_rate)


@given(st.integers(3, 12), st.integers(2, 8), st.integers(0, 100), st.sampled_from([2, 16, 128]))
def test_tiny_sets_give_a_usable_flagged_curve(people, each, seed, dimension):
    curve = measure_calibration(*clustered(people, each, seed=seed, dimension=dimension), source="tiny")
    assert curve.threshold_for(0.5) < curve.threshold_for(1e-4) < 1
    assert curve.is_extrapolated(curve.threshold_for(1e-4))
    assert (curve.miss_rate(-1), curve.miss_rate(1)) == (0, 1)


@pytest.mark.parametrize(
    ("faces", "message"),
    [
        (clustered(1, 20), "Too few"),
        (clustered(4, 1), "Too few"),
        (clustered(0, 0), "Too few"),
        ((np.ones((20, 8)), np.arange(20) // 2), "same score"),
        ((np.full((20, 8), np.nan), np.arange(20) // 2), "not finite"),
    ],
)
def test_faces_that_give_no_curve_are_refused(faces, message):
    with pytest.raises(InvalidRequest, match=message):
        measure_calibration(*faces, source="none")


def test_one_photo_of_each_person_gives_thresholds_and_keeps_any_earlier_misses(curve):
    vectors, labels = clustered(600, 1)
    vectors[1], names = vectors[0], [str(label) for label in labels]
    faces = LabelledFaces(names, list(map(Path, names)), vectors, [])
    bare, kept = (CalibrationResult(faces, source="badges", fmr=1e-3, earlier=earlier) for earlier in (None, curve))
    threshold = bare.calibration.threshold_for(1e-3)
    assert chance_of_random_directions(threshold) == pytest.approx(1e-3, rel=0.2)
    assert (bare.calibration.miss_rate(threshold), kept.calibration.misses) == (None, curve.misses)
    assert kept.calibration.source == "badges; the misses are those of: made up"
    for result in (bare, kept):
        assert [warning[:20] for warning in result.warnings] == ["0 and 1 are as alike"]
    labels[1] = 0
    assert measure_calibration(vectors, labels, source="one true pair").misses is None


def test_the_cautious_end_holds_for_a_handful_of_people_and_costs_many_people_little(curve):
    too_loose = np.zeros(2)
    for seed in range(20):
        faces = clustered(8, 10, seed=seed, noise=0.5)
        counted = measure_calibration(*faces, source="few")
        for index, each in enumerate((counted, cautious_end(counted, *faces))):
            too_loose[index] += chance_of_random_directions(each.threshold_for(1e-2)) > 1e-2
    assert (too_loose[0] >= 8, too_loose[1] <= 1) == (True, True)
    assert 0 < cautious_end(curve, *clustered(400, 4)).threshold_for(1e-4) - curve.threshold_for(1e-4) < 0.015


def test_memory_does_not_grow_with_the_pairs():
    faces = clustered(4000, 5, dimension=16)
    tracemalloc.start()
    curve = measure_calibration(*faces, source="many")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert curve.same_pairs + curve.different_pairs == math.comb(20_000, 2)
    assert peak < 40e6


def test_defaults_and_the_decision_body(pack, curve):
    assert decide(pack).to_json() == {
        "model": pack.id,
        "calibration_id": curve.id,
        "threshold": curve.threshold_for(1e-4),
        "false_match_rate": 1e-4,
        "extrapolated": False,
    }
    assert decide_search(pack, people=0).false_match_rate == 0.01


def test_the_wanted_rate_is_shared_between_the_people(pack):
    assert [decide_search(pack, people=5, fmr=fmr).false_match_rate for fmr in (1, 1e-3, None)] == [2e-3, 1e-3, 1e-4]
    assert decide_search(pack, people=100).threshold == decide(pack).threshold
    assert decide_search(pack, fpir=0.1, people=10**6).false_match_rate == 1e-7
    assert decide_search(pack, people=10**6).extrapolated
    assert decide_search(pack, fpir=5e-324, people=10**6).threshold <= 1


@pytest.mark.parametrize("threshold", [-1, 0, 0.3, 1])
def test_a_threshold_overrides_all_and_states_its_rate(pack, curve, threshold):
    decision = decide_search(pack, fpir=0.5, threshold=threshold, people=1000)
    assert decision.threshold == threshold
    assert decision.false_match_rate == pytest.approx(curve.false_match_rate(threshold))


@pytest.mark.parametrize("name", ["fmr", "fpir", "threshold"])
@pytest.mark.parametrize("value", [-2, 1.5, math.nan, math.inf, 10**400, "0.1", True], ids=lambda v: str(v)[:5])
def test_a_wrong_option_is_named(pack, name, value):
    with pytest.raises(InvalidRequest, match=name):
        decide_search(pack, people=1, fpir=value) if name == "fpir" else decide(pack, **{name: value})


def test_a_pack_without_a_curve_asks_for_calibrate_or_threshold(tmp_path):
    bare = tiny_pack(tmp_path)
    with pytest.raises(InvalidRequest, match=r"virtface calibrate.*threshold"):
        decide(bare)
    decision = decide(bare, threshold=0.4)
    assert (decision.threshold, decision.calibration_id, decision.false_match_rate) == (0.4, None, None)
