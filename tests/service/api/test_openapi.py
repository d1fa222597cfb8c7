"""The OpenAPI document is whole, and true. VIRTFACE_TEST_EXAMPLES=200 fuzzes for longer."""

import os
import uuid

import httpx
import jsonschema_rs
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.service.api.conftest import NEEDS, PERSON
from virtface_models import errors

EXAMPLES = int(os.environ.get("VIRTFACE_TEST_EXAMPLES", "12"))
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
]
JSON_BODIES = {
    f"{PERSON}/merge": {"into": "merged"},
    "/v1/galleries/{gallery}/review/dismiss": None,
    "/v1/galleries/{gallery}/review/restore": None,
    "/v1/galleries/{gallery}/imports/plan": {"files": ["ada/1.jpg", "Ada/1.jpg", "notes.txt"]},
}


def takes_images(method, path):
    return method == "POST" and path not in JSON_BODIES


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


@pytest.fixture(scope="module")
def schema(document):
    return schemathesis.openapi.from_dict(document)


def test_the_document_is_valid_and_holds_every_route(document, schema):
    schema.validate()
    listed = {(method.upper(), path) for path, methods in document["paths"].items() for method in methods}
    assert listed == {*NEEDS, ("GET", "/healthz"), ("GET", "/readyz")}


def test_every_example_is_valid_and_an_errors_code_is_an_enum(document):
    schemas = document["components"]["schemas"]
    fields = [field for schema in schemas.values() for field in schema["properties"].values()]
    examples = [(field, example) for field in fields for example in field.get("examples", ())]
    assert len(examples) > 50
    for field, example in examples:
        jsonschema_rs.validate(field | {"components": document["components"]}, example)
    named = {kind.code for kind in errors.VirtfaceError.__subclasses__() if kind.__module__ == errors.__name__}
    assert set(schemas["Problem"]["properties"]["code"]["enum"]) == named


@pytest.mark.parametrize(("method", "path"), NEEDS)
def test_a_route_documents_its_scope_its_errors_and_its_answer(document, method, path):
    operation = document["paths"][path][method.lower()]
    assert operation["security"] == [{name: []} for name in document["components"]["securitySchemes"]]
    assert f"Scope: `{NEEDS[method, path]}`" in operation["responses"]["403"]["description"]
    assert {"401", "403", "422", "503"} <= set(operation["responses"])
    for status, response in operation["responses"].items():
        assert status == "204" or all(content["schema"] for content in response["content"].values())
    if takes_images(method, path):
        media_type, first = next(iter(operation["requestBody"]["content"].items()))
        assert media_type == "multipart/form-data"
        files = [first["schema"]["properties"][name] for name in first["schema"]["required"]]
        assert {file.get("items", file)["format"] for file in files} == {"binary"}


@pytest.mark.parametrize(("method", "path"), NEEDS)
@pytest.mark.slow
def test_schemathesis_finds_no_fault_and_no_answer_outside_the_document(server, schema, ada, method, path):
    operation = schema[path][method]

    @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
    @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode), st.booleans())
    def probe(case, aim):
        # Random names and bytes only ever meet a 404 or a 415, so half of the cases get real ones.
        if aim:
            make_real(case)
        response = case.call(base_url=server.url, timeout=120)
        lacks_nets = response.status_code == 503 and "liveness" in response.json()["detail"]  # This server has none.
        case.validate_response(response, checks=CHECKS, excluded_checks=[not_a_server_error] if lacks_nets else [])

    def make_real(case):
        real = {"gallery": uuid.uuid4().hex, "person": "ada"}  # A new one, free of an earlier case's settings.
        gallery = f"/v1/galleries/{real['gallery']}"
        if "{gallery}" in path:
            server.http.put(gallery)
            enrolled = server.http.post(f"{gallery}/people/ada/faces", content=ada)
            real["id"] = enrolled.json()["faces"][0]["id"]
        case.path_parameters = {name: value for name, value in real.items() if f"{{{name}}}" in path}
        if (method, path) == ("DELETE", "/v1/galleries/{gallery}"):
            case.query = {"confirm": real["gallery"]}
        if path in JSON_BODIES:
            case.media_type, case.body = "application/json", JSON_BODIES[path]
        if path.endswith(("/dismiss", "/restore")):
            server.http.post(f"{gallery}/people/twin/faces", content=ada)
            case.body = {"id": server.http.get(f"{gallery}/review").json()["duplicates"][0]["id"]}
        if takes_images(method, path):
            case.media_type = "multipart/form-data"
            case.body = dict.fromkeys(("image_a", "image_b") if path == "/v1/verify" else ("image",), ada)

    probe()
    plain = operation.Case()
    make_real(plain)
    response = plain.call(base_url=server.url, timeout=120)
    plain.validate_response(response, checks=CHECKS)
    assert httpx.codes.is_success(response.status_code)
