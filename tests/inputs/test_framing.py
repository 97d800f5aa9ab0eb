import io

import numpy as np
import pytest
from PIL import Image

from relnet_jax.inference.content_view import crop_boxes, crop_to_content, uncrop_fields
from relnet_jax.inputs import read_photo, resolve_intrinsics

# Smooth structure, like a room's, with fine texture.
_RNG = np.random.default_rng(0)
_STRUCTURE = Image.fromarray(_RNG.integers(50, 200, (6, 8, 3), np.uint8)).resize((320, 240))
ROOM = (np.asarray(_STRUCTURE) + _RNG.integers(-20, 20, (240, 320, 3))).astype(np.uint8)


def add_bars(pixels, left=0, top=0, right=0, bottom=0, level=0):
    return np.pad(pixels, [(top, bottom), (left, right), (0, 0)], constant_values=level)


def compress(pixels, quality):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return Image.open(file)


@pytest.mark.parametrize(("level", "quality"), [(0, 95), (0, 30), (16, 75)])
@pytest.mark.parametrize("bars", [(53, 0, 53, 0), (0, 37, 0, 38), (21, 13, 21, 13)])
def test_black_bars_do_not_change_the_assumed_camera(bars, level, quality):
    left, top, _, _ = bars
    photo = read_photo(compress(add_bars(ROOM, *bars, level), quality))
    assert photo.content_xyxy == (left, top, left + 320, top + 240)
    expected = [[277.13, 0, left + 160], [0, 277.13, top + 120], [0, 0, 1]]
    np.testing.assert_allclose(resolve_intrinsics(photo)[0], expected, atol=0.01)


def test_padding_on_one_side_is_a_bar():
    assert read_photo(add_bars(ROOM, bottom=80)).content_xyxy == (0, 0, 320, 240)


def test_a_dark_room_keeps_its_bars_only():
    assert read_photo(add_bars(ROOM // 10, 50, 0, 50)).content_xyxy == (50, 0, 370, 240)


def make_lit_region(rows, columns, background_gain):
    pixels = ROOM * background_gain
    pixels[rows, columns] = ROOM[rows, columns]
    return pixels


@pytest.mark.parametrize(
    "pixels",
    [
        pytest.param(ROOM * 0, id="black"),
        pytest.param(ROOM * 0.05, id="underexposed"),
        pytest.param(ROOM * np.hanning(320)[:, None] ** 4, id="vignette"),
        pytest.param(make_lit_region(slice(80, 160), slice(100, 220), 0), id="window at night"),
        pytest.param(make_lit_region(slice(None), slice(60, 260), 0.1), id="dark doorway"),
    ],
)
def test_dark_rooms_have_no_bars(pixels):
    assert read_photo(pixels.astype(np.uint8)).content_xyxy == (0, 0, 320, 240)


def test_real_photos_have_no_bars(real_data):
    paths = sorted(real_data.glob("listing_photos/*.jpg"))
    photos = [read_photo(path) for path in paths]
    assert paths and all(photo.content_xyxy == (0, 0, *photo.size) for photo in photos)


def test_intrinsics_for_the_content_are_moved_past_the_bars():
    K = [[520, 0, 320], [0, 520, 240], [0, 0, 1]]
    actual, _ = resolve_intrinsics(read_photo(add_bars(ROOM, 50, 0, 50)), K, K_size=(640, 480))
    np.testing.assert_allclose(actual, [[260, 0, 210], [0, 260, 120], [0, 0, 1]])


def test_the_network_sees_the_content_and_outputs_cover_the_photo():
    photo = read_photo(add_bars(ROOM, 40, 0, 40).repeat(2, 0).repeat(2, 1), 400 * 240)
    content, K = crop_to_content(photo, np.array([[500.0, 0, 400], [0, 500, 240], [0, 0, 1]]))
    np.testing.assert_array_equal(content.pixels, ROOM)
    assert content.size == (640, 480) and K[:2, 2].tolist() == [320, 240]
    boxes = crop_boxes(photo, np.float32([[90, 5, 790, 50], [0, 0, 30, 40]]))
    assert boxes.tolist() == [[10, 5, 640, 50], [0, 0, 1, 40]]

    depth = np.tile(np.arange(1.0, 9), (6, 1))
    fields = uncrop_fields(photo, {"boxes": boxes, "depth": depth, "normals": np.ones((6, 8, 3))})
    assert fields["boxes"][0].tolist() == [90, 5, 720, 50]
    assert fields["depth"][0].tolist() == [1, 1, 2, 3, 4, 5, 6, 7, 8, 8]
    assert fields["normals"].shape == (6, 10, 3)


def test_a_2_to_1_photo_is_a_panorama_only_if_it_wraps_around():
    assert not read_photo(ROOM[:160]).lens.is_panoramic
    structure = np.asarray(_STRUCTURE)
    assert read_photo(np.hstack([structure[:, :240], structure[:, 239::-1]])).lens.is_panoramic
