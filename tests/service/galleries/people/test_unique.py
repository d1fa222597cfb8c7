"""One face, one account. VIRTFACE_TEST_RACES=200 races more pairs."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.service.galleries.people.conftest import on_sqlite
from tests.service.races import once_before
from tests.service.stored import AS_IT_IS, check_consistent, everything, picture
from virtface_models.embedding import Embedding
from virtface_models.errors import DuplicateFace, Forbidden, PoorQuality
from virtface_models.pipeline.decide import decide_search
from virtface_service.galleries.matching import thresholds

RACES = int(os.environ.get("VIRTFACE_TEST_RACES", "8"))


def test_of_two_racing_sign_ups_one_gets_in_unless_they_are_two_people(site, other, face):
    site.galleries.put("staff", {"unique": True, "fpir": 1e-4})
    start = threading.Barrier(2)

    def sign_up(replica, person, source):
        start.wait()
        try:
            return replica.enroll("staff", person, [source]).person
        except DuplicateFace as refusal:
            return refusal.person

    with ThreadPoolExecutor(2) as pool:
        for n in range(RACES):
            replicas = site, other
            assert len(set(pool.map(sign_up, replicas, (f"a{n}", f"b{n}"), (face(n), face(n, 1))))) == 1
            assert len(set(pool.map(sign_up, replicas, (f"c{n}", f"d{n}"), (face(1000 + n), face(2000 + n))))) == 2
    assert site.galleries.get("staff").people == 3 * RACES
    check_consistent(other)


@pytest.mark.parametrize("meanwhile", ["enrolled", "renamed", "merged", "required", "hidden"])
def test_what_is_written_between_the_search_and_the_lock_counts(deployment, site, other, face, meanwhile):
    replica = other
    site.enroll("staff", "bob", [face(1, 1) if meanwhile in ("required", "hidden") else face(2)])
    if meanwhile in ("renamed", "merged", "hidden"):
        site.enroll("staff", "closer" if meanwhile == "hidden" else "ada", [face(1)])
    race = {
        "enrolled": lambda: replica.enroll("staff", "bob", [face(1)], force=True),
        "renamed": lambda: (replica.people.delete("staff", "bob"), replica.people.merge("staff", "ada", "bob")),
        "merged": lambda: replica.people.merge("staff", "ada", "bob", force=True),
        "required": lambda: replica.galleries.put("staff", {"unique": True}),
        "hidden": lambda: replica.people.delete("staff", "closer"),
    }[meanwhile]
    with once_before(deployment.database, "writing", race), pytest.raises(DuplicateFace) as refusal:
        site.enroll("staff", "ada", [face(1, 2)], unique=None if meanwhile == "required" else True)
    assert refusal.value.person == "bob"


@on_sqlite
def test_a_sign_up_that_comes_between_is_scored_by_all_of_its_faces(deployment, site, other, old_pack):
    """No one of bob's faces is near enough to eve's, but their mean is."""
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((128, 128)))[0].astype(np.float32)
    threshold = decide_search(old_pack, people=1).threshold
    bobs = [Embedding((axes[0] + axes[n]) / 2**0.5, old_pack.id) for n in range(1, 7)]
    along = 0.97 * threshold * 2**0.5
    eve = Embedding(along * axes[0] + (1 - along**2) ** 0.5 * axes[9], old_pack.id)
    race = once_before(deployment.database, "writing", lambda: other.enroll("staff", "bob", bobs))
    with race, pytest.raises(DuplicateFace) as racing:
        site.enroll("staff", "eve", [eve], unique=True)
    with pytest.raises(DuplicateFace) as later:
        site.enroll("staff", "eve", [eve], unique=True)
    assert racing.value.similarity == pytest.approx(later.value.similarity)


@on_sqlite
def test_neither_force_nor_a_raised_threshold_is_a_way_round(deployment, site, monkeypatch):
    site.enroll("staff", "ada", [picture(1)], **AS_IT_IS)
    monkeypatch.setattr(thresholds, "crowding", lambda *_, **__: 0.9)
    (probe,) = site.identify("staff", picture(1, 2), aligned=True).faces
    assert probe.match is None
    before = everything(deployment)
    with pytest.raises(DuplicateFace, match="image 2") as refusal:
        site.enroll("staff", "eve", [picture(5), picture(1, 2)], unique=True, details={"name": "E"}, **AS_IT_IS)
    assert refusal.value.similarity == pytest.approx(probe.candidates[0].similarity)
    assert everything(deployment) == before


@on_sqlite
def test_ones_own_faces_are_no_duplicates_and_only_an_admin_enrols_a_twin(site, face):
    site.galleries.put("staff", {"unique": True}, admin=False)
    site.enroll("staff", "ada", [face(1)])
    assert site.enroll("staff", "ada", [face(1, 1)], admin=False).faces[0].created
    with pytest.raises(Forbidden):
        site.enroll("staff", "twin", [face(1, 2)], unique=False, admin=False)
    with pytest.raises(Forbidden):
        site.galleries.put("staff", {"unique": False}, admin=False)
    assert site.enroll("staff", "twin", [face(1, 2)], unique=False).faces[0].created
    assert not site.enroll("staff", "twin", [face(1, 2)], admin=False).faces[0].created


@on_sqlite
def test_a_photo_too_poor_to_recognise_opens_no_account(deployment, site):
    before = everything(deployment)
    with pytest.raises(PoorQuality, match="cannot be forced"):
        site.enroll("staff", "eve", [picture(1)], unique=True, **AS_IT_IS)
    assert everything(deployment) == before
    assert not site.enroll("staff", "eve", [picture(1)], **AS_IT_IS).faces[0].quality.usable


@on_sqlite
def test_only_an_admin_weakens_the_check_through_fpir(site):
    site.galleries.put("staff", {"unique": True, "fpir": 0.001}, admin=False)
    site.galleries.put("staff", {"fpir": 0.05}, admin=False)
    for weaker in (1e-200, 0.01):
        with pytest.raises(Forbidden, match="weakens `unique`"):
            site.galleries.put("staff", {"fpir": weaker}, admin=False)
    site.galleries.put("staff", {"fpir": 1e-4})
    assert site.galleries.get("staff").fpir == 1e-4
