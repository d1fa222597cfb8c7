import io
import json
import re
import shutil
import subprocess

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageFilter
from playwright.sync_api import expect

from tests.conftest import SHARED, files_of, require
from tests.service.console.pictures import STRANGER, darkened, fill, wall
from tests.service.console.steps import (
    PHONE,
    add_photo,
    button,
    curl_line,
    drop,
    heading,
    paste,
    region,
    speaks_plainly,
)
from tests.service.live import wait_until
from virtface_models.packs.curves import Calibration

pytestmark = pytest.mark.slow


@pytest.fixture
def verify(page, server):
    page.goto(server.url)
    expect(heading(page, "Add two photos")).to_be_visible()


def test_photos_arrive_by_drop_and_paste_and_the_verdict_comes_in_sight_without_a_jump(
    page, verify, client, samples, tmp_path
):
    def places():
        parts = page.locator(".photo, .verdict, .scale").all()
        return [part.bounding_box() for part in parts]

    before = places()
    drop(region(page, "Second photo"), STRANGER)
    expect(heading(page, "Add one more photo")).to_be_visible()
    paste(page, darkened(samples / "s1/1.png", tmp_path / "dark.png", 7))
    expect(heading(page, "Not a match")).to_be_visible()
    expect(page.get_by_alt_text("The second face, aligned")).to_have_js_property("naturalWidth", 112)
    expect(region(page, "Notes on the first photo")).to_contain_text("Dark The face is too dark")
    expect(page.locator(".verdict")).to_be_in_viewport(ratio=1)
    assert places() == before

    region(page, "Second photo").get_by_title("Remove").click()
    expect(page.locator(".notes")).to_have_text("")

    blurred = [tmp_path / f"blurred-{n}.png" for n in (1, 2)]
    for n, path in enumerate(blurred, 1):
        Image.open(samples / f"s{n}/1.png").filter(ImageFilter.GaussianBlur(3)).save(path)
    drop(region(page, "First photo"), *blurred)
    expect(page.locator(".verdict")).to_contain_text("The threshold was raised, because both photos are poor")
    expect(page.locator(".pair-notes")).to_contain_text("Threshold raised Both photos are poor")
    expect(region(page, "Notes on the second photo")).to_contain_text("Blurred")
    raised = f"Raised threshold {client.verify(*blurred).threshold:.3f}"
    expect(page.locator(".marker.threshold")).to_have_text(raised)
    page.get_by_role("slider").dispatch_event("input")
    expect(page.locator(".marker.threshold")).to_have_text(raised)
    assert places() == before
    assert speaks_plainly(page)


def test_two_infants_are_told_why_their_threshold_is_higher(page, verify, client, tmp_path):
    files, infants = files_of("strangers.tar.gz"), [tmp_path / "0018.webp", tmp_path / "0091.webp"]
    for path in infants:
        path.write_bytes(files[f"strangers/fairface/{path.name}"])
    add_photo(page, "First photo", infants)
    expect(page.locator(".verdict")).to_contain_text("raised, because this model tells such faces apart badly")
    expect(page.locator(".pair-notes")).to_contain_text("Threshold raised This model tells faces like these two")
    expect(page.locator(".marker.threshold")).to_have_text(f"Raised threshold {client.verify(*infants).threshold:.3f}")


def test_any_face_of_a_group_can_be_chosen(page, verify, samples, group, tmp_path):
    add_photo(page, "First photo", [group, samples / "s1/3.png"])
    notes = region(page, "Notes on the first photo")
    expect(notes).to_contain_text("This photo has 3 faces")
    for face, verdict in ((1, "Same person"), (2, "Not a match"), (1, "Same person"), (3, "Not a match")):
        button(notes, f"Face {face}").press("Enter")
        expect(button(notes, f"Face {face}")).to_have_attribute("aria-pressed", "true")
        expect(button(notes, f"Face {face}")).to_be_focused()
        expect(heading(page, verdict)).to_be_visible()
    region(page, "First photo").locator(".box.spare").first.click()
    expect(heading(page, "Same person")).to_be_visible()
    assert speaks_plainly(page)
    folder = fill(tmp_path, {"group.png": group, "3.png": samples / "s1/3.png"})
    done = subprocess.run(curl_line(page, "Verify"), shell=True, cwd=folder, capture_output=True)
    assert (json.loads(done.stdout)["match"], json.loads(done.stdout)["face_a"]["faces_seen"]) == (True, 3)


def test_boxes_sit_on_the_face_of_a_turned_photo_and_of_a_heic_one(page, verify, client, tmp_path):
    upright = Image.new("RGB", (1600, 900), "#567")
    upright.paste(Image.open(STRANGER), (1050, 40))
    upright.save(tmp_path / "upright.jpg")
    turn = Image.Exif()
    turn[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.jpg", exif=turn)
    pillow_heif.from_pillow(upright).save(tmp_path / "phone.heic", enc_params={"preset": "ultrafast"})
    box = client.faces(tmp_path / "upright.jpg")[0].box
    face = upright.crop((box.x, box.y, box.x + box.width, box.y + box.height))

    add_photo(page, "First photo", [tmp_path / "turned.jpg", tmp_path / "phone.heic"])
    expect(heading(page, "Same person")).to_be_visible()
    for slot in ("First photo", "Second photo"):
        drawn = region(page, slot).locator(".box")
        photo, found = region(page, slot).locator(".frame img").bounding_box(), drawn.bounding_box()
        scale = upright.width / photo["width"]
        left, top = scale * (found["x"] - photo["x"]), scale * (found["y"] - photo["y"])
        seen = (left, top, scale * found["width"], scale * found["height"])
        assert seen == pytest.approx((box.x, box.y, box.width, box.height), abs=0.08 * box.width)
        pixels = [image.convert("L").resize((12, 12)) for image in (face, Image.open(io.BytesIO(drawn.screenshot())))]
        assert np.corrcoef(*(np.ravel(image) for image in pixels))[0, 1] > 0.7


def test_the_slider_shows_the_servers_thresholds_and_works_by_keyboard(page, verify, client, samples):
    calibration = Calibration(**client.model().calibration)
    slider = page.get_by_role("slider", name="Strictness")
    expect(page.locator(".strictness")).to_contain_text(re.compile("strangers match, and .* are turned away"))
    slider.press("Home")
    for exponent in range(1, 8):
        threshold = calibration.threshold_for(10.0**-exponent)
        expect(page.locator(".marker.threshold")).to_have_text(f"Threshold {threshold:.3f}")
        expect(slider).to_have_attribute("aria-valuetext", f"1 in {10**exponent:,}")
        slider.press("ArrowRight")

    pair = (samples / "s1/1.png", samples / "s1/3.png")
    with page.expect_file_chooser() as chooser:
        button(region(page, "First photo"), "Choose a photo").press("Enter")
    chooser.value.set_files(pair)
    expect(page.locator(".marker.pair")).to_have_text(f"This pair {client.verify(*pair).similarity:.3f}")
    expect(button(region(page, "First photo"), "Replace")).to_be_focused()
    slider.press("Home")
    expect(page.locator(".verdict")).to_contain_text(f"the threshold of {calibration.threshold_for(0.1):.3f}")
    assert "fmr=0.1" in curl_line(page, "Verify")


def test_the_copied_curl_line_runs_whatever_the_files_are_called(page, verify, samples, tmp_path):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    names = ('it\'s a "photo"; $(echo x), `b` \\.png', "-")
    add_photo(page, "First photo", [shutil.copy(samples / "s1/1.png", tmp_path / name) for name in names])
    expect(heading(page, "Same person")).to_be_visible()
    button(page, "Copy").click()
    line = wait_until(lambda: page.evaluate("navigator.clipboard.readText()"))
    done = subprocess.run(line, shell=True, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
    assert json.loads(done.stdout)["match"] is True

    namesakes = {"FIRST_FOLDER/1.png": samples / "s1/1.png", "SECOND_FOLDER/1.png": STRANGER}
    add_photo(page, "First photo", [fill(tmp_path, namesakes) / path for path in namesakes])
    expect(heading(page, "Not a match")).to_be_visible()
    done = subprocess.run(curl_line(page, "Verify"), shell=True, cwd=tmp_path, capture_output=True)
    assert json.loads(done.stdout)["match"] is False


def test_a_failure_is_shown_beside_its_cause(page, verify, samples, tmp_path):
    (tmp_path / "letter.jpg").write_text("Dear reader, this is no photo. " * 20)
    add_photo(page, "First photo", tmp_path / "letter.jpg")
    expect(region(page, "First photo").get_by_role("alert")).to_contain_text("JPEG, PNG")
    for window in (PHONE, {"width": 1000, "height": 650}):
        page.set_viewport_size(window)
        expect(page.get_by_text("JPEG, PNG")).to_be_visible()
    (tmp_path / "huge.jpg").write_bytes(bytes(33 << 20))
    add_photo(page, "First photo", tmp_path / "huge.jpg")
    expect(page.get_by_role("alert")).to_contain_text("The file is over the limit of 32 MiB")

    add_photo(page, "First photo", [samples / "s1/1.png", wall(tmp_path / "wall.png")])
    expect(region(page, "Notes on the second photo").get_by_role("alert")).to_have_text(re.compile("^No face"))
    expect(page.get_by_role("alert")).to_have_count(1)

    page.route("**/v1/verify*", lambda route: route.abort(), times=1)
    add_photo(page, "Second photo", samples / "s1/3.png")
    button(page, "Try again").click()
    expect(heading(page, "Same person")).to_be_visible()


def test_two_dogs_are_not_said_to_fall_short_of_a_threshold(page, verify):
    dogs = sorted((SHARED / "cases/strangers").glob("dog-*"))
    require(dogs, "needs the photos in ../shared/cases")
    add_photo(page, "First photo", dogs)
    expect(page.locator(".verdict")).to_contain_text("may not show a human face, so the similarity does not count")
    expect(page.locator(".marker")).to_have_count(0)


def test_a_verdict_never_outlives_its_photos(page, verify, samples):
    add_photo(page, "First photo", [samples / "s1/1.png", samples / "s1/3.png"])
    expect(heading(page, "Same person")).to_be_visible()
    page.route("**/v1/verify*", lambda route: None)
    add_photo(page, "Second photo", STRANGER)
    expect(page.get_by_text("Comparing…")).to_be_visible()
    expect(page.locator(".box, .marker.pair")).to_have_count(0)
    button(region(page, "Second photo"), "Remove").click()
    expect(heading(page, "Add one more photo")).to_be_visible()
