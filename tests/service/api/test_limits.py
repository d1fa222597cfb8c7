"""Input past a limit is refused early, by name, and within bounded memory."""

import base64
import io
import json
import re
import shutil
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from PIL import Image

from tests.conftest import require
from tests.service.api.conftest import gauge, png, refused, serving
from tests.service.api.wire import answer, connect, exchange, head, is_closed
from tests.service.live import wait_until

KIB, MIB = 1 << 10, 1 << 20
PART = b'--edge\r\ncontent-disposition: form-data; name="image"; filename="a"\r\n\r\n'


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    limits = {"IMAGE_MIB": 0.125, "REQUEST_MIB": 0.25, "BUFFER_MIB": 0.25, "IMAGES": 3, "FACES": 1, "MEGAPIXELS": 1}
    env = {f"VIRTFACE_MAX_{name}": value for name, value in limits.items()}
    with serving(tmp_path_factory.mktemp("small"), env=env) as server:
        yield server


def test_every_limit_can_be_set(small, ada, couple):
    def embed(*images):
        return small.http.post("/v1/embeddings", files=[("image", image) for image in images])

    assert embed(ada, ada, ada).status_code == 200
    assert embed(ada.ljust(128 * KIB, b"\0")).status_code == 200
    cases = {
        "3 images": [ada] * 4,
        "0.125 MiB": [ada.ljust(128 * KIB + 1, b"\0")],
        "0.25 MiB": [ada.ljust(100 * KIB, b"\0")] * 3,
        "1 megapixels": [png(Image.new("1", (1001, 1000)))],
        "faces": [couple],
    }
    for limit, images in cases.items():
        assert limit in refused(embed(*images), 413, "too_large")["detail"]
    assert "crops" in small.http.post("/v1/embeddings?crops=true", files=[("image", ada)] * 2).json()["detail"]
    for images in ([ada] * 4, [ada.ljust(128 * KIB + 1, b"\0")]):
        body = {"image": [base64.b64encode(image).decode() for image in images]}
        refused(small.http.post("/v1/embeddings", json=body), 413, "too_large")


@pytest.mark.parametrize(
    ("start", "size"),
    [(b"\xff\xd8\xff", 129 * KIB), (PART, 129 * KIB), (b'{"image": "', 257 * KIB), ((PART + b"\r\n") * 3 + PART, KIB)],
    ids=["raw", "multipart", "JSON", "count"],
)
def test_a_body_of_unknown_length_is_refused_before_it_ends(small, start, size):
    chunk = b"%x\r\n%s\r\n" % (size, start.ljust(size, b"A"))
    kind = f"multipart/form-data; boundary={PART.split()[0][2:].decode()}" if start.startswith(PART) else "text/plain"
    request = head("POST", "/v1/embeddings", transfer_encoding="chunked", content_type=kind)
    refused(exchange(small, request + chunk), 413, "too_large")


def test_a_declared_length_is_refused_before_the_body_starts(small):
    for method, path in (("POST", "/v1/verify"), ("PUT", "/v1/galleries/g")):
        refused(exchange(small, head(method, path, content_length=2 * MIB, expect="100-continue")), 413, "too_large")


def test_a_client_that_sends_all_before_it_reads_still_learns_why(small):
    with connect(small) as connection:
        connection.sendall(head("POST", "/v1/verify", content_length=32 * MIB, connection="close") + bytes(32 * MIB))
        refused(answer(connection), 413, "too_large")
        assert is_closed(connection)


def test_uploads_share_one_buffer_and_a_dropped_one_gives_its_room_back(small, ada):
    large = ada.ljust(100 * KIB, b"\0")
    with connect(small) as holder:
        holder.sendall(head("POST", "/v1/embeddings", content_length=250 * KIB) + b"{".ljust(200 * KIB))
        wait_until(lambda: gauge(small, "virtface_buffered_bytes") == 200 * KIB)
        for content in (large, iter([large])):
            response = small.http.post("/v1/embeddings", content=content)
            refused(response, 503, "overloaded")
            assert response.headers["retry-after"] == "1"
        assert small.http.post("/v1/embeddings", content=ada).status_code == 200
    wait_until(lambda: gauge(small, "virtface_buffered_bytes") == 0)
    assert small.http.post("/v1/embeddings", content=large).status_code == 200


@pytest.mark.slow
def test_whatever_stalls_is_cut_off(tmp_path):
    def drip(connection):
        """Sends a byte now and then, until the server answers or hangs up."""
        connection.settimeout(0.1)
        try:
            connection.sendall(b"a")
            connection.recv(1)
        except TimeoutError:
            return False
        except ConnectionError:
            pass
        return True

    upload = head("POST", "/v1/embeddings", content_length=MIB) + b"\xff\xd8\xff"
    with serving(tmp_path, "--timeout", 1) as server, ExitStack() as stack:
        silent, stalled = (stack.enter_context(connect(server)) for _ in range(2))
        stalled.sendall(upload)
        refused(answer(stalled), 408, "request_timeout")
        assert is_closed(stalled)
        assert is_closed(silent)
        for start in (b"GET / HTTP/1.1\r\nx-slow: ", upload):
            slow = stack.enter_context(connect(server))
            slow.sendall(start)
            wait_until(lambda slow=slow: drip(slow))
        wait_until(lambda: gauge(server, "virtface_buffered_bytes") == 0)


def bomb(side):
    """A whole, valid PNG of side × side black pixels, in a few hundred KiB."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    packer = zlib.compressobj(1)
    rows = b"".join(packer.compress(bytes(1 + side // 8)) for _ in range(side)) + packer.flush()
    header = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """The default limits, in a process that the kernel holds to 1 GiB."""
    require(shutil.which("prlimit"), "needs Linux's prlimit")
    options = {"launcher": ["prlimit", f"--data={1 << 30}"], "env": {"OMP_NUM_THREADS": 1}}
    with serving(tmp_path_factory.mktemp("capped"), "--threads", 2, **options) as server:
        server.http.put("/v1/galleries/g")
        yield server
        assert server.memory_mib("VmHWM") < 1024
        assert server.http.get("/v1/galleries/g").json()["people"] == 0
    assert not [event for event in server.events() if event["level"] == "error"]


def pdf():
    file = io.BytesIO()
    Image.new("RGB", (64, 64)).save(file, "PDF")
    return file.getvalue()


@pytest.mark.parametrize(
    ("make", "status", "code", "says"),
    [
        (lambda: bomb(40_000), 413, "too_large", "120 megapixels"),
        (lambda: b"\xff\xd8\xff".ljust(33 * MIB), 413, "too_large", "32 MiB"),
        (lambda: (b"{".ljust(MIB) for _ in range(129)), 413, "too_large", "128 MiB"),
        (lambda: b'{"image": [' + b"[]," * (10 * MIB) + b"[]]}", 413, "too_large", "values"),
        (lambda: png(Image.new("RGB", (1, 1))), 400, "invalid_image", "1×1"),
        (lambda: b"", 400, "invalid_image", "empty"),
        (pdf, 415, "unsupported_format", "PDF"),
        (lambda: b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom".ljust(MIB, b"\0"), 415, "unsupported_format", "video"),
    ],
    ids=["bomb", "large image", "large request", "JSON bomb", "one pixel", "empty", "PDF", "video"],
)
@pytest.mark.slow
def test_what_is_no_photo_gets_a_specific_refusal_under_the_cap(capped, make, status, code, says):
    for route in ("/v1/embeddings", "/v1/galleries/g/people/p/faces"):
        assert says in refused(capped.http.post(route, content=make()), status, code)["detail"]


@pytest.mark.parametrize(
    ("number", "extra", "says"),
    [
        ("0", 0, "zero"),
        ("NaN", 0, "finite"),
        ("-Infinity", 0, "finite"),
        ("1e999", 0, "finite"),
        ("9" * 400, 0, "finite"),
        ("1", -1, r"\d+ numbers"),
        ("1", 1, r"\d+ numbers"),
        ("true", 0, "list of numbers"),
        ('"1"', 0, "list of numbers"),
    ],
    ids=lambda value: str(value)[:9],
)
@pytest.mark.slow
def test_what_is_no_embedding_gets_a_specific_refusal(capped, number, extra, says):
    model = capped.http.get("/v1/model").json()
    vector = f"[{','.join([number] * (model['dimension'] + extra))}]"
    bodies = {
        "/v1/verify": f'"embedding_a": {vector}, "embedding_b": {vector}',
        "/v1/galleries/g/identify": f'"embedding": {vector}',
        "/v1/galleries/g/people/p/faces": f'"embedding": {vector}',
    }
    for route, fields in bodies.items():
        response = capped.http.post(route, content=f'{{{fields}, "model": "{model["id"]}"}}')
        assert re.search(says, refused(response, 422, "invalid_request")["detail"])


@pytest.mark.slow
def test_many_of_the_largest_requests_at_once_fit_under_the_cap(capped, ada):
    body = json.dumps({"image": [base64.b64encode(ada.ljust(31 * MIB, b"\0")).decode()] * 3}).encode()
    request = head("POST", "/v1/embeddings", content_length=len(body)) + body
    with ThreadPoolExecutor(6) as pool:
        for _ in range(3):  # What one round leaves behind must not add up.
            responses = list(pool.map(lambda _: exchange(capped, request), range(6)))
            assert {response.status_code for response in responses} in ({200}, {200, 503})
    for response in responses:
        assert [len(result["faces"]) for result in response.json().get("results", [])] in ([], [1, 1, 1])
