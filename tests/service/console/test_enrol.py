"""Photos must end up under the person whom the operator means."""

import csv
import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.service.console.pictures import STRANGER, crowd, darkened, fill, wall
from tests.service.console.steps import (
    MARKUP,
    button,
    choose,
    dialog,
    drop,
    faces_by_person,
    hold_requests,
    link,
    region,
    speaks_plainly,
    visit,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def panel(page, server, staff):
    page.goto(f"{server.url}/#galleries?gallery=staff")
    return region(page, "Enrol")


def one_to_a_page(url):
    return str(httpx.URL(url).copy_set_param("limit", 1))


def planned(page):
    return page.locator(".planned li b")


def test_a_known_name_or_face_is_shown_before_a_second_person_is_made(page, panel, client, samples, retake):
    name, question = panel.get_by_role("combobox"), dialog(page, "Check who this is")

    def enrol(text, *photos):
        name.fill(text)
        choose(page, button(page, "Choose photos"), photos)

    name.fill("love")
    expect(page.get_by_role("option")).to_contain_text("Ada Lovelace")
    name.press("ArrowDown")
    name.press("Enter")
    expect(name).to_have_value("Ada Lovelace")
    drop(panel, samples / "s1/3.png")
    expect(page.locator(".person small")).to_have_text("2 photos")
    expect(name).to_have_value("")

    enrol("ada_lovelace", retake("s1", 3))
    expect(question).to_contain_text("Someone called ada_lovelace is already enrolled")
    button(page, "Add to Ada Lovelace").click()
    expect(page.locator(".person small")).to_have_text("3 photos")

    enrol("Countess", retake("s1", -3))
    expect(question).to_contain_text("looks like someone who is already enrolled")
    expect(question.locator(".choices img")).to_be_visible()
    page.keyboard.press("Enter")
    enrol("pair", samples / "s2/1.png", STRANGER)
    expect(question).to_contain_text("seem to show different people")
    page.keyboard.press("Escape")
    assert faces_by_person(client) == {"ada": 3}

    enrol("ada", STRANGER)
    expect(question).to_contain_text("does not look like Ada Lovelace")
    button(page, "Make a new person").click()
    expect(page.locator(".person b")).to_have_text(["Ada Lovelace", "ada"])

    client.put_gallery("staff", unique=True)
    enrol("twin", retake("s1", -3))
    button(page, "Make a new person").click()
    expect(page.locator(".person")).to_have_count(3)
    assert faces_by_person(client) == {"ada": 3, "ada (2)": 1, "twin": 1}


def test_a_namesake_is_found_on_any_page_of_the_search(page, panel, client, samples):
    client.enroll("staff", "7", samples / "s2/1.png")
    client.update_person("staff", "7", name="Love")
    # With one person to a page, Ada Lovelace fills the first, as Annas and Hannahs do for an Ann in a large gallery.
    page.route(re.compile(r"/people\?q="), lambda route: route.continue_(url=one_to_a_page(route.request.url)))
    panel.get_by_role("combobox").fill("love")
    choose(page, button(page, "Choose photos"), STRANGER)
    expect(page.locator("dialog, .progress")).to_contain_text("Someone called love is already enrolled")


def test_a_flat_folder_is_previewed_and_a_look_alike_is_held_back(page, panel, client, samples, tmp_path):
    photos = {"007.png": "s2/1.png", f"{MARKUP}.png": "s7/1.png", "Lovelace.png": "s1/3.png", "notes.txt": "s1/1.png"}
    drop(panel, fill(tmp_path / "portraits", {name: samples / source for name, source in photos.items()}))
    expect(planned(page)).to_have_text([MARKUP, "007", "Lovelace"])
    expect(page.locator(".planned img")).to_have_count(3)
    page.get_by_label("All photos show one person").check()
    expect(page.locator(".planned")).to_contain_text("Different people?")
    button(page, "Enrol 1 person").click()
    page.get_by_label("Each file is a person").check()
    assert faces_by_person(client) == {"ada": 1}

    button(page, "Enrol 3 people").click()
    expect(page.get_by_text("Done: 2 enrolled, 1 held back, 1 skipped")).to_be_visible()
    button(page, "Compare").click()
    button(page, "Add to Ada Lovelace").click()
    expect(page.get_by_text("Done: 3 enrolled, 1 skipped")).to_be_visible()
    assert faces_by_person(client) == {"ada": 2, "007": 1, MARKUP: 1}


def test_departments_are_not_taken_for_people_and_a_list_can_say_who_is_who(page, panel, client, samples, tmp_path):
    photos = {"Sales/jo.png": "s2", "Sales/kim.png": "s7", "Sales/lee.png": "s8", "Legal/jo.png": "s10"}
    folder = fill(tmp_path / "firm", {name: samples / f"{source}/1.png" for name, source in photos.items()})
    drop(panel, folder)
    expect(page.locator(".planned li").first).to_contain_text("Sales Different people?")
    button(page, "Enrol 2 people").click()
    expect(page.get_by_label("They are right as shown")).to_be_focused()
    page.get_by_label("Each file is a person").check()
    expect(planned(page)).to_have_text(["jo (Legal)", "jo (Sales)", "kim", "lee"])

    page.get_by_label("A list says").check()
    rows = [
        "Person;Photo;Name;site",
        r'001;Sales\jo.png;"Zoë; ""Z""";berlin',
        "002;KIM.png;;",
        "003;jo.png;;",
        "4;no.png;;",
    ]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        (tmp_path / f"{encoding}.csv").write_bytes("\r\n".join(rows).encode(encoding))
        choose(page, button(page, "Choose a list"), tmp_path / f"{encoding}.csv")
        if encoding == "cp1252":
            expect(page.get_by_role("alert")).to_contain_text("cannot be read")
            page.get_by_label("alphabet").select_option(label="Western European")
        expect(planned(page)).to_have_text(['Zoë; "Z"', "002"])
    assert faces_by_person(client) == {"ada": 1}
    button(page, "Enrol 2 people").click()
    expect(page.get_by_text("Done: 2 enrolled, 4 skipped")).to_be_visible()
    expect(page.locator(".remarks li").first).to_contain_text("Several files have this name")
    assert {person.person: (person.name, person.metadata) for person in client.people("staff")} == {
        "ada": ("Ada Lovelace", {}),
        "001": ('Zoë; "Z"', {"site": "berlin"}),
        "002": (None, {}),
    }

    wrapped = {f"team/{person}/1.png": samples / "s1/1.png" for person in ("ada", "bob")}
    drop(panel, fill(tmp_path / "unzipped", wrapped))
    expect(planned(page)).to_have_text(["ada", "bob"])
    expect(page.locator(".planned li").first).to_contain_text("Adds to Ada Lovelace")


def test_a_gallery_of_unique_faces_takes_no_poor_photo_anyway(page, panel, client, samples, tmp_path):
    client.put_gallery("staff", unique=True)
    drop(panel, fill(tmp_path / "team", {"c/dark.png": darkened(samples / "s3/1.png", tmp_path / "dark.png")}))
    button(page, "Enrol 1 person").click()
    button(page, "Enrol anyway").click()
    expect(page.locator(".remarks li")).to_contain_text("too poor to tell whether it is enrolled already")
    expect(button(page, "Enrol anyway")).to_have_count(0)
    assert speaks_plainly(page)
    assert faces_by_person(client) == {"ada": 1}


def test_each_skip_has_a_reason_and_a_remedy_and_the_report_lasts(page, panel, client, samples, tmp_path):
    face = samples / "s2/1.png"
    photos = {"Zoë #1/a.png": face, "Zoë #1/old/b.png": samples / "s2/3.png", "Zoë #1/.DS_Store": face}
    skipped = {
        "loose.png": face,
        "b/wall.png": wall(tmp_path / "wall.png"),
        "c/dark.png": darkened(samples / "s3/1.png", tmp_path / "dark.png"),
        "d/four.png": crowd(samples, tmp_path / "four.png", ["s6", "s8", "s9", "s10"]),
    }
    folder = fill(tmp_path / "=team", photos | skipped)
    choose(page, button(page, "Choose a folder"), folder)
    button(page, "Enrol 4 people").click()
    expect(page.get_by_text("Done: 2 enrolled, 4 skipped")).to_be_visible()

    visit(page, "Model")
    page.go_back()
    for path, reason in zip(skipped, ("not inside a person's", "No face", "too poor", "several faces"), strict=True):
        expect(page.locator(".remarks li").filter(has_text=f"team/{path}")).to_contain_text(reason)
    assert speaks_plainly(page)
    button(page, "Enrol anyway").click()
    button(page, "Choose the face").click()
    button(page, "Face 4").click()
    expect(page.get_by_text("Done: 4 enrolled, 2 skipped")).to_be_visible()
    assert faces_by_person(client) == {"ada": 1, "Zoë #1": 2, "c": 1, "d": 1}
    assert client.identify("staff", samples / "s10/1.png").faces[0].match.person == "d"

    page.reload()
    with page.expect_download() as download:
        button(page, "Save the report").click()
    rows = list(csv.reader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))
    assert [row[0] for row in rows if row[1] == "Skipped"] == ["'=team/loose.png", "'=team/b/wall.png"]
    button(page, "Close the report").click()

    drop(panel, folder / "Zoë #1", folder / "c")
    button(page, "Enrol 2 people").click()
    expect(page.locator(".progress")).to_contain_text("Done: 0 enrolled, 3 already there")

    panel.get_by_role("combobox").fill("..")
    drop(panel, STRANGER)
    expect(page.get_by_role("alert")).to_contain_text("cannot be an id")


def test_the_report_on_a_persons_page_lasts_too(page, panel, samples, tmp_path):
    page.locator(".person").click()
    choose(page, button(page, "Add photos"), wall(tmp_path / "wall.png"))
    expect(page.get_by_text("Done: 0 enrolled, 1 skipped")).to_be_visible()
    choose(page, button(page, "Add photos"), samples / "s1/3.png")
    expect(button(page, "Delete photo")).to_have_count(2)
    page.reload()
    expect(region(page, "Photos")).to_be_visible()
    assert "wall.png No face" in region(page, "Photos").inner_text()


def test_an_enrolment_outlasts_a_look_elsewhere_and_can_be_stopped(page, panel, client, samples, tmp_path):
    arrived = hold_requests(page, re.compile(r"/faces(\?|$)"))
    drop(panel, fill(tmp_path / "team", {f"{n}.png": samples / f"s{n}/1.png" for n in (2, 6, 8, 9, 10)}))
    page.get_by_label("Hold back").uncheck()
    button(page, "Enrol 5 people").click()
    expect(page.get_by_text("0 of 5:")).to_be_visible()
    link(page, "Settings").click()
    link(page, "People").click()
    button(page, "Stop").click()
    for route in arrived(3):
        route.continue_()
    expect(page.get_by_text("Stopped after 3 of 5: 3 enrolled")).to_be_visible()
    expect(page.locator(".person")).to_have_count(4)
