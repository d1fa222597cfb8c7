"""The routes that keep a gallery's people, and the options that say how faces are found."""

import base64
import json

import pytest

from tests.service.api.conftest import conforms, in_process, refused
from tests.service.live import wait_until
from tests.service.stored import expire
from virtface_service import answers
from virtface_service.galleries.people import expiry

PHOTO_ROUTES = ("/v1/embeddings", "/v1/verify", "{}/identify", "{}/people/ada/verify", "{}/people/new/faces")


def test_a_person_from_sign_up_to_export(http, gallery, ada, ada_again, bob):
    people = f"{gallery}/people"
    form = {"name": "Zoë", "metadata": json.dumps({"site": "york", "floor": 3}), "expires_at": ""}
    assert http.post(f"{people}/ada/faces?unique=true", files={"image": ada}, data=form).status_code == 201
    body = {"image": base64.b64encode(bob).decode(), "name": "Bob", "metadata": {"floor": 3}, "expires_at": None}
    assert http.post(f"{people}/bob/faces", json=body).status_code == 201
    problem = refused(http.post(f"{people}/eve/faces?unique=true", content=ada_again), 409, "duplicate_face")
    assert conforms(answers.Problem, problem)["person"] == "ada"

    found = http.post(f"{gallery}/identify?where=floor:3&where=site:york", content=ada_again).json()["faces"][0]
    assert [(each["name"], each["metadata"]["site"]) for each in found["candidates"]] == [("Zoë", "york")]
    assert found["match"]["similarity"] == pytest.approx(problem["similarity"])
    assert [each["person"] for each in http.get(f"{people}?where=site:york&where=floor:3").json()["items"]] == ["ada"]
    assert conforms(answers.SimilarPeople, http.get(f"{people}/ada/similar").json())["candidates"][0]["name"] == "Bob"

    patch = {"content": '{"floor": null, "desk": 7}', "headers": {"content-type": "application/merge-patch+json"}}
    assert http.patch(f"{people}/ada/metadata", **patch).json()["metadata"] == {"site": "york", "desk": 7}
    assert http.post(f"{people}/ada/merge", json={"into": "zoë"}).json()["person"] == "zoë"
    (new,) = http.post(f"{people}/zoë/faces?replace=true", content=ada_again).json()["faces"]
    exported = conforms(answers.PersonExport, http.get(f"{people}/zoë/export").json())
    assert [(face["id"], face["crop"][:14]) for face in exported["faces"]] == [(new["id"], "data:image/png")]


def test_wrong_details_are_named_and_nothing_is_stored(http, gallery, ada):
    for field, values in {"metadata": ["{", "[1]", b"\xff"], "name": [["a", "b"]], "expires_at": ["soon"]}.items():
        for value in values:
            sent = http.post(f"{gallery}/people/ada/faces", files={"image": ada}, data={field: value})
            assert refused(sent, 422, "invalid_request")["field"] == field
    refused(http.post(f"{gallery}/identify", files={"image": ada}, data={"name": "Ada"}), 422, "invalid_request")
    for body in ({}, {"into": ".."}, {"into": 1}):
        refused(http.post(f"{gallery}/people/ada/merge", json=body), 422, "invalid_request")
    assert http.get(gallery).json()["people"] == 0


@pytest.mark.parametrize("route", PHOTO_ROUTES)
def test_every_photo_route_takes_search_and_min_face(http, gallery, ada, route):
    def send(query):
        files = dict.fromkeys(("image_a", "image_b") if route == "/v1/verify" else ("image",), ada)
        return http.post(f"{route.format(gallery)}?{query}", files=files)

    http.post(f"{gallery}/people/ada/faces", content=ada)
    assert "landmarks" not in send("min_face=400").text
    assert "landmarks" in send("search=quick&min_face=40").text
    for query in ("search=quick&face=only", "min_face=40&face=only", "search=fast", "min_face=-1"):
        refused(send(query), 422, "invalid_request")


def test_face_picks_one_of_several_in_identify_and_embeddings(http, gallery, couple, blank):
    def faces(query, photo=couple):
        return http.post(f"{gallery}/identify?{query}", content=photo).json()["faces"]

    assert (len(faces("")), len(faces("face=largest")), faces("face=largest", blank)) == (2, 1, [])
    assert [flag["code"] for flag in faces("face=dominant")[0]["flags"]] == ["several_faces"]
    refused(http.post(f"{gallery}/identify?face=only", content=couple), 422, "multiple_faces")
    (result,) = http.post("/v1/embeddings?face=center", content=couple).json()["results"]
    assert [face["faces_seen"] for face in result["faces"]] == [2]
    both = http.post("/v1/embeddings?face=only", files=[("image", couple), ("image", blank)]).json()["results"]
    assert [result["error"] and result["error"]["code"] for result in both] == ["multiple_faces", None]


def test_what_each_key_may_do_and_that_the_service_erases_by_itself(tmp_path, ada, monkeypatch):
    monkeypatch.setattr(expiry, "SWEEP_SECONDS", 0.05)
    with in_process(tmp_path) as http:
        door, writer, staff = http.key("match"), http.key("write"), "/v1/galleries/staff"
        assert http.put(staff, json={"unique": True}, headers=writer).json()["unique"]
        refused(http.put(staff, json={"retention_days": 1}, headers=writer), 403, "forbidden")
        refused(http.post(f"{staff}/people/ada/faces?unique=false", content=ada, headers=writer), 403, "forbidden")
        http.post(f"{staff}/people/ada/faces", files={"image": ada}, data={"metadata": '{"a": 1}'}, headers=writer)
        refused(http.post(f"{staff}/identify?where=a:1", content=ada, headers=door), 403, "forbidden")
        seen = http.post(f"{staff}/identify?search=quick&min_face=40&face=largest", content=ada, headers=door)
        assert seen.json()["faces"][0]["match"] == {"person": "ada"}

        past = http.patch(f"{staff}/people/ada", json={"expires_at": "2001-01-01T00:00:00Z"}, headers=writer)
        assert refused(past, 422, "invalid_request")["field"] == "expires_at"
        expire(http.deployment, "staff", "ada")
        assert http.post(f"{staff}/identify", content=ada, headers=door).json()["faces"][0]["match"] is None
        wait_until(lambda: http.get(staff, headers=writer).json()["people"] == 0, seconds=30)
