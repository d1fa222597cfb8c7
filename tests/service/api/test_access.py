import base64
import json
import re
import socket

import pytest
from fastapi.routing import APIRoute
from sqlalchemy import update

from tests.service.api.conftest import MODEL, NEEDS, conforms, in_process, refused, serving
from tests.service.api.wire import exchange, head
from virtface_models import Verification
from virtface_service import answers
from virtface_service.api.app import close_app, create_app
from virtface_service.api.auth.access import make_first_key
from virtface_service.deployment import Deployment
from virtface_service.keys import SCOPES
from virtface_service.settings import Settings
from virtface_service.store.schema import api_keys, now

PUBLIC = {"/", "/docs", "/openapi.json", "/assets", "/assets/swagger", "/healthz", "/readyz"}
# It binds to loopback, but the service trusts only `localhost` and whole IP addresses, so it counts as exposed.
SEEMS_EXPOSED = "127.1"


def bearer(secret):
    return {"authorization": f"Bearer {secret}"}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, ada):
    data_dir = tmp_path_factory.mktemp("keyed")
    with serving(data_dir, env={"VIRTFACE_API_KEY": "given-key"}) as server, Deployment(data_dir=data_dir) as beside:
        server.keys, server.database = beside.keys, beside.database
        server.key = lambda scope, gallery=None: bearer(beside.keys.create(name="k", scope=scope, gallery=gallery)[1])
        for name in ("staff", "guests"):
            server.http.put(f"/v1/galleries/{name}", headers=bearer("given-key"))
            server.http.post(f"/v1/galleries/{name}/people/ada/faces", content=ada, headers=bearer("given-key"))
        yield server


def test_every_route_of_the_app_is_public_on_purpose_or_walked(tmp_path):
    app = create_app(Settings(data_dir=tmp_path, model=MODEL))
    close_app(app)
    guarded = [route for route in app.routes if route.path not in PUBLIC]
    assert all(isinstance(route, APIRoute) for route in guarded)
    assert {(method, route.path) for route in guarded for method in route.methods} == set(NEEDS)


@pytest.mark.parametrize(("method", "template"), NEEDS)
def test_a_route_needs_a_live_key_of_its_scope(keyed, method, template):
    def send(headers):
        return keyed.http.request(method, template.format(gallery="walk", person="p", id="0"), headers=headers)

    assert send({}).headers["www-authenticate"] == "Bearer"
    key, secret = keyed.keys.create(name="short-lived", scope="admin")
    assert send(bearer(secret)).status_code not in (401, 403)
    for wrong in ({}, bearer(secret[:-1] + "x"), {"x-api-key": b"\xff"}, {"authorization": f"Basic {secret}"}):
        refused(send(wrong), 401, "unauthorized")
    keyed.keys.revoke(key.id)
    refused(send(bearer(secret)), 401, "unauthorized")

    for_scrapers = NEEDS[method, template] == "metrics"
    assert send(keyed.key("metrics")).status_code == (200 if for_scrapers else 403)
    least = SCOPES.index("read" if for_scrapers else NEEDS[method, template])
    for scope in SCOPES[:least]:
        refused(send(keyed.key(scope)), 403, "forbidden")
    for scope in SCOPES[least:]:
        assert send(keyed.key(scope)).status_code not in (401, 403)
    if "{gallery}" in template:
        refused(send(keyed.key("admin", "staff")), 403, "forbidden")
        assert send(keyed.key("admin", "walk")).status_code not in (401, 403)


def test_a_key_stops_working_when_it_expires(keyed):
    key, secret = keyed.keys.create(name="visitor", scope="read", expires="1h")
    assert keyed.http.get("/v1/model", headers=bearer(secret)).status_code == 200
    with keyed.database.writing() as connection:
        connection.execute(update(api_keys).where(api_keys.c.id == key.id).values(expires_at=now()))
    assert "expired" in refused(keyed.http.get("/v1/model", headers=bearer(secret)), 401, "unauthorized")["detail"]


@pytest.mark.parametrize("path", ["/", "/docs", "/openapi.json", "/healthz", "/readyz"])
def test_pages_and_probes_need_no_key(keyed, path):
    assert keyed.http.get(path).status_code == 200


def test_either_header_carries_the_key_from_any_host(keyed):
    for headers in ({"x-api-key": "given-key"}, {"authorization": "bearer  given-key", "host": "faces.example"}):
        assert keyed.http.get("/v1/model", headers=headers).json()["auth"]["required"]


def test_a_stranger_is_refused_before_the_body_is_sent(keyed):
    for method, template in NEEDS:
        path = template.format(gallery="walk", person="p", id="0")
        request = head(method, f"{path}?wrong=1", content_length=10**6, expect="100-continue")
        refused(exchange(keyed, request), 401, "unauthorized")


def test_a_bound_key_sees_no_other_gallery(keyed):
    key = keyed.key("admin", "staff")
    assert [item["name"] for item in keyed.http.get("/v1/galleries", headers=key).json()["items"]] == ["staff"]
    replies = [keyed.http.get(f"/v1/galleries/{name}", headers=key) for name in ("guests", "absent")]
    assert refused(replies[0], 403, "forbidden") == refused(replies[1], 403, "forbidden")
    refused(keyed.http.get("/metrics", headers=key), 403, "forbidden")


def test_a_match_key_gets_decisions_and_no_score(keyed, ada, ada_again, bob):
    key = keyed.key("match", "staff")
    for photo, is_ada in ((ada_again, True), (bob, False)):
        found = keyed.http.post("/v1/galleries/staff/identify", content=photo, headers=key)
        claim = keyed.http.post("/v1/galleries/staff/people/ada/verify", content=photo, headers=key)
        pair = keyed.http.post("/v1/verify", files={"image_a": ada, "image_b": photo}, headers=key)
        (face,) = conforms(answers.Identification, found.json())["faces"]
        assert face["match"] == ({"person": "ada"} if is_ada else None)
        assert conforms(Verification, claim.json())["match"] == pair.json()["match"] == is_ada
        assert claim.json()["face_b"] is None
        assert not re.search("similarity|candidates|embedding", found.text + claim.text + pair.text)


def test_a_match_key_cannot_probe_with_thresholds_or_embeddings(keyed, ada):
    key = keyed.key("match")
    model = keyed.http.get("/v1/model", headers=key).json()
    vector = [1] * model["dimension"]
    bodies = {
        "/v1/verify": {"embedding_a": vector, "image_b": base64.b64encode(ada).decode()},
        "/v1/galleries/staff/identify": {"embedding": vector},
        "/v1/galleries/staff/people/ada/verify": {"embedding": vector},
    }
    for route, body in bodies.items():
        refused(keyed.http.post(route, json=body | {"model": model["id"]}, headers=key), 403, "forbidden")
        for option in ("threshold=0", "fmr=0.5", "fpir=0.5", "top_k=9", "%74hreshold=0"):
            refused(keyed.http.post(f"{route}?{option}", content=ada, headers=key), 403, "forbidden")


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"host": "localhost:8000", "origin": "http://localhost:8000", "sec-fetch-site": "same-origin"}, True),
        ({"host": "[::1]:8000"}, True),
        ({"host": "LOCALHOST."}, True),
        ({"sec-fetch-site": "none"}, True),
        ({"host": "rebound.example:8000", "origin": "http://rebound.example:8000"}, False),
        ({"host": "localhost.rebound.example"}, False),
        ({"host": "127.0.0.1.rebound.example"}, False),
        ({"host": "intranet"}, False),
        ({"host": "["}, False),
        ({"origin": "https://elsewhere.example"}, False),
        ({"host": "localhost:8000", "origin": "http://localhost:3000"}, False),
        ({"origin": "null"}, False),
        ({"sec-fetch-site": "cross-site"}, False),
    ],
)
def test_without_keys_no_other_site_reaches_the_service(http, headers, allowed):
    assert http.get("/v1/galleries", headers=headers).status_code == (200 if allowed else 403)


def test_until_there_is_a_key_nothing_comes_through_a_proxy(tmp_path, server):
    marks = [{"x-forwarded-for": "192.0.2.7"}, {"forwarded": "for=_a"}, {"via": "1.1 a"}, {"host": "192.0.2.1:443"}]
    with in_process(tmp_path) as http:
        for headers in marks:
            assert "keys create" in refused(http.get("/v1/galleries", headers=headers), 403, "forbidden")["detail"]
        assert http.get("/v1/galleries", headers=marks[0] | http.key("read")).status_code == 200
    with in_process(tmp_path, no_auth=True) as http:
        assert http.get("/v1/galleries", headers=marks[0]).status_code == 200
    address = server.http.base_url
    with socket.create_connection((address.host, address.port)) as plain_nginx:
        plain_nginx.sendall(b"GET /v1/galleries HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert b" 403 " in plain_nginx.recv(100)


def test_without_keys_every_route_checks_the_origin(http):
    for method, template in NEEDS:
        path = template.format(gallery="walk", person="p", id="0")
        refused(http.request(method, path, headers={"origin": "https://elsewhere.example"}), 403, "forbidden")


def test_the_first_key_closes_the_service_and_revoking_it_does_not_open_it(tmp_path):
    with in_process(tmp_path) as http, Deployment(data_dir=tmp_path) as beside:
        assert http.get("/v1/galleries").status_code == 200
        key, _ = beside.keys.create(name="only", scope="read")
        refused(http.get("/v1/galleries"), 401, "unauthorized")
        beside.keys.revoke(key.id)
        refused(http.get("/v1/galleries"), 401, "unauthorized")
    with in_process(tmp_path) as http:
        refused(http.get("/v1/galleries"), 401, "unauthorized")


@pytest.mark.slow
def test_beyond_loopback_a_key_is_made_and_shown_once(tmp_path):
    with serving(tmp_path, "--host", SEEMS_EXPOSED, "--json") as server:
        secret = json.loads(server.output())["api_key"]
        refused(server.http.get("/v1/galleries"), 401, "unauthorized")
        assert server.http.put("/v1/galleries/staff", headers=bearer(secret)).status_code == 201
    assert secret not in server.log()
    with in_process(tmp_path, host=SEEMS_EXPOSED) as http:
        assert make_first_key(http.app.state.settings, http.app.state.deployment.keys) is None
        assert http.delete("/v1/galleries/staff", headers=bearer(secret)).status_code == 204


def test_no_auth_opens_it_and_still_checks_the_host(tmp_path, caplog):
    with in_process(tmp_path, host=SEEMS_EXPOSED, no_auth=True, allowed_hosts="Faces.example") as http:
        cases = [{}, {"host": "virtface:8000"}, {"host": "faces.example"}, {"origin": "https://faces.example"}]
        statuses = [http.get("/v1/galleries", headers=h).status_code for h in [*cases, {"host": "else.example"}]]
        assert statuses == [200, 200, 200, 200, 403]
        assert make_first_key(http.app.state.settings, http.app.state.deployment.keys) is None
        assert "--no-auth" in caplog.text
