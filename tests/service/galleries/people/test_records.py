"""Details at enrolment, replacing, merging, patching, exporting and finding people."""

import base64
import hashlib

import pytest

from tests.service.galleries.people.conftest import FUTURE, candidates, on_sqlite
from tests.service.races import once_before
from tests.service.stored import AS_IT_IS, bytes_in, check_consistent, everything, picture
from virtface_models.errors import InvalidImage, InvalidRequest, NotFound
from virtface_service.galleries.model_change import reembed
from virtface_service.galleries.people.writing import merge_patch
from virtface_service.index import FaceIndex


def test_enrolment_sets_details_and_repeating_it_writes_nothing(deployment, site, face):
    details = {"name": "Ada", "metadata": {"floor": 1, "site": "york"}, "expires_at": "2999-01-01T01:00:00+01:00"}
    site.enroll("staff", "ada", [face(1)], details=details)
    before = everything(deployment)
    site.enroll("staff", "ada", [face(1)], details=details)
    assert everything(deployment) == before

    site.enroll("staff", "ada", [face(1)], details={"name": None, "metadata": {"floor": True}})
    ada = site.people.get("staff", "ada").to_json()
    assert (ada["name"], ada["expires_at"], len(ada["faces"])) == ("Ada", FUTURE, 1)
    assert repr(ada["metadata"]) == repr({"floor": True, "site": "york"})


def test_replace_swaps_all_faces_or_none(deployment, site, other, audited):
    old, kept = site.enroll("staff", "ada", [picture(1), picture(2)], **AS_IT_IS).faces
    with pytest.raises(InvalidImage):
        site.enroll("staff", "ada", [picture(3), picture(4)[:200]], replace=True, **AS_IT_IS)
    assert len(site.people.get("staff", "ada").faces) == 2

    _, new = site.enroll("staff", "ada", [picture(2), picture(3)], replace=True, **AS_IT_IS).faces
    assert [each.id for each in site.people.get("staff", "ada").faces] == [kept.id, new.id]
    assert other.identify("staff", picture(1), aligned=True, threshold=0.9).faces[0].match is None
    assert [line["face_ids"] for line in audited("face_deleted")] == [[old.id]]
    assert old.id.encode() not in bytes_in(deployment.folder.path)
    check_consistent(other)


def test_a_merge_keeps_every_face_and_the_targets_details(deployment, site, other, face, audited):
    source = {"name": "A. L.", "metadata": {"site": "york", "desk": 7}, "expires_at": "2998-01-01T00:00:00Z"}
    site.enroll("staff", "former-id", [face(1), face(1, 1)], details=source)
    site.enroll("staff", "ada", [face(1, 2)], details={"name": "Ada", "metadata": {"site": "bath"}})
    site.people.update("staff", "ada", {"expires_at": FUTURE})
    faces = [stored for person in site.people.page("staff").items for stored in person.faces]
    assert candidates(other, face(1), where=["site:york"]) == ["former-id"]

    ada = site.people.merge("staff", "former-id", "ada")
    assert (ada.name, ada.metadata, ada.expires_at.year) == ("Ada", {"site": "bath", "desk": 7}, 2998)
    assert list(ada.faces) == faces
    assert site.people.page("staff").items == (ada,) == (site.people.merge("staff", "ada", "ada"),)
    assert candidates(other, face(1)) == candidates(other, face(1), where=["site:bath"]) == ["ada"]
    assert candidates(other, face(1), where=["site:york"]) == []
    assert other.verify("staff", "ada", face(1)).similarity == pytest.approx(1)
    assert b"former-id" not in bytes_in(deployment.folder.path)
    with pytest.raises(NotFound):
        site.people.merge("staff", "former-id", "ada")

    assert site.people.merge("staff", "ada", "lovelace") == ada.model_copy(update={"person": "lovelace"})
    assert candidates(other, face(1)) == ["lovelace"]
    assert [len(audited(event)) for event in ("people_merged", "person_renamed")] == [1, 1]
    check_consistent(other)


@on_sqlite
def test_a_merge_during_a_search_names_nobody_twice(site, other, face):
    site.enroll("staff", "a", [face(1)]), site.enroll("staff", "b", [face(1, 1)])
    assert candidates(site, face(1)) == ["a", "b"]
    with once_before(FaceIndex, "search_part", lambda: other.people.merge("staff", "b", "a")):
        assert candidates(site, face(1)) == ["a"]


@on_sqlite
def test_a_merge_during_a_move_to_another_model_holds_for_both(deploy, site, new_pack, monkeypatch):
    for seed, person in enumerate("ab"):
        site.enroll("staff", person, [picture(seed)], **AS_IT_IS)

    def merge():
        exported = site.people.export("staff", site.people.merge("staff", "b", "a", force=True).person)
        assert [list(face.other_embeddings) for face in exported.faces] == [[new_pack.id]] * 2

    mover = deploy(model=new_pack)
    embed_all = reembed.each_result

    def then_merge(*args, **options):
        yield from embed_all(*args, **options)
        merge()

    monkeypatch.setattr(reembed, "each_result", then_merge)
    assert mover.reembed()[0].switched
    assert site.verify("staff", "a", picture(1), aligned=True).similarity == pytest.approx(1, abs=0.01)
    check_consistent(mover)


@pytest.mark.parametrize(
    ("target", "patch", "result"),
    [
        ({"a": 1, "b": 2}, {"a": None, "c": 3}, {"b": 2, "c": 3}),
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": None, "d": 4}}, {"a": {"c": 2, "d": 4}}),
        ({"a": [1, 2]}, {"a": [None]}, {"a": [None]}),
        ({"a": "text"}, {"a": {"b": {"c": None}}}, {"a": {"b": {}}}),
        ({"a": None}, {"absent": None}, {"a": None}),
    ],
)
def test_merge_patch(target, patch, result):
    assert merge_patch(target, patch) == result


@on_sqlite
def test_metadata_cannot_grow_past_its_limit_in_steps(site, face):
    half = "x" * 9000
    site.enroll("staff", "ada", [face(1)], details={"metadata": {"a": half}})
    site.enroll("staff", "bob", [face(2)], details={"metadata": {"b": half}})
    for grow in (
        lambda: site.people.patch_metadata("staff", "ada", {"b": half}),
        lambda: site.enroll("staff", "ada", [face(1, 1)], details={"metadata": {"b": half}}),
        lambda: site.people.merge("staff", "bob", "ada", force=True),
    ):
        with pytest.raises(InvalidRequest, match="16 KiB"):
            grow()
    assert [len(person.faces) for person in site.people.page("staff").items] == [1, 1]


def test_an_export_holds_all_that_is_stored(deployment, site, face, audited):
    site.enroll("staff", "ada", [picture(1), face(1)], details={"name": "Ada", "metadata": {"a": 1}}, **AS_IT_IS)
    exported, rows = site.people.export("staff", "ada"), everything(deployment)
    photo, bare = exported.faces
    assert (exported.gallery, exported.name, exported.metadata) == ("staff", "Ada", {"a": 1})
    assert base64.b64decode(photo.crop.split(",")[1]) == rows["crops"][0].png
    assert (photo.sha256, bare.crop) == (hashlib.sha256(picture(1)).hexdigest(), None)
    assert bare.embedding == pytest.approx(face(1).vector.tolist())
    assert photo.defects in rows["faces"][0].found
    assert len(audited("person_exported")) == 1
    # So that a new column cannot be forgotten.
    internal = {"position", "gallery_id", "number", "person_number", "bucket", "searchable", "digest", "found"}
    assert set(rows["people"][0]._fields) - internal <= exported.to_json().keys()
    assert set(rows["faces"][0]._fields) - internal <= photo.to_json().keys()


@on_sqlite
def test_similar_scores_each_other_person_by_the_nearest_two_faces(site, face):
    own = site.enroll("staff", "ada", [face(1), face(2)], force=True).faces
    (twin,) = site.enroll("staff", "twin", [face(2, 1)]).faces
    site.enroll("staff", "bob", [face(3)])
    first, second = site.people.similar("staff", "ada").candidates
    assert (first.person, first.face_id, first.own_face_id, second.person) == ("twin", twin.id, own[1].id, "bob")
    assert first.similarity == pytest.approx(face(2).vector @ face(2, 1).vector)
    assert site.people.similar("staff", "ada", top_k=1).candidates == (first,)
    site.people.delete_face("staff", "twin", twin.id)
    assert site.people.similar("staff", "twin").candidates == ()


def test_q_ignores_case_accents_and_underscores(site, face):
    for seed, person in enumerate(["José_García", "Søren Łoś", "İPEK", "がく", "かく"]):
        site.enroll("staff", person, [face(seed)])
    expected = {"jose garcia": "José_García", "SOREN_LOS": "Søren Łoś", "ipék": "İPEK", "が": "がく", "か": "かく"}
    for q, person in expected.items():
        assert [each.person for each in site.people.page("staff", q=q).items] == [person]
