"""Validation of images and labels, the diagnosis of label errors, and input limits."""

import dataclasses
import gzip
import io
import json
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image, ImageOps

from data_pipelines import (
    dataset,
    label_diagnostics,
    records,
    shards,
    statistics,
    validation,
    writer,
)
from data_pipelines.label_diagnostics import Observations
from data_pipelines.sources.omni3d import omni3d_source
from data_pipelines.tensorflow_setup import tf
from relnet_jax.errors import InputError, UnusablePhotoError
from relnet_jax.geometry.transforms.cameras import project_cuboids
from relnet_jax.geometry.transforms.cuboids import UNIT_CORNERS
from relnet_jax.inputs import read_photo
from tests import factories
from tests.data_pipelines.test_omni3d import make_annotation, write_omni3d_file

CLASSES = "chair", "table"


def encode_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def get_stored_image(content, **changes):
    photo = dataclasses.replace(factories.make_photo(0, 1), image=content, **changes)
    return validation.validate_photo(photo, CLASSES, 2048).photo.image


def test_projection_clips_cuboid_at_near_plane():
    corners = UNIT_CORNERS * [1, 1, 4] + np.array([[[1.5, 0, 0]], [[0, 0, -3]]])
    boxes = project_cuboids(corners, np.tile(np.eye(3), (2, 1, 1)))
    np.testing.assert_allclose(boxes, [[0.5, -50, 200, 50], [0, 0, 0, 0]], rtol=1e-6)


@pytest.fixture(scope="module")
def real_observations(real_data):
    source = omni3d_source([real_data / "real_rooms" / "RealRooms_train.json"])
    validated_photos = (
        validation.validate_photo(source.load(key), source.classes, 2048)
        for key in source.splits["train"]
    )
    return Observations.from_rows(
        [row for photo in validated_photos for row in photo.observations.to_rows()]
    )


def test_correct_real_labels_get_no_diagnosis(real_observations):
    for count in 1, 4, 20, 700:
        for start in range(0, 600, 7):
            subset = Observations._make(field[start : start + count] for field in real_observations)
            assert label_diagnostics.diagnose_labels(subset) is None


Z_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


@pytest.mark.parametrize(
    ("corrupt", "expected_cause"),
    [
        (lambda labels: {"sizes": labels.sizes[:, ::-1]}, "width and length are swapped"),
        (lambda labels: {"sizes": labels.sizes[:, [0, 2, 1]]}, "height and length are swapped"),
        (
            lambda labels: {"sizes": labels.sizes[:, [2, 0, 1]]},
            "in the order length, width, height",
        ),
        (lambda labels: {"sizes": labels.sizes / 2}, "half extents"),
        (
            lambda labels: {"sizes": labels.sizes * 100, "centers": labels.centers * 100},
            "centimetres",
        ),
        (lambda labels: {"centers": labels.centers * 1000}, "centres are in millimetres"),
        (
            lambda labels: {
                "centers": labels.centers @ Z_UP.T,
                "rotations": Z_UP @ labels.rotations,
            },
            "and z up",
        ),
        (
            lambda labels: {
                "centers": labels.centers - labels.rotations[..., 1] * labels.sizes[:, 1:2] / 2
            },
            "floor",
        ),
        (lambda labels: {"rotations": labels.rotations.swapaxes(1, 2)}, "rotations are inverted"),
        (lambda labels: {"intrinsics": labels.intrinsics * [[2], [2], [1]]}, "another image size"),
        (lambda labels: {"boxes_xyxy": labels.boxes_xyxy / [640, 480, 640, 480]}, "normalised"),
        (lambda labels: {"centers": labels.centers + np.array([9, 0, 0])}, "check the intrinsics"),
    ],
)
def test_diagnosis_names_injected_label_error(real_observations, corrupt, expected_cause):
    assert expected_cause in label_diagnostics.diagnose_labels(
        real_observations._replace(**corrupt(real_observations))
    )


def test_wrong_units_fail_early_unless_trust_geometry_is_set(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "RECORDS_PER_SHARD", 4)
    photo, loaded = factories.make_photo(0, 30), []
    objects = [dataclasses.replace(item, size=item.size * 100) for item in photo.objects]
    source = factories.make_source(train=[dataclasses.replace(photo, objects=objects)] * 1000)
    source = dataclasses.replace(source, load=lambda key: loaded.append(1) or key)

    with pytest.raises(InputError, match=r"photo-0 and others: sizes look like centimetres"):
        writer.prepare(source, tmp_path / "a")
    assert len(loaded) < 20 * (os.cpu_count() + 1) + 8 and not (tmp_path / "a").exists()
    one_photo_source = dataclasses.replace(source, splits={"train": source.splits["train"][:1]})
    manifest = writer.prepare(
        one_photo_source, tmp_path / "a", validation.Options(trust_geometry=True)
    )
    assert manifest["splits"]["train"]["doubtful"]["has a side over 30 m"] == 30


def test_report_counts_omitted_photos_and_objects_by_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "RECORDS_PER_SHARD", 1)
    mask = np.uint8([[0, 1, 2, 3, 4]])
    crowded = dataclasses.replace(
        factories.make_photo(2, 330, shapes=False), instance_map=mask, image_id=9
    )
    unreadable = dataclasses.replace(factories.make_photo(1, 1), image=b"text")

    def load(photo):
        if photo.name == "photo-0":
            raise UnusablePhotoError("no mask", "0.png")
        return photo

    source = dataclasses.replace(
        factories.make_source(train=[factories.make_photo(0, 1), unreadable, crowded]), load=load
    )
    options = validation.Options(classes=["table"], skip_bad=True)
    manifest = writer.prepare(source, tmp_path, options)

    assert statistics.format_report(manifest).splitlines() == [
        "train: 1 photos, 160 objects (160 table), 5 more ignored",
        "  5 ignored: smaller than 160 others in its photo",
        "  165 dropped: of another class",
        "  1 photos skipped: a bad file or label; first photo-1: not a readable image; "
        "save it as JPEG or PNG",
        "  1 photos skipped: no mask; first 0.png",
    ]
    split = dataset.open_split(tmp_path, "train")
    assert split.image_ids == [9] and split.classes == ("table",)
    assert records.read_photo(split, 0).instance_map.tolist() == [[0, 0, 1, 0, 2]]
    assert len(list(tfds.builder_from_directory(tmp_path).as_dataset(split="train"))) == 1


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        ("L", "JPEG"),
        ("LA", "PNG"),
        ("P", "PNG"),
        ("I;16", "PNG"),
        ("CMYK", "JPEG"),
        ("RGB", "WEBP"),
    ],
)
def test_stored_image_decodes_to_source_colour_in_any_mode(mode, image_format):
    grey = Image.new("L", (96, 64), 102)
    image = Image.new(mode, grey.size, 102 * 257) if mode == "I;16" else grey.convert(mode)
    pixels = tf.io.decode_image(
        get_stored_image(encode_image(image, image_format)), channels=3
    ).numpy()
    np.testing.assert_allclose(pixels, np.full((64, 96, 3), 102), atol=2)


@pytest.mark.parametrize(
    "tags", [b"", b"junk", b"MM\0*\0\0\0\x08\xff\xff\1\2", b"II*\0\xff\xff\xff\x7f", b"II+\0\x08\0"]
)
@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Possibly corrupt EXIF")
def test_corrupt_exif_is_ignored(tmp_path, tags, image_format):
    content = encode_image(Image.new("RGB", (96, 64)), image_format, exif=b"Exif\0\0" + tags)
    (tmp_path / "a").write_bytes(content)
    assert get_stored_image(content, turn_upright=True) == encode_image(
        Image.new("RGB", (96, 64)), image_format
    )
    assert read_photo(tmp_path / "a").pixels.shape == (64, 96, 3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_determine_whether_exif_orientation_is_applied(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encode_image(
        Image.open(io.BytesIO(factories.make_photo(0, 0).image)), "PNG", exif=exif
    )
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))

    assert get_stored_image(content, stated_size=(96, 64)) == factories.make_photo(0, 0).image
    changes = {"stated_size": (64, 96)} if orientation > 4 else {"turn_upright": True}
    np.testing.assert_array_equal(
        Image.open(io.BytesIO(get_stored_image(content, **changes))), upright
    )
    with pytest.raises(InputError, match=r"but its labels say \(48, 32\); was it resized"):
        get_stored_image(content, stated_size=(48, 32))


def write_oversized_input(directory, limit):
    path = write_omni3d_file(directory, [make_annotation()] * (10_001 if limit == "objects" else 1))
    if limit == "pixels":
        header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
        png = factories.encode_png(np.zeros((1, 1, 3), np.uint8))
        checksum = struct.pack(">I", zlib.crc32(header))
        (directory / "images" / "a.jpg").write_bytes(png[:12] + header + checksum + png[33:])
    if limit in ("photo", "labels"):
        os.truncate(directory / "images" / "a.jpg" if limit == "photo" else path, 5 * 10**9)
    if limit == "unpacked":
        path = path.with_suffix(".json.gz")
        path.write_bytes(gzip.compress(bytes(10**7)) * 100)
    return path


MESSAGE_BY_LIMIT = {
    "pixels": "200 megapixels",
    "objects": "the limit is 10000 a photo",
    "photo": "the limit is 1,500 MB",
    "labels": "the limit is 4,000 MB",
    "unpacked": "unpacks to more than",
}
MEMORY_LIMITED_SCRIPT = """
import resource, sys
from relnet_jax.cli.main import main
import relnet_jax.cli.prepare
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 800 * 10**6,) * 2)
print([main(["prepare", "omni3d", path, "--out", path + ".out"]) for path in sys.argv[1:]])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit is computed from /proc")
def test_oversized_input_is_rejected_under_memory_limit(tmp_path):
    for limit in MESSAGE_BY_LIMIT:
        (tmp_path / limit).mkdir()
    paths = [write_oversized_input(tmp_path / limit, limit) for limit in MESSAGE_BY_LIMIT]
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *paths], capture_output=True, text=True
    )
    assert json.loads(process.stdout) == [1] * len(MESSAGE_BY_LIMIT)
    assert all(message in process.stderr for message in MESSAGE_BY_LIMIT.values()), process.stderr
    assert "To skip this photo, set --skip-bad" in process.stderr


def test_paths_in_labels_are_never_written_to(tmp_path, relnet):
    (tmp_path / "a").mkdir()
    path = write_omni3d_file(
        tmp_path / "a", [make_annotation(category_name="../../b")], file_path="../a/images/a.jpg"
    )
    existing_paths = set(tmp_path.rglob("*"))
    assert relnet("prepare", "omni3d", path, "--out", tmp_path / "out" / "data")[0] == 0
    written_directories = {
        entry.parent for entry in set(tmp_path.rglob("*")) - existing_paths if entry.is_file()
    }
    assert written_directories == {tmp_path / "out" / "data"}
