"""Locators and constants for browser tests of the dashboard."""

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
PHONE_VIEWPORT = {"width": 360, "height": 740}

expect.set_options(timeout=20_000)


def get_page_url(model):
    return model.url.replace("/models/", "/#")


def get_card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def get_tile(page, title):
    return page.get_by_role("group", name=title)


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def count_pixels(page, title, css_variable):
    """Count the pixels of a card's chart that have the color of `css_variable`."""
    return (
        get_card(page, title)
        .locator("canvas")
        .evaluate(
            """(canvas, variable) => {
            const hex = getComputedStyle(canvas).getPropertyValue(variable).slice(1);
            const expected = new Uint32Array(Uint8Array.from(`${hex}ff`.match(/../g),
                (pair) => parseInt(pair, 16)).buffer)[0];
            const image = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return new Uint32Array(image.data.buffer).filter((pixel) => pixel === expected).length;
        }""",
            css_variable,
        )
    )


def submit_prediction(page):
    """Return the row that the form sends."""
    with page.expect_request("**/predict") as request:
        page.get_by_role("button", name="Predict").click()
    return request.value.post_data_json["rows"][0]


def get_row_cells(card, header):
    """The cells of the card's table rows whose header contains `header`."""
    row_header = card.page.get_by_role("rowheader").filter(has_text=header)
    return card.locator("tr").filter(has=row_header).locator("td")
