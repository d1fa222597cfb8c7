"""Logs and metrics say what happened, and never to whom."""

import base64
import json
import logging

import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from tests.service.api.conftest import refused, serving
from tests.service.api.wire import exchange
from virtface_service.api.metrics import Metrics
from virtface_service.api.middleware.request_log import RequestLog
from virtface_service.deployment import Deployment
from virtface_service.logs import JsonFormatter


@pytest.mark.slow
def test_nothing_that_a_caller_sent_reaches_the_log_or_the_metrics(tmp_path, ada):
    with serving(tmp_path, "--log-level", "debug") as server, Deployment(data_dir=tmp_path) as beside:
        key, secret = beside.keys.create(name="PRIVATE", scope="admin")
        http, person = server.http, "/v1/galleries/PRIVATE/people/PRIVATE"
        http.headers["x-api-key"] = secret
        http.put("/v1/galleries/PRIVATE")
        image = base64.b64encode(ada).decode()
        enrolled = http.post(f"{person}/faces", json={"image": image}, headers={"x-request-id": "order-17"})
        embedding = http.post("/v1/embeddings", content=ada).json()["results"][0]["faces"][0]["embedding"]
        http.patch(person, json={"name": "PRIVATE", "metadata": {"PRIVATE": "PRIVATE"}})
        http.get("/v1/galleries/PRIVATE/people?q=PRIVATE")
        http.post(f"{person}/verify", json={"embedding": embedding, "model": "PRIVATE"})
        http.post(f"{person}/verify", content=b"--b\r\nPRIVATE PRIVATE\r\n\r\n--b--")
        http.post(f"{person}/verify", content=ada)
        http.get("/PRIVATE", headers={"x-request-id": "PRIVATE PRIVATE"})
        http.get(person, headers={"x-api-key": "PRIVATE"})
        exchange(server, b"PRIVATE /PRIVATE HTTP/1.1\r\n\r\n")
        http.delete(person)
        metrics = http.get("/metrics").text

    for private in ("PRIVATE", secret[-48:], image[100:130], str(embedding[0])[:9]):
        assert private not in server.log() + server.output() + metrics
    events = [json.loads(line) for line in server.log().splitlines()]
    assert enrolled.headers["x-request-id"] == "order-17"
    audit, request = [event for event in events if event.get("request_id") == "order-17"]
    assert (audit["logger"], audit["caller_key_id"]) == ("virtface.audit", key.id)
    assert (request["route"], request["status"]) == ("/v1/galleries/{gallery}/people/{person}/faces", 201)

    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    counted = {tuple(s.labels.values()): s.value for s in samples if s.name == "virtface_requests_total"}
    assert counted["POST", request["route"], "201"] == counted["GET", "unmatched", "404"] == 1
    stages = {sample.labels["stage"] for sample in samples if sample.name == "virtface_stage_seconds_count"}
    assert stages >= {"upload", "queue", "decode", "detect", "align", "embed"}


def test_a_fault_is_logged_by_its_place_and_never_by_its_text(caplog):
    name = "private".upper()

    async def failing(scope, receive, send):
        logging.getLogger("sqlalchemy").warning(f"parameters: {name}")
        raise ValueError(name) from KeyError(name)

    caplog.handler.setFormatter(JsonFormatter())
    response = TestClient(RequestLog(failing, Metrics())).get("/")
    assert response.headers["x-request-id"] in refused(response, 500, "internal_error")["detail"]
    assert name not in caplog.text + response.text
    fault = next(event for event in map(json.loads, caplog.text.splitlines()) if "exceptions" in event)
    assert [error["type"] for error in fault["exceptions"]] == ["builtins.ValueError", "builtins.KeyError"]
    assert fault["exceptions"][0]["stack"][-1].endswith(" failing")
    assert fault["request_id"] == response.headers["x-request-id"]
