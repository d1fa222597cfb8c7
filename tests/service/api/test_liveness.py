"""Liveness over HTTP, and every way round `require_liveness` that the API offers."""

import base64
import io

import pytest
from PIL import Image, ImageOps

from tests.conftest import SHARED, require
from tests.service.api.conftest import conforms, in_process, png, refused
from virtface_service import answers
from virtface_service.api.routes.options import ClaimOptions, IdentifyOptions

DOOR = "/v1/galleries/door"
IDENTIFY, CLAIM = f"{DOOR}/identify", f"{DOOR}/people/held-up/verify"


@pytest.fixture(scope="module")
def frames():
    require((SHARED / "cases/liveness").is_dir(), "needs the frames in ../shared/cases")
    frames = {path.stem: path.read_bytes() for path in (SHARED / "cases/liveness").glob("*.jpg")}
    return frames | {"square": png(Image.open(io.BytesIO(frames["live"])).resize((224, 224)))}


@pytest.fixture(scope="module")
def http(tmp_path_factory, weights_dir, frames):
    """The attack's own face is enrolled at the door, so that nothing but the check keeps it out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VIRTFACE_WEIGHTS_DIR", str(weights_dir))
        with in_process(tmp_path_factory.mktemp("live"), api_key="admin", liveness_threshold=0.55) as http:
            http.headers["x-api-key"] = "admin"
            http.put(DOOR)
            for person, frame in (("held-up", "attack-1"), ("present", "live")):
                assert http.post(f"{DOOR}/people/{person}/faces", content=frames[frame]).status_code == 201
            http.patch(f"{DOOR}/people/held-up", json={"metadata": {"site": "berlin"}}).raise_for_status()
            assert all(admitted(http.post(route, content=frames["attack-1"])) for route in (IDENTIFY, CLAIM))
            assert http.put(DOOR, json={"require_liveness": True}, headers=http.key("write")).json()["require_liveness"]
            yield http


def judged(response):
    """The decision's flags and match, and its face."""
    body = response.raise_for_status().json()
    return (body["faces"][0],) * 2 if "faces" in body else (body, body["face_a"])


def admitted(response):
    return bool(judged(response)[0]["match"])


def test_every_option_of_a_decision_has_been_tried_as_a_way_round():
    """A new one goes into the test below first. `top_k` and `crops` only shape the answer."""
    tried = {"liveness", "threshold", "fpir", "fmr", "aligned", "search", "min_face", "face", "face_at", "where"}
    assert {*IdentifyOptions.model_fields, *ClaimOptions.model_fields} == tried | {"top_k", "crops"}


@pytest.mark.parametrize("route", [IDENTIFY, CLAIM])
def test_no_request_gets_round_require_liveness(http, frames, route):
    attack = frames["attack-1"]
    made = http.post("/v1/embeddings?crops=true", content=attack).json()
    face = made["results"][0]["faces"][0]
    x, y, width, height = face["box"].values()
    tight = png(
        ImageOps.exif_transpose(Image.open(io.BytesIO(attack))).crop((x - 10, y - 10, x + width + 10, y + height + 10))
    )
    crop = base64.b64decode(face["crop"].partition(",")[2])
    rate = "fpir" if route == IDENTIFY else "fmr"
    ways = [
        ("", attack),
        ("liveness=false", attack),
        ("liveness=true&liveness=0", attack),
        ("threshold=-1", attack),
        (f"{rate}=0.999", attack),
        ("threshold=-1&aligned=true", frames["square"]),
        ("aligned=true", crop),
        ("threshold=-1", tight),
        ("threshold=-1&search=quick&min_face=80", attack),
        ("threshold=-1&face_at=1,1", attack),
        *((f"threshold=-1&face={choice}", attack) for choice in ("largest", "center", "only")),
        *([("threshold=-1&where=site:berlin", attack)] if route == IDENTIFY else []),
    ]
    for query, image in ways:
        decision, seen = judged(http.post(f"{route}?{query}", content=image))
        assert not decision["match"], query
        assert "not_live" in [flag["code"] for flag in decision["flags"]], query
        assert seen["liveness"]["live"] is not True, query

    vector = {"embedding": face["embedding"], "model": made["model"]}
    for query in ("", "liveness=false&threshold=-1"):
        refused(http.post(f"{route}?{query}", json=vector), 422, "not_live")
    as_text = {"image": base64.b64encode(attack).decode()}
    for body in (as_text | vector, as_text | {"liveness": False}, as_text | {"require_liveness": False}):
        refused(http.post(route, json=body), 422, "invalid_request")
    for option in ("require_liveness=false", "liveness_a=false", "liveness_threshold=0.001", "gallery=other"):
        refused(http.post(f"{route}?{option}", content=attack), 422, "invalid_request")
    assert admitted(http.post(route.replace("held-up", "present"), content=frames["live"]))


def test_only_an_admin_turns_require_liveness_off(http):
    path, writer = "/v1/galleries/guarded", http.key("write")
    http.put(path, json={"require_liveness": True})
    refused(http.put(path, json={"require_liveness": False}, headers=writer), 403, "forbidden")
    for wrong in (None, 0, "false"):
        refused(http.put(path, json={"require_liveness": wrong}, headers=writer), 422, "invalid_request")
    refused(http.delete(path, headers=writer), 403, "forbidden")
    assert http.put(path, json={"fpir": 0.5}, headers=writer).json()["require_liveness"]
    assert not http.put(path, json={"require_liveness": False}).json()["require_liveness"]


def test_a_match_key_sees_the_verdict_without_its_score(http, frames):
    pair = {"files": {"image_a": frames["attack-1"], "image_b": frames["live"]}}
    for route, body in ((IDENTIFY, None), (CLAIM, None), ("/v1/verify?liveness_a=true", pair)):
        response = http.post(route, headers=http.key("match"), **body or {"content": frames["attack-1"]})
        decision, face = judged(response)
        assert (face["liveness"]["live"], face["liveness"]["threshold"]) == (False, 0.55)
        assert "not_live" in [flag["code"] for flag in decision["flags"]]
        assert '"score"' not in response.text


def test_each_photo_route_checks_when_asked_and_the_metrics_count_it(http, frames):
    def counts():
        lines = (line.split() for line in http.get("/metrics").text.splitlines())
        found = {line[0]: line[1] for line in lines}
        names = [f'virtface_liveness_total{{outcome="{name}"}}' for name in ("live", "refused", "unjudged")]
        return [float(found.get(name, 0)) for name in names]

    def embedded(frame, query):
        body = conforms(answers.Embeddings, http.post(f"/v1/embeddings?{query}", content=frames[frame]).json())
        return body["results"][0]["faces"][0]

    before = counts()
    assert "liveness" not in embedded("live", "")
    assert embedded("live", "liveness=true")["liveness"]["score"] > 0.55
    assert embedded("square", "liveness=true&aligned=true")["liveness"]["detail"]

    card_and_selfie = {"image_a": frames["attack-1"], "image_b": frames["live"]}
    selfie_checked = http.post("/v1/verify?liveness_b=true&threshold=-1&gallery=door", files=card_and_selfie).json()
    assert (selfie_checked["match"], "liveness" in selfie_checked["face_a"]) == (True, False)
    assert not http.post("/v1/verify?liveness=true&threshold=-1", files=card_and_selfie).json()["match"]

    enrol = f"{DOOR}/people/new/faces?liveness=true&force=true"
    refused(http.post(enrol, content=frames["attack-2"]), 422, "not_live")
    refused(http.post(f"{enrol}&aligned=true", content=frames["square"]), 422, "not_live")
    refused(http.get(f"{DOOR}/people/new"), 404, "not_found")
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [3, 3, 1]


def test_without_the_weights_a_check_is_never_skipped(tmp_path, monkeypatch, caplog, ada, blank):
    monkeypatch.delenv("VIRTFACE_WEIGHTS_DIR", raising=False)
    with in_process(tmp_path) as http:
        http.put(DOOR, json={"require_liveness": True})
        assert "models pull liveness" in caplog.text
        assert http.post(f"{DOOR}/people/held-up/faces", content=ada).status_code == 201
        for route, image in ((IDENTIFY, ada), (IDENTIFY, blank), (CLAIM, ada), ("/v1/embeddings?liveness=true", ada)):
            assert "models pull liveness" in refused(http.post(route, content=image), 503, "unavailable")["detail"]
