import io
from pathlib import Path

import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import IFDRational

from relnet_jax.errors import InputError
from relnet_jax.inputs import read_photo, resolve_intrinsics

CASES = Path(__file__).parents[1] / "cases"
# A 26 mm equivalent lens on 400 x 300 pixels, whose diagonal of 500 corresponds to 43.27 mm.
FOCAL_PX = 300.46


def make_photo(size, exif_size=None, focal_mm=26, zoom=0, make="Phone", **options):
    exif, file = Image.Exif(), io.BytesIO()
    tags = {Base.FocalLengthIn35mmFilm: focal_mm, Base.DigitalZoomRatio: zoom}
    if exif_size:
        tags[Base.ExifImageWidth], tags[Base.ExifImageHeight] = exif_size
    exif[Base.Make], exif[IFD.Exif] = make, tags
    Image.new("RGB", size).save(file, "JPEG", exif=exif, **options)
    return read_photo(Image.open(file))


@pytest.mark.parametrize(
    ("size", "exif_size", "scale"),
    [
        pytest.param((400, 300), (400, 300), 1, id="unedited"),
        pytest.param((300, 400), (400, 300), 1, id="rotated"),
        pytest.param((200, 150), (400, 300), 0.5, id="downscaled"),
        pytest.param((250, 200), (400, 300), 1, id="cropped"),
        pytest.param((225, 300), (400, 300), 1, id="cropped to portrait"),
        pytest.param((400, 100), (400, 300), 1, id="cropped to a strip"),
        pytest.param((75, 75), (400, 300), 0.25, id="cropped and downscaled"),
        pytest.param((400, 225), (400, 225), 1, id="16:9 mode"),
        pytest.param((300, 300), None, 1, id="square mode"),
    ],
)
def test_cropping_keeps_the_focal_length_and_resizing_scales_it(size, exif_size, scale):
    K, source = resolve_intrinsics(make_photo(size, exif_size))
    assert (K[0, 0], source) == (pytest.approx(FOCAL_PX * scale, abs=0.01), "exif")


@pytest.mark.parametrize(
    ("focal_mm", "zoom", "make", "scale"),
    [(26, 2, "Phone", 2), (52, 2, "Phone", 2), (26, 2, "Apple", 1), (13, 1.2, "Phone", 0.5)],
)
def test_digital_zoom_is_applied_once(focal_mm, zoom, make, scale):
    K, _ = resolve_intrinsics(make_photo((400, 300), None, focal_mm, zoom, make))
    assert K[0, 0] == pytest.approx(FOCAL_PX * scale, abs=0.01)


@pytest.mark.parametrize(
    ("size", "options"),
    [((1200, 300), {}), ((400, 200), {"xmp": b'GPano:ProjectionType="equirectangular"'})],
)
def test_a_panorama_needs_a_focal_length(size, options):
    panorama = make_photo(size, size, **options)
    with pytest.raises(InputError, match="a panorama has no pinhole camera"):
        resolve_intrinsics(panorama)
    assert resolve_intrinsics(panorama, focal_px=500)[1] == "given"


def make_focal_plane_photo(size, exif_size, resolution, unit, software=None, **tags):
    """Returns a photo from a 10 mm lens. `resolution` is a number, or an x and a y value."""
    exif, file = Image.Exif(), io.BytesIO()
    x, y = resolution if isinstance(resolution, tuple) else (resolution, resolution)
    tags |= {"FocalLength": 10.0, "FocalPlaneXResolution": x, "FocalPlaneYResolution": y}
    tags |= {"FocalPlaneResolutionUnit": unit} if unit else {}
    tags |= {"ExifImageWidth": exif_size[0], "ExifImageHeight": exif_size[1]} if exif_size else {}
    exif[IFD.Exif] = {Base[name]: value for name, value in tags.items()}
    if software:
        exif[Base.Software] = software
    Image.new("RGB", size).save(file, "JPEG", exif=exif)
    return read_photo(Image.open(file))


CANON_RESOLUTION = IFDRational(900_000, 887), IFDRational(600_000, 593)


# The camera writes 900 x 600 pixels from a 22.5 mm sensor: 40 per millimetre.
@pytest.mark.parametrize(
    ("size", "exif_size", "resolution", "unit", "options", "expected"),
    [
        pytest.param((900, 600), (900, 600), 1016.0, None, {}, 400, id="inches by default"),
        pytest.param((900, 600), (900, 600), 400.0, 3, {}, 400, id="centimetres"),
        pytest.param((600, 900), (900, 600), 40.0, 4, {}, 400, id="millimetres, portrait"),
        pytest.param((900, 600), (900, 600), 40.0, 1, {}, None, id="no unit"),
        pytest.param((900, 600), (900, 600), 72.0, 2, {}, None, id="a screen's resolution"),
        pytest.param((900, 600), None, 1016.0, 2, {}, 400, id="no size tags"),
        pytest.param((450, 300), None, 1016.0, 2, {}, None, id="resized, no size tags"),
        pytest.param((450, 300), (900, 600), 1016.0, 2, {}, 200, id="resized"),
        pytest.param((600, 600), (900, 600), 1016.0, 2, {}, 400, id="cropped"),
        pytest.param((450, 300), (450, 300), 1016.0, 2, {"software": "Editor"}, None, id="edited"),
        pytest.param((450, 300), (450, 300), 1016.0, 2, {"LensModel": "EF"}, None, id="retagged"),
        pytest.param((450, 300), (450, 300), CANON_RESOLUTION, 2, {}, 199.7, id="retagged Canon"),
    ],
)
def test_focal_plane_tags(size, exif_size, resolution, unit, options, expected):
    photo = make_focal_plane_photo(size, exif_size, resolution, unit, **options)
    assert photo.lens.focal_px == pytest.approx(expected, abs=0.1)


def test_focal_plane_tags_give_exif_intrinsics():
    K, source = resolve_intrinsics(read_photo(CASES / "photos/focal_plane_tags.jpg"))
    assert (round(K[0, 0]), source) == (673, "exif")


def test_real_photo_with_rewritten_size_tags(real_data):
    # A 24 mm lens on a 22.3 mm sensor, 720 pixels wide. The size tags alone would give 1299.
    photo = read_photo(real_data / "listing_photos/bathroom_04.jpg")
    assert photo.lens.focal_px == pytest.approx(775, rel=0.04)


def test_a_panorama_without_exif_needs_a_focal_length():
    panorama = read_photo(CASES / "photos/panorama_no_exif.jpg")
    with pytest.raises(InputError, match="a panorama has no pinhole camera"):
        resolve_intrinsics(panorama)
    assert resolve_intrinsics(panorama, focal_px=900)[1] == "given"
