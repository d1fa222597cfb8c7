"""One keyless server for the tests that only send requests, and the pictures that they send."""

import io
import json
import re
import uuid
from contextlib import contextmanager

import httpx
import pytest
from PIL import Image
from starlette.testclient import TestClient

from tests.service.live import live_server
from virtface_service.answers import PersonExport
from virtface_service.api import create_app
from virtface_service.settings import Settings

MODEL = "virtface-s1"
PERSON = "/v1/galleries/{gallery}/people/{person}"
NEEDS = {
    ("POST", "/v1/verify"): "match",
    ("POST", "/v1/preview"): "match",
    ("GET", "/v1/model"): "match",
    ("POST", "/v1/galleries/{gallery}/identify"): "match",
    ("POST", f"{PERSON}/verify"): "match",
    ("POST", "/v1/embeddings"): "read",
    ("GET", "/metrics"): "metrics",
    ("GET", "/v1/galleries"): "read",
    ("GET", "/v1/galleries/{gallery}"): "read",
    ("GET", "/v1/galleries/{gallery}/people"): "read",
    ("GET", PERSON): "read",
    ("GET", f"{PERSON}/faces/{{id}}/image"): "read",
    ("GET", f"{PERSON}/similar"): "read",
    ("GET", "/v1/galleries/{gallery}/review"): "read",
    ("POST", "/v1/galleries/{gallery}/review/dismiss"): "write",
    ("POST", "/v1/galleries/{gallery}/review/restore"): "write",
    ("POST", "/v1/galleries/{gallery}/imports/plan"): "write",
    ("PUT", "/v1/galleries/{gallery}"): "write",
    ("PATCH", f"{PERSON}/metadata"): "write",
    ("POST", f"{PERSON}/merge"): "write",
    ("GET", f"{PERSON}/export"): "admin",
    ("POST", f"{PERSON}/faces"): "write",
    ("PATCH", PERSON): "write",
    ("DELETE", PERSON): "write",
    ("DELETE", f"{PERSON}/faces/{{id}}"): "write",
    ("DELETE", "/v1/galleries/{gallery}"): "admin",
}
"""Every route that takes a key, with the least scope that may use it."""


@contextmanager
def serving(data_dir, *flags, **options):
    with (
        live_server(data_dir, "--model", MODEL, *flags, **options) as server,
        httpx.Client(base_url=server.url, timeout=120) as server.http,
    ):
        server.data_dir = data_dir
        yield server


@contextmanager
def in_process(data_dir, **settings):
    """A client of the app without a process or a socket, for tests that need neither. `key()` makes a key's header."""
    app = create_app(Settings(data_dir=data_dir, **{"model": MODEL} | settings))
    with TestClient(app, "http://localhost") as http:
        http.deployment = app.state.deployment
        keys = http.deployment.keys
        http.key = lambda scope, gallery=None: {"x-api-key": keys.create(name="k", scope=scope, gallery=gallery)[1]}
        yield http


def refused(response, status, code):
    """Checks that the answer is this problem, and returns it."""
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.text
    )
    body = response.json()
    assert (body["status"], body["code"]) == (status, code)
    assert body["title"]
    assert body["detail"]
    return body


def conforms(schema, body):
    """Stricter than OpenAPI, which lets an answer hold fields that nobody documented."""
    named = json.loads(json.dumps(body).replace('"crop":', '"crop_url":')) if schema is not PersonExport else body
    read = schema.read(**named) if hasattr(schema, "read") else schema.model_validate(named, extra="forbid")
    assert read.to_json() == body
    return body


def gauge(server, name):
    """Summed, where each worker has its own."""
    metrics = httpx.get(f"{server.url}/metrics", timeout=120).text
    found = re.findall(rf'^{re.escape(name)}(?:{{worker="\d+"}})? (.+)$', metrics, re.MULTILINE)
    assert found, name
    return sum(map(float, found))


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data")) as server:
        yield server
    assert not [event for event in server.events() if event["level"] == "error"]


@pytest.fixture
def http(server):
    return server.http


@pytest.fixture
def gallery(http):
    """The path of a new, empty gallery."""
    path = f"/v1/galleries/{uuid.uuid4().hex}"
    assert http.put(path).status_code == 201
    return path


@pytest.fixture(scope="session")
def ada(samples):
    return (samples / "s5/1.png").read_bytes()


@pytest.fixture(scope="session")
def ada_again(samples):
    return (samples / "s5/3.png").read_bytes()


@pytest.fixture(scope="session")
def bob(samples):
    return (samples / "s14/1.png").read_bytes()


@pytest.fixture(scope="session")
def blank():
    return png(Image.new("L", (160, 160), 128))


@pytest.fixture(scope="session")
def couple(ada, bob):
    """Two faces of one size, side by side."""
    canvas = Image.new("L", (300, 160), 60)
    for left, face in ((30, ada), (178, bob)):
        canvas.paste(Image.open(io.BytesIO(face)), (left, 24))
    return png(canvas)
