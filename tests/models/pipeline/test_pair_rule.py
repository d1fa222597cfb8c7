import json
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.tiny_packs import clustered, tiny_pack
from virtface_models.errors import InvalidPack
from virtface_models.evaluation.calibrate import measure_calibration
from virtface_models.faces import Defects
from virtface_models.packs.catalog import named_manifest, pack_names
from virtface_models.packs.curves import CAUTIOUS, PairCurves, ShiftCurve
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import decide, decide_search
from virtface_models.pipeline.pair_rule import PairRule, judge

GOOD, SOFT, BLURRED, DOUBTFUL = Defects(), Defects(blur=0.6), Defects(blur=0.9), Defects(doubt=1)
any_defects = st.none() | st.binary(min_size=8, max_size=8).map(Defects.from_bytes)


def named(name, **changes):
    return Pack(named_manifest(name).model_copy(update=changes), None)


PACK = named("sface")
USUAL = decide(PACK)


def codes(ruling):
    return [flag.code for flag in ruling.flags]


def test_the_better_face_sets_the_threshold():
    soft, blurred = (judge(PACK, USUAL, each, BLURRED) for each in (SOFT, BLURRED))
    assert USUAL.threshold < soft.decision.threshold < blurred.decision.threshold
    assert soft == judge(PACK, USUAL, SOFT, SOFT)
    assert (codes(soft), soft.unraised, soft.decision.false_match_rate) == (["both_poor"], USUAL, 1e-4)


@pytest.mark.parametrize(
    ("first", "second", "measured"),
    [("eyes", "mouth", 0.269), ("eyes", "blur", 0.391), ("mouth", "blur", 0.199)],
)
def test_two_losses_together_raise_more_than_their_sum(first, second, measured):
    """`measured` is how far both moved the tail of 100 LFW strangers under sface. Alone, each gave `alone`."""
    alone = {"eyes": 0.135, "mouth": 0.038, "blur": 0.089}
    curves = {name: ShiftCurve(levels=(0, 1), shifts=(0, shift)) for name, shift in alone.items()}
    pack = named("sface", pair_curves=PairCurves(people=100, curves=curves))
    one, both = PairRule(pack, [Defects(**{first: 1}), Defects(**{first: 1, second: 1})]).shifts([0, 1], [0, 1])
    assert one == pytest.approx(alone[first])
    assert measured <= both <= 1.3 * measured


@pytest.mark.parametrize("good", [GOOD, None])
def test_a_good_photo_or_a_bare_embedding_raises_nothing(good):
    ruling = judge(PACK, USUAL, BLURRED, good)
    assert (ruling.decision, ruling.flags) == (USUAL, ())


def test_a_given_threshold_stays_and_states_its_true_rate():
    raised = judge(PACK, USUAL, SOFT, SOFT).decision.threshold
    at_raised, at_usual = (
        judge(PACK, decide(PACK, threshold=each), SOFT, SOFT, fixed=True) for each in (raised, USUAL.threshold)
    )
    assert (at_usual.decision.threshold, at_usual.flags) == (USUAL.threshold, ())
    assert at_usual.decision.false_match_rate > 10 * USUAL.false_match_rate
    assert at_raised.decision.false_match_rate == pytest.approx(1e-4)


def test_the_higher_of_pair_and_cohort_applies():
    alone = judge(PACK, USUAL, SOFT, SOFT)
    assert judge(PACK, USUAL, SOFT, SOFT, crowding=0.01) == alone
    crowded = judge(PACK, USUAL, SOFT, SOFT, crowding=0.5)
    assert (crowded.decision.threshold, codes(crowded)) == (
        pytest.approx(0.417 + 0.5, abs=1e-3),
        ["both_poor", "crowded"],
    )
    assert [codes(judge(PACK, USUAL, GOOD, GOOD, crowding=each)) for each in (0.04, 0.06)] == [[], ["crowded"]]


def test_doubtful_faces_match_only_at_a_given_threshold():
    ruling = judge(PACK, USUAL, DOUBTFUL, DOUBTFUL)
    assert (ruling.admits(1.0), ruling.decision.threshold, ruling.decision.false_match_rate) == (False, 1, None)
    assert judge(PACK, decide(PACK, threshold=0.5), DOUBTFUL, DOUBTFUL, fixed=True).admits(0.6)


@given(any_defects, any_defects, st.floats(-1, 1), st.integers(1, 10**7))
def test_thresholds_only_rise_and_sets_are_judged_as_pairs_are(a, b, score, faces):
    base = decide_search(PACK, people=faces)
    ruling = judge(PACK, base, a, b)
    assert base.threshold <= ruling.decision.threshold <= 1
    assert ruling == judge(PACK, base, b, a)
    assert ruling.admits(score) == (PairRule(PACK, [a, b]).discount(score, 0, 1) >= base.threshold)


@given(st.binary(min_size=8, max_size=8))
def test_defects_are_stored_exactly(steps):
    defects = Defects.from_bytes(steps)
    assert defects.to_bytes() == steps
    assert all(0 <= level <= 1 for level in astuple(defects))


@pytest.mark.parametrize("name", pack_names())
def test_an_older_copy_of_a_named_pack_gets_the_shipped_curves_and_keeps_its_calibration(name):
    own = measure_calibration(*clustered(20, 4), source="the user's")
    copy = named(name, pair_curves=None, calibration=own)
    assert copy.pair_curves == named_manifest(name).pair_curves
    assert judge(copy, decide(copy), BLURRED, BLURRED).decision.calibration_id == own.id


def test_a_pack_without_curves_is_judged_cautiously_and_written_as_before(tmp_path):
    pack = tiny_pack(tmp_path / "old")
    assert "pair_curves" not in json.loads((tmp_path / "old/manifest.json").read_text())
    assert pack.pair_curves == CAUTIOUS
    assert judge(pack, decide(pack, threshold=0.5), SOFT, SOFT, fixed=True).decision.threshold == 0.5


@pytest.mark.parametrize("name", pack_names())
def test_the_cautious_curves_lie_above_the_measured_ones(name):
    for defect, curve in named_manifest(name).pair_curves.curves.items():
        cautious = CAUTIOUS.curves[defect]
        assert (np.interp(curve.levels, cautious.levels, cautious.shifts) >= curve.shifts).all(), defect


def test_curves_travel_with_a_pack_and_damaged_ones_are_refused(tmp_path):
    curves = PACK.manifest.pair_curves
    old = tiny_pack(tmp_path / "old")
    new = Pack.load(old.remeasured(tmp_path / "new", pair_curves=curves).weights.parent)
    assert (new.id, new.pair_curves) == (old.id, curves)
    manifest = json.loads((tmp_path / "new/manifest.json").read_text())
    manifest["pair_curves"]["curves"]["blur"]["levels"].reverse()
    (tmp_path / "new/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InvalidPack, match="rising levels"):
        Pack.load(tmp_path / "new")
