"""Photos must end up under the person whom the operator means."""

import csv
import re
from datetime import UTC, datetime

import httpx
import pytest
from playwright.sync_api import expect

from tests.released.offer import answer_of
from tests.service.console.pictures import STRANGER, crowd, darkened, fill, wall
from tests.service.console.steps import (
    MARKUP,
    button,
    choose,
    dialog,
    drop,
    faces_by_person,
    heading,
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
    expect(planned(page)).to_have_text(["007", MARKUP, "Lovelace"])
    expect(page.locator(".planned img")).to_have_count(3)
    page.get_by_label("All photos show one person").check()
    expect(page.locator(".planned")).to_contain_text("Different people?")
    button(page, "Enrol 1 person").click()
    page.get_by_label("Each file is a person").check()
    assert faces_by_person(client) == {"ada": 1}

    button(page, "Enrol 3 people").click()
    expect(page.get_by_text("Needs your decision: 2 enrolled, 1 held back, 1 skipped")).to_be_visible()
    button(page, "Compare").click()
    expect(dialog(page, "Check who this is").locator("img")).to_have_count(2)
    button(page, "Add to Ada Lovelace").click()
    expect(page.get_by_text("Done: 3 enrolled, 1 skipped")).to_be_visible()
    assert faces_by_person(client) == {"ada": 2, "007": 1, MARKUP: 1}


def test_departments_are_not_taken_for_people_and_a_list_can_say_who_is_who(
    page, panel, client, samples, retake, tmp_path
):
    photos = {"Sales/jo.png": "s2", "Sales/kim.png": "s7", "Sales/lee.png": "s8", "Legal/jo.png": "s10"}
    folder = fill(tmp_path / "firm", {name: samples / f"{source}/1.png" for name, source in photos.items()})
    drop(panel, folder)
    expect(page.locator(".planned li").first).to_contain_text("Sales Different people?")
    button(page, "Enrol 2 people").click()
    expect(page.get_by_label("They are right as shown")).to_be_focused()
    page.get_by_label("Each file is a person").check()
    expect(page.get_by_role("alert")).to_contain_text("By their names, Legal/jo.png and Sales/jo.png would be one")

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
        expect(button(page, "Use no list")).to_have_text(f"{encoding}.csv")
        expect(planned(page)).to_have_text(['Zoë; "Z"', "002"])
    expect(page.get_by_text("come out wrong, choose its alphabet")).to_be_visible()
    page.get_by_label("alphabet").select_option(label="Cyrillic")
    expect(planned(page)).to_have_text(['Zoл; "Z"', "002"])
    page.get_by_label("alphabet").select_option(index=0)
    assert faces_by_person(client) == {"ada": 1}
    button(page, "Enrol 2 people").click()
    expect(page.get_by_text("Done: 2 enrolled, 4 skipped")).to_be_visible()
    expect(page.locator(".remarks li").first).to_contain_text("No file is called 'jo.png', or several are")
    assert {person.person: (person.name, person.metadata) for person in client.people("staff")} == {
        "ada": ("Ada Lovelace", {}),
        "001": ('Zoë; "Z"', {"site": "berlin"}),
        "002": (None, {}),
    }

    drop(panel, fill(tmp_path / "Kim Lee", {f"{n}.png": retake("s10", n) for n in range(4)}))
    button(page, "Enrol 1 person").click()
    expect(page.get_by_text("Done: 4 enrolled")).to_be_visible()
    assert faces_by_person(client)["Kim Lee"] == 4


def test_the_console_and_the_command_make_the_same_gallery(page, server, client, samples, retake, tmp_path):
    photos = {
        "Zoe\u0308/a.png": retake("s1", 0),
        "Zoe\u0308/old/b.png": retake("s1", 3),
        "Zoe\u0308/c.png": wall(tmp_path / "wall.png"),
    }
    photos |= {"007/1.png": retake("s2", 0), "007/copy.png": retake("s2", 0), "007/.DS_Store": retake("s2", 3)}
    photos |= {"#recycle/gone.png": retake("s7", 0), "loose.png": retake("s8", 0), "cy/x.png": retake("s10", 0)}
    folder = fill(tmp_path / "team", photos)
    rows = [
        "Staff list",
        "Person;Photo;Name;site;expires_at",
        "001;a;Zoë;Köln;2999-01-31T09:00Z",
        "001;old\\b.png;;;",
        "a/b;x.png;;;",
        "2;LOOSE.PNG;;;",
    ]
    (folder / "people.csv").write_bytes("\r\n".join(rows).encode("cp1252"))
    (tmp_path / "rounded.csv").write_text("person;photo\n1,23458E+11;a.png\n1,23458E+11;x.png")

    def contents(gallery):
        people = (client.export_person(gallery, each.person) for each in client.people(gallery))
        return {p.person: (p.name, p.metadata, p.expires_at, {face.sha256 for face in p.faces}) for p in people}

    for way, flags, people in (
        ("folders", [], {"Zoë", "007", "cy"}),
        ("list", ["--list", str(folder / "people.csv")], {"001", "2"}),
    ):
        answer_of(
            "enroll", f"{way} by command", folder, *flags, "--data-dir", server.data_dir, "--model", client.model().name
        )
        client.put_gallery(way)
        page.goto(f"{server.url}/#galleries?gallery={way}")
        expect(heading(page, way)).to_be_visible()
        choose(page, button(page, "Choose a folder"), folder)
        if flags:
            choose(page, button(page, "Choose a list"), tmp_path / "rounded.csv")
            expect(page.get_by_role("alert")).to_contain_text("has rounded the id")
            button(page, "Use no list").click()
            button(page, "Use people.csv").click()
        button(page, f"Enrol {len(people)} people").click()
        expect(page.locator(".progress")).to_contain_text("Done:")
        assert contents(way) == contents(f"{way} by command")
        assert set(contents(way)) == people
    assert contents("list")["001"][:3] == ("Zoë", {"site": "Köln"}, datetime(2999, 1, 31, 9, tzinfo=UTC))


def test_an_import_doubles_and_overwrites_nobody_unasked(page, panel, client, retake, tmp_path):
    client.enroll("staff", "zoe", retake("s2", 0), name="Zoë", metadata={"site": "berlin"})
    client.enroll("staff", "kim", retake("s7", 0), name="Kim Lee")
    client.enroll("staff", "lou", retake("s9", 0))
    photos = {
        "1.png": STRANGER,
        "2.png": retake("s1", 3),
        "3.png": retake("s10", 0),
        "4.png": retake("s8", 0),
        "5.png": retake("s9", 3),
    }
    (tmp_path / "list.csv").write_text(
        "person,photo,name,site\n100,1,,\n100,2,,\nzoe,3,Bob,paris\n102,4,KIM LEE,\n103,5,,"
    )
    drop(panel, fill(tmp_path / "export", photos), tmp_path / "list.csv")
    for words in (
        "Adds to Zoë",
        "Name: Zoë → Bob",
        "site: berlin → paris",
        "Has the name of Kim Lee, who is enrolled as kim",
    ):
        expect(page.locator(".planned")).to_contain_text(words)
    page.get_by_label("They are right as shown").check()
    button(page, "Enrol 4 people").click()
    expect(page.get_by_text("Needs your decision: 0 enrolled, 5 held back")).to_be_visible()
    assert faces_by_person(client) == {"ada": 1, "zoe": 1, "kim": 1, "lou": 1}

    button(page, "Compare all 4").click()
    rows = page.locator(".questions > li")
    button(page, "Add each to their look-alike").click()
    expect(rows).to_have_count(2)
    button(rows.filter(has_text="does not look like Zoë"), "Make a new person").dblclick()
    button(rows.filter(has_text="Someone called KIM LEE"), "Make a new person").click()
    expect(page.get_by_text("Done: 5 enrolled")).to_be_visible()
    assert faces_by_person(client) == {"ada": 3, "zoe": 1, "kim": 1, "lou": 2, "zoe (2)": 1, "102": 1}
    details = [(each.name, each.metadata) for each in client.people("staff", q="zoe")]
    assert details == [("Zoë", {"site": "berlin"}), ("Bob", {"site": "paris"})]


def test_the_last_of_many_photos_holds_back_the_first(page, panel, client, retake, tmp_path):
    photos = {f"100/{n:02}.png": retake("s2", n / 10) for n in range(32)} | {"100/last.png": retake("s1", 3)}
    drop(panel, fill(tmp_path / "team", photos))
    page.get_by_label("They are right as shown").check()
    button(page, "Enrol 1 person").click()
    expect(page.get_by_text("0 enrolled, 33 held back")).to_be_visible()
    assert faces_by_person(client) == {"ada": 1}


def test_the_servers_refusals_each_have_a_way_on(page, server, client, with_sface, retake, tmp_path):
    """The bundled pack is too weak to call anyone clearly another person."""
    photos = {f"ada/{n}.png": retake("s1", n) for n in (0, 2, 3)} | {
        "ada/1.png": STRANGER,
        "bob/1.png": retake("s2", 0),
    }
    folder = fill(tmp_path / "team", photos)
    answer_of("enroll", "staff", folder, "--model", "sface", "--data-dir", server.data_dir)
    by_command = faces_by_person(client)
    for person in by_command:
        client.delete_person("staff", person)
    client.put_gallery("staff", unique=True, require_liveness=True)

    page.goto(f"{server.url}/#galleries?gallery=staff")
    choose(page, button(page, "Choose a folder"), folder)
    page.get_by_label("Trust these files").check()
    button(page, "Enrol 2 people").click()
    expect(page.get_by_text("4 enrolled, 1 held back")).to_be_visible()
    expect(page.locator(".remarks")).to_contain_text("team/ada/1.png This photo does not look like ada")
    assert faces_by_person(client) == by_command == {"ada": 3, "bob": 1}
    button(page, "Compare").click()
    button(page, "Add to ada").click()
    expect(page.get_by_text("Done: 5 enrolled")).to_be_visible()

    page.locator(".person").filter(has_text="bob").click()
    button(page, "Merge with ada").click()
    button(page, "Merge").click()
    expect(page.get_by_role("alert")).to_contain_text("two different people")
    page.get_by_label("one person all the same").check()
    button(page, "Merge").click()
    expect(page.locator(".heading")).to_contain_text("5 photos")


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
    for path, reason in zip(skipped, ("no person's folder", "No face", "too poor", "several faces"), strict=True):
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
