"""Strangers who are alike: the shipped curves' margin, crowded regions, and two turned faces."""

import csv
import io
import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import files_of
from virtface_models import Embedding
from virtface_models.faces import Defects
from virtface_models.packs.catalog import named_manifest, pack_names
from virtface_models.packs.curves import Calibration
from virtface_models.packs.pack import Pack
from virtface_models.packs.regions import FEWEST_PEOPLE, fit_regions
from virtface_models.pipeline.decide import decide
from virtface_models.pipeline.pair_rule import PairRule, judge
from virtface_models.pipeline.person import references

RELEASED = json.loads((Path(__file__).parents[2] / "released/0.2.0/calibrations.json").read_bytes())


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("name", pack_names())
def test_a_released_copy_gets_the_new_curve_and_a_users_own_gets_no_margin(name):
    shipped, released = named_manifest(name), Calibration(**RELEASED[name])
    own = released.model_copy(update={"tail_slope": 20})
    copy, calibrated = (
        Pack(shipped.model_copy(update={"calibration": c, "regions": None}), None) for c in (released, own)
    )
    assert (copy.calibration, copy.current.regions) == (shipped.calibration, shipped.regions)
    assert decide(copy, relief=copy.calibration.margin).threshold == pytest.approx(
        released.threshold_for(1e-4), abs=1e-5
    )
    assert decide(copy).threshold > released.threshold_for(1e-4) + 0.04
    assert (copy.manifest.calibration, calibrated.calibration) == (released, own)


def test_regions_are_found_without_labels_and_raise_only_the_pairs_within_one():
    random = np.random.default_rng(0)
    vectors = unit(random.standard_normal((600, 128)))
    vectors[::6] = unit(vectors[::6] + 0.7 * vectors[1])
    assert fit_regions(vectors, np.arange(600) % (FEWEST_PEOPLE - 1)) is None
    regions = fit_regions(vectors[:480], np.arange(480))
    rule = PairRule(Pack(named_manifest("sface").model_copy(update={"regions": regions}), None), [None] * 600, vectors)
    assert (rule.shifts(np.arange(480, 594, 6), np.arange(486, 600, 6)) > 0.2).all()
    assert np.median(rule.shifts(np.arange(480, 594, 6), np.arange(482, 596, 6))) == 0
    assert min(regions.weights) * 480 >= 14.9


def test_regions_that_new_people_do_not_show_are_kept():
    shipped = named_manifest("sface").regions
    crowded = unit(np.array([max(shipped.centres, key=np.linalg.norm)]))
    refitted = fit_regions(unit(np.random.default_rng(0).standard_normal((400, 128))), np.arange(400), shipped)
    before, after = ((each.places(crowded) ** 2).sum() for each in (shipped, refitted))
    assert after == pytest.approx(before, abs=0.02)


def test_a_poor_face_stays_out_of_the_mean_and_one_that_is_no_face_never_counts():
    pack, vectors = Pack(named_manifest("sface"), None), unit(np.random.default_rng(0).standard_normal((4, 128)))
    found = references(pack, vectors[0], vectors, [Defects(doubt=1), Defects(blur=1), Defects(), None])
    (mean,) = (each for each in found if not (vectors == each.vector).all(axis=1).any())
    assert mean.vector == pytest.approx(unit(vectors[2] + vectors[3]), abs=1e-6)
    assert judge(pack, decide(pack), None, found[0].defects).barred


@pytest.mark.slow
def test_infants_do_not_match_even_as_bare_embeddings(sface):
    files = files_of("strangers.tar.gz")
    rows = csv.DictReader(io.StringIO(files["strangers/fairface.csv"].decode()))
    photos = [files[f"strangers/fairface/{row['photo']}"] for row in rows if row["age"] == "0-2"][:24]
    bare = [Embedding(face.embedding.vector, sface.pack.id) for p in photos for face in sface.faces(p, face="center")]
    results = [sface.verify(a, b, fmr=1e-3) for a, b in combinations(bare, 2)]
    assert np.mean([result.similarity >= result.unraised.threshold for result in results]) > 0.1
    assert np.mean([result.match for result in results]) <= 0.04
    assert np.mean([[flag.code for flag in result.flags] == ["alike"] for result in results]) > 0.8


@pytest.mark.slow
def test_two_turned_faces_need_more_and_one_against_a_frontal_face_does_not(sface):
    files = files_of("london.tar.gz")
    views = "neutral_left_3quarter", "smiling_left_3quarter", "smiling_front"
    raised = []
    for person in ("002", "004", "006", "008", "010"):
        turned, again, frontal = (files[f"london/{person}/{view}.webp"] for view in views)
        both, one = sface.verify(turned, again), sface.verify(turned, frontal)
        assert (both.match, one.match, one.threshold) == (True, True, one.unraised.threshold)
        raised.append(both.threshold > both.unraised.threshold and both.flags[0].code == "both_poor")
    assert sum(raised) >= 3
