"""The download and the fallback, against a stand-in for the hub on the loopback interface."""

import hashlib
import json
import select
import shutil
import socket
import socketserver
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from typer.testing import CliRunner

from tests.models.tiny_packs import linear
from virtface_models.errors import InvalidPack, InvalidRequest, NotFound, Unavailable
from virtface_models.packs import catalog
from virtface_models.packs.catalog import SFACE, YUNET, default_pack, detector_file, load_pack
from virtface_models.packs.hub import HubFile
from virtface_models.pipeline.liveness import LIVENESS_FILES, missing_weights
from virtface_service.cli import app

DATA = bytes(range(256)) * 100
FILE = HubFile("someone/model", "model.onnx", hashlib.sha256(DATA).hexdigest(), len(DATA))
DESCRIPTION = {"X-Repo-Commit": "0" * 40, "ETag": "1"}


class Hub(BaseHTTPRequestHandler):
    """Redirects to its storage as the real one does. `server.mode` chooses a way to fail."""

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers))
        name = self.path.rpartition("/")[2]
        if hub.mode == "silent":
            hub.over.wait()
        elif hub.busy:
            self.answer(hub.busy.pop(0), **hub.busy_headers)
        elif "/resolve/" in self.path and self.headers["Authorization"] != hub.token:
            self.send_error(401)
        elif "/resolve/absent/" in self.path:
            self.send_error(404)
        elif "/resolve/older/" in self.path:
            self.answer(200, **{"Content-Length": 0}, **DESCRIPTION)
        elif name not in hub.files:
            self.send_error(403)
        elif hub.mode == "portal":
            self.answer(200, **{"Content-Type": "text/html"})
        elif "/resolve/" in self.path:
            storage = f"http://localhost:{hub.server_port}/storage/{name}"
            self.answer(302, Location=storage, **{"X-Linked-Size": len(hub.files[name])}, **DESCRIPTION)
        elif hub.mode in ("drip", "endless"):
            self.answer(200)
            while not hub.over.wait(0.01):
                self.wfile.write(b"x" if hub.mode == "drip" else DATA * 100)
        else:
            self.answer(200, **{"Content-Length": len(hub.files[name])})
            self.wfile.write(hub.files[name][: 1000 if hub.mode.startswith("cut") else None])
            hub.mode = hub.mode.replace("cut once", "good")

    def answer(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.mode, server.requests, server.over = {FILE.name: DATA}, "good", [], threading.Event()
        server.busy, server.busy_headers, server.token = [], {}, None
        server.handle_error = lambda *_: None  # the client hangs up on purpose
        server.kept = lambda: sorted(path.name for path in tmp_path.glob("cache/virtface/*"))
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()
        huggingface_hub.close_session()


def test_a_file_is_downloaded_once_and_nothing_else_is_sent(hub):
    assert FILE.fetch(patience=60).read_bytes() == FILE.fetch().read_bytes() == DATA
    assert [path for path, _ in hub.requests] == ["/someone/model/resolve/main/model.onnx", "/storage/model.onnx"]
    assert not any("Authorization" in headers for _, headers in hub.requests)
    assert {headers["User-Agent"] for _, headers in hub.requests} == {"virtface"}
    assert hub.kept() == ["model.onnx"]


def test_a_pinned_revision_is_the_one_asked_for(hub):
    replace(FILE, revision="3cc26e7").fetch()
    assert hub.requests[0][0] == "/someone/model/resolve/3cc26e7/model.onnx"


@pytest.mark.parametrize("revision", ["absent", "older"])
def test_main_is_tried_where_the_pinned_revision_lacks_the_file(hub, revision):
    assert replace(FILE, revision=revision).fetch().read_bytes() == DATA
    assert [path.split("/")[4] for path, _ in hub.requests[:2]] == [revision, "main"]


def test_every_file_that_we_name_is_pinned():
    assert all(len(file.revision) == 40 for file in (SFACE, YUNET, *LIVENESS_FILES))


def test_a_mirror_gets_the_token_and_its_storage_does_not(hub, monkeypatch):
    hub.token = "Bearer hf_ours"
    with pytest.raises(Unavailable, match="401; check HF_TOKEN"):
        FILE.fetch()
    monkeypatch.setenv("HF_TOKEN", "hf_ours")
    assert FILE.fetch().read_bytes() == DATA
    assert [headers["Authorization"] for _, headers in hub.requests] == [None, "Bearer hf_ours", None]


def test_an_expired_token_does_not_bar_a_public_file(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    assert FILE.fetch().read_bytes() == DATA


class Socks(socketserver.StreamRequestHandler):
    """A SOCKS 5 proxy that leads to the stand-in, whichever host is named."""

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        self.rfile.read((4 if self.rfile.read(4)[3] == 1 else self.rfile.read(1)[0]) + 2)
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        self.server.tunnels += 1
        with socket.create_connection(self.server.hub) as hub:
            ends = {hub: self.request, self.request: hub}
            while data := (ready := select.select(list(ends), [], [])[0][0]).recv(65536):
                ends[ready].sendall(data)


def test_a_socks_proxy_is_used(hub, monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.hub, proxy.tunnels, proxy.daemon_threads = hub.server_address, 0, True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.delenv("NO_PROXY")
        monkeypatch.setenv("http_proxy", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        assert FILE.fetch().read_bytes() == DATA
        proxy.shutdown()
    assert proxy.tunnels == 2


@pytest.mark.parametrize(("busy", "mode"), [([429], "good"), ([503, 502, 408], "good"), ([], "cut once")])
def test_a_busy_hub_is_asked_again(hub, busy, mode):
    hub.busy, hub.mode = list(busy), mode
    assert FILE.fetch().read_bytes() == DATA


def test_the_pause_that_a_hub_asks_for_is_kept_within_our_patience(hub):
    hub.busy, hub.busy_headers = [429] * 9, {"Retry-After": "86400"}
    with pytest.raises(Unavailable, match="stayed busy"):
        FILE.fetch(patience=1)
    assert len(hub.requests) <= 3


def test_a_hub_that_refuses_or_is_out_of_reach_is_not_asked_again(hub, caplog, monkeypatch):
    with pytest.raises(Unavailable, match="403"):
        replace(FILE, name="other.onnx").fetch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(Unavailable, match="refused"):
            FILE.fetch()
    assert len(hub.requests) == 1
    assert "Retrying" not in caplog.text


def test_a_file_that_is_declared_too_large_is_not_kept(hub):
    with pytest.raises(InvalidPack, match="SHA-256"):
        replace(FILE, size=len(DATA) - 1).fetch()
    assert hub.kept() == []


def test_a_model_is_imported_from_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hub.files["net.onnx"] = linear().SerializeToString()
    address, digest = "hf://someone/tiny/deep/net.onnx", hashlib.sha256(hub.files["net.onnx"]).hexdigest()
    with pytest.raises(InvalidPack, match=f"has the SHA-256 {digest}"):
        models("import", address, "--sha256", "0" * 64)
    with pytest.raises(Unavailable, match=r"403.*Check the address"):
        models("import", address + "x")
    assert not (tmp_path / "tiny").exists()
    shown = models("import", address, "--revision", "v1", "--sha256", digest.upper())
    assert hub.requests[-2][0] == "/someone/tiny/resolve/v1/deep/net.onnx"
    assert shown["description"] == f"Imported from {address} at v1, SHA-256 {digest}"
    assert (load_pack("tiny").id, shown["name"]) == (shown["id"], "tiny")


@pytest.mark.parametrize(
    "arguments",
    [
        "hf://someone/net.onnx",
        "hf://a/b/../../c.onnx",
        "hf://a/b@v1/c.onnx",
        "hf://a/b?/c.onnx",
        "hf://a/b/c.onnx --sha256 abc",
        "net.onnx --revision v1",
    ],
)
def test_a_wrong_import_asks_the_hub_nothing(hub, arguments):
    with pytest.raises(InvalidRequest):
        models("import", *arguments.split())
    assert hub.requests == []


@pytest.mark.parametrize("mode", ["silent", "drip", "cut", "portal"])
def test_a_hub_that_fails_is_given_up_and_nothing_is_kept(hub, mode):
    hub.mode = mode
    with pytest.raises(Unavailable, match="VIRTFACE_WEIGHTS_DIR"):
        FILE.fetch(patience=0.3)
    assert hub.kept() == []


@pytest.mark.parametrize("mode", ["good", "endless"])
def test_other_bytes_are_an_error_and_are_not_kept(hub, mode):
    hub.mode, hub.files[FILE.name] = mode, DATA[::-1]
    with pytest.raises(InvalidPack, match="SHA-256"):
        FILE.fetch(patience=60)
    assert hub.kept() == []


def test_the_weights_folder_comes_first_and_is_checked(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTFACE_WEIGHTS_DIR", str(tmp_path))
    (tmp_path / FILE.name).write_bytes(DATA)
    assert FILE.fetch() == tmp_path / FILE.name
    (tmp_path / FILE.name).write_bytes(DATA[:-1])
    with pytest.raises(InvalidPack, match="Delete or replace"):
        FILE.fetch()
    assert hub.requests == []


def test_offline_means_no_request(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(Unavailable, match="HF_HUB_OFFLINE"):
        FILE.fetch()
    assert hub.requests == []


def test_a_cache_that_cannot_be_written_names_the_cure(hub, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    with pytest.raises(Unavailable, match="XDG_CACHE_HOME"):
        FILE.fetch(patience=60)


def test_only_the_unnamed_model_falls_back_and_it_says_so(hub, caplog):
    with pytest.raises(Unavailable):
        load_pack("sface")
    pack, notice = default_pack()
    assert pack.name == catalog.BUNDLED
    assert "less accurate" in notice
    assert "non-commercial" in notice
    assert notice in caplog.text
    assert detector_file() is None


def test_a_hash_mismatch_does_not_fall_back(hub):
    hub.files[SFACE.name] = DATA
    with pytest.raises(InvalidPack):
        default_pack()


def test_an_installation_without_the_bundled_pack(hub, tmp_path, monkeypatch):
    shutil.copytree(catalog.PACKS_FOLDER / "sface", tmp_path / "packs/sface")
    monkeypatch.setattr(catalog, "PACKS_FOLDER", tmp_path / "packs")
    with pytest.raises(Unavailable, match=SFACE.name):
        default_pack()
    with pytest.raises(NotFound, match="built without"):
        load_pack("virtface-s1")
    assert [pack["name"] for pack in models("list")["items"]] == ["sface"]


def test_after_pull_nothing_needs_the_hub(hub, weights_dir, tmp_path):
    hub.files = {file.name: (weights_dir / file.name).read_bytes() for file in (SFACE, YUNET)}
    assert not models("list")["items"][0]["local"]
    shown = models("show", "sface")
    assert hub.requests == []
    assert len(models("pull")["files"]) == 2
    hub.requests.clear()
    pack, notice = default_pack()
    assert (pack.id, notice) == (shown["id"], None)
    assert detector_file().name == YUNET.name
    assert models("list")["items"][0]["local"]
    assert load_pack(pack.copy_to(tmp_path / "copy").weights.parent).id == pack.id
    assert hub.requests == []


def test_the_liveness_files_are_pulled_by_name(hub, weights_dir):
    hub.files = {file.name: (weights_dir / file.name).read_bytes() for file in LIVENESS_FILES}
    assert missing_weights()
    assert len(models("pull", "liveness")["files"]) == 2
    assert hub.kept() == sorted(hub.files)
    assert missing_weights() is None


def models(*arguments):
    return json.loads(CliRunner().invoke(app, ["models", *arguments, "--json"], catch_exceptions=False).stdout)
