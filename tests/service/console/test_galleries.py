import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.service.console.pictures import wall
from tests.service.console.steps import button, choose, confirm_deletion, heading, visit


@pytest.fixture
def gallery(page, server, client):
    client.put_gallery("staff")
    page.goto(f"{server.url}/#galleries?gallery=staff")
    expect(heading(page, "Nobody is enrolled yet")).to_be_visible()


def fill(folder, photos):
    for path, source in photos.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / path)
    return folder


def test_a_folder_is_enrolled_with_a_reason_for_each_skip(page, gallery, client, samples, tmp_path):
    face = samples / "s1/1.png"
    Image.open(samples / "s3/1.png").point(lambda level: level // 12).save(tmp_path / "dark.png")
    photos = {"Zoë #1/a.png": face, "Zoë #1/old/b.png": samples / "s1/3.png", "Zoë #1/.DS_Store": face}
    skipped = {"loose.png": face, "b/wall.png": wall(tmp_path / "wall.png"), "c/dark.png": tmp_path / "dark.png"}
    folder = fill(tmp_path / "team", photos | skipped)

    choose(page, button(page, "Choose a folder"), folder)
    expect(page.get_by_text("Done: 2 enrolled, 3 skipped")).to_be_visible()
    for path, reason in zip(skipped, ("not inside a person's folder", "No face", "too poor"), strict=True):
        expect(page.locator(".remarks li").filter(has_text=f"team/{path}")).to_contain_text(reason)
    button(page, "Enrol anyway").click()
    expect(page.locator(".person")).to_have_count(2)
    assert {person.person: len(person.faces) for person in client.people("staff")} == {"Zoë #1": 2, "c": 1}

    choose(page, button(page, "Choose a folder"), folder)
    expect(page.get_by_text("Done: 0 enrolled, 3 already there, 2 skipped")).to_be_visible()


def test_a_wrapping_folder_and_an_id_that_names_the_gallery_are_refused(page, gallery, client, samples, tmp_path):
    folder = fill(tmp_path / "unzipped", {f"team/s{n}/1.png": samples / f"s{n}/1.png" for n in (1, 2)})
    choose(page, button(page, "Choose a folder"), folder)
    expect(page.get_by_role("alert")).to_contain_text("choose team instead")
    page.get_by_label("Enrol one person").fill("..")
    choose(page, button(page, "Choose photos"), samples / "s1/1.png")
    expect(page.locator(".remarks")).to_contain_text("cannot be an id")
    assert client.gallery("staff").faces == 0


def test_an_enrolment_outlasts_a_look_elsewhere_and_can_be_stopped(page, gallery, client, samples):
    held = []
    page.route("**/faces", lambda route: held.append(route))
    choose(page, button(page, "Choose a folder"), samples / "s1")
    expect(page.get_by_text("0 of 10:")).to_be_visible()
    visit(page, "Model")
    expect(page.get_by_text("Training data", exact=True)).to_be_visible()
    page.go_back()
    button(page, "Stop").click()
    for route in held:
        route.continue_()
    expect(page.get_by_text("Stopped after 3 of 10: 3 enrolled")).to_be_visible()
    assert len(client.person("staff", "s1").faces) == 3


def test_people_are_paged_searched_renamed_and_pruned(page, gallery, client, samples):
    embedding = client.faces(samples / "s1/1.png")[0].embedding
    for n in range(24):
        client.enroll("staff", f"member {n}", embedding)
    client.enroll("staff", "last", samples / "s2/1.png", samples / "s2/2.png")
    page.reload()
    expect(page.locator(".person")).to_have_count(24)
    button(page, "Next").click()
    expect(page.locator(".person b")).to_have_text(["last"])

    page.locator(".person").press("Enter")
    page.get_by_label("Name").fill("<b>Bold</b>")
    button(page, "Save").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    kept = client.person("staff", "last").faces[1]
    button(page, "Delete face").first.click()
    confirm_deletion(page)
    expect(button(page, "Delete face")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.locator(".person b")).to_have_text(["<b>Bold</b>"])
    assert client.person("staff", "last").faces == (kept,)

    page.get_by_label("Search people").fill("member 2")
    expect(page.locator(".person b")).to_have_text(["member 2", *(f"member {n}" for n in range(20, 24))])
    page.get_by_label("Search people").fill("nobody")
    expect(heading(page, "Nobody matches")).to_be_visible()


def test_a_new_gallery_cannot_change_one_that_is_there(page, gallery, client):
    visit(page, "Galleries")
    button(page, "New gallery").click()
    page.get_by_label("Name", exact=True).fill("staff")
    page.get_by_label("Keep face crops").uncheck()
    button(page, "Create").click()
    expect(page.get_by_role("alert")).to_contain_text("already")
    page.get_by_label("Name", exact=True).fill("a&b=c?#%")
    button(page, "Create").click()
    expect(heading(page, "a&b=c?#%")).to_be_visible()
    assert {each.name: each.store_crops for each in client.galleries()} == {"staff": True, "a&b=c?#%": False}
