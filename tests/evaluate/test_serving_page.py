from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from arca.evaluate import Grounder
from arca.evaluate.prediction.results import Detection, Grounding
from matches import PHRASES, match_by_length
from project import noise_photo
from serving import saved, saved_on_its_side, serving

MARKUP = '</script><img src="missing.png" onerror="document.title=1"> {{ 7 * 7 }} zebra'
DROP = """([bytes, name]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.querySelector("#stage").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def client(photo_run):
    with serving(photo_run[1], max_megabytes=1) as client:
        yield client


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def page(tab, client):
    """Any error in a script, and any request that is not for the server, fails the test."""
    troubles, own = [], (client.url, f"blob:{client.url}", "data:")
    tab.route(lambda url: not url.startswith(own), lambda route: (troubles.append(route.request.url), route.abort()))
    tab.on("pageerror", lambda error: troubles.append(error))
    tab.on("console", lambda message: "Failed to load resource" in message.text or troubles.append(message.text))
    tab.goto(client.url)
    yield tab
    tab.unroute_all()
    assert not troubles


def as_file(content):
    return {"name": "photo", "mimeType": "application/octet-stream", "buffer": content}


def drawn_boxes(page, photo_width):
    """Measure where the boxes lie over the picture, in the photo's pixels."""
    picture, names = page.locator("img").bounding_box(), ("x", "y", "width", "height")
    boxes = [[each.bounding_box()[name] for name in names] for each in page.locator(".box").all()]
    return (np.array(boxes) - [picture["x"], picture["y"], 0, 0]) * photo_width / picture["width"]


def test_by_keyboard_from_a_turned_photo_to_its_boxes(page, client, monkeypatch):
    match_by_length(monkeypatch)
    upright = noise_photo(3, (1800, 1200))
    photo = saved_on_its_side(upright, "WEBP")
    with page.expect_file_chooser() as chooser:
        page.reload()  # by which time the browser has begun to intercept the dialogue
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
    chooser.value.set_files(as_file(photo))
    expect(page.locator("#status")).to_have_text("Type what to find.")
    for phrase in PHRASES:
        page.keyboard.insert_text(phrase)
        page.keyboard.press("Shift+Enter")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_have_text(["2 matches", "Not found", "1 match"])
    assert page.locator(".caption").all_text_contents() == ["left dog90%", "left dog60%", "cup90%"]

    expected = [match["bbox"] for found in client.predict(photo, *PHRASES).json() for match in found["matches"]]
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 720})
        assert drawn_boxes(page, 1800) == pytest.approx(np.array(expected), abs=1)
        assert page.evaluate("document.documentElement.scrollWidth") == width
    shown = Image.open(BytesIO(page.locator("img").screenshot(style="#boxes { display: none }"))).convert("RGB")
    assert shown.width / shown.height == pytest.approx(1.5, abs=0.02)
    centres = [np.asarray(each.resize((6, 4), Image.Resampling.NEAREST), int) for each in (shown, upright)]
    assert np.abs(centres[0] - centres[1]).max() < 16


def test_a_dropped_photo_gets_its_mask_and_text_stays_text(page, monkeypatch):
    mask = np.asarray(noise_photo(0, (96, 64)))[..., 0] > 100
    mask[:, 40:60] = True  # so that one run spans many columns
    match = Detection((0, 0, 96, 64), 0.5, MARKUP, mask=mask)
    found = Grounding(match.bbox, 0.5, None, MARKUP, (0, 1), (match,), None, None, (), unknown_words=(MARKUP,))
    monkeypatch.setattr(Grounder, "answer", lambda *_: [found])
    page.fill("#phrases", MARKUP)
    page.evaluate(DROP, [list(saved(noise_photo(0))), MARKUP])
    expect(page.locator("bdi, #file-name")).to_have_text(3 * [MARKUP])
    expect(page.locator("#answers")).to_contain_text("cannot tell whether anything fits")
    assert (page.title(), page.locator("img").count()) == ("arca: run", 1)
    centres = (np.indices(mask.shape).reshape(2, -1).T + 0.5).tolist()
    is_in_fill = "(path, text) => JSON.parse(text).map(([y, x]) => +path.isPointInFill(new DOMPoint(x, y))).join('')"
    assert list(map(int, page.locator(".mask path").evaluate(is_in_fill, str(centres)))) == mask.ravel().tolist()


def test_errors_are_shown_and_then_cleared(page):
    error = page.get_by_role("alert")
    page.fill("#phrases", "<?>")
    page.click("#find")
    expect(error).to_have_text("Choose a photo first.")
    for photo, message in [
        (b"no photo", "The photo cannot be read"),
        (bytes(1_100_000), "The upload is over 1 MB"),
        (saved(noise_photo(0)), "The phrase '<?>' has no word in it."),
    ]:
        page.set_input_files("#photo", as_file(photo))
        expect(error).to_contain_text(message)
    page.fill("#phrases", "dog")
    page.route("**/predict", lambda route: route.abort(), times=1)
    page.click("#find")
    expect(error).to_contain_text("did not reach the server")
    page.click("#find")
    expect(page.locator("#answers bdi")).to_have_text("dog")
    expect(error).to_be_hidden()


def test_the_docs_need_no_internet_and_send_a_request(page):
    page.get_by_role("link", name="API").click()
    page.get_by_text("/predict").first.click()
    page.get_by_text("Try it out").click()
    page.set_input_files("input[type=file]", as_file(saved(noise_photo(0))))
    page.get_by_text("Add string item").click()
    with page.expect_response("**/predict") as reply:
        page.get_by_text("Execute").click()
    assert [each["text"] for each in reply.value.json()] == 2 * ["the dog on the left"]
