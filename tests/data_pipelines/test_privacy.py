"""A prepared data set contains no image metadata and no absolute path."""

import dataclasses
import io
import json
import pwd

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from data_pipelines import coco_results, dataset, images, records, redaction, shards, writer
from data_pipelines.image_metadata import strip_metadata
from data_pipelines.sources.table import table_source
from data_pipelines.tensorflow_setup import tf
from data_pipelines.validation import Options
from tests import factories

SECRET = b"52 Secret Street"
IMAGE = Image.open(io.BytesIO(factories.make_photo(0, 0).image)).convert("RGB")


def encode_image(image_format, image=IMAGE, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def encode_segment(marker, payload):
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


def make_exif(orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: SECRET.decode()}
    return exif


def write_table(directory, names):
    rows = "".join(f"{name},chair,0,0,3,0.6,0.8,0.6,0,80\n" for name in names)
    path = directory / "objects.csv"
    path.write_text("photo,class,x,y,z,size_x,size_y,size_z,yaw_deg,fx\n" + rows)
    return table_source([path])


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"keep_rgb": True}, {"restart_marker_blocks": 2}]
)
def test_stripped_jpeg_equals_jpeg_saved_without_metadata(options):
    expected = encode_image("JPEG", **options)
    tags = {"exif": make_exif(), "xmp": SECRET, "comment": SECRET, "icc_profile": SECRET}
    tagged = encode_image("JPEG", **options, **tags)
    thumbnail = encode_image("JPEG", IMAGE.resize((8, 8)), comment=SECRET)
    segments = encode_segment(0xE0, b"JFXX\0\x10" + thumbnail) + encode_segment(0xED, SECRET)
    comment_after_scan = encode_segment(0xFE, SECRET)
    content = tagged[:2] + segments + tagged[2:-2] + comment_after_scan + tagged[-2:] + thumbnail

    assert strip_metadata(content) == expected


def test_jfif_thumbnail_is_removed():
    expected = encode_image("JPEG")
    header = encode_segment(0xE0, expected[6:18] + b"\x01\x01RGB")
    assert strip_metadata(expected[:2] + header + expected[20:]) == expected


def test_stripped_png_equals_png_saved_without_metadata():
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", SECRET.decode(), zip=True)
    text.add_itxt("XML:com.adobe.xmp", SECRET.decode())
    text.add(b"prVt", SECRET, after_idat=True)
    content = encode_image("PNG", pnginfo=text, exif=make_exif(), transparency=(1, 2, 3))
    assert strip_metadata(content + SECRET) == encode_image("PNG", transparency=(1, 2, 3))


@pytest.mark.parametrize("image_format", ["JPEG", "MPO", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("orientation", "max_side"), [(1, 2048), (6, 2048), (1, 48)])
def test_no_stored_image_has_gps_tags(image_format, orientation, max_side):
    frames = {"save_all": True, "append_images": [IMAGE]} if image_format == "MPO" else {}
    content = encode_image(image_format, exif=make_exif(orientation).tobytes(), **frames)
    photo = dataclasses.replace(factories.make_photo(0, 0), image=content, turn_upright=True)

    stored = images.encode_for_storage(photo, max_side).content

    assert SECRET in content and SECRET not in stored
    if (orientation, max_side) == (1, 2048):
        expected = Image.open(io.BytesIO(content))
        np.testing.assert_array_equal(Image.open(io.BytesIO(stored)), expected)
        assert tf.io.decode_image(stored).shape == (64, 96, 3)


def test_resuming_rewrites_a_0_3_0_shard_that_has_gps_tags(tmp_path, monkeypatch):
    photo = dataclasses.replace(
        factories.make_photo(0, 1), image=encode_image("JPEG", exif=make_exif())
    )
    source = factories.make_source(train=[photo])

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(images, "strip_metadata", bytes)
        patch.setattr(shards, "_validate_geometry", interrupt)
        writer.prepare(source, tmp_path)
    (summary,), (shard,) = tmp_path.glob("unfinished/*.summary.json"), tmp_path.glob("relnet-*")
    summary.write_text(summary.read_text().replace('"is_redacted": true, ', ""))
    assert SECRET in shard.read_bytes()

    writer.prepare(source, tmp_path)

    assert SECRET not in shard.read_bytes()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("/home/Jane Doe/a b.jpg: the file is empty", "a b.jpg: the file is empty"),
        ("/home/jane/trip: day 1/a.jpg: empty", "a.jpg: empty"),
        ("t.csv:C:/Users/jane/a.jpg: object 0", "t.csv:a.jpg: object 0"),
        ("/x/a.jpg: no EXIF, so /x/y/t.csv needs fx", "a.jpg: no EXIF, so t.csv needs fx"),
        (
            "a.mat: unreadable (cannot open '../../jane/a.mat')",
            "a.mat: unreadable (cannot open 'a.mat')",
        ),
        ("photos (1)/day/a.jpg: empty", "photos (1)/day/a.jpg: empty"),
    ],
)
def test_messages_keep_only_file_names(message, expected):
    assert redaction.redact_message(message) == expected


def test_no_file_of_a_prepared_set_contains_an_absolute_path(tmp_path):
    home = tmp_path / "Jane Doe"
    paths = [home / name / "a.jpg" for name in ("first", "second")]
    for path in paths:
        path.parent.mkdir(parents=True)
        IMAGE.save(path)
    source = write_table(home, [*paths, "absent.jpg"])

    manifest = writer.prepare(source, tmp_path / "data", Options(skip_bad=True))

    assert str(home / "absent.jpg") in str(manifest["splits"]["train"]["examples"])
    assert "absent.jpg" in (tmp_path / "data" / dataset.MANIFEST_NAME).read_text()
    for path in (tmp_path / "data").iterdir():
        assert b"Jane" not in path.read_bytes() and bytes(tmp_path) not in path.read_bytes()
    split = dataset.open_split(tmp_path / "data", "train")
    assert records.read_photo(split, 0).group != records.read_photo(split, 1).group
    results = tmp_path / "results.json"
    results.write_text(json.dumps([{"image_id": str(paths[1]), "bbox": [1, 2, 3, 4], "score": 1}]))
    assert coco_results.read_detections(results, split, np.array([[64, 96]] * 2)).photos == [1]


def test_prepare_accepts_long_file_name_and_owner_without_user_name(tmp_path, monkeypatch):
    def raise_key_error(user_id):
        raise KeyError(user_id)

    name = "é" + "a" * 244 + ".jpg"
    IMAGE.save(tmp_path / name)
    monkeypatch.setattr(pwd, "getpwuid", raise_key_error)

    source = write_table(tmp_path, [name])

    assert writer.prepare(source, tmp_path / "data") == writer.prepare(source, tmp_path / "data")

    assert dataset.open_split(tmp_path / "data", "train").image_ids == [name]
