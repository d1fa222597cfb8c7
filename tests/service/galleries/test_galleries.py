"""Galleries and people, on both databases."""

import io
import logging
import unicodedata
from unittest.mock import ANY

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.service.stored import (
    AS_IT_IS,
    bytes_in,
    check_consistent,
    embedding,
    everyone,
    everything,
    fill_gallery,
    picture,
    tiny_pack,
)
from virtface_models.embedding import Embedding
from virtface_models.errors import (
    ConfirmationNeeded,
    Forbidden,
    InvalidRequest,
    ModelMismatch,
    NotFound,
    Protected,
    VirtfaceError,
)
from virtface_models.pipeline.decide import decide
from virtface_service.store import face_rows


@pytest.fixture
def site(deployment):
    deployment.galleries.put("staff", {})
    return deployment


def test_put_creates_once_and_changes_only_the_settings_given(deployment):
    first, created = deployment.galleries.put("staff", {"fmr": 0.001, "store_crops": False})
    again, created_again = deployment.galleries.put("staff", {"fpir": 0.05})
    reset, _ = deployment.galleries.put("staff", {"fmr": None})

    assert (created, created_again) == (True, False)
    assert [(g.fmr, g.fpir, g.store_crops) for g in (first, again, reset)] == [
        (0.001, 0.01, False),
        (0.001, 0.05, False),
        (0.0001, 0.05, False),
    ]


def test_thresholds_count_people_and_the_gallery_says_their_cost(site, old_pack):
    site.enroll("staff", "ada", [embedding(old_pack, seed) for seed in range(4)], force=True)
    site.enroll("staff", "bob", [embedding(old_pack, 9)])
    probe, curve = embedding(old_pack, 2), old_pack.calibration

    verified, identified = site.verify("staff", "ada", probe), site.identify("staff", probe)
    gallery = site.galleries.get("staff")

    assert (verified.match, verified.similarity) == (True, pytest.approx(1))
    assert verified.threshold == identified.threshold == gallery.threshold == curve.threshold_for(1e-4)
    assert site.galleries.put("staff", {"fmr": 0.01})[0].threshold == curve.threshold_for(0.01 / 2)
    assert 0 < gallery.expected_miss_rate < curve.miss_rate(gallery.threshold)
    assert [candidate.person for candidate in identified.faces[0].candidates] == ["ada", "bob"]
    assert not site.verify("staff", "bob", probe).match


def test_a_request_overrides_the_gallery_which_overrides_the_default(site, old_pack):
    site.galleries.put("staff", {"fmr": 0.01, "fpir": 0.002})
    probe = embedding(old_pack, 1)
    site.enroll("staff", "ada", [probe])

    def at(rate):
        return decide(old_pack, fmr=rate).threshold

    assert site.verify("staff", "ada", probe).threshold == at(0.01)
    assert site.verify("staff", "ada", probe, fmr=0.003).threshold == at(0.003)
    assert site.verify("staff", "ada", probe, fmr=0.003, threshold=0.9).threshold == 0.9
    assert site.identify("staff", probe).threshold == at(0.002)
    assert site.identify("staff", probe, fpir=0.003).threshold == at(0.003)
    assert site.identify("staff", embedding(old_pack, 2), threshold=-1).faces[0].match.person == "ada"


def test_nobody_matches_in_an_empty_gallery_or_a_person_without_faces(site, old_pack):
    probe = embedding(old_pack, 1)
    site.people.delete_face("staff", "ada", site.enroll("staff", "ada", [probe]).faces[0].id)

    assert [(f.match, f.candidates) for f in site.identify("staff", probe, threshold=-1).faces] == [(None, ())]
    assert site.people.get("staff", "ada").faces == ()
    with pytest.raises(NotFound, match="no enrolled face"):
        site.verify("staff", "ada", probe, threshold=-1)


def test_the_same_image_again_returns_its_id_and_stores_nothing(deployment, site, old_pack):
    sources = [picture(1), embedding(old_pack, 2), picture(1)]
    first = site.enroll("staff", "ada", sources, **AS_IT_IS)
    before = everything(deployment)
    again = site.enroll("staff", "ada", sources, **AS_IT_IS)

    assert [face.id for face in again.faces] == [face.id for face in first.faces]
    assert first.faces[0].id == first.faces[2].id != first.faces[1].id
    assert [face.created for face in first.faces + again.faces] == [True] * 3 + [False] * 3
    assert everything(deployment) == before


def test_crops_are_lossless_and_erased_when_the_gallery_opts_out(deployment, site):
    kept = site.enroll("staff", "ada", [picture(1), picture(1, 2)], **AS_IT_IS).faces[0]
    png, media_type = site.people.face_image("staff", "ada", kept.id)
    assert (kept.has_crop, media_type) == (True, "image/png")
    assert np.array_equal(Image.open(io.BytesIO(png)), deployment.engine.face(picture(1), aligned=True).crop)

    before = everything(deployment)
    with pytest.raises(ConfirmationNeeded, match="the crops of 1 of") as refusal:
        site.galleries.put("staff", {"store_crops": False, "fmr": 0.01})
    assert (refusal.value.people, everything(deployment)) == (1, before)
    site.galleries.put("staff", {"store_crops": False}, confirm="staff")
    site.galleries.put("staff", {"store_crops": False})
    site.enroll("staff", "ada", [picture(2)], **AS_IT_IS)

    assert [face.has_crop for face in site.people.get("staff", "ada").faces] == [False] * 3
    assert png[100:164] not in bytes_in(deployment.folder.path, "virtface.db*")
    with pytest.raises(NotFound, match="store_crops"):
        site.people.face_image("staff", "ada", kept.id)
    check_consistent(deployment)


def test_a_face_is_reached_only_under_its_own_person_and_gallery(site):
    site.galleries.put("guests", {})
    face = site.enroll("staff", "ada", [picture(1)], **AS_IT_IS).faces[0]
    for gallery, person in (("staff", "bob"), ("guests", "ada")):
        site.enroll(gallery, person, [picture(2)], **AS_IT_IS)
        for reach in (site.people.face_image, site.people.delete_face):
            with pytest.raises(NotFound):
                reach(gallery, person, face.id)


def test_enrolment_warns_of_a_face_that_looks_mislabelled(site, old_pack):
    def like(seed, noise):
        return Embedding(embedding(old_pack, seed).vector + 0.5 * embedding(old_pack, noise).vector, old_pack.id)

    assert site.enroll("staff", "ada", [like(1, 11), like(1, 12)]).warnings == ()
    assert site.enroll("staff", "bob", [like(2, 13)]).warnings == ()
    enrolment = site.enroll("staff", "bob", [like(2, 14), like(1, 15)], force=True)
    resembles, unlike = enrolment.warnings

    assert resembles.startswith("embedding 2: The face resembles another enrolled person, 'ada'")
    assert unlike.startswith("embedding 2: The face matches none of this person's other faces")
    assert enrolment.to_json()["flags"] == [
        {"code": "resembles_other", "detail": ANY, "person": "ada", "similarity": pytest.approx(0.8, abs=0.1)},
        {"code": "unlike_own", "detail": unlike.removeprefix("embedding 2: ")},
    ]


def test_enrolment_does_not_read_all_of_a_persons_faces(site, old_pack, monkeypatch):
    site.enroll("staff", "ada", [embedding(old_pack, seed) for seed in range(40)], force=True)
    site.identify("staff", embedding(old_pack, 0))
    lookups, with_digests = [], face_rows.with_digests
    monkeypatch.setattr(face_rows, "with_digests", lambda *query: lookups.append(with_digests(*query)) or lookups[-1])
    for reader in ("of_people", "vectors_of", "vectors_after"):
        monkeypatch.delattr(face_rows, reader)

    faces = site.enroll("staff", "ada", [embedding(old_pack, 3), embedding(old_pack, 99)], force=True).faces
    assert ([face.created for face in faces], [len(found) for found in lookups]) == ([False, True], [1, 1])


def test_a_protected_gallery_is_not_deleted_and_only_an_admin_lifts_a_safeguard(deployment, site, old_pack):
    site.enroll("staff", "ada", [embedding(old_pack, 1)])
    site.galleries.put("staff", {"protected": True, "require_liveness": True}, admin=False)
    kept, _ = site.galleries.put("staff", {"protected": None, "fmr": 0.01}, admin=False)
    before = everything(deployment)
    with pytest.raises(Protected):
        site.galleries.delete("staff", confirm="staff")
    for safeguard in ("protected", "require_liveness"):
        with pytest.raises(Forbidden, match=safeguard):
            site.galleries.put("staff", {"fpir": 0.5, safeguard: False}, admin=False)
    assert (kept.protected, kept.require_liveness, everything(deployment)) == (True, True, before)

    site.people.delete("staff", "ada")
    site.galleries.put("staff", {"protected": False})
    site.galleries.delete("staff", confirm="staff")
    assert site.galleries.page().items == ()


def test_another_models_embedding_is_refused(deployment, site, old_pack, new_pack):
    site.enroll("staff", "ada", [embedding(old_pack, 1)])
    foreign, before = Embedding(embedding(old_pack, 1).vector, new_pack.id), everything(deployment)
    for use in (
        lambda: site.enroll("staff", "ada", [embedding(old_pack, 2), foreign]),
        lambda: site.verify("staff", "ada", foreign),
        lambda: site.identify("staff", foreign),
    ):
        with pytest.raises(ModelMismatch):
            use()
    assert everything(deployment) == before


def test_a_pack_without_curves_enrols_but_needs_a_threshold(deploy, tmp_path):
    pack = tiny_pack(tmp_path / "pack", dimension=32, calibrated=False)
    site = deploy(model=pack)
    assert site.galleries.put("staff", {})[0].expected_miss_rate is None
    site.enroll("staff", "ada", [embedding(pack, 1)])

    assert site.identify("staff", embedding(pack, 1), threshold=0.9).faces[0].match.person == "ada"
    with pytest.raises(InvalidRequest, match="calibrate"):
        site.identify("staff", embedding(pack, 1))


def test_ids_are_compared_in_nfc_and_otherwise_exactly(deployment, site, old_pack):
    ids = ["Zoë", "zoë", "Zoë ", "李 明", "'; DROP TABLE people; --", "a\\b%_\n", "😀" * 200]
    for seed, person in enumerate(ids):
        site.enroll("staff", unicodedata.normalize("NFD", person), [embedding(old_pack, seed)])

    assert [person.person for person in everyone(deployment, "staff")] == ids
    assert [len(site.people.get("staff", person).faces) for person in ids] == [1] * len(ids)


def test_what_cannot_be_stored_or_addressed_is_refused(deployment, site, old_pack):
    site.enroll("staff", "ada", [embedding(old_pack, 1)])
    before, deep = everything(deployment), {}
    for _ in range(5000):
        deep = {"a": deep}
    for name in ("", ".", "..", "a/b", "a\0", "\ud800", "x" * 201):
        with pytest.raises(InvalidRequest):
            site.galleries.put(name, {})
        with pytest.raises(InvalidRequest):
            site.enroll("staff", name, [embedding(old_pack, 2)])
    for values in ({"fmr": 0}, {"fpir": 1}, {"fmr": float("nan")}, {"fmr": "0.1"}, {"store_crops": 1}, {"size": 1}):
        with pytest.raises(InvalidRequest):
            site.galleries.put("other", values)
    for metadata in ([], deep, {"a": float("inf")}, {"a": "\udc00"}, {"a": "x" * 17_000}, {"a": 10**5000}):
        with pytest.raises(InvalidRequest):
            site.people.update("staff", "ada", {"name": "Ada", "metadata": metadata})
    assert everything(deployment) == before


def test_any_text_anywhere_gives_an_answer_or_a_named_error(site, old_pack):
    site.enroll("staff", "ada", [embedding(old_pack, 1)])

    @settings(suppress_health_check=list(HealthCheck))
    @given(st.text(st.characters(exclude_categories=()) | st.sampled_from("\0%_\\/=9\ud800")))
    def attempt(text):
        for call in (
            lambda: site.galleries.get(text),
            lambda: site.galleries.page(cursor=text),
            lambda: site.people.page("staff", q=text),
            lambda: site.people.page("staff", cursor=text),
            lambda: site.people.get("staff", text),
            lambda: site.people.face_image("staff", "ada", text),
            lambda: site.people.update("staff", "ada", {"name": text}),
            lambda: site.people.update("staff", "ada", {"metadata": {text: text}}),
            lambda: site.people.update("staff", "ada", {text: 1}),
        ):
            try:
                call()
            except VirtfaceError as error:
                assert error.code.encode() + error.detail.encode()  # noqa: PT017
                assert isinstance(error, InvalidRequest | NotFound)  # noqa: PT017

    attempt()


def test_q_is_plain_text_in_any_case_and_looks_at_ids_and_names(site, old_pack):
    for seed, person in enumerate(["100%", "1000", "a_b", "axb", "a\\b", "e7"]):
        site.enroll("staff", person, [embedding(old_pack, seed)])
    site.people.update("staff", "e7", {"name": "Émile Strauß"})
    expected = {"0%": ["100%"], "_": ["a_b", "e7"], "\\": ["a\\b"], "/": [], "E\u0301MILE": ["e7"], "STRAUSS": ["e7"]}

    assert {q: [p.person for p in site.people.page("staff", q=q).items] for q in expected} == expected


def test_pages_hold_everything_once_while_rows_come_and_go(deployment, site):
    fill_gallery(deployment, "staff", np.eye(128, dtype=np.float32)[:7])
    first = site.people.page("staff", limit=3)
    site.people.delete("staff", "p2")
    site.people.update("staff", "p0", {"name": "Renamed"})
    rest = site.people.page("staff", limit=4, cursor=first.next_cursor)
    for name in ("é", "Z", "a"):
        site.galleries.put(name, {})
    one = site.galleries.page(limit=2)
    two = site.galleries.page(limit=2, cursor=one.next_cursor)

    assert [person.person for person in first.items + rest.items] == [f"p{n}" for n in range(7)]
    assert [gallery.name for gallery in one.items + two.items] == ["Z", "a", "staff", "é"]
    assert (rest.next_cursor, two.next_cursor) == (None, None)
    assert [gallery.name for gallery in site.galleries.page(only="a").items] == ["a"]
    check_consistent(deployment)


def test_every_write_leaves_an_audit_line_without_names(deploy, caplog):
    caplog.set_level(logging.INFO, "virtface.audit")
    deployment = deploy()
    deployment.galleries.put("secret-gallery", {})
    deployment.galleries.put("secret-gallery", {"fmr": 0.01})
    face = deployment.enroll("secret-gallery", "secret-id", [picture(1)], **AS_IT_IS).faces[0]
    deployment.people.update("secret-gallery", "secret-id", {"name": "secret-name"})
    deployment.people.delete_face("secret-gallery", "secret-id", face.id)
    deployment.people.delete("secret-gallery", "secret-id")
    deployment.galleries.delete("secret-gallery", confirm="secret-gallery")
    key, secret = deployment.keys.create(name="secret-holder", scope="read", gallery="secret-gallery")
    deployment.keys.revoke(key.id)

    lines = [(record.message, record.fields) for record in caplog.records if record.name == "virtface.audit"]
    assert " ".join(event for event, _ in lines) == (
        "gallery_created gallery_changed faces_enrolled person_changed face_deleted person_deleted gallery_deleted "
        "key_created key_revoked"
    )
    assert "secret-" not in str(lines)
    assert secret not in str(lines)
