import itertools
import re

import pytest
from PIL import Image, ImageFilter
from playwright.sync_api import expect

from tests.service.console.pictures import STRANGER, crowd
from tests.service.console.steps import (
    LAPTOP,
    PHONE,
    add_photo,
    button,
    confirm_deletion,
    curl_line,
    faces_by_person,
    heading,
    hold_requests,
    visit,
)

pytestmark = pytest.mark.slow


def test_the_gallery_is_in_the_address_and_no_other_takes_its_place(page, server, client, staff):
    client.put_gallery("visitors")
    choice = page.get_by_label("Gallery")
    page.goto(f"{server.url}/#identify")
    expect(heading(page, "Choose a gallery")).to_be_visible()
    choice.select_option("staff")
    choice.select_option("visitors")
    page.go_back()
    expect(choice).to_have_value("staff")
    page.go_forward()
    expect(choice).to_have_value("visitors")
    visit(page, "Verify")
    page.go_back()
    page.reload()
    add_photo(page, "Photo", STRANGER)
    page.get_by_label("Who is face 1?").fill("grace")
    button(page, "Enrol").click()
    expect(page.locator(".box-label")).to_have_text("1 · grace")
    assert (faces_by_person(client), faces_by_person(client, "visitors")) == ({"ada": 1}, {"grace": 1})

    for view in ("identify", "galleries"):
        page.goto(f"{server.url}/#{view}?gallery=visitor")
        expect(heading(page, "No such gallery")).to_be_visible()
        expect(page.get_by_role("button", name="Enrol")).to_have_count(0)


def test_a_group_is_named_one_by_one_and_a_wrong_match_is_put_right(page, server, client, staff, retake, group):
    client.enroll("staff", "bob", retake("s2", 3))
    client.update_person("staff", "ada", metadata={"site": "berlin"})
    page.goto(f"{server.url}/#identify?gallery=staff&where=site:berlin")
    add_photo(page, "Photo", group)
    names, cards = page.locator(".found h3"), page.locator(".found")
    expect(names).to_have_text(["1Ada Lovelace", "2Unknown", "3Unknown"])
    button(page, "Remove the filter site: berlin").click()
    expect(names).to_have_text(["1Ada Lovelace", "2bob", "3Unknown"])

    page.get_by_label("Who is face 3?").fill("Grace")
    button(cards.nth(1), "This is someone else").click()
    page.keyboard.type("Bob's twin\n")
    button(page, "Leave it").click()
    expect(names).to_have_text(["1Ada Lovelace", "2Bob's twin", "3Unknown"])
    expect(page.get_by_label("Who is face 3?")).to_have_value("Grace")
    button(cards.nth(2), "Enrol").click()
    expect(names.last).to_have_text("3Grace")
    expect(cards.last).to_be_focused()
    button(cards.first, "Add to their photos").click()
    expect(cards.first).to_contain_text("This very picture is enrolled")
    assert faces_by_person(client) == {"ada": 2, "bob": 1, "Bob's twin": 1, "Grace": 1}


def test_a_misfiled_photo_is_moved_or_removed_and_every_enrolment_says_how_it_ended(
    page, server, client, retake, group
):
    client.put_gallery("staff")
    client.enroll("staff", "wrong", retake("s1", 3), metadata={"site": "berlin"})
    client.enroll("staff", "also wrong", group, face_at="360,140", metadata={"site": "berlin"})
    page.goto(f"{server.url}/#identify?gallery=staff&where=site:berlin")
    add_photo(page, "Photo", group)
    cards = page.locator(".found")
    for card, person, remedy, outcome in (
        (cards.first, "ada", "Move it", "moved"),
        (cards.nth(1), "bob", "Remove it", "removed"),
    ):
        button(card, "This is someone else").click()
        page.keyboard.type(f"{person}\n")
        button(page, remedy).click()
        expect(card).to_contain_text(re.compile(f"Unknown.*Enrolled as {person}.* was {outcome}. The filter may leave"))
    assert faces_by_person(client) == {"wrong": 0, "also wrong": 0, "ada": 2, "bob": 1}
    assert "image=@group.png" in curl_line(page, "Enrol")

    button(page, "Remove the filter site: berlin").click()
    held = hold_requests(page, "**/people/grace/faces*")
    page.get_by_label("Who is face 3?").fill("grace")
    button(cards.last, "Enrol").click()
    (late,) = held(1)
    button(cards.nth(1), "Remove from their photos").click()
    confirm_deletion(page)
    expect(cards.nth(1)).to_contain_text(re.compile("Unknown.*was deleted from bob"))
    late.abort()
    expect(cards.last.get_by_role("alert")).to_contain_text("No answer came")


def test_a_poor_face_has_its_flags_and_the_reason_for_its_threshold(page, server, client, samples, tmp_path):
    for n in (1, 2):
        Image.open(samples / f"s{n}/1.png").filter(ImageFilter.GaussianBlur(3)).save(tmp_path / f"{n}.png")
    client.put_gallery("staff")
    client.enroll("staff", "ada", tmp_path / "1.png", force=True)
    needed = client.identify("staff", tmp_path / "2.png").faces[0].threshold
    page.goto(f"{server.url}/#identify")
    add_photo(page, "Photo", tmp_path / "2.png")
    for words in ("Blurred", "Threshold raised Both photos are poor", f"needs {needed:.3f}"):
        expect(page.locator(".found")).to_contain_text(words)


def test_no_label_in_a_crowd_is_cut_off_or_covered(page, server, client, samples, tmp_path):
    people = [f"s{n}" for n in range(1, 9)]
    client.put_gallery("staff")
    for person in people[::2]:
        client.enroll("staff", f"Wilhelmina Featherstonehaugh {person}", samples / f"{person}/1.png")
    page.goto(f"{server.url}/#identify")
    add_photo(page, "Photo", crowd(samples, tmp_path / "crowd.png", people))
    expect(page.locator(".box-label")).to_have_count(8)
    for window in (LAPTOP, PHONE):
        page.set_viewport_size(window)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        frame, *labels = page.locator(".frame, .box-label").evaluate_all(
            "(all) => all.map((each) => ({ ...each.getBoundingClientRect().toJSON(), text: each.innerText }))"
        )
        for label, title in zip(labels, page.locator(".found h3").all_text_contents(), strict=True):
            assert label["text"] in (title[0], f"{title[0]} · {title[1:]}")
            assert frame["left"] - 1 <= label["left"] < label["right"] <= frame["right"] + 1
            assert frame["top"] - 1 <= label["top"] < label["bottom"] <= frame["bottom"] + 1
        for a, b in itertools.permutations(labels, 2):
            assert not (a["left"] <= b["left"] < a["right"] - 1 and abs(a["top"] - b["top"]) < a["height"] - 1)
        assert any("·" in label["text"] for label in labels)

    add_photo(page, "Photo", crowd(samples, tmp_path / "twice.png", ["s1", "s1"]))
    expect(page.get_by_text("Named twice")).to_have_count(2)
