"""One real Chromium and one real server for all of the console's tests."""

import shutil
from urllib.parse import urlsplit

import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect, sync_playwright

from tests.conftest import require
from tests.service.console.pictures import group_photo
from tests.service.live import live_server
from virtface_service import Client

PATIENCE_MS = 30_000
QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")


@pytest.fixture(scope="package")
def browser(samples, tmp_path_factory):
    """Its camera shows the first person of the samples."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    require(path, "needs chromium on PATH")
    frame = ImageOps.pad(Image.open(samples / "s1/1.png"), (320, 240))
    film = tmp_path_factory.mktemp("camera") / "film.y4m"
    film.write_bytes(b"YUV4MPEG2 W320 H240 F5:1 Ip A1:1 C420jpeg\nFRAME\n" + frame.tobytes() + b"\x80" * (320 * 120))
    camera = ("--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={film}")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--no-first-run", *camera])


@pytest.fixture(scope="package")
def server(browser, tmp_path_factory):
    """As in a bare clone with no network: no keys, and the bundled pack in place of the default."""
    with live_server(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client
        for gallery in list(client.galleries()):
            client.delete_gallery(gallery.name)


@pytest.fixture
def page(browser):
    """Fails its test on a script's error, a policy violation, an alert, or a request to a second host."""
    context = browser.new_context(permissions=["camera", "clipboard-read", "clipboard-write"])
    context.set_default_timeout(PATIENCE_MS)
    faults, hosts = [], set()
    context.expose_function("reportViolation", faults.append)
    context.add_init_script(
        "addEventListener('securitypolicyviolation', (e) => reportViolation(`${e.violatedDirective} ${e.blockedURI}`))"
    )
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
    yield page
    context.close()
    assert faults == []
    assert len(hosts - {""}) == 1


@pytest.fixture(scope="package")
def group(samples, tmp_path_factory):
    return group_photo(samples, tmp_path_factory.mktemp("group") / "group.png")
