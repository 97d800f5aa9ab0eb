"""Tests the HTML export, opened from disk in headless Chromium with software WebGL."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from relnet_jax.structures import Poses

BLUE, ORANGE = 0, 1  # Indices of the objects with these colours.
MARKUP_LABELS = [
    "</script><script>document.title = 'ran'</script>",
    "<img src=x onerror=\"document.title = 'ran'\">",
    "<!--<script>",
    "\"'`\\ &amp; $style ${model}",
    "椅子 🪑 كرسي \u2028",
    "long" * 99,
]


@pytest.fixture(scope="module")
def page(report_missing_program):
    """One tab shared by all tests, because each new tab initialises WebGL again."""
    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if executable is None:
        report_missing_program("Chromium is not on PATH")
    with sync_playwright() as playwright:
        software_webgl = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=executable, args=software_webgl)
        yield browser.new_page(offline=True)


@pytest.fixture
def open_scene(page, tmp_path):
    """Opens a scene's page. The test fails if the page reports an error or requests anything."""
    path, errors, requests = tmp_path / "room.html", [], []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: message.type == "error" and errors.append(message.text),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def export_and_open(scene, width=900, height=560):
        scene.export(path)
        page.set_viewport_size({"width": width, "height": height})
        page.goto(path.as_uri())
        page.wait_for_selector("[data-rendered]")
        return page

    yield export_and_open
    page.goto("about:blank")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def capture_view(page):
    """Returns the viewport's RGB pixels, with the labels and the hint hidden."""
    page.evaluate("new Promise(requestAnimationFrame)")
    frame = page.evaluate("frame.getBoundingClientRect().toJSON()")
    clip = {key: frame[key] for key in ("x", "y", "width", "height")}
    content = page.screenshot(clip=clip, style="#labels, #hint { opacity: 0 }")
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), int)


def find_color_box(color, pixels):
    """Returns the xyxy bounds of the BLUE or ORANGE pixels, as fractions of the image size."""
    blueness = pixels[..., 2] - pixels[..., 0]
    rows, columns = np.nonzero(blueness > 40 if color == BLUE else blueness < -40)
    height, width = blueness.shape
    bounds = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    return np.divide(bounds, [width, height, width, height])


def make_two_cube_scene(make_scene, **overrides):
    """Has no meshes, hence no front arrows. The unary poses are 1 m further left."""
    scene = make_scene([[1, 1, 4.5], [-1, 1, 6.5]])
    unary = Poses(scene.centers - [1, 0, 0], scene.sizes * [2, 1, 1], scene.rotations)
    return make_scene(scene.centers, meshes=[None, None], unary=unary, **overrides)


@pytest.mark.parametrize(("width", "height"), [(960, 720), (640, 900), (1500, 520)])
def test_photo_view_projects_objects_through_intrinsics(make_scene, open_scene, width, height):
    K = np.array([[600.0, 0, 400], [0, 500, 300], [0, 0, 1]])
    photo = np.zeros((height, width, 3), np.uint8)
    photo[:100, :100] = 255, 128, 0
    scene = make_two_cube_scene(make_scene, K=K, photo=photo)
    page = open_scene(scene)
    page.check("[value=photo]")
    box_scale = np.tile([width, height], 2)
    pixels = capture_view(page)
    tolerance = 1.5 * width / pixels.shape[1]
    # The cube spans x and y from 0.5 to 1.5, and z from 4 to 5.
    np.testing.assert_allclose(
        find_color_box(BLUE, pixels) * box_scale, [460, 350, 625, 487.5], atol=tolerance
    )
    page.check("[value=unary]")
    unary_box = find_color_box(BLUE, capture_view(page)) * box_scale
    np.testing.assert_allclose(unary_box, [250, 350, 550, 487.5], atol=tolerance)
    page.fill("[type=range]", "0")
    np.testing.assert_allclose(
        find_color_box(ORANGE, capture_view(page)) * box_scale, [0, 0, 100, 100], atol=tolerance
    )


def test_top_view_maps_depth_up_and_x_right(make_scene, open_scene):
    page = open_scene(make_two_cube_scene(make_scene))
    page.check("[value=above]")
    pixels = capture_view(page)
    box_scale = np.tile(pixels.shape[1::-1], 2)
    near, far = find_color_box(BLUE, pixels) * box_scale, find_color_box(ORANGE, pixels) * box_scale
    np.testing.assert_allclose((near - far) / (near[2] - near[0]), 2, atol=0.1)


def test_click_selects_and_drag_only_rotates(make_scene, open_scene):
    page = open_scene(make_two_cube_scene(make_scene, labels=["sofa", "desk"]))
    selected = page.locator("[aria-pressed=true] .label")
    for view in "photo", "above", "orbit":
        page.check(f"[value={view}]")
        box = find_color_box(ORANGE, capture_view(page))
        frame = page.locator("#frame").bounding_box()
        x = frame["x"] + frame["width"] * box[[0, 2]].mean()
        y = frame["y"] + frame["height"] * box[[1, 3]].mean()
        page.mouse.click(x, y)
        assert selected.all_text_contents() == ["desk"], view
        page.keyboard.press("Escape")
        assert selected.count() == 0
    page.click("li button >> nth=0")
    before = capture_view(page)
    page.mouse.move(20, 100)
    page.mouse.down()
    page.mouse.move(120, 100)
    page.mouse.up()
    assert selected.all_text_contents() == ["sofa"]
    assert (
        np.abs(find_color_box(BLUE, capture_view(page)) - find_color_box(BLUE, before)).max() > 0.02
    )


def test_center_interval_is_listed_and_rendered(make_scene, open_scene):
    photo = np.full((720, 960, 3), 255, np.uint8)
    stds = np.array([[1, 0.5, 0.01]])
    page = open_scene(
        make_scene([[0, 0, 4]], center_stds=stds, photo=photo, scores=np.array([0.875]))
    )
    page.check("[value=photo]")
    page.fill("[type=range]", "1")
    page.click("li button")
    text = page.inner_text("li")
    for expected in "0.88", "1.00 m", "4.00 m away", "x ±1.64, y ±0.82, z ±0.02 m", "3.98 to 4.02":
        assert expected in text
    pixels = capture_view(page)
    rows, columns = np.nonzero(pixels.max(axis=2) < 90)
    extent_px = np.array([np.ptp(columns), np.ptp(rows)]) * 960 / pixels.shape[1]
    np.testing.assert_allclose(extent_px, 2 * 1.645 * stds[0, :2] * 600 / 4, atol=7)


def test_labels_are_escaped_and_fit_a_narrow_window(make_scene, open_scene):
    labels = (MARKUP_LABELS * 27)[:160]
    centers = np.random.default_rng(0).uniform([-8, 1, 3], [8, 1, 20], (160, 3))
    page = open_scene(make_scene(centers, labels=labels), width=340)
    page.click("li button >> nth=155")
    assert page.locator(".label").all_text_contents() == labels
    assert page.locator("#labels > *").all_text_contents() == labels
    assert page.title() != "ran" and page.locator("img").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert page.evaluate("objects.scrollWidth") == 340
    assert page.is_hidden("#poses") and "90%" not in page.inner_text("aside")


def test_empty_scene_shows_photo(make_scene, open_scene):
    page = open_scene(make_scene([], photo=np.full((720, 960, 3), 100, np.uint8)))
    page.check("[value=photo]")
    np.testing.assert_allclose(capture_view(page)[2:-2, 2:-2], 100, atol=2)
    assert page.inner_text("h1") == "No objects"
    assert page.is_hidden("#poses") and page.is_hidden("#opacity")
