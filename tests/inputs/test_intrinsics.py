from pathlib import Path

import numpy as np
import pytest

from relnet_jax.errors import InputError
from relnet_jax.inputs import Photo, read_intrinsics, read_photo, resolve_intrinsics
from relnet_jax.inputs.exif import Lens

CASES = Path(__file__).parents[1] / "cases"
K = np.array([[500, 0, 320.5], [0, 510, 240], [0, 0, 1]])


def make_photo(width=640, height=480, exif_focal_px=None):
    return Photo(
        np.zeros((1, 1, 3), np.uint8), (width, height), Lens(exif_focal_px), (0, 0, width, height)
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("K.txt", "500.   0.  320.5\n0.  510. 240. \n0. 0. 1. \n"),
        ("K.csv", "\ufeff500,0,320.5\r\n0,510,240\r\n\r\n0,0,1\r\n"),
        ("K.csv", "# Calibrated 2 May\n5e2;0;320.5;0;510;240;0;0;1"),
        ("K.txt", str(K)),
        ("K.txt", "500\uff0c0\uff0c\uff13\uff12\uff10\uff0e\uff15 0 510 240 0 0 1"),
        ("K.txt", "[500, 0, 320.5; 0, 510, 240; 0, 0, 1]"),
        ("K.csv", "500,000;0,000;320,500\n0,000;510,000;240,000\n0,000;0,000;1,000"),
        ("K.csv", "500\t0\t320,5\n0\t510\t240\n0\t0\t1"),
        ("K.json", str(K.tolist())),
        ("K.json", f'{{"K": {K.ravel().tolist()}}}'),
        ("K.JSON", '{"fx": 500, "fy": 510, "cx": 320.5, "cy": 240}'),
    ],
)
def test_supported_formats_give_the_same_matrix(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(read_intrinsics(tmp_path / name).K, K)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_windows_encodings_are_read(tmp_path, encoding):
    (tmp_path / "K.txt").write_text(f"# Caméra, 65°\n{K}", encoding=encoding)
    np.testing.assert_array_equal(read_intrinsics(tmp_path / "K.txt").K, K)


@pytest.mark.parametrize("name", ["K.txt", "K.json"])
def test_oversized_file_is_rejected(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(11 * 10**6)
    with pytest.raises(InputError, match="the limit is 10 MB"):
        read_intrinsics(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("K.txt", b"", "found 0 numbers"),
        ("K.txt", b"500,0,320,5,0,510,240,0,0,1", "decimal mark"),
        (
            "K.txt",
            b"1,500 0 960 0 1,500 540 0 0 1",
            "line 1: '1,500' may have a thousands separator",
        ),
        ("K.txt", b"1.500,5;0;960;0;1.500,5;540;0;0;1", "'1.500,5' may have a thousands separator"),
        ("K.txt", b"500 0 320\n0 fy 240\n0 0 1", "line 2: 'fy'"),
        ("K.txt", b"500 0 0 0 510 0 320 240 1", "transposed"),
        ("K.txt", b"500 0 320 0 nan 240 0 0 1", "finite"),
        ("K.txt", b"-500 0 320 0 510 240 0 0 1", "positive"),
        ("K.txt", b"500 0 320 0 510 240 0 0 2", "expected the matrix"),
        ("K.json", b'{"focal": 500}', '"K"'),
        ("K.json", b"[[500, 0], [0]]", "expected the matrix"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_intrinsics(tmp_path / name)


@pytest.mark.parametrize(
    ("input_photo", "options", "expected", "source"),
    [
        (make_photo(exif_focal_px=700), {"K": K.tolist()}, (500, 510, 320.5, 240), "given"),
        (make_photo(exif_focal_px=700), {"focal_px": 600}, (600, 600, 320, 240), "given"),
        (make_photo(exif_focal_px=700), {}, (700, 700, 320, 240), "exif"),
        (make_photo(exif_focal_px=1e6), {}, (554.256, 554.256, 320, 240), "assumed"),
        (make_photo(480, 640), {}, (554.256, 554.256, 240, 320), "assumed"),
    ],
)
def test_precedence_is_provided_then_exif_then_assumed(input_photo, options, expected, source):
    fx, fy, cx, cy = expected
    actual, actual_source = resolve_intrinsics(input_photo, **options)
    np.testing.assert_allclose(actual, [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], atol=1e-3)
    assert actual_source == source


@pytest.mark.parametrize(
    ("input_photo", "options", "cause"),
    [
        (make_photo(), {"focal_px": 26}, "in pixels, between 86 and 7329"),
        (make_photo(), {"focal_px": 0}, "positive"),
        (make_photo(), {"focal_px": np.inf}, "finite"),
        (make_photo(), {"focal_px": 500, "K": K}, "not both"),
        (make_photo(), {"K": K.T}, "transposed"),
        (make_photo(1280, 960), {"K": K}, "principal point"),
        (make_photo(320, 240), {"K": K}, "principal point"),
        (make_photo(730, 530), {"K": K}, "641x480 photo, .* another size; set `K_size`"),
        (make_photo(640, 360), {"K": K}, "another size"),
        (make_photo(), {"K": [[500, 0, 320], [0, 500, 24], [0, 0, 1]]}, "far from the centre"),
        (make_photo(), {"K": [[500, 0, 0.5], [0, 500, 0.5], [0, 0, 1]]}, "normalised"),
        (make_photo(), {"K": [[500, 320, 320], [0, 500, 240], [0, 0, 1]]}, "skew"),
        (make_photo(480, 640), {"K": K, "K_size": (640, 480)}, "the other orientation"),
        (make_photo(640, 360), {"K": K, "K_size": (640, 480)}, "not a resize"),
        (make_photo(), {"K": K, "K_size": (640, 0)}, "K_size: width and height"),
        (make_photo(), {"K_size": (640, 480)}, "set one of them"),
    ],
)
def test_implausible_intrinsics_are_rejected(input_photo, options, cause):
    with pytest.raises(InputError, match=cause):
        resolve_intrinsics(input_photo, **options)


@pytest.mark.parametrize(
    ("photo_name", "intrinsics_name", "cause"),
    [
        ("portrait.jpg", "K_landscape.txt", "the other orientation"),
        ("landscape.jpg", "K_800x600.txt", "800x600 photo, .* another size"),
        ("landscape.jpg", "K_fy_typo.txt", "is 10 times fx"),
    ],
)
def test_another_photos_camera_is_rejected(photo_name, intrinsics_name, cause):
    photo = read_photo(CASES / "cameras" / photo_name)
    with pytest.raises(InputError, match=cause):
        resolve_intrinsics(photo, read_intrinsics(CASES / "cameras" / intrinsics_name).K)


@pytest.mark.parametrize(
    ("size", "K_size", "fy", "cx", "cy"),
    [
        pytest.param((640, 480), None, 519, 325.6, 253.7, id="NYU Depth V2"),
        pytest.param((640, 480), None, 520, 355, 238, id="off-centre webcam"),
        pytest.param((640, 640), None, 693, 320, 320, id="stretched to a square"),
        pytest.param((640, 300), None, 520, 320, 60, id="rows 180 to 480"),
        pytest.param((540, 480), None, 520, 220, 240, id="columns 100 to 640"),
        pytest.param((400, 300), (400, 300), 520, 320, 240, id="top left corner"),
        pytest.param((240, 180), (240, 180), 520, -80, -60, id="bottom right corner"),
    ],
)
def test_exact_intrinsics_are_kept(size, K_size, fy, cx, cy):
    expected = [[520, 0, cx], [0, fy, cy], [0, 0, 1]]
    assert resolve_intrinsics(make_photo(*size), expected, K_size=K_size)[0].tolist() == expected


@pytest.mark.parametrize(
    "options", [{"K": [[650, 0, 400], [0, 650, 300], [0, 0, 1]]}, {"focal_px": 650}]
)
def test_intrinsics_are_rescaled_from_the_stated_size(options):
    actual, _ = resolve_intrinsics(make_photo(), K_size=(800, 600), **options)
    np.testing.assert_allclose(actual, [[520, 0, 320], [0, 520, 240], [0, 0, 1]])


@pytest.mark.parametrize(
    ("fields", "size"),
    [
        ('"width": 640, "height": 480', (640, 480)),
        ('"Image_Width": "640", "Image_Height": 480.0', (640, 480)),
        ('"resolution": [640, 480]', (640, 480)),
        ('"width": 0, "height": 0', None),
    ],
)
def test_json_files_state_their_size(tmp_path, fields, size):
    (tmp_path / "K.json").write_text(f'{{"K": {K.tolist()}, {fields}}}')
    assert read_intrinsics(tmp_path / "K.json").size == size
