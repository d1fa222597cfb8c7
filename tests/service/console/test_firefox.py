import shutil

import pytest

from tests.conftest import require
from tests.service.console.firefox import ENTER, firefox_tab
from tests.service.console.pictures import fill
from tests.service.console.steps import faces_by_person

pytestmark = pytest.mark.slow


@pytest.fixture
def tab(tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    require(program, "needs firefox on PATH")
    with firefox_tab(program, tmp_path_factory.mktemp("firefox")) as tab:
        yield tab
    assert tab.errors == []


def test_verify_enrol_identify_and_delete_in_firefox(tab, server, client, samples, group, tmp_path):
    tab.goto(server.url)
    tab.choose(".photo", samples / "s1/1.png", samples / "s1/3.png")
    tab.find(".verdict", "Same person")

    tab.click("nav a", "Galleries")
    tab.click("button", "Create the first one")
    tab.type("dialog input", f"staff{ENTER}")
    portraits = {"ada.png": samples / "s1/1.png", "<b>bob.png": samples / "s2/1.png"}
    fill(tmp_path, portraits)
    tab.choose(".enrol", *(tmp_path / name for name in portraits))
    tab.click("dialog button:enabled", "Enrol 2 people")
    tab.find(".person:has(img)", "<b>bob")

    tab.click("a", "Identify in this gallery")
    tab.choose(".identify", group)
    tab.find(".box-label", "1 · ada")
    tab.type("[aria-label='Who is face 3?']", f"grace{ENTER}")
    tab.find(".box-label", "3 · grace")
    tab.click("button", "Live camera")
    tab.find("h2", "Nobody is in view")
    tab.click(".switch button", "Photo")

    tab.click(".found h3 a", "ada")
    tab.click("button", "Delete person")
    tab.click("dialog button", "Delete")
    tab.find(".heading", "2 people")
    assert faces_by_person(client) == {"<b>bob": 1, "grace": 1}
