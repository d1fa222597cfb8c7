import base64
import io

import pytest
from PIL import Image

from tests.service.api.conftest import conforms, refused
from virtface_models import Verification
from virtface_service import answers


def verify(http, a, b, **options):
    return http.post("/v1/verify", files={"image_a": a, "image_b": b}, params=options)


def test_verify_tells_the_same_person_from_another(http, ada, ada_again, bob):
    same, other = verify(http, ada, ada_again).json(), verify(http, ada, bob).json()
    conforms(Verification, same)
    assert (same["match"], other["match"]) == (True, False)
    assert same["similarity"] >= same["threshold"] > other["similarity"]
    assert same["false_match_rate"] == pytest.approx(1e-4, rel=0.01)
    assert same["model"] == http.get("/v1/model").json()["id"]
    assert same["face_a"]["faces_seen"] == 1
    assert len(same["face_b"]["landmarks"]) == 5


def test_fmr_moves_the_threshold_and_threshold_overrides_it(http, ada, bob):
    assert verify(http, ada, bob, fmr=0.01).json()["threshold"] < verify(http, ada, bob).json()["threshold"]
    forced = verify(http, ada, bob, fmr=1e-9, threshold=-1).json()
    assert (forced["match"], forced["threshold"]) == (True, -1)


@pytest.mark.parametrize(
    ("name", "value"),
    [("fmr", 0), ("fmr", 1), ("fmr", "nan"), ("threshold", "nan"), ("threshold", 2), ("face", "x"), ("treshold", 0.9)],
)
def test_a_wrong_or_misspelt_option_is_named(http, ada, name, value):
    assert refused(verify(http, ada, ada, **{name: value}), 422, "invalid_request")["field"] == name


def test_errors_name_the_image_at_fault(http, ada, blank):
    assert refused(verify(http, ada, blank), 422, "no_face")["field"] == "image_b"
    assert refused(verify(http, ada[:900], ada), 400, "invalid_image")["field"] == "image_a"
    assert refused(http.post("/v1/verify", files={"image_a": ada}), 422, "invalid_request")["field"] == "image_b"
    refused(http.post("/v1/verify", content=ada), 422, "invalid_request")


def test_face_and_aligned_apply_to_both_images_or_to_one(http, ada, couple, blank):
    assert verify(http, ada, couple).json()["face_b"]["faces_seen"] == 2
    assert refused(verify(http, ada, couple, face="only"), 422, "multiple_faces")["field"] == "image_b"
    assert verify(http, ada, couple, face_a="only").status_code == 200
    assert verify(http, ada, couple, face="only", face_b="largest").status_code == 200
    assert verify(http, ada, blank, aligned_b=True).status_code == 200
    assert refused(verify(http, blank, blank, aligned=True, aligned_b=False), 422, "no_face")["field"] == "image_b"


def test_the_order_of_the_parts_does_not_matter(http, ada, couple):
    body = http.post("/v1/verify", files=[("image_b", couple), ("image_a", ada)]).json()
    assert (body["face_a"]["faces_seen"], body["face_b"]["faces_seen"]) == (1, 2)


def test_an_embedding_stands_for_an_image(http, ada, ada_again):
    made = http.post("/v1/embeddings", content=ada).json()
    given = {
        "embedding_a": made["results"][0]["faces"][0]["embedding"],
        "image_b": base64.b64encode(ada_again).decode(),
    }
    body = http.post("/v1/verify?crops=true", json=given | {"model": made["model"]}).json()
    assert body["similarity"] == pytest.approx(verify(http, ada, ada_again).json()["similarity"], abs=1e-5)
    assert body["face_a"] is None
    assert Image.open(io.BytesIO(base64.b64decode(body["face_b"]["crop"].partition(",")[2]))).size == (112, 112)
    refused(http.post("/v1/verify", json=given | {"model": "another"}), 409, "model_mismatch")
    assert refused(http.post("/v1/verify", json=given), 422, "invalid_request")["field"] == "model"
    both = given | {"model": made["model"], "image_a": given["image_b"]}
    assert refused(http.post("/v1/verify", json=both), 422, "invalid_request")["field"] == "image_a"


def test_each_of_several_images_gets_its_own_result_in_order(http, ada, couple, blank):
    images = [couple, b"words", blank, ada[:900], ada]
    body = http.post("/v1/embeddings", files=[("image", image) for image in images]).json()
    conforms(answers.Embeddings, body)
    assert [(len(result["faces"]), result["error"] and result["error"]["code"]) for result in body["results"]] == [
        (2, None),
        (0, "unsupported_format"),
        (0, None),
        (0, "invalid_image"),
        (1, None),
    ]
    results = http.post("/v1/embeddings", json={"image": ["???", base64.b64encode(ada).decode()]}).json()["results"]
    assert (results[0]["error"]["code"], len(results[1]["faces"])) == ("invalid_image", 1)


def test_preview_is_upright_and_states_the_full_size(http):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.new("RGB", (400, 200)).save(file, "JPEG", exif=exif)
    response = http.post("/v1/preview?size=100", content=file.getvalue())
    assert Image.open(io.BytesIO(response.content)).size == (50, 100)
    assert (response.headers["x-image-width"], response.headers["x-image-height"]) == ("200", "400")


def test_the_model_is_described(http):
    body = http.get("/v1/model").json()
    conforms(answers.Model, body | {"calibration": None})
    assert body["calibration"]["id"]
    assert body["auth"] == {"required": False, "scope": "admin", "gallery": None}


def test_unknown_routes_and_methods_are_problems(http):
    refused(http.get("/v2/verify"), 404, "not_found")
    refused(http.get("/assets/none.js"), 404, "not_found")
    response = http.post("/v1/galleries/staff")
    refused(response, 405, "method_not_allowed")
    assert response.headers["allow"] == "DELETE, GET, PUT"
    assert (http.head("/healthz").status_code, http.head("/healthz").content) == (200, b"")
