import io
import json
import shutil
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import hepascope as hs

OVERLAYS = {
    "classes": "Tissue classes",
    "occlusion": "Occlusion",
    "attention": "Attention",
    "mask": "Tissue and artefacts",
    "nuclei": "Nuclei",
    "graph": "Cell graph",
}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, viewer):
    """A laptop's screen. A console error, a dialog or a request to any other address fails the test."""
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        page, faults = context.new_page(), []
        page.tolerated = ()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        own = urlsplit(viewer.address).netloc
        page.on("request", lambda request: urlsplit(request.url).netloc != own and faults.append(request.url))
        yield page
        assert [fault for fault in faults if not any(text in fault for text in page.tolerated)] == []


def opened(page, viewer, state="slide=bounded"):
    page.goto(f"{viewer.address}#{state}")
    expect(page.locator("#overlays input").first).to_be_attached()
    settled(page)


def settled(page):
    expect(page.locator(".leaflet-tile").first).to_be_attached()
    expect(page.locator(".leaflet-tile:not(.leaflet-tile-loaded), .leaflet-zoom-anim")).to_have_count(0)


def stage_picture(page):
    """Once it has stopped changing: tiles go on fading in after they have loaded."""
    before, picture = None, b""
    while picture != before:
        settled(page)
        page.wait_for_timeout(250)
        before, picture = picture, page.locator("#stage").screenshot()
    return np.asarray(Image.open(io.BytesIO(picture)).convert("RGB"))


def drag_square(page, left, top, side=110):
    page.mouse.move(left, top)
    page.mouse.down()
    for x, y in ((left + side, top), (left + side, top + side), (left, top + side)):
        page.mouse.move(x, y, steps=2)
    page.mouse.up()


def test_a_slide_opens_zooms_and_shows_each_overlay_and_a_reload_returns_to_it(page, viewer):
    opened(page, viewer, "slide=bounded&at=872,540,-1")  # between whole zooms, the browser's rounding varies
    expect(page.locator(".scale-bar")).to_have_text("100 µm")
    page.get_by_role("button", name="Zoom in").click()
    expect(page.locator(".scale-bar")).to_have_text("50 µm")
    assert page.locator("#overlays label").all_inner_texts() == list(OVERLAYS.values())
    middle = np.s_[150:500, 100:570]
    bare = stage_picture(page)[middle]
    for name, title in OVERLAYS.items():
        page.get_by_label(title).check()
        expect(page.locator(".legend")).to_contain_text(title)
        expect(page.locator(f".leaflet-layer.{name} .leaflet-tile-loaded").first).to_be_attached()
        assert name == "mask" or (stage_picture(page)[middle] != bare).any(), name  # the tissue's edge is off screen
        page.get_by_label(title).uncheck()
    assert (stage_picture(page)[middle] == bare).all()

    page.get_by_label("Tissue classes").check()
    page.get_by_label("Attention").check()
    expect(page.get_by_label("Tissue classes")).not_to_be_checked()
    page.get_by_label("Opacity").fill("0")
    assert (stage_picture(page)[middle] == bare).all()
    page.reload()
    expect(page.get_by_label("Attention")).to_be_checked()
    expect(page.get_by_label("Opacity")).to_have_value("0")
    expect(page.locator(".scale-bar")).to_have_text("50 µm")


def test_on_screen_the_stain_and_an_overlay_lie_within_a_pixel_of_their_source(page, viewer, made):
    left, top, right, bottom = made.hot_box_um
    opened(page, viewer, f"slide=bounded&at={left},{top},0&opacity=1")
    bare = stage_picture(page)
    centre = np.array(bare.shape[1::-1]) / 2

    x, y = (2 * np.array([left, top]) - made.origin_px).tolist()
    source = made.pixels[y : y + 64, x : x + 64]
    found = cv2.minMaxLoc(cv2.matchTemplate(bare, source, cv2.TM_SQDIFF))[2]
    assert np.abs(found - centre).max() <= 1

    page.get_by_label("Occlusion").check()
    deepest_red = (np.abs(stage_picture(page)[:600].astype(int) - (103, 0, 31)) < 3).all(axis=2)
    x, y, *size = cv2.boundingRect(deepest_red.view(np.uint8))
    assert ((x, y), size) == (found, [2 * (right - left), 2 * (bottom - top)])


def test_the_list_sorts_searches_and_shows_names_as_text_and_a_top_tile_is_jumped_to(page, viewer, made):
    opened(page, viewer)
    page.locator("#tops button").first.click()
    page.wait_for_url(lambda url: "at=816.0%2C496.0" in url)

    page.get_by_role("button", name="Worst mistakes").click()
    expect(page.locator("#facts h2")).to_have_text(made.markup)
    expect(page.locator("#slides tr").first.locator("td")).to_have_text([made.markup, "<b>ICC", "HCC 90%", "90%", "0%"])
    settled(page)
    page.get_by_role("button", name="Error").click()
    expect(page.locator("#slides td").first).to_have_text("bounded")
    page.get_by_role("searchbox").fill("icc")
    expect(page.locator("#slides tr")).to_have_count(1)
    assert page.locator("#slides img, #slides b, #facts img").count() == 0


def test_outlines_teach_a_map_and_the_least_certain_tiles_refine_it(page, viewer, study):
    opened(page, viewer, "slide=bounded&tab=teach")
    expect(page.get_by_text("HCC").filter(visible=True)).to_have_count(0)  # teaching is blind to outcomes
    for name, left in (("tumour", 560), ("fibrosis", 760)):
        page.locator("#pens").get_by_text(name).click()
        drag_square(page, left, 340)
    expect(page.locator("#outlines li", has_text="tiles")).to_have_count(2)
    page.get_by_role("button", name="Map tissue from the outlines").click()
    expect(page.locator(".legend .key")).to_contain_text(["tumour", "fibrosis"])

    page.locator("#doubts button").first.click()
    page.locator("#pens").get_by_text("necrosis").click()
    expect(page.locator(".legend .key")).to_contain_text(["tumour", "fibrosis", "necrosis"])
    page.get_by_label("Remove this outline of necrosis").click()
    expect(page.locator(".legend .key")).to_have_count(2)
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".legend .key")).to_have_count(3)

    page.reload()
    expect(page.locator("#outlines li")).to_contain_text(["tumour", "fibrosis", "necrosis1 tile"])
    expect(page.locator(".legend .key")).to_have_count(3)
    assert len(json.loads((study / "outlines/bounded.geojson").read_text())["features"]) == 3


def test_patterns_are_named_from_their_sheets_and_a_reload_keeps_the_names(page, viewer):
    opened(page, viewer, "slide=bounded&tab=teach")
    page.get_by_role("button", name="Open the sheets (0 of 12 named)").click()
    page.get_by_label("The class of pattern 1", exact=True).select_option("steatosis")
    expect(page.locator("#named")).to_have_text("1 of 12 named")
    assert (
        page.locator("#sheets img").first.evaluate("async (image) => (await image.decode(), image.naturalWidth)") > 500
    )
    page.reload()
    page.get_by_role("button", name="Open the sheets (1 of 12 named)").click()
    for menu in page.locator("#sheets select").all()[1:]:
        menu.select_option("normal")
    page.get_by_role("button", name="Map tissue from these names").click()
    expect(page.locator(".legend .key")).to_contain_text(["normal", "steatosis"])


def test_an_outline_drawn_while_the_viewer_is_down_is_saved_when_it_runs_again(page, viewer, study):
    page.tolerated = ("ERR_CONNECTION_REFUSED", "403")
    opened(page, viewer, "slide=bounded&tab=teach")
    page.locator("#pens").get_by_text("normal").click()
    viewer.close()
    drag_square(page, 600, 340)
    expect(page.locator("#notice")).to_contain_text("kept in this browser")
    assert not (study / "outlines").exists()

    with hs.view(study, port=urlsplit(viewer.address).port, wait=False) as again:
        opened(page, again, "slide=bounded&tab=teach")
        expect(page.locator("#outlines li", has_text="tiles")).to_contain_text(["normal"])
        page.goto("about:blank")
    assert (study / "outlines/bounded.geojson").is_file()


def test_a_moved_slide_gets_a_message_and_is_found_in_its_new_folder(page, viewer, study, made):
    listing = study / "sources.json"
    listing.write_text(listing.read_text().replace("slides/bounded.scn", "gone/bounded.scn"))
    page.goto(f"{viewer.address}#slide=bounded")
    expect(page.locator("#problem")).to_contain_text("no longer at")
    page.get_by_label("If it has moved").fill(str(made.root / "slides"))
    page.get_by_role("button", name="Find").click()
    settled(page)
    assert "gone/" not in listing.read_text()
