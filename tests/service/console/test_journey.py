"""Verify, enrol, identify and delete, with a key; the keyboard alone; and what narrower keys are shown."""

import json
import subprocess

import pytest
from playwright.sync_api import expect

from tests.service.console.pictures import write_film
from tests.service.console.steps import (
    MARKUP,
    add_photo,
    button,
    choose,
    confirm_deletion,
    curl_line,
    enter_key,
    fits_the_window,
    heading,
    link,
    region,
    tab_to,
    visit,
)
from tests.service.live import live_server
from virtface_service import Client
from virtface_service.deployment import Deployment

pytestmark = pytest.mark.slow

KEY = "a-long-enough-key-for-the-console"


@pytest.fixture(scope="module")
def keyed(launch, tmp_path_factory):
    """The server, and its narrower keys by scope."""
    folder = tmp_path_factory.mktemp("keyed")
    with Deployment(data_dir=folder) as deployment:
        keys = {scope: deployment.keys.create(name=scope, scope=scope)[1] for scope in ("match", "read", "metrics")}
    with live_server(folder, env={"VIRTFACE_API_KEY": KEY}) as server:
        yield server, keys


def test_verify_enrol_identify_and_delete_on_a_narrow_phone(page, keyed, samples, group):
    url = keyed[0].url
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(url)
    enter_key(page, KEY)

    add_photo(page, "First photo", samples / "s1/1.png")
    add_photo(page, "Second photo", samples / "s1/3.png")
    expect(heading(page, "Same person")).to_be_visible()
    assert fits_the_window(page)

    visit(page, "Galleries")
    button(page, "Create the first one").click()
    page.get_by_label("Name", exact=True).fill("front door")
    button(page, "Create").click()
    page.get_by_role("combobox", name="Enrol one person").fill(MARKUP)
    choose(page, button(page, "Choose photos"), samples / "s1/1.png")
    expect(page.get_by_text("Done: 1 enrolled")).to_be_visible()
    expect(page.locator(".person b")).to_have_text(MARKUP)
    expect(page.locator(".person img")).to_have_js_property("naturalWidth", 112)
    assert fits_the_window(page)

    page.get_by_role("link", name="Identify in this gallery").click()
    add_photo(page, "Photo", group)
    expect(page.locator(".found h3")).to_have_text([f"1{MARKUP}", "2Unknown", "3Unknown"])
    stranger = page.locator(".found").last
    stranger.get_by_text("1 candidate").click()
    expect(stranger.locator(".candidate")).to_contain_text(MARKUP)
    stranger.get_by_role("combobox").fill("Grace Hopper")
    button(stranger, "Enrol").click()
    expect(page.locator(".box-label").last).to_have_text("3 · Grace Hopper")
    expect(stranger).to_contain_text("This very picture is enrolled")
    assert fits_the_window(page)

    line = curl_line(page, "Identify")
    done = subprocess.run(line, shell=True, cwd=group.parent, env={"VIRTFACE_API_KEY": KEY}, capture_output=True)
    assert {MARKUP, "Grace Hopper"} <= {f["match"]["person"] for f in json.loads(done.stdout)["faces"] if f["match"]}
    assert "$VIRTFACE_API_KEY" in line
    assert KEY not in page.content()

    visit(page, "Galleries")
    page.get_by_role("link", name="front door").click()
    page.get_by_role("link", name=MARKUP).click()
    button(page, "Delete person").click()
    expect(page.get_by_role("dialog", name="Delete this person?")).to_contain_text(f"{MARKUP} and 1 photo")
    confirm_deletion(page)
    expect(page.locator(".person b")).to_have_text(["Grace Hopper"])

    with Client(url, KEY) as client:
        link(page, "Settings").click()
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
    enter_key(page, keyed[1]["metrics"])
    expect(page.get_by_text("This key may not use it")).to_be_visible()
    button(page, "Enter a key").click()
    enter_key(page, f" {KEY} ")
    expect(heading(page, "Verify")).to_be_visible()
    page.reload()
    button(page, "Forget key").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_uploads_work_from_the_api_reference_which_uses_the_key_without_showing_it(page, keyed, samples):
    page.clock.install()
    page.goto(keyed[0].url)
    enter_key(page, KEY)
    expect(heading(page, "Verify")).to_be_visible()
    link(page, "API reference").click()
    for route, photos in {"/v1/verify": ["s1/1.png", "s1/3.png"], "/v1/embeddings": ["s1/1.png"]}.items():
        operation = page.locator(f'.opblock:has([data-path="{route}"])')
        operation.locator(".opblock-summary-control").click()
        for n, photo in enumerate(photos):
            operation.locator("input[type=file]").nth(n).set_input_files(samples / photo)
        # Swagger UI takes up a changed field after a pause of its own.
        page.clock.fast_forward(1000)
        operation.locator("button.execute").click()
        expect(operation.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
        expect(operation.locator(".live-responses-table")).to_contain_text("landmarks")
        expect(operation.locator(".curl-command")).to_contain_text('curl -H "Authorization: Bearer $VIRTFACE_API_KEY"')
    assert KEY not in page.content()


def test_the_keyboard_alone_makes_a_gallery_enrols_and_deletes(page, server, client, samples):
    def press(target):
        tab_to(target)
        page.keyboard.press("Enter")

    page.goto(server.url)
    press(link(page, "Galleries"))
    press(button(page, "Create the first one"))
    page.keyboard.type("staff\n")
    tab_to(page.get_by_role("combobox"))
    with page.expect_file_chooser() as chooser:
        page.keyboard.type("ada\n")
    chooser.value.set_files(samples / "s1/1.png")
    press(page.locator(".person"))
    tab_to(page.get_by_label("Name, shown"))
    page.keyboard.type("Ada\n")
    expect(heading(page, "Ada")).to_be_visible()
    press(button(page, "Delete person"))
    press(button(page, "Delete"))
    expect(heading(page, "Nobody is enrolled yet")).to_be_visible()
    assert client.gallery("staff").people == 0


def test_narrower_keys_are_offered_only_what_they_may_do(page, keyed, samples, group, film):
    write_film(film, samples / "s1/3.png")
    server, keys = keyed
    with Client(server.url, KEY) as client:
        client.put_gallery("door")
        client.enroll("door", "first", samples / "s1/1.png")

        page.goto(server.url)
        enter_key(page, keys["match"])
        add_photo(page, "First photo", [samples / "s1/1.png", samples / "s1/3.png"])
        expect(heading(page, "Same person")).to_be_visible()
        expect(page.get_by_role("slider")).to_have_count(0)
        add_photo(page, "First photo", group)
        button(page, "The one in the middle").click()
        expect(button(page, "The one in the middle")).to_have_attribute("aria-pressed", "true")
        visit(page, "Identify")
        page.get_by_label("Gallery").fill("dor")
        page.keyboard.press("Enter")
        add_photo(page, "Photo", samples / "s1/3.png")
        expect(page.get_by_role("alert").locator("p")).to_have_text("There is no such gallery.")
        page.get_by_label("Gallery").fill("door")
        page.keyboard.press("Enter")
        expect(page.locator(".box-label")).to_have_text("1 · first")
        button(page, "Live camera").click()
        expect(region(page, "Live camera").locator(".box-label")).to_have_text("1 · first")

        button(page, "Forget key").click()
        enter_key(page, keys["read"])
        visit(page, "Galleries")
        page.get_by_role("link", name="door").click()
        page.get_by_role("link", name="first").click()
        expect(region(page, "Photos").locator("img")).to_be_visible()
        expect(page.locator("main").get_by_role("button")).to_have_count(0)
        page.go_back()
        expect(page.locator(".person")).to_be_visible()
        expect(page.get_by_role("button", name="Choose")).to_have_count(0)
        link(page, "Settings").click()
        expect(page.get_by_label("Protect from deletion")).to_be_disabled()
        expect(page.locator("main").get_by_role("button")).to_have_count(0)
        client.delete_gallery("door")
