"""A gallery's people, one person's page, the review and the settings."""

import json
from datetime import UTC, datetime

import httpx
import pytest
from playwright.sync_api import expect

from tests.service.console.pictures import darkened
from tests.service.console.steps import (
    MARKUP,
    PHONE,
    button,
    choose,
    confirm_deletion,
    dialog,
    faces_by_person,
    heading,
    hold_requests,
    link,
    region,
    speaks_plainly,
)

pytestmark = pytest.mark.slow


def type_fields(page, first, second):
    page.keyboard.type(first)
    page.keyboard.press("Tab")
    page.keyboard.type(second)


def test_the_list_keeps_its_page_search_and_filter(page, server, client, samples):
    client.put_gallery("staff")
    embedding = client.faces(samples / "s1/1.png")[0].embedding
    for n in range(26):
        client.enroll("staff", f"member {n}", embedding)
    client.update_person("staff", "member 7", metadata={"floor": 3})
    page.goto(f"{server.url}/#galleries?gallery=staff")
    names, search = page.locator(".person b"), page.get_by_label("Search people")
    with page.expect_response("**/people?q=member*"):
        search.fill("member")
    expect(names).to_have_count(24)
    button(page, "Next").click()
    for come_back in (page.go_back, link(page, "← staff").click):
        page.get_by_role("link", name="member 25").click()
        expect(heading(page, "member 25")).to_be_visible()
        come_back()
        expect(names).to_have_text(["member 24", "member 25"])
    page.reload()
    expect(names).to_have_text(["member 24", "member 25"])
    expect(search).to_have_value("member")
    button(page, "Previous").click()
    expect(names).to_have_count(24)

    button(page, "Filter").click()
    type_fields(page, "floor", "3\n")
    expect(names).to_have_text(["member 7"])
    page.reload()
    expect(names).to_have_text(["member 7"])
    button(page, "Remove the filter floor: 3").click()
    expect(names).to_have_count(24)
    search.fill("nobody")
    expect(heading(page, "Nobody matches")).to_be_visible()


def test_a_phone_shows_whole_names_the_next_page_from_its_top_and_the_same_place_on_return(
    page, server, client, samples
):
    client.put_gallery("staff")
    embedding = client.faces(samples / "s1/1.png")[0].embedding
    for n in range(48):
        client.enroll("staff", f"member {n}", embedding)
    client.update_person("staff", "member 47", name="Wilhelmina Featherstone")
    page.set_viewport_size(PHONE)
    page.goto(f"{server.url}/#galleries?gallery=staff")
    button(page, "Next").click()
    expect(page.locator(".person b").first).to_have_text("member 24")
    assert 0 <= page.locator(".person").first.bounding_box()["y"] < PHONE["height"] / 2

    last = page.locator(".person b").last
    expect(last).to_have_text("Wilhelmina Featherstone")
    assert last.evaluate("(name) => name.scrollWidth <= name.clientWidth && name.scrollHeight <= name.clientHeight + 2")
    for come_back in (page.go_back, link(page, "← staff").click):
        last.click()
        expect(heading(page, "Wilhelmina Featherstone")).to_be_visible()
        come_back()
        expect(last).to_be_in_viewport()


def test_a_persons_page_changes_all_about_them_and_never_shows_an_old_state(page, server, client, staff, samples):
    client.update_person("staff", "ada", metadata={"floor": 3, "old": "x", "doors": [1, 2], "badge": 2**60 + 1})
    page.goto(f"{server.url}/#galleries?gallery=staff&person=ada")
    page.get_by_label("Name, shown").fill(MARKUP)
    page.get_by_label("Value of floor").fill("4")
    button(page, "Remove old").click()
    button(page, "Add a detail").click()
    type_fields(page, "staff number", "007")
    page.get_by_label("Erase on").fill("2001-01-01T00:00")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("has passed")
    page.get_by_label("Erase on").fill("2999-06-01T12:30")
    button(page, "Save").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    expect(heading(page, MARKUP)).to_be_visible()
    person = client.person("staff", "ada")
    assert person.metadata == {"floor": 4, "doors": [1, 2], "badge": 2**60 + 1, "staff number": "007"}
    assert person.expires_at == datetime(2999, 6, 1, 12, 30).astimezone(UTC)
    page.get_by_label("Name, shown").fill("Ada")
    expect(page.get_by_text("Saved.")).to_have_count(0)
    button(page, "Save").click()
    expect(heading(page, "Ada")).to_be_visible()

    choose(page, button(page, "Add photos"), samples / "s2/1.png")
    expect(dialog(page, "Check who this is")).to_contain_text("This photo does not look like Ada")
    button(page, "Cancel").click()
    choose(page, button(page, "Add photos"), samples / "s1/3.png")
    expect(button(page, "Delete photo")).to_have_count(2)
    kept = client.person("staff", "ada").faces[1]
    button(page, "Delete photo").first.click()
    confirm_deletion(page)
    expect(page.locator(".heading")).to_contain_text("1 photo ·")
    assert client.person("staff", "ada").faces == (kept,)

    with page.expect_download() as download:
        button(page, "Export").click()
    assert json.loads(download.value.path().read_text())["faces"][0]["id"] == kept.id

    client.enroll("staff", "twin", samples / "s1/1.png")
    page.get_by_label("Name, shown").fill("Countess")
    button(page, "Change id").click()
    page.get_by_label("New id").fill("twin")
    button(page, "Change").click()
    expect(page.get_by_role("alert")).to_contain_text("That id belongs to twin")
    page.get_by_label("New id").fill("a.l")
    button(page, "Change").click()
    expect(page).to_have_url(f"{server.url}/#galleries?gallery=staff&person=a.l")
    button(page, "Save").click()
    expect(heading(page, "Countess")).to_be_visible()
    expect(region(page, "Nearest other people")).to_contain_text("Could be mistaken")
    button(page, "Merge with twin").click()
    button(page, "Merge").click()
    expect(page.locator(".heading")).to_contain_text("2 photos")
    assert faces_by_person(client) == {"a.l": 2}

    client.delete_person("staff", "a.l")
    choose(page, button(page, "Add photos"), samples / "s1/3.png")
    expect(page.get_by_role("alert")).to_contain_text("no such person")
    page.reload()
    expect(heading(page, "No such person")).to_be_visible()
    assert faces_by_person(client) == {}


def test_the_review_shows_what_the_server_finds_after_each_change(page, server, client, samples, retake, tmp_path):
    client.put_gallery("staff")
    photos = {
        "ada": [retake("s1", 0), retake("s1", 3)],
        MARKUP: [retake("s1", -3)],
        "third": [retake("s1", 2)],
        "bob": [retake("s2", 0), retake("s2", 3), retake("s2", -3), retake("s7", -3)],
        "cy": [retake("s7", 0), retake("s7", 3)],
    }
    for person, files in photos.items():
        client.enroll("staff", person, *files, force=True)
    for person in ("s9", "s10"):
        client.enroll("staff", person, darkened(samples / person / "1.png", tmp_path / "dark.png"), force=True)
    wrong = client.person("staff", "bob").faces[-1]
    page.goto(f"{server.url}/#galleries?gallery=staff")
    link(page, "Review").click()

    def cards(title):
        return region(page, title).locator(".finding")

    def agrees_with_the_server():
        found = client.review("staff")
        expect(page.locator(".review:not([aria-busy]) .finding")).to_have_count(sum(dict(found.totals).values()))
        return found

    expect(region(page, "Likely duplicates")).to_contain_text(MARKUP)
    assert speaks_plainly(page)
    held = hold_requests(page, "**/merge*")
    button(cards("Likely duplicates").filter(has_text=MARKUP).filter(has_text="ada"), "Merge").dblclick()
    page.get_by_label("Keep ada").check()
    button(dialog(page, "Merge these two?"), "Merge").click()
    (merge,) = held(1)
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(1)
    merge.continue_()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert "third" in {face.person for pair in agrees_with_the_server().duplicates for face in (pair.a, pair.b)}

    misfiled = cards("Likely wrong photos").filter(has=button(page, "The first photo does show bob"))
    for which, left in (("second", 3), ("first", 2)):
        assert wrong in client.person("staff", "bob").faces
        button(misfiled, f"Remove the {which} photo").click()
        confirm_deletion(page)
        expect(page.get_by_role("dialog")).to_have_count(0)
        agrees_with_the_server()
        assert faces_by_person(client)["bob"] == left
    assert wrong not in client.person("staff", "bob").faces

    expect(cards("Poor photos")).to_have_count(2)
    button(page, "Keep it").first.dblclick(delay=150)
    button(page, "Dismissed: 1").click()
    button(page, "Restore").click()
    expect(heading(page, "Nothing is dismissed")).to_be_visible()
    button(page, "Dismissed: 0").click()
    expect(cards("Poor photos")).to_have_count(2)

    client.delete_gallery("staff")
    client.put_gallery("staff")
    button(page, "Review again").click()
    expect(heading(page, "Nothing to review")).to_be_visible()


def test_every_setting_can_be_changed(page, server, client, staff):
    page.goto(f"{server.url}/#galleries?gallery=staff&tab=settings")
    page.get_by_label("names by mistake").select_option(label="1 in 1,000")
    page.get_by_label("one given person").select_option(label="1 in 100,000")
    for switch in ("One person for each face", "Live faces only", "Protect from deletion", "Keep face crops"):
        page.get_by_label(switch).click()
    page.get_by_label("Erase people after").fill("30")
    button(page, "Save").click()
    expect(dialog(page, "Save and erase?")).to_contain_text("crops")
    button(page, "Cancel").click()
    assert client.gallery("staff").retention_days is None
    button(page, "Save").click()
    button(page, "Save and erase").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    expect(button(page, "Delete gallery")).to_be_disabled()
    wanted = {"fpir": 1e-3, "fmr": 1e-5, "store_crops": False, "retention_days": 30}
    wanted |= dict.fromkeys(("unique", "require_liveness", "protected"), True)
    assert client.gallery("staff").model_dump(include=set(wanted)) == wanted
    route = httpx.get(f"{server.url}/openapi.json").json()["paths"]["/v1/galleries/{gallery}"]["put"]
    assert set(route["requestBody"]["content"]["application/json"]["schema"]["properties"]) == set(wanted)

    client.put_gallery("staff", protected=False)
    client.delete_gallery("staff")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_have_text("There is no such gallery.")
    assert list(client.galleries()) == []


def test_a_new_gallery_cannot_change_one_that_is_there(page, server, client, staff):
    page.goto(f"{server.url}/#galleries")
    button(page, "New gallery").click()
    page.get_by_label("Name", exact=True).fill("staff")
    page.get_by_label("Keep face crops").uncheck()
    button(page, "Create").click()
    expect(page.get_by_role("alert")).to_contain_text("already")
    page.get_by_label("Name", exact=True).fill("a&b=c?#%")
    button(page, "Create").click()
    expect(heading(page, "a&b=c?#%")).to_be_visible()
    assert {each.name: each.store_crops for each in client.galleries()} == {"staff": True, "a&b=c?#%": False}
