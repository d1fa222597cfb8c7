"""Chromium's fake camera, playing a file."""

import shutil

import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

from tests.conftest import SHARED, require
from tests.service.console.pictures import STRANGER, write_film
from tests.service.console.steps import (
    PATIENCE_MS,
    add_photo,
    button,
    faces_by_person,
    heading,
    hold_requests,
    region,
    visit,
)

pytestmark = pytest.mark.slow


def track_of(page):
    return page.locator("video").evaluate_handle("(video) => video.srcObject.getTracks()[0]")


def is_off(track):
    return track.evaluate("(track) => track.readyState") == "ended"


def test_a_photo_is_taken_and_the_camera_is_switched_off(page, server, staff, samples, film):
    write_film(film, samples / "s1/1.png")
    page.goto(server.url)
    add_photo(page, "First photo", samples / "s1/3.png")
    button(page, "Use the camera").click()
    expect(button(page, "Take photo")).to_be_focused()
    track = track_of(page)
    page.keyboard.press("Enter")
    expect(heading(page, "Same person")).to_be_visible()
    assert is_off(track)


def test_a_refusal_of_the_camera_is_explained(launch, server, staff):
    with launch("deny") as browser:
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"{server.url}/#identify")
        button(page, "Use the camera").click()
        expect(page.get_by_role("alert")).to_contain_text("Allow it in the site's settings")
        page.keyboard.press("Escape")
        button(page, "Live camera").click()
        expect(region(page, "Live camera").get_by_role("alert")).to_contain_text("Allow it in the site's settings")


def test_the_live_view_names_faces_and_never_queues_frames(page, server, staff, samples, film, tmp_path):
    scene = Image.new("L", (320, 240), 70)
    scene.paste(Image.open(samples / "s1/3.png"), (20, 60))
    scene.save(tmp_path / "scene.png")
    write_film(film, tmp_path / "scene.png")
    page.goto(f"{server.url}/#identify")
    button(page, "Live camera").click()
    label = page.locator(".box-label")
    expect(label).to_have_text("1 · Ada Lovelace")
    mirrored = page.locator(".box").evaluate("(box) => parseFloat(box.style.left)")
    assert mirrored == pytest.approx(100 * (320 - 112) / 320, abs=6)

    arrived = hold_requests(page, "**/identify*")
    held = arrived(1)
    expect(page.get_by_text("Waiting for the server…")).to_be_visible()
    expect(label).to_have_count(0)
    assert [route.request.url.split("?")[1] for route in held] == ["search=quick"]
    held[0].continue_()
    expect(page.locator(".frame img")).to_be_visible()  # A late name is shown on its own frame.
    expect(label).to_have_text("1 · Ada Lovelace")
    arrived(2)[1].abort()
    expect(page.get_by_text("The server did not answer")).to_be_visible()
    with page.expect_response("**/identify*") as answered:
        arrived(3)[2].continue_()
    assert [face["frames"] > 1 for face in answered.value.json()["faces"]] == [True]
    page.unroute("**/identify*")
    expect(label).to_have_text("1 · Ada Lovelace")

    track = track_of(page)
    button(page, "Hold this frame").click()
    expect(button(page, "This is someone else")).to_be_visible()
    assert is_off(track)
    button(page, "Live camera").click()
    expect(button(page, "Hold this frame")).to_be_enabled()
    track = track_of(page)
    visit(page, "Verify")
    expect(heading(page, "Verify")).to_be_visible()
    assert is_off(track)


def test_liveness_is_checked_on_the_cameras_frames(page, server, server_weights, client, weights_dir, film, tmp_path):
    live, attack = (SHARED / "cases/liveness" / name for name in ("live.jpg", "attack-1.jpg"))
    require(live.is_file(), "needs the frames in ../shared/cases")

    def shoot(source, opener):
        write_film(film, source, (480, 640))
        opener.click()
        page.get_by_label("Check that the face is live").check()
        button(page, "Take photo").click()

    page.goto(server.url)
    add_photo(page, "First photo", attack)
    shoot(attack, button(page, "Use the camera"))
    expect(page.get_by_role("alert")).to_contain_text("virtface models pull liveness")
    for file in weights_dir.glob("minifasnet*"):
        shutil.copy(file, server_weights)
    button(page, "Try again").click()
    expect(heading(page, "Not a match")).to_be_visible()
    expect(page.locator(".verdict")).to_contain_text("did not pass the liveness check")
    expect(region(page, "Notes on the second photo")).to_contain_text("Not live")

    scene = ImageOps.pad(ImageOps.exif_transpose(Image.open(live)), (480, 640))
    scene.paste(Image.open(STRANGER).resize((128, 150)), (0, 490))
    scene.save(tmp_path / "two.png")
    add_photo(page, "First photo", live.with_name("attack-2.jpg"))
    page.get_by_role("slider").press("Home")
    shoot(tmp_path / "two.png", region(page, "Second photo").get_by_title("Camera"))
    for face, verdict in (("Face 1", "Not a match"), ("Face 2", "Same person")):
        button(page, face).click()
        expect(heading(page, verdict)).to_be_visible()
    expect(region(page, "Notes on the second photo")).to_contain_text("Live The face seems")

    client.put_gallery("staff")
    page.goto(f"{server.url}/#galleries?gallery=staff")
    page.get_by_role("combobox").fill("ada")
    shoot(attack, button(page, "Camera"))
    expect(page.locator(".remarks")).to_contain_text("a print or a screen")
    assert faces_by_person(client) == {}
    page.get_by_role("combobox").fill("ada")
    shoot(live, button(page, "Camera"))
    expect(page.locator(".person b")).to_have_text("ada")

    visit(page, "Identify")
    button(page, "Live camera").click()
    expect(page.locator(".found")).to_contain_text("Live The face seems to be in front of the camera")
    expect(page.locator(".box-label")).to_have_text("1 · ada")
    button(page, "Photo").click()
    write_film(film, attack, (480, 640))
    button(page, "Live camera").click()
    expect(page.locator(".found")).to_contain_text("Not live")
    button(page, "Hold this frame").click()
    expect(region(page, "Photo").locator(".box-label")).to_have_text("1 · Refused")
    expect(button(page, "Enrol")).to_have_count(0)

    client.put_gallery("staff", require_liveness=True)
    add_photo(page, "Photo", live)
    expect(page.locator(".found")).to_contain_text("a file cannot tell who is at a camera")
