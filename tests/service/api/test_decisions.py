"""Raised thresholds and their flags: who sees them, and what the log and the metrics keep."""

import json
import logging

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.variants import load, save
from tests.models.pipeline.test_alike import RELEASED
from tests.service.api.conftest import conforms, in_process, refused
from tests.service.stored import embedding, fill_gallery
from virtface_models import Decision, Flag, Verification
from virtface_models.packs.catalog import load_pack
from virtface_models.packs.curves import Calibration
from virtface_models.pipeline.decide import decide
from virtface_service import answers
from virtface_service.api.auth import match_keys
from virtface_service.deployment import Deployment
from virtface_service.logs import JsonFormatter

STAFF = "/v1/galleries/staff"


@pytest.fixture(scope="module")
def http(tmp_path_factory, old_pack, ada):
    """`staff` holds 60 people who all resemble Ada, and the gallery `tiny` uses another pack."""
    data_dir = tmp_path_factory.mktemp("decisions")
    with Deployment(data_dir=data_dir, model=old_pack) as other:
        other.galleries.put("tiny", {})
    with in_process(data_dir, api_key="admin", log_decisions=True) as http:
        engine = http.deployment.engine
        vectors = (
            np.stack([embedding(engine.pack, seed).vector for seed in range(60)]) + engine.face(ada).embedding * 1.5
        )
        fill_gallery(http.deployment, "staff", vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
        http.headers["x-api-key"] = "admin"
        yield http


def codes(answer):
    return [flag["code"] for flag in answer["flags"]]


def test_a_match_key_sees_nothing_of_a_raised_threshold(http, ada, ada_again):
    door, pair = http.key("match", "staff"), {"image_a": ada, "image_b": ada_again}
    plain = http.post("/v1/verify", files=pair).json()
    decision = {name: plain[name] for name in Decision.model_fields} | {
        "threshold": decide(http.deployment.engine.pack).threshold
    }
    for route, body in (("/v1/verify?gallery=staff", {"files": pair}), (f"{STAFF}/people/p3/verify", {"content": ada})):
        full, seen = (conforms(Verification, http.post(route, headers=key, **body).json()) for key in ({}, door))
        assert "crowded" in codes(full)
        assert full["threshold"] > plain["threshold"]
        same = {name: full[name] for name in ("match", "face_a", "face_b", "same_picture")}
        assert seen == decision | same | {"flags": [], "warnings": []}

    full, seen = (http.post(f"{STAFF}/identify", content=ada, headers=key).json() for key in ({}, door))
    (face,) = conforms(answers.Identification, full)["faces"]
    assert "crowded" in codes(face)
    assert face["threshold"] > full["threshold"]
    same = {name: face[name] for name in ("box", "landmarks", "confidence", "quality")}
    unraised = {name: full[name] for name in ("threshold", "false_match_rate", "extrapolated")}
    named = face["match"] and {"person": face["match"]["person"]}
    assert seen == full | {"faces": [same | unraised | {"match": named, "flags": []}]}


@pytest.mark.parametrize(("match", "of_pair", "shown"), [(False, False, 0), (True, False, 1), (False, True, 1)])
def test_a_match_key_is_not_told_that_the_nearest_enrolled_face_is_poor(match, of_pair, shown):
    unraised = {"model": "m", "calibration_id": "c", "threshold": 0.4, "false_match_rate": 1e-4, "extrapolated": False}
    flags = {"flags": [Flag("both_poor", "Both are poor.")], "warnings": ["Both are poor."]}
    full = Verification(**unraised | flags | {"threshold": 0.6}, match=match, same_picture=False, unraised=unraised)
    seen = match_keys.verification(full, of_pair=of_pair)
    assert (len(seen.flags), len(seen.warnings), seen.threshold) == (shown, shown, 0.4)


def test_faces_that_get_one_name_are_flagged_for_every_key(http, ada, bob):
    row = Image.new("RGB", (420, 112))
    for place, photo in enumerate((ada, bob, ada)):
        row.paste(load(photo), (150 * place, 0))
    http.put("/v1/galleries/family")
    for person, photo in (("ada", ada), ("bob", bob)):
        http.post(f"/v1/galleries/family/people/{person}/faces", content=photo)
    for key in ({}, http.key("match", "family")):
        faces = http.post("/v1/galleries/family/identify", content=save(row, "PNG"), headers=key).json()["faces"]
        named = sorted((face["match"]["person"], "named_twice" in codes(face)) for face in faces)
        assert named == [("ada", True), ("ada", True), ("bob", False)]


def test_gallery_and_model_choose_the_pack_within_what_the_key_allows(http, old_pack, ada, bob):
    def verify(query, key=None):
        return http.post(f"/v1/verify?{query}", files={"image_a": ada, "image_b": bob}, headers=key)

    for query in ("gallery=tiny", f"model={old_pack.id}", f"model={old_pack.name}"):
        assert verify(query, http.key("read", "tiny")).json()["model"] == old_pack.id
    assert http.post(f"/v1/embeddings?model={old_pack.name}", content=ada).json()["model"] == old_pack.id
    for query in ("gallery=absent", f"model={old_pack.weights.parent}", "model=sface"):
        refused(verify(query), 404, "not_found")
    refused(verify(f"gallery=staff&model={old_pack.id}"), 409, "model_mismatch")
    for query in ("gallery=tiny", "gallery=absent", "gallery=staff&gallery=tiny", "gallery=tiny&gallery=staff"):
        refused(verify(query, http.key("admin", "staff")), 403, "forbidden")
    for option in ("model", "an_option_of_tomorrow"):
        assert refused(verify(f"{option}={old_pack.id}", http.key("match")), 403, "forbidden")["field"] == option


def test_a_protected_gallery_outlives_a_folded_path_and_only_an_admin_frees_it(http):
    path, writer = "/v1/galleries/kept", http.key("write")
    assert http.put(path, json={"protected": True}, headers=writer).json()["protected"]
    refused(http.delete(f"{path}/people/.."), 409, "protected")
    refused(http.put(path, json={"protected": False}, headers=writer), 403, "forbidden")
    refused(http.put(path, json={"protected": None}, headers=writer), 422, "invalid_request")
    assert http.put(path, json={"fmr": 0.01}, headers=writer).json()["protected"]
    assert not http.put(path, json={"protected": False}).json()["protected"]
    assert http.delete(path).status_code == 204


def test_each_decision_gets_a_line_with_its_true_score_and_is_counted(http, caplog, ada, couple):
    def counts():
        families = text_string_to_metric_families(http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    caplog.set_level(logging.INFO, "virtface.decisions")
    caplog.handler.setFormatter(JsonFormatter())
    claim = http.post(f"{STAFF}/people/p3/verify", content=ada).json()
    before, door = counts(), http.key("match")
    caplog.clear()
    http.post(f"{STAFF}/people/p3/verify?crops=true", content=ada, headers=door)
    faces = http.post(f"{STAFF}/identify", content=couple).json()["faces"]

    first, *rest = (line for line in map(json.loads, caplog.text.splitlines()) if line["event"] == "decision")
    assert first.pop("caller_key_id") in door["x-api-key"]
    assert "crowded" in first.pop("flags")
    for name in ("time", "level", "logger", "event", "request_id"):
        del first[name]
    scores = {name: claim[name] for name in ("match", "similarity", "threshold")}
    assert first == {"kind": "verify_person", "gallery": "staff", "person": "p3", **scores}
    assert [(line["person"], line["similarity"], line["threshold"]) for line in rest] == [
        (face["match"] and face["match"]["person"], face["candidates"][0]["similarity"], face["threshold"])
        for face in faces
    ]
    grown = {key: value - before.get(key, 0) for key, value in counts().items()}
    assert grown["virtface_decisions_total", "verify_person", "match" if claim["match"] else "no_match"] == 1
    assert sum(value for key, value in grown.items() if key[:2] == ("virtface_decisions_total", "identify")) == 2
    assert grown["virtface_flags_total", "crowded"] == 1 + sum("crowded" in codes(face) for face in faces)


def test_a_deployment_made_with_a_released_curve_shows_and_uses_the_new_one(tmp_path):
    shipped = load_pack("virtface-s1")
    earlier = shipped.remeasured(tmp_path / "pack", calibration=Calibration(**RELEASED[shipped.name]))
    with Deployment(data_dir=tmp_path, model=earlier) as deployment:
        deployment.galleries.put("staff", {})
    with in_process(tmp_path, model=None) as http:
        assert (
            http.get("/v1/model").json()["calibration"]["id"]
            == shipped.calibration.id
            != earlier.manifest.calibration.id
        )
        assert http.get("/v1/galleries/staff").json()["threshold"] == shipped.calibration.threshold_for(1e-4)
