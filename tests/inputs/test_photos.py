import base64
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from relnet_jax.errors import InputError
from relnet_jax.inputs import find_photos, photos, read_photo

CASES = Path(__file__).parents[1] / "cases"

# Written with pillow-heif as a phone would: stored 96 x 64, black with a white top left corner,
# rotated 90 degrees clockwise in both the container and EXIF, with a 24 mm equivalent lens.
PHONE_HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAADRpbG9jAAAAAERAAAIAAQAAAAABxQABAAAAAAAAAB4AAgAAAAAB4wABAAAAAAAAAEIAAAA4aWluZgAAAAAA"
    "AgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADA"
    "aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAr"
    "QgEBA3AAAAMAkAAAAwAAAwAeoDCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAAB"
    "AA0ABoAAAAAUaXNwZQAAAAAAAABgAAAAQAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEF"
    "gQIDBIUAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAGhtZGF0AAAAGigBrxmA/QDkXvvroET/8ydPv/rGxz0up5Gw"
    "AAAABkV4aWYAAE1NACoAAAAIAAIBEgADAAAAAQAGAACHaQAEAAAAAQAAACYAAAAAAAGkBQADAAAAAQAYAAAAAAAA"
)


def make_palette_image():
    image = Image.new("P", (4, 3), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("grey.png", Image.new("L", (4, 3), 77), {}, (77, 77, 77)),
        ("palette.png", make_palette_image(), {}, (10, 20, 30)),
        ("clear palette.png", make_palette_image(), {"transparency": 1}, (255, 255, 255)),
        ("print.jpg", Image.new("CMYK", (4, 3), (255, 0, 0, 0)), {}, (0, 255, 255)),
        ("alpha.png", Image.new("RGBA", (4, 3), (255, 0, 0, 51)), {}, (255, 204, 204)),
        ("deep.png", Image.new("I;16", (4, 3), 100 * 257), {}, (100, 100, 100)),
        ("float.tif", Image.new("F", (4, 3), 0.2), {}, (51, 51, 51)),
        ("web.webp", Image.new("RGB", (4, 3), (1, 2, 3)), {"lossless": True}, (1, 2, 3)),
    ],
)
def test_every_colour_mode_becomes_rgb(tmp_path, name, image, options, expected):
    image.save(tmp_path / name, **options)
    pixels, _, (focal_px, _), _ = read_photo(tmp_path / name)
    np.testing.assert_array_equal(pixels, np.full((3, 4, 3), expected, np.uint8), strict=True)
    assert focal_px is None


@pytest.mark.parametrize("name", ["phone.jpg", "phone.png", "phone.webp"])
def test_exif_gives_the_orientation_and_the_focal_length(tmp_path, name):
    stored = Image.new("RGB", (72, 48))
    stored.paste("white", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90 degrees clockwise to display.
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: 26}
    stored.save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as opened:
        for pixels, _, (focal_px, _), _ in read_photo(tmp_path / name), read_photo(opened):
            assert pixels.shape == (72, 48, 3)
            assert pixels[4, 44, 0] > 200 > pixels[4, 4, 0]
            assert focal_px == pytest.approx(52)  # Two pixels per full-frame millimetre.


@pytest.mark.parametrize(
    "array",
    [
        np.full((3, 4), 51, np.uint8),
        np.full((3, 4, 1), 51),
        np.full((3, 4, 3), 0.2),
        np.full((3, 4, 3), 51 * 257, np.uint16),
    ],
)
def test_arrays_are_scaled_by_dtype(array):
    np.testing.assert_array_equal(read_photo(array).pixels, np.full((3, 4, 3), 51))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 8, 8)), "shape"),
        (np.zeros((0, 8, 3)), "shape"),
        (None, "shape"),
        (np.full((8, 8, 3), 200.0), "between 0 and 1"),
        (np.full((8, 8, 3), np.nan), "nan"),
    ],
)
def test_invalid_arrays_are_rejected(array, cause):
    with pytest.raises(InputError, match=f"^photo: .*{cause}"):
        read_photo(array)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize(
    ("byte_range", "cause"),
    [(slice(0), "empty"), (slice(1500), "damaged"), (slice(5, None), "readable")],
)
def test_truncated_file_error_names_the_file(tmp_path, suffix, byte_range, cause):
    path = tmp_path / f"room{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype="u1")).save(path)
    path.write_bytes(path.read_bytes()[byte_range])
    with pytest.raises(InputError, match=f"room{suffix}: .*{cause}"):
        read_photo(path)


def test_missing_file_error_names_the_file(tmp_path):
    with pytest.raises(InputError, match=r"gone\.jpg: No such file"):
        read_photo(tmp_path / "gone.jpg")


@pytest.mark.parametrize(("height", "cause"), [(10_001, "200 megapixels"), (10_000, "damaged")])
def test_pixel_limit_is_checked_on_the_header(tmp_path, height, cause):
    path = tmp_path / "huge.png"
    Image.new("1", (1, 1)).save(path)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", 20_000, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    pillow_limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(InputError, match=cause):
        read_photo(path)
    assert pillow_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_downscaled_photo_keeps_its_size_and_lens(tmp_path, suffix):
    stored = Image.new("RGB", (720, 480))
    stored.paste("white", (0, 0, 160, 160))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = (tmp_path / "phone").with_suffix(suffix)
    if suffix != ".tif":
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: 26}
    stored.save(path, exif=exif)
    downscaled, full_size = read_photo(path, min_pixel_count=20_000), read_photo(path)
    assert downscaled.pixels.shape == (180, 120, 3) and full_size.pixels.shape == (720, 480, 3)
    assert downscaled.size == full_size.size == (480, 720) and downscaled.lens == full_size.lens
    assert downscaled.pixels[35, 85, 0] > 200 > downscaled.pixels[45, 75, 0]


def test_input_image_is_not_modified(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (72, 48)).save(tmp_path / "phone.jpg", exif=exif)
    with Image.open(tmp_path / "phone.jpg") as opened:
        assert read_photo(opened).pixels.shape == (72, 48, 3)
        assert opened.size == (72, 48)


def test_a_photo_of_several_strips_keeps_every_row():
    pixels = np.random.default_rng(0).integers(256, size=(1201, 2000, 3), dtype=np.uint8)
    assert np.array_equal(read_photo(pixels).pixels, pixels)


def test_heic_is_rotated_once_and_gives_the_focal_length(tmp_path):
    pytest.importorskip("pi_heif")
    # Phones and chat programs often leave HEIC under another suffix.
    for name in "phone.HEIC", "phone.jpg":
        (tmp_path / name).write_bytes(PHONE_HEIC)
        pixels, _, (focal_px, _), _ = read_photo(tmp_path / name)
        assert pixels.shape == (96, 64, 3)
        assert pixels[4, 60, 0] > 200 > pixels[4, 4, 0]
        assert focal_px == pytest.approx(64)


@pytest.mark.parametrize("length", [40, -20])
def test_truncated_heic_gives_a_one_line_error(tmp_path, length):
    pytest.importorskip("pi_heif")
    (tmp_path / "phone.heic").write_bytes(PHONE_HEIC[:length])
    with pytest.raises(InputError, match=r"phone\.heic: not a readable image.*\Z"):
        read_photo(tmp_path / "phone.heic")


def test_heic_error_names_the_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    # Undo the plugin's registration by earlier tests.
    monkeypatch.setattr(photos, "_register_heif_plugin", photos._register_heif_plugin.__wrapped__)
    Image.init()
    monkeypatch.setattr(Image, "ID", [name for name in Image.ID if name != "HEIF"])
    (tmp_path / "phone.HEIC").write_bytes(PHONE_HEIC)
    [heic] = find_photos([tmp_path])
    with pytest.raises(InputError, match=r"phone\.HEIC: .*relnet-jax\[heic\]'\Z"):
        read_photo(heic)


def test_avif_and_heic_are_distinguished_under_their_shared_brand(tmp_path):
    pytest.importorskip("pi_heif")
    avif, heic = tmp_path / "web.avif", tmp_path / "phone.heic"
    Image.new("RGB", (4, 3)).save(avif)
    avif.write_bytes(avif.read_bytes().replace(b"ftypavif", b"ftypmif1"))
    heic.write_bytes(PHONE_HEIC.replace(b"ftypheic", b"ftypmif1"))
    assert read_photo(avif).size == (4, 3) and read_photo(heic).size == (64, 96)


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("i4", 200, 200),
        ("i4", 200 * 257, 200),
        ("u2", 200, 200),
        ("u2", 1023, 255),
        ("u2", 3276, 204),
        (">u2", 200 * 257, 200),
    ],
)
def test_wide_integers_are_scaled_by_the_bits_in_use(tmp_path, dtype, value, expected):
    Image.fromarray(np.full((3, 4), value, dtype)).save(tmp_path / "grey.tif")
    assert (read_photo(tmp_path / "grey.tif").pixels == expected).all()


def test_int32_tiff_keeps_its_8_bit_values():
    assert (read_photo(CASES / "photos/int32_grey.tif").pixels == 200).all()


@pytest.mark.parametrize(("dtype", "value"), [("i4", -5), ("i4", 70_000), ("f4", 200)])
def test_pixels_of_unknown_scale_are_rejected(tmp_path, dtype, value):
    Image.fromarray(np.full((3, 4), value, dtype)).save(tmp_path / "grey.tif")
    with pytest.raises(InputError, match=f"grey.tif: .* must be between .* got {value}"):
        read_photo(tmp_path / "grey.tif")


def test_all_strips_share_one_bit_depth():
    pixels = np.full((1001, 1000), 255, np.uint16)
    pixels[-1] = 65535
    assert read_photo(Image.fromarray(pixels)).pixels[[0, -1], 0, 0].tolist() == [1, 255]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("tag", [ExifTags.Base.Orientation, ExifTags.IFD.Exif])
def test_exif_tag_shorter_than_its_type_is_ignored(tmp_path, tag):
    # One directory entry of type SHORT, whose 100 values lie beyond the end of the data.
    directory = struct.pack(">HHHIII", 1, tag, 3, 100, 26, 0)
    exif = b"Exif\0\0MM\0*\0\0\0\x08" + directory
    Image.new("RGB", (4, 3)).save(tmp_path / "room.jpg", exif=exif)
    assert read_photo(tmp_path / "room.jpg").size == (4, 3)
