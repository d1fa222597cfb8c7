import io
import unicodedata
from urllib.parse import quote

import pytest
from PIL import Image

from tests.service.api.conftest import conforms, refused
from tests.service.api.wire import exchange, head
from virtface_models import Verification
from virtface_service import answers


def test_a_person_from_enrolment_to_erasure(http, gallery, ada, ada_again, bob, couple):
    person = f"{gallery}/people/ada"
    enrolled = http.post(f"{person}/faces", content=ada)
    assert enrolled.status_code == 201
    (face,) = conforms(answers.Enrolment, enrolled.json())["faces"]
    assert http.post(f"{person}/faces", files={"image": ada}).json()["faces"][0]["id"] == face["id"]

    conforms(answers.Person, http.patch(person, json={"name": "Ada", "metadata": {"floor": 3}}).json())
    http.patch(person, content='{"name": "Ada L."}')
    stored = http.get(person).json()
    assert (stored["name"], stored["metadata"], len(stored["faces"])) == ("Ada L.", {"floor": 3}, 1)
    crop = http.get(f"{person}/faces/{face['id']}/image")
    assert Image.open(io.BytesIO(crop.content)).get_format_mimetype() == crop.headers["content-type"]
    assert crop.headers["cache-control"] == "no-store"

    assert conforms(Verification, http.post(f"{person}/verify", content=ada_again).json())["match"]
    assert not http.post(f"{person}/verify", content=bob).json()["match"]
    found = conforms(answers.Identification, http.post(f"{gallery}/identify?crops=true", content=couple).json())
    left, right = sorted(found["faces"], key=lambda face: face["box"]["x"])
    assert (left["match"]["person"], right["match"], right["candidates"][0]["person"]) == ("ada", None, "ada")
    assert left["crop"] != right["crop"]

    assert http.delete(f"{person}/faces/{face['id']}").status_code == 204
    refused(http.get(f"{person}/faces/{face['id']}/image"), 404, "not_found")
    assert http.delete(person).status_code == 204
    refused(http.get(person), 404, "not_found")
    assert http.delete(gallery).status_code == 204
    refused(http.get(gallery), 404, "not_found")


def test_put_can_be_repeated_and_sets_only_what_it_names(http, gallery):
    assert http.put(gallery, json={"fpir": 0.001, "store_crops": False}).status_code == 200
    body = conforms(answers.Gallery, http.put(gallery, json={"fmr": 0.01}).json())
    assert (body["fmr"], body["fpir"], body["store_crops"]) == (0.01, 0.001, False)
    for wrong in ({"fmr": 2}, {"fmr": "0.1"}, {"store_crops": "no"}, {"model": "sface"}):
        assert refused(http.put(gallery, json=wrong), 422, "invalid_request")["field"] in wrong
    refused(http.put(f"{gallery}?fpir=0.5"), 422, "invalid_request")
    assert http.put(gallery).json() == body == http.get(gallery).json()


def test_embeddings_enrol_and_identify_and_people_page(http, gallery):
    model = http.get("/v1/model").json()
    axes = [[float(i == j) for j in range(model["dimension"])] for i in range(4)]
    for name, vectors in {"a": axes[0], "b": axes[1], "c": axes[2:]}.items():
        http.post(f"{gallery}/people/{name}/faces", json={"embedding": vectors, "model": model["id"]})
    probe = {"embedding": axes[3], "model": model["id"]}
    (face,) = conforms(answers.Identification, http.post(f"{gallery}/identify?top_k=2", json=probe).json())["faces"]
    assert (face["match"]["person"], len(face["candidates"])) == ("c", 2)
    refused(http.post(f"{gallery}/identify", json=probe | {"model": "another"}), 409, "model_mismatch")

    first = conforms(answers.PersonPage, http.get(f"{gallery}/people?limit=2").json())
    last = http.get(f"{gallery}/people", params={"cursor": first["next_cursor"]}).json()
    assert ([item["person"] for item in first["items"] + last["items"]], last["next_cursor"]) == (["a", "b", "c"], None)
    assert [item["person"] for item in http.get(f"{gallery}/people?q=b").json()["items"]] == ["b"]
    assert conforms(answers.GalleryPage, http.get("/v1/galleries").json())["items"]


def test_bad_input_gets_its_error_and_stores_nothing(http, gallery, ada, blank, couple):
    before = http.get(gallery).json()
    cases = [
        (b"no image at all", 415, "unsupported_format"),
        (ada[: len(ada) // 2], 400, "invalid_image"),
        (blank, 422, "no_face"),
        (couple, 422, "multiple_faces"),
    ]
    for bad, status, code in cases:
        refused(http.post(f"{gallery}/people/ada/faces", files=[("image", ada), ("image", bad)]), status, code)
    for route in ("identify", "people/ada/faces", "people/ada/verify"):
        refused(http.post(f"/v1/galleries/unknown/{route}", content=ada), 404, "not_found")
    refused(http.get("/v1/galleries/unknown"), 404, "not_found")
    assert http.post(f"{gallery}/identify", content=blank).json()["faces"] == []
    assert http.get(gallery).json() == before


@pytest.mark.parametrize(
    "person",
    ["Zoë Ñ 李 🙂", "a b+c?d#e&f=g;h", "100%", "a%2Fb", "a\\b", "...", "a\n", " ", "faces", "'\"<b>", "é" * 200],
)
def test_any_text_is_an_id_and_is_compared_in_nfc(http, gallery, ada, person):
    decomposed = quote(unicodedata.normalize("NFD", person), safe="")
    assert http.post(f"{gallery}/people/{decomposed}/faces", content=ada).json()["person"] == person
    assert http.get(f"{gallery}/people/{quote(person, safe='')}").json()["person"] == person


@pytest.mark.parametrize("person", [".", "..", "%2E", "%2e%2E", "a%2Fb", "a%2fb", "%FF", "%00", "a" * 201])
def test_an_id_that_no_url_can_name_is_refused(server, gallery, ada, person):
    request = head("POST", f"{gallery}/people/{person}/faces", content_length=len(ada)) + ada
    refused(exchange(server, request), 422, "invalid_request")


def test_a_slash_in_an_id_never_reaches_something_else(http, gallery, ada):
    face = http.post(f"{gallery}/people/ada/faces", content=ada).json()["faces"][0]["id"]
    refused(http.delete(f"{gallery}/people/ada%2Ffaces%2F{face}"), 422, "invalid_request")
    assert "`/`" in refused(http.post(f"{gallery}/people/a/b/faces", content=ada), 404, "not_found")["detail"]
    # This is what curl and browsers make of DELETE …/people/..
    assert "`..`" in refused(http.delete(f"{gallery}/", follow_redirects=True), 404, "not_found")["detail"]
    assert http.get(gallery).json()["faces"] == 1
