"""Every way to send an image gives the same answer, and every wrong way a problem that says what to do."""

import base64
import gzip
import json

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.service.api.conftest import refused
from tests.service.api.wire import answer, connect, exchange, head, is_closed


def text(image):
    return base64.b64encode(image).decode()


def as_json(image):
    return json.dumps({"image": text(image)}).encode()


def multipart(image, disposition='name="image"; filename="a.txt"'):
    return b"--edge\r\ncontent-disposition: form-data; %s\r\n\r\n%s\r\n--edge--\r\n" % (disposition.encode(), image)


MULTIPART = "multipart/form-data; boundary=edge"
CURL = "application/x-www-form-urlencoded"
WAYS = {
    "raw": (bytes, "image/png"),
    "raw, no type": (bytes, None),
    "raw, wrong image type": (bytes, "image/jpeg"),
    "raw, curl's type": (bytes, CURL),
    "raw, called JSON": (bytes, "application/json"),
    "raw, called multipart": (bytes, "multipart/form-data"),
    "JSON": (as_json, "application/json"),
    "JSON, curl's type": (as_json, CURL),
    "JSON with a BOM": (lambda image: b"\xef\xbb\xbf\r\n" + as_json(image), "text/plain"),
    "JSON list": (lambda image: json.dumps({"image": [text(image)]}), None),
    "data URL": (lambda image: json.dumps({"image": f"data:image/gif;base64,{text(image)}"}), None),
    "wrapped base64": (lambda image: json.dumps({"image": base64.encodebytes(image).decode()}), None),
    "multipart": (multipart, MULTIPART),
    "multipart, quoted boundary": (multipart, 'Multipart/Form-Data; charset=utf-8; boundary="edge"'),
    "multipart, no file name": (lambda image: multipart(image, "name=image"), MULTIPART),
    "multipart, base64 field": (lambda image: multipart(base64.b64encode(image), 'name="image"'), MULTIPART),
    "multipart in tiny chunks": (lambda image: (bytes([byte]) for byte in multipart(image)), MULTIPART),
}


@pytest.fixture(scope="module")
def expected(server, ada):
    body = server.http.post("/v1/embeddings", files={"image": ada}).json()
    assert np.linalg.norm(body["results"][0]["faces"][0]["embedding"]) == pytest.approx(1, abs=1e-5)
    return body


@pytest.mark.parametrize("way", WAYS)
def test_the_bytes_decide_how_a_body_is_read(http, ada, expected, way):
    encode, content_type = WAYS[way]
    headers = {"content-type": content_type} if content_type else {}
    assert http.post("/v1/embeddings", content=encode(ada), headers=headers).json() == expected


def test_an_offer_of_http2_does_not_lose_the_body(server, ada, expected):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": "AAMAAABk"}
    with connect(server) as connection:
        for _ in range(2):
            connection.sendall(head("POST", "/v1/embeddings", content_length=len(ada), **offer) + ada)
            assert answer(connection).json() == expected


def test_a_client_that_asks_to_close_is_closed_on(server, ada, expected):
    with connect(server) as connection:
        connection.sendall(head("POST", "/v1/embeddings", content_length=len(ada), connection="close") + ada)
        response = answer(connection)
        assert (response.json(), response.headers["connection"]) == (expected, "close")
        assert is_closed(connection)


@pytest.mark.parametrize(
    ("body", "content_type", "status", "code", "says"),
    [
        (b"", None, 400, "invalid_image", "empty"),
        (b"just words", "image/jpeg", 415, "unsupported_format", "JPEG"),
        (b"just words", "application/json", 422, "invalid_request", "not valid JSON"),
        (b'{"image": ', None, 422, "invalid_request", "not valid JSON"),
        (b'{"image": "\\ud800"}', None, 422, "invalid_request", "not valid JSON"),
        (b"[" * 5000, None, 422, "invalid_request", "not valid JSON"),
        (b"[]", None, 422, "invalid_request", "not an object"),
        (b"{}", None, 422, "invalid_request", "`image` is missing"),
        (b'{"image": 7}', None, 422, "invalid_request", "base64"),
        (b'{"image": "???"}', None, 400, "invalid_image", "base64"),
        (b'{"image": "https://example.invalid/a.jpg"}', None, 400, "invalid_image", "URL"),
        (b'{"photo": "AAAA"}', None, 422, "invalid_request", "takes no `photo`"),
        (b'{"embedding": [1.0]}', None, 422, "invalid_request", "takes no `embedding`"),
        (b"image=AAAA", CURL, 422, "invalid_request", "neither multipart nor JSON"),
        (multipart(b"photo.jpg", "name=image"), MULTIPART, 415, "unsupported_format", "image=@"),
        (multipart(b"0.5", "name=threshold"), MULTIPART, 422, "invalid_request", "query"),
        (multipart(b"\xff\xd8\xff"), "multipart/form-data", 422, "invalid_request", "its Content-Type too"),
        (multipart(b"\xff\xd8\xff"), "application/json", 422, "invalid_request", "its Content-Type too"),
        (multipart(b"\xff\xd8\xff")[:-8], MULTIPART, 422, "invalid_request", "cut off"),
        (multipart(b"\xff\xd8\xff"), "multipart/form-data; boundary=other", 422, "invalid_request", "malformed"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_wrong_body_is_told_why(http, body, content_type, status, code, says):
    response = http.post("/v1/embeddings", content=body, headers={"content-type": content_type or ""})
    assert says in refused(response, status, code)["detail"]


@pytest.mark.parametrize("body", ["{}".encode("utf-16"), "{}".encode("utf-16-le"), gzip.compress(b"{}", mtime=0)])
def test_json_in_another_encoding_is_told_what_to_send(http, gallery, body):
    for method, path in (("POST", "/v1/verify"), ("POST", "/v1/embeddings"), ("PUT", gallery)):
        response = http.request(method, path, content=body, headers={"content-type": "application/json"})
        assert "in UTF-8 and not compressed" in refused(response, 422, "invalid_request")["detail"]


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\x16\x03\x01\x02\x00\x01",
        "GET /v1/galleries/é HTTP/1.1\r\n\r\n".encode(),
        head("POST", "/", content_length="x"),
    ],
)
def test_what_is_not_http_gets_a_problem_too(server, request_bytes):
    refused(exchange(server, request_bytes), 400, "invalid_http")


def test_endless_headers_are_cut_short(server):
    refused(exchange(server, b"GET / HTTP/1.1\r\nx-long: " + b"a" * (64 << 10)), 413, "too_large")


SEEDS = [multipart(b"\x89PNG\r\n\x1a\n"), b'{"image_a": "AAAA", "embedding_b": [1, 2e3], "model": "m"}']
PIECES = st.sampled_from([b"--edge", b"\r\n", b'"', b";", b"[", b"{", b"NaN", b"9" * 400, b"null"]) | st.binary(
    max_size=4
)
TYPES = st.sampled_from([MULTIPART, "application/json"]) | st.from_regex(r"multipart/x; [ -~]{0,20}a", fullmatch=True)


@pytest.mark.slow
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(0, 100), st.integers(0, 9), PIECES), max_size=4), TYPES)
def test_a_mangled_body_is_never_a_fault(server, body, edits, content_type):
    for at, dropped, piece in edits:
        body = body[:at] + piece + body[at + dropped :]
    for route in ("/v1/embeddings", "/v1/verify"):
        response = server.http.post(route, content=body, headers={"content-type": content_type})
        assert httpx.codes.is_client_error(response.status_code)
        assert response.headers["content-type"] == "application/problem+json"
