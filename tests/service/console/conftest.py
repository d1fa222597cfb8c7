"""One real Chromium and one real server for all of the console's tests."""

import shutil
from urllib.parse import quote, urlsplit

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.conftest import require
from tests.service.console.pictures import group_photo, write_film
from tests.service.console.steps import LAPTOP, PATIENCE_MS
from tests.service.live import live_server
from virtface_service import Client

# The first has no window to draw around the page, and takes a fraction of the others' time.
CHROMIUMS = ("chromium-headless-shell", "chromium", "chromium-browser")
FLAGS = ("--disable-quic", "--disable-gpu", "--disable-software-rasterizer", "--process-per-site")


@pytest.fixture(scope="package")
def playwright():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def film(tmp_path_factory):
    """The file that the camera plays. It is read each time the camera starts."""
    return tmp_path_factory.mktemp("camera") / "film.y4m"


@pytest.fixture(scope="package")
def launch(playwright, film, samples):
    """Starts a Chromium whose user gives this answer when asked for the camera."""
    path = next(filter(None, map(shutil.which, CHROMIUMS)), None)
    require(path, "needs chromium-headless-shell or chromium on PATH")
    write_film(film, samples / "s1/1.png")
    flags = [*FLAGS, "--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={film}"]
    return lambda answer: playwright.chromium.launch(
        executable_path=path, args=[*flags, f"--use-fake-ui-for-media-stream={answer}"]
    )


@pytest.fixture(scope="package")
def context(launch, server):
    # A spinner that turns would be drawn in software for as long as a test waits.
    context = launch("allow").new_context(viewport=LAPTOP, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    context.add_init_script(
        "addEventListener('securitypolicyviolation', (e) => { throw Error(`${e.violatedDirective} ${e.blockedURI}`) })"
    )
    # This tab keeps alive the process that each test's own tab would otherwise have to start.
    context.new_page().goto(f"{server.url}/assets/icon.svg")
    return context


@pytest.fixture(scope="package")
def server_weights(tmp_path_factory):
    """The server's folder of weights, which starts empty."""
    return tmp_path_factory.mktemp("weights")


@pytest.fixture(scope="package")
def server(launch, server_weights, tmp_path_factory):
    """As in a bare clone with no network: no keys, and the bundled pack in place of the default."""
    folder = tmp_path_factory.mktemp("data")
    with live_server(folder, env={"VIRTFACE_WEIGHTS_DIR": server_weights}) as server:
        server.data_dir = folder
        yield server


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client
        for gallery in list(client.galleries()):
            httpx.put(f"{server.url}/v1/galleries/{quote(gallery.name)}", json={"protected": False})
            client.delete_gallery(gallery.name)


@pytest.fixture
def page(context):
    """Fails its test on a script's error, a policy violation, an alert, or a request to a second host."""
    faults, hosts = [], set()
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
    yield page
    page.close()
    assert faults == []
    assert len(hosts - {""}) == 1


@pytest.fixture(scope="package")
def group(samples, tmp_path_factory):
    return group_photo(samples, tmp_path_factory.mktemp("group") / "group.png")


@pytest.fixture
def retake(samples, tmp_path):
    """Gives another photo of a sample person, so like their first that any pack matches the two."""

    def retake(person, degrees):
        path = tmp_path / f"{person}-{degrees}.png"
        Image.open(samples / person / "1.png").rotate(degrees, Image.Resampling.BICUBIC, fillcolor=60).save(path)
        return path

    return retake


@pytest.fixture
def staff(client, samples):
    """A gallery that holds the first person of the samples, with the id ada."""
    client.put_gallery("staff")
    client.enroll("staff", "ada", samples / "s1/1.png")
    client.update_person("staff", "ada", name="Ada Lovelace")
