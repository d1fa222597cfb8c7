"""The OpenAPI document is whole, and true. VIRTFACE_TEST_EXAMPLES=200 fuzzes for longer."""

import os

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

from tests.service.api.conftest import NEEDS

EXAMPLES = int(os.environ.get("VIRTFACE_TEST_EXAMPLES", "12"))
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
]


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


@pytest.mark.parametrize(("method", "path"), NEEDS)
def test_a_route_documents_its_scope_its_errors_and_a_valid_example(document, method, path):
    operation = document["paths"][path][method.lower()]
    assert f"Scope: `{NEEDS[method, path]}`" in operation["description"]
    assert {"401", "403", "422", "503"} <= set(operation["responses"])
    for response in operation["responses"].values():
        for media_type, content in response.get("content", {}).items():
            if media_type.endswith("json"):
                examples = content.get("examples") or {"": {"value": content["example"]}}
                for example in examples.values():
                    jsonschema_rs.validate(content["schema"] | {"components": document["components"]}, example["value"])
    if method == "POST":
        media_type, first = next(iter(operation["requestBody"]["content"].items()))
        assert media_type == "multipart/form-data"
        assert all(field.get("items", field)["format"] == "binary" for field in first["schema"]["properties"].values())


@pytest.mark.parametrize(("method", "path"), NEEDS)
def test_schemathesis_finds_no_fault_and_no_answer_outside_the_document(server, schema, ada, method, path):
    operation = schema[path][method]

    @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
    @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode), st.booleans())
    def probe(case, aim):
        # Random names and bytes only ever meet a 404 or a 415, so half of the cases get real ones.
        if aim:
            make_real(case)
        response = case.call(base_url=server.url, timeout=120)
        case.validate_response(response, checks=CHECKS)

    def make_real(case):
        real = {"gallery": "fuzzed", "person": "ada"}
        if "{gallery}" in path:
            server.http.put("/v1/galleries/fuzzed")
            enrolled = server.http.post("/v1/galleries/fuzzed/people/ada/faces", content=ada)
            real["id"] = enrolled.json()["faces"][0]["id"]
        case.path_parameters = {name: value for name, value in real.items() if f"{{{name}}}" in path}
        if method == "POST":
            case.media_type = "multipart/form-data"
            case.body = dict.fromkeys(("image_a", "image_b") if path == "/v1/verify" else ("image",), ada)

    probe()
    plain = operation.Case()
    make_real(plain)
    response = plain.call(base_url=server.url, timeout=120)
    plain.validate_response(response, checks=CHECKS)
    assert httpx.codes.is_success(response.status_code)
