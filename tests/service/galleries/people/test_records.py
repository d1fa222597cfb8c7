"""Details at enrolment, replacing, merging, patching, exporting and finding people."""

import base64
import hashlib

import pytest

from tests.service.galleries.people.conftest import FUTURE, candidates, on_sqlite
from tests.service.races import once_before
from tests.service.stored import AS_IT_IS, bytes_in, check_consistent, everything, picture
from virtface_models.errors import InvalidImage, InvalidRequest, NotFound
from virtface_service.galleries.model_change import reembed
from virtface_service.galleries.people.merging import merge_patch
from virtface_service.index import FaceIndex


def test_enrolment_sets_details_and_repeating_it_writes_nothing(deployment, galleries, face):
    details = {"name": "Ada", "metadata": {"floor": 1, "site": "york"}, "expires_at": "2999-01-01T01:00:00+01:00"}
    galleries.enroll("staff", "ada", [face(1)], details=details)
    before = everything(deployment)
    galleries.enroll("staff", "ada", [face(1)], details=details)
    assert everything(deployment) == before

    galleries.enroll("staff", "ada", [face(1)], details={"name": None, "metadata": {"floor": True}})
    ada = galleries.people.get("staff", "ada").to_json()
    assert (ada["name"], ada["expires_at"], len(ada["faces"])) == ("Ada", FUTURE, 1)
    assert repr(ada["metadata"]) == repr({"floor": True, "site": "york"})


def test_replace_swaps_all_faces_or_none(deployment, galleries, other, audited):
    old, kept = galleries.enroll("staff", "ada", [picture(1), picture(2)], **AS_IT_IS).faces
    with pytest.raises(InvalidImage):
        galleries.enroll("staff", "ada", [picture(3), picture(4)[:200]], replace=True, **AS_IT_IS)
    assert len(galleries.people.get("staff", "ada").faces) == 2

    _, new = galleries.enroll("staff", "ada", [picture(2), picture(3)], replace=True, **AS_IT_IS).faces
    assert [each.id for each in galleries.people.get("staff", "ada").faces] == [kept.id, new.id]
    assert other.galleries.identify("staff", picture(1), aligned=True, threshold=0.9).faces[0].match is None
    assert [line["face_ids"] for line in audited("face_deleted")] == [[old.id]]
    assert old.id.encode() not in bytes_in(deployment.folder.path)
    check_consistent(other)


def test_a_merge_keeps_every_face_and_the_targets_details(deployment, galleries, other, face, audited):
    source = {"name": "A. L.", "metadata": {"site": "york", "desk": 7}, "expires_at": "2998-01-01T00:00:00Z"}
    galleries.enroll("staff", "former-id", [face(1), face(1, 1)], details=source)
    galleries.enroll("staff", "ada", [face(1, 2)], details={"name": "Ada", "metadata": {"site": "bath"}})
    galleries.people.update("staff", "ada", {"expires_at": FUTURE})
    faces = [stored for person in galleries.people.page("staff").items for stored in person.faces]
    assert candidates(other.galleries, face(1), where=["site:york"]) == ["former-id"]

    ada = galleries.people.merge("staff", "former-id", "ada")
    assert (ada.name, ada.metadata, ada.expires_at.year) == ("Ada", {"site": "bath", "desk": 7}, 2998)
    assert list(ada.faces) == faces
    assert galleries.people.page("staff").items == (ada,) == (galleries.people.merge("staff", "ada", "ada"),)
    assert candidates(other.galleries, face(1)) == candidates(other.galleries, face(1), where=["site:bath"]) == ["ada"]
    assert candidates(other.galleries, face(1), where=["site:york"]) == []
    assert other.galleries.verify("staff", "ada", face(1)).similarity == pytest.approx(1)
    assert b"former-id" not in bytes_in(deployment.folder.path)
    with pytest.raises(NotFound):
        galleries.people.merge("staff", "former-id", "ada")

    assert galleries.people.merge("staff", "ada", "lovelace") == ada.model_copy(update={"person": "lovelace"})
    assert candidates(other.galleries, face(1)) == ["lovelace"]
    assert [len(audited(event)) for event in ("people_merged", "person_renamed")] == [1, 1]
    check_consistent(other)


@on_sqlite
def test_a_merge_during_a_search_names_nobody_twice(galleries, other, face):
    galleries.enroll("staff", "a", [face(1)]), galleries.enroll("staff", "b", [face(1, 1)])
    assert candidates(galleries, face(1)) == ["a", "b"]
    with once_before(FaceIndex, "search_part", lambda: other.galleries.people.merge("staff", "b", "a")):
        assert candidates(galleries, face(1)) == ["a"]


@on_sqlite
def test_a_merge_during_a_move_to_another_model_holds_for_both(deploy, galleries, new_pack):
    for seed, person in enumerate("ab"):
        galleries.enroll("staff", person, [picture(seed)], **AS_IT_IS)

    def merge():
        exported = galleries.people.export("staff", galleries.people.merge("staff", "b", "a").person)
        assert [list(face.other_embeddings) for face in exported.faces] == [[new_pack.id]] * 2

    mover = deploy(model=new_pack)
    with once_before(reembed._Mover, "_try_to_switch", merge):
        assert mover.reembed()[0].switched
    assert galleries.verify("staff", "a", picture(1), aligned=True).similarity == pytest.approx(1, abs=0.01)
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
def test_metadata_cannot_grow_past_its_limit_in_steps(galleries, face):
    half = "x" * 9000
    galleries.enroll("staff", "ada", [face(1)], details={"metadata": {"a": half}})
    galleries.enroll("staff", "bob", [face(2)], details={"metadata": {"b": half}})
    for grow in (
        lambda: galleries.people.patch_metadata("staff", "ada", {"b": half}),
        lambda: galleries.enroll("staff", "ada", [face(1, 1)], details={"metadata": {"b": half}}),
        lambda: galleries.people.merge("staff", "bob", "ada"),
    ):
        with pytest.raises(InvalidRequest, match="16 KiB"):
            grow()
    assert [len(person.faces) for person in galleries.people.page("staff").items] == [1, 1]


def test_an_export_holds_all_that_is_stored(deployment, galleries, face, audited):
    galleries.enroll("staff", "ada", [picture(1), face(1)], details={"name": "Ada", "metadata": {"a": 1}}, **AS_IT_IS)
    exported, rows = galleries.people.export("staff", "ada"), everything(deployment)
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
def test_similar_scores_each_other_person_by_the_nearest_two_faces(galleries, face):
    own = galleries.enroll("staff", "ada", [face(1), face(2)]).faces
    (twin,) = galleries.enroll("staff", "twin", [face(2, 1)]).faces
    galleries.enroll("staff", "bob", [face(3)])
    first, second = galleries.people.similar("staff", "ada").candidates
    assert (first.person, first.face_id, first.own_face_id, second.person) == ("twin", twin.id, own[1].id, "bob")
    assert first.similarity == pytest.approx(face(2).vector @ face(2, 1).vector)
    assert galleries.people.similar("staff", "ada", top_k=1).candidates == (first,)
    galleries.people.delete_face("staff", "twin", twin.id)
    assert galleries.people.similar("staff", "twin").candidates == ()


def test_q_ignores_case_accents_and_underscores(galleries, face):
    for seed, person in enumerate(["José_García", "Søren Łoś", "İPEK", "がく", "かく"]):
        galleries.enroll("staff", person, [face(seed)])
    expected = {"jose garcia": "José_García", "SOREN_LOS": "Søren Łoś", "ipék": "İPEK", "が": "がく", "か": "かく"}
    for q, person in expected.items():
        assert [each.person for each in galleries.people.page("staff", q=q).items] == [person]
