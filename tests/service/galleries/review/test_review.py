import threading

import numpy as np
import pytest

from tests.service.stored import AS_IT_IS, expire, fill_gallery, picture, tiny_pack
from virtface_models import Embedding
from virtface_models.errors import InvalidRequest, NotFound, Overloaded
from virtface_models.faces import Defects
from virtface_models.labelled.suspects import find_suspects
from virtface_models.pipeline.pair_rule import PairRule
from virtface_service.galleries.review import reviewer


def face(person, photo):
    """Two photos of one person have a cosine of about 0.8."""
    own, noise = (np.random.default_rng(seed).standard_normal(128) for seed in (person, (person, photo, 1)))
    vector = 2 * own + noise
    return (vector / np.linalg.norm(vector)).astype(np.float32)


@pytest.fixture
def enrol(deployment, old_pack):
    deployment.galleries.put("staff", {})

    def enrol(person, *faces):
        sources = [Embedding(face(*each), old_pack.id) for each in faces]
        return [stored.id for stored in deployment.enroll("staff", person, sources, force=True).faces]

    return enrol


def test_a_duplicate_and_wrong_photos_are_told_apart_and_can_be_dismissed(deployment, enrol):
    enrol("ada", (1, 1), (1, 2))
    enrol("ada again", (1, 3))
    enrol("bob", (2, 1), (2, 2))
    bobs, _ = enrol("cy", (2, 3), (3, 1))  # The earlier of two, so only its likeness to bob shows which is wrong.
    *_, strangers = enrol("di", (4, 1), (4, 2), (99, 1))

    found = deployment.reviewer.review("staff")
    assert [(each.a.person, each.b.person) for each in found.duplicates] == [("ada", "ada again")]
    assert [(each.face.face_id, each.resembles and each.resembles.person) for each in found.mislabelled] == [
        (bobs, "bob"),
        (strangers, None),
    ]
    assert (found.false_matches, found.pairs) == (2, 25)
    short = deployment.reviewer.review("staff", limit=1)
    assert (short.mislabelled, short.totals.mislabelled) == (found.mislabelled[:1], 2)

    for finding in (found.duplicates[0], found.mislabelled[1]):
        deployment.reviewer.dismiss("staff", finding.id)
    enrol("ada again", (1, 4))
    deployment.people.delete_face("staff", "cy", bobs)
    later = deployment.reviewer.review("staff")
    assert (later.duplicates, later.mislabelled, later.dismissed) == ((), (), 2)


def test_whoever_is_erased_or_has_expired_is_not_shown(deployment, enrol, monkeypatch):
    for person in ("a", "b", "c", "d"):
        enrol(person, (1, ord(person)))
    expire(deployment, "staff", "d")
    scan = reviewer.scan
    monkeypatch.setattr(reviewer, "scan", lambda *all_: (scan(*all_), deployment.people.delete("staff", "c"))[0])
    assert [(each.a.person, each.b.person) for each in deployment.reviewer.review("staff").duplicates] == [("a", "b")]


def test_poor_faces_come_with_their_flags_and_an_empty_gallery_has_no_rate(deploy, tmp_path):
    deployment = deploy()
    deployment.galleries.put("staff", {})
    empty = deployment.reviewer.review("staff")
    assert (empty.poor, empty.false_match_rate) == ((), None)
    (stored,) = deployment.enroll("staff", "noise", [picture(1)], **AS_IT_IS).faces
    (poor,) = deployment.reviewer.review("staff").poor
    assert (poor.face.face_id, poor.flags) == (stored.id, stored.quality.flags)
    with pytest.raises(NotFound):
        deployment.reviewer.review("nowhere")
    bare = deploy(model=tiny_pack(tmp_path / "bare", dimension=64, calibrated=False))
    bare.galleries.put("bare", {})
    with pytest.raises(InvalidRequest, match="calibrate"):
        bare.reviewer.review("bare")


def test_the_rate_is_that_of_a_plain_count(deploy):
    deployment, vectors = deploy(), np.random.default_rng(0).standard_normal((300, 128), np.float32) + np.float32(0.5)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    fill_gallery(deployment, "staff", vectors)
    found = deployment.reviewer.review("staff")
    matching = (vectors @ vectors.T)[np.triu_indices(300, 1)] >= found.threshold
    assert found.false_match_rate == matching.mean() > found.expected_false_match_rate


def test_reviews_share_one_scan_and_too_many_are_refused(deploy, monkeypatch):
    deployment, scan, scans, go, refused = deploy(), reviewer.scan, [], threading.Event(), []
    deployment.galleries.put("staff", {})
    monkeypatch.setattr(reviewer, "scan", lambda *all_: (scans.append(1), go.wait(60), scan(*all_))[-1])

    def ask():
        try:
            deployment.reviewer.review("staff")
        except Overloaded:
            refused.append(1)
            go.set()

    threads = [threading.Thread(target=ask) for _ in range(5)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert (len(scans), len(refused)) == (1, 1)


def test_poor_faces_are_no_duplicates_and_a_person_may_have_very_many(old_pack):
    def suspects(vectors, people, defects):
        return find_suspects(np.array(vectors), np.array(people), PairRule(old_pack, defects), old_pack.calibration)

    alike = [face(1, 1), np.float32(0.7) * face(1, 2) + np.float32(0.7) * face(2, 1)]
    assert len(suspects(alike, [1, 2], [None, Defects(blur=1, noise=1)]).duplicates) == 1
    assert suspects(alike, [1, 2], [Defects(blur=1, noise=1)] * 2).duplicates == []
    many = [face(9 if n == 301 else 1, n) for n in range(600)]
    assert [stray.own.a for stray in suspects(many, [1] * 600, [None] * 600).strays] == [301]
