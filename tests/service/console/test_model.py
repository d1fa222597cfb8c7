import json
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from tests.commands import unknown_words
from tests.service.console.steps import add_photo, heading, visit
from tests.service.live import live_server
from virtface_models.packs.catalog import BUNDLED, load_pack
from virtface_service import Client

pytestmark = pytest.mark.slow


def test_the_fallback_is_announced_with_its_terms_and_real_ways_out(page, server, client):
    model = client.model()
    page.goto(server.url)
    expect(page.locator("#notice")).to_contain_text("non-commercial")
    assert f"`{page.locator('#notice code').inner_text()}`" in model.notice
    page.get_by_role("link", name="Get a better one").click()
    expect(heading(page, model.name)).to_be_visible()
    expect(page.locator(".facts")).to_contain_text(model.licence)
    commands = page.locator(".way code").all_text_contents()
    assert f"`{commands[0]}`" in model.notice
    for made, served in (("--out calibrated", "calibrated"), ("--out run", "run/pack")):
        step = next(n for n, command in enumerate(commands) if command.endswith(made))
        assert commands[step + 1] == f"virtface serve --model {served}"
    assert unknown_words("\n".join(commands)) == []


def test_an_open_page_follows_a_restart_with_another_pack_even_one_without_curves(page, samples, tmp_path):
    load_pack(BUNDLED).copy_to(tmp_path / "pack")
    manifest = tmp_path / "pack/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"calibration": None, "accuracy": {}}))
    with live_server(tmp_path / "data") as server:
        page.goto(server.url)
        expect(page.locator(".curves")).to_be_visible()
        expect(page.locator("#notice")).to_be_visible()
        page.get_by_role("slider").press("End")
        other = httpx.get(f"{server.url}/v1/model").json() | {"notice": None}
        page.route("**/v1/model", lambda route: route.fulfill(json=other), times=1)
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.locator("#notice")).to_be_hidden()
        expect(page.get_by_role("slider")).to_have_attribute("aria-valuetext", "1 in 10,000,000")

    flags = ("--model", tmp_path / "pack", "--port", urlsplit(server.url).port)
    with live_server(tmp_path / "data", *flags) as server, Client(server.url) as client:
        client.put_gallery("staff")
        client.enroll("staff", "first", samples / "s1/1.png")
        add_photo(page, "First photo", [samples / "s1/1.png", samples / "s1/3.png"])
        expect(heading(page, "Same person")).to_be_visible()
        expect(page.get_by_text("no measured error rates")).to_be_visible()
        expect(page.locator(".strictness")).to_contain_text("this was reset")
        expect(page.locator(".curves, #notice .banner")).to_have_count(0)
        page.get_by_role("slider", name="Threshold").press("End")
        expect(heading(page, "Not a match")).to_be_visible()

        visit(page, "Identify")
        add_photo(page, "Photo", samples / "s1/3.png")
        expect(page.locator(".box-label")).to_have_text("1 · first")
        page.get_by_label("Threshold").fill("1")
        page.keyboard.press("Enter")
        expect(page.locator(".box-label")).to_have_text("1 · Unknown")

        visit(page, "Model")
        expect(heading(page, "Not measured")).to_be_visible()
        expect(page.locator(".banner")).to_have_count(0)


def test_a_pack_without_a_miss_curve_is_served_and_claims_no_miss_rate(page, samples, tmp_path):
    pack = load_pack(BUNDLED)
    pack.remeasured(tmp_path / "pack", calibration=pack.calibration.model_copy(update={"misses": None}))
    with live_server(tmp_path / "data", "--model", tmp_path / "pack") as server, Client(server.url) as client:
        client.put_gallery("staff")
        for number in (1, 3):
            client.enroll("staff", "first", samples / f"s1/{number}.png")
        assert httpx.get(f"{server.url}/v1/galleries/staff").json()["expected_miss_rate"] is None
        page.goto(server.url)
        add_photo(page, "First photo", [samples / "s1/1.png", samples / "s2/1.png"])
        expect(page.get_by_text("this low was not measured")).to_be_visible()
        expect(page.locator(".strictness")).to_contain_text("an unknown share of same-person pairs")
        expect(page.locator(".curves .same")).to_have_count(0)
        visit(page, "Model")
        expect(page.get_by_role("cell", name="Not measured")).to_have_count(5)
