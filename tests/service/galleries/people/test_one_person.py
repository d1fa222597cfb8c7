"""One id never gets the faces of two people by a slip."""

import numpy as np
import pytest

from tests.service.races import once_before
from tests.service.stored import everything
from virtface_models.errors import DifferentPerson, Forbidden
from virtface_models.faces import Defects
from virtface_models.packs.catalog import named_manifest
from virtface_models.packs.curves import Curve
from virtface_service.galleries.people.one_person import lenient_threshold, outsiders
from virtface_service.store.face_rows import Owner


def test_a_stranger_is_refused_alone_in_company_and_as_a_replacement(site, face):
    site.enroll("staff", "ada", [face(1)])
    before = everything(site)
    for person, faces, terms, places in (
        ("ada", [face(2)], {}, [0]),
        ("ada", [face(2)], {"unique": True}, [0]),
        ("ada", [face(2), face(2, 1)], {"replace": True}, [0, 1]),
        ("ada", [face(1), face(2), face(1, 1)], {}, [1]),
        ("new", [face(2), face(3), face(3, 1)], {}, [0]),
        ("new", [face(2), face(3)], {}, [0, 1]),
    ):
        with pytest.raises(DifferentPerson) as refusal:
            site.enroll("staff", person, faces, **terms)
        assert (refusal.value.outsiders, refusal.value.similarity < 0.278) == (places, True)
    assert everything(site) == before
    assert site.enroll("staff", "ada", [face(2)], force=True, admin=False).faces[0].created


def test_two_people_are_merged_only_by_force_which_needs_an_admin_under_unique(site, face):
    site.galleries.put("staff", {"unique": True})
    for seed, person in enumerate(["ada", "bob"]):
        site.enroll("staff", person, [face(seed)])
    before = everything(site)
    with pytest.raises(DifferentPerson):
        site.people.merge("staff", "bob", "ada")
    with pytest.raises(Forbidden):
        site.people.merge("staff", "bob", "ada", force=True, admin=False)
    with pytest.raises(Forbidden):
        site.enroll("staff", "ada", [face(7)], force=True, admin=False)
    assert everything(site) == before
    assert site.enroll("staff", "ada", [face(0, 1)], force=True, admin=False).faces[0].created
    assert len(site.people.merge("staff", "bob", "ada", force=True).faces) == 3


def test_of_two_people_who_race_for_one_id_only_one_gets_it(site, other, face):
    race = once_before(site.database, "writing", lambda: other.enroll("staff", "ada", [face(1)]))
    with race, pytest.raises(DifferentPerson):
        site.enroll("staff", "ada", [face(2)])


def test_a_covered_face_may_be_less_alike_unless_faces_must_be_unique(old_pack):
    def stored(similarity, **defects):
        vector = np.float32([similarity, (1 - similarity**2) ** 0.5])
        found = f'{{"defects": "{Defects(**defects).to_bytes().hex()}"}}'
        return Owner(vector, "", 1, found, True, "", None, "", False)

    new = [stored(0.15), stored(0.15, mouth=0.9)]
    refused = [bool(outsiders(old_pack, [stored(1)], [each], unique=u)) for u in (False, True) for each in new]
    assert refused == [True, False, True, True]
    assert outsiders(old_pack, [], [stored(1), new[1]], unique=False) == {}
    like_only_the_mask = stored(-0.95)
    assert list(outsiders(old_pack, [stored(1), new[1]], [like_only_the_mask], unique=False)) == [0]


def test_the_threshold_follows_the_misses_and_never_refuses_a_face_that_would_match():
    curves = named_manifest("sface").calibration
    assert curves.miss_rate(lenient_threshold(curves)) == pytest.approx(0.005)
    for misses in (Curve(scores=(-1, 0.7, 1), rates=(0, 0, 1)), None):
        assert lenient_threshold(curves.model_copy(update={"misses": misses})) < curves.threshold_for(1e-4)
