"""Verify, enrol, identify and delete, with a key and without; and what narrower keys are shown."""

import json
import subprocess

import pytest
from playwright.sync_api import expect

from tests.service.console.steps import (
    add_photo,
    button,
    choose,
    confirm_deletion,
    curl_line,
    enter_key,
    fits_the_window,
    heading,
    visit,
)
from tests.service.live import live_server
from virtface_service import Client
from virtface_service.deployment import Deployment

KEY = "a-long-enough-key-for-the-console"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def keyed(browser, tmp_path_factory):
    """The server, and its narrower keys by scope."""
    folder = tmp_path_factory.mktemp("keyed")
    with Deployment(data_dir=folder) as deployment:
        keys = {scope: deployment.keys.create(name=scope, scope=scope)[1] for scope in ("match", "read")}
    with live_server(folder, env={"VIRTFACE_API_KEY": KEY}) as server:
        yield server, keys


@pytest.mark.parametrize(("key", "width"), [("", 1280), (KEY, 360)], ids=["no key", "key, on a phone"])
def test_verify_enrol_identify_and_delete(page, server, keyed, samples, group, key, width):
    url = keyed[0].url if key else server.url
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(url)
    if key:
        enter_key(page, key)

    add_photo(page, "First photo", samples / "s1/1.png")
    add_photo(page, "Second photo", samples / "s1/3.png")
    expect(heading(page, "Same person")).to_be_visible()
    assert fits_the_window(page)

    visit(page, "Galleries")
    button(page, "Create the first one").click()
    page.get_by_label("Name", exact=True).fill("front door")
    button(page, "Create").click()
    page.get_by_label("Enrol one person").fill(MARKUP)
    choose(page, button(page, "Choose photos"), samples / "s1/1.png")
    expect(page.get_by_text("Done: 1 enrolled")).to_be_visible()
    expect(page.locator(".person b")).to_have_text(MARKUP)
    expect(page.locator(".person img")).to_have_js_property("naturalWidth", 112)
    assert fits_the_window(page)

    page.get_by_role("link", name="Identify in this gallery").click()
    add_photo(page, "Photo", group)
    expect(page.locator(".box")).to_have_count(3)
    expect(page.locator(".box").first).to_have_text(f"1 · {MARKUP}")
    expect(page.locator(".box").last).to_have_text("3 · Unknown")
    stranger = page.locator(".found").last
    stranger.get_by_text("1 candidate").click()
    expect(stranger.locator(".candidate")).to_contain_text(MARKUP)
    stranger.get_by_label("Person's id").fill("Grace Hopper")
    button(stranger, "Enrol").click()
    expect(page.locator(".box").last).to_have_text("3 · Grace Hopper")
    expect(stranger).to_contain_text("This very picture is enrolled")
    assert fits_the_window(page)

    line = curl_line(page, "Identify")
    done = subprocess.run(line, shell=True, cwd=group.parent, env={"VIRTFACE_API_KEY": KEY}, capture_output=True)
    assert {MARKUP, "Grace Hopper"} <= {f["match"]["person"] for f in json.loads(done.stdout)["faces"] if f["match"]}
    assert ("$VIRTFACE_API_KEY" in line) == bool(key)
    assert KEY not in page.content()

    visit(page, "Galleries")
    page.get_by_role("link", name="front door").click()
    page.get_by_role("button", name=MARKUP).click()
    button(page, "Delete person").click()
    expect(page.get_by_role("dialog", name="Delete this person?")).to_contain_text(f"{MARKUP} and 1 face")
    confirm_deletion(page)
    expect(page.locator(".person b")).to_have_text(["Grace Hopper"])

    with Client(url, key) as client:
        button(page, "Delete gallery").click()
        button(page, "Cancel").click()
        assert [person.person for person in client.people("front door")] == ["Grace Hopper"]
        button(page, "Delete gallery").click()
        confirm_deletion(page)
        expect(heading(page, "No galleries yet")).to_be_visible()
        assert list(client.galleries()) == []

    visit(page, "Model")
    expect(page.get_by_text("Training data", exact=True)).to_be_visible()
    assert fits_the_window(page)


def test_a_wrong_key_is_asked_for_again_and_a_right_one_lasts_until_it_is_forgotten(page, keyed):
    page.goto(keyed[0].url)
    enter_key(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("That key was refused")
    page.keyboard.press("Escape")
    expect(heading(page, "The console is locked")).to_be_visible()
    button(page, "Enter a key").click()
    enter_key(page, f" {KEY} ")
    expect(heading(page, "Verify")).to_be_visible()
    page.reload()
    button(page, "Forget key").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_narrower_keys_are_offered_only_what_they_may_do(page, keyed, samples):
    server, keys = keyed
    with Client(server.url, KEY) as client:
        client.put_gallery("door")
        client.enroll("door", "first", samples / "s1/1.png")

        page.goto(server.url)
        enter_key(page, keys["match"])
        add_photo(page, "First photo", [samples / "s1/1.png", samples / "s1/3.png"])
        expect(heading(page, "Same person")).to_be_visible()
        expect(page.get_by_role("slider")).to_have_count(0)
        visit(page, "Identify")
        page.get_by_label("Gallery").fill("door")
        add_photo(page, "Photo", samples / "s1/3.png")
        expect(page.locator(".box")).to_have_text("1 · first")

        button(page, "Forget key").click()
        enter_key(page, keys["read"])
        visit(page, "Galleries")
        page.get_by_role("link", name="door").click()
        page.get_by_role("button", name="first").click()
        expect(page.get_by_role("dialog").locator("img")).to_be_visible()
        expect(page.get_by_role("button", name="Delete")).to_have_count(0)
        expect(page.get_by_role("button", name="Choose")).to_have_count(0)
        client.delete_gallery("door")
