"""What a user does in the console, by the names that they see."""

import base64

from playwright.sync_api import expect


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def heading(place, name):
    return place.get_by_role("heading", name=name, exact=True)


def visit(page, view):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=view).click()


def choose(page, opener, files):
    with page.expect_file_chooser() as chooser:
        opener.click()
    chooser.value.set_files(files)


def add_photo(page, slot, file):
    opener = button(region(page, slot), "Choose a photo").or_(button(region(page, slot), "Replace"))
    choose(page, opener, file)


def hand_over(target, event, file):
    """Drop or paste a file."""
    target.evaluate(
        """(target, [type, name, letters]) => {
            const data = new DataTransfer();
            data.items.add(new File([Uint8Array.from(atob(letters), (c) => c.charCodeAt(0))], name));
            const Kind = type === "drop" ? DragEvent : ClipboardEvent;
            target.dispatchEvent(new Kind(type, { dataTransfer: data, clipboardData: data, bubbles: true }));
        }""",
        [event, file.name, base64.b64encode(file.read_bytes()).decode()],
    )


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def confirm_deletion(page):
    button(page.get_by_role("dialog", name="Delete"), "Delete").click()


def curl_line(page, action):
    line = page.locator("#curl .command").filter(has=page.get_by_text(action, exact=True)).locator("code")
    expect(line).to_be_visible()
    return line.text_content()


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
