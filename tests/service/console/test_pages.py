import httpx
import pytest
from playwright.sync_api import expect

from tests.service.console.steps import button


@pytest.mark.parametrize("path", ["/", "/docs", "/assets/index.html", "/assets/icon.svg"])
def test_every_page_forbids_inline_code_other_hosts_and_framing(server, path):
    response = httpx.get(server.url + path).raise_for_status()
    policy = {name: rest for name, *rest in map(str.split, response.headers["content-security-policy"].split(";"))}
    assert policy["default-src"] == policy["frame-ancestors"] == ["'none'"]
    assert {word for words in policy.values() for word in words} <= {"'none'", "'self'", "blob:", "data:", "'script'"}


@pytest.mark.parametrize(
    ("route", "photos"),
    [("/v1/verify", ["s1/1.png", "s1/3.png"]), ("/v1/embeddings", ["s1/1.png"])],
    ids=["two", "list"],
)
def test_an_upload_works_from_the_api_reference(page, server, samples, route, photos):
    page.goto(f"{server.url}/docs")
    operation = page.locator(".opblock").filter(has=page.locator(f'[data-path="{route}"]'))
    operation.locator(".opblock-summary-control").click()
    for n, photo in enumerate(photos):
        operation.locator("input[type=file]").nth(n).set_input_files(samples / photo)
    # Swagger UI takes up a changed field after a pause of its own.
    page.wait_for_timeout(400)
    button(operation, "Execute").click()
    expect(operation.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
    expect(operation.locator(".live-responses-table")).to_contain_text("landmarks")
