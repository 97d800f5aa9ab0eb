"""Labels that parse but are impossible, photos in two splits, and the files in `tests/cases`."""

import dataclasses
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from data_pipelines import dataset, plausibility, records, writer
from data_pipelines.sources.table import table_source
from data_pipelines.validation import Options
from relnet_jax.errors import InputError
from tests import factories

CASES = Path(__file__).parents[1] / "cases"
HALF_TURN_X = Rotation.from_euler("x", 180, degrees=True)


def prepare_case(name, directory, **options):
    return writer.prepare(table_source([CASES / name]), directory, Options(**options))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tables/stray_quote.csv", "line 2: a quote is not closed"),
        ("tables/windows_1251.csv", "line 2: class .* Windows-1251"),
        ("labels/copy_in_two_splits.csv", "same photo as .*room.jpg, .* both train and test"),
    ],
)
def test_invalid_case_is_rejected_even_with_trust_geometry(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        prepare_case(name, tmp_path, trust_geometry=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("feet", "sizes look like feet"),
        ("focal_in_mm", "a focal length of .* not in millimetres"),
        ("normalised_principal_point", "the principal point .* looks normalised"),
    ],
)
def test_implausible_case_needs_trust_geometry(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        prepare_case(f"labels/{name}.csv", tmp_path)
    manifest = prepare_case(f"labels/{name}.csv", tmp_path, trust_geometry=True)
    assert manifest["splits"]["train"]["photos"] == 1


def make_camera_source(directory, intrinsics):
    """Returns a table with one chair ahead of the camera, in a 640x480 photo."""
    Image.new("RGB", (640, 480)).save(directory / "a.jpg")
    (directory / "a.csv").write_text(
        "photo,class,x,y,z,size_x,size_y,size_z,yaw_deg,fx,fy,cx,cy\n"
        f"a.jpg,chair,0,0,3,0.5,0.9,0.6,0,{intrinsics}"
    )
    return table_source([directory / "a.csv"])


@pytest.mark.parametrize(
    ("intrinsics", "message"),
    [
        ("650,650,400,300", "centre of a 800x600 photo.* another size"),
        ("260,260,160,120", "centre of a 320x240 photo.* another size"),
        ("520,520,240,320", "the other orientation"),
        ("520,5200,320,240", "10 times fx"),
    ],
)
def test_camera_of_another_photo_needs_trust_geometry(tmp_path, intrinsics, message):
    source = make_camera_source(tmp_path, intrinsics)
    with pytest.raises(InputError, match=f"a.jpg.*{message}.*trust_geometry"):
        writer.prepare(source, tmp_path / "data")
    manifest = writer.prepare(source, tmp_path / "data", Options(trust_geometry=True))
    assert manifest["splits"]["train"]["doubtful"] == {"has an implausible camera": 1}


@pytest.mark.parametrize("intrinsics", ["520,520,150,240", "40000,40000,320,240"])
def test_crop_and_near_orthographic_camera_are_plausible(tmp_path, intrinsics):
    manifest = writer.prepare(make_camera_source(tmp_path, intrinsics), tmp_path / "data")
    assert manifest["splits"]["train"]["doubtful"] == {}


@pytest.mark.parametrize(
    ("name", "split", "expected_objects"),
    [
        ("path_aliases", "train", {"chair": 2}),
        ("objects_test (1)", "test", {"chair": 1}),
        ("non_latin_labels", "train", {"стол": 1, "椅子": 1}),
    ],
)
def test_valid_case_gives_one_photo(tmp_path, name, split, expected_objects):
    [(actual_split, counts)] = prepare_case(f"labels/{name}.csv", tmp_path)["splits"].items()
    assert (actual_split, counts["photos"], counts["objects"]) == (split, 1, expected_objects)


def test_stored_photo_has_no_gps_tags(tmp_path):
    prepare_case("labels/gps.csv", tmp_path)
    stored_image = records.read_photo(dataset.open_split(tmp_path, "train"), 0).image
    with Image.open(CASES / "labels" / "gps.jpg") as original:
        assert original.getexif() and not Image.open(io.BytesIO(stored_image)).getexif()


def test_escape_byte_in_a_header_is_escaped(tmp_path, relnet):
    path = CASES / "labels" / "escape_in_header.csv"
    status, _, messages = relnet("prepare", "table", path, "--out", tmp_path)
    assert status == 0 and "[31mnote" in messages and "\x1b" not in messages


def test_photo_in_two_splits_is_skipped_on_request_and_counted_in_a_published_split(tmp_path):
    photo = factories.make_photo(0, 1)
    source = factories.make_source(train=[photo, photo], test=[photo, factories.make_photo(1, 1)])
    custom_source = dataclasses.replace(source, is_custom=True)
    options = Options(skip_bad=True, trust_geometry=True)

    published = writer.prepare(source, tmp_path / "a", options)["splits"]
    custom = writer.prepare(custom_source, tmp_path / "b", options)["splits"]

    assert published["test"]["doubtful"] == {"is also in another split": 1}
    assert custom["test"]["skipped"] == {"is also in another split": 1}
    assert [counts["photos"] for counts in (*published.values(), *custom.values())] == [2, 2, 2, 1]


@pytest.mark.parametrize("object_count", [1, 12])
@pytest.mark.parametrize(
    ("object_from_label", "scalar_first", "message"),
    [
        (Rotation.identity(), True, None),
        (Rotation.identity(), False, "upside down"),
        (HALF_TURN_X, True, "upside down"),
        (Rotation.from_euler("x", -90, degrees=True), True, "z axis is up"),
    ],
)
def test_quaternion_conventions(tmp_path, object_count, object_from_label, scalar_first, message):
    rng = np.random.default_rng(0)
    rows = ["photo,class,x,y,z,size_x,size_y,size_z,fx,qw,qx,qy,qz"]
    for _ in range(object_count):
        camera_from_level = Rotation.from_euler("x", rng.uniform(0, 15), degrees=True) * HALF_TURN_X
        rotation = camera_from_level * Rotation.from_euler("y", rng.uniform(0, 2 * np.pi))
        quaternion = (rotation * object_from_label).as_quat(scalar_first=scalar_first)
        cells = [CASES / "labels" / "room.jpg", "chair", 0, 0.4, 3, 0.5, 0.9, 0.6, 520, *quaternion]
        rows.append(",".join(map(str, cells)))
    (tmp_path / "a.csv").write_text("\n".join(rows))
    source = table_source([tmp_path / "a.csv"])

    if message:
        with pytest.raises(InputError, match=message):
            writer.prepare(source, tmp_path / "data")
    else:
        manifest = writer.prepare(source, tmp_path / "data")
        assert manifest["splits"]["train"]["objects"] == {"chair": object_count}


@pytest.mark.parametrize(("pitch_deg", "roll_deg"), [(90, 0), (110, 0), (-60, 0), (20, 90)])
def test_steep_and_sideways_cameras_are_plausible(pitch_deg, roll_deg):
    camera_from_level = Rotation.from_euler("xz", [180 + pitch_deg, roll_deg], degrees=True)
    for yaw_deg in range(0, 360, 180 if roll_deg else 45):
        rotation = camera_from_level * Rotation.from_euler("y", yaw_deg, degrees=True)
        assert plausibility.diagnose_orientation(rotation.as_matrix()[None]) is None


def diagnose_object(label, size):
    size_limits = plausibility.get_size_limits(label)
    return plausibility.diagnose_units(np.array([size]), np.array([size_limits]))


@pytest.mark.parametrize(
    ("unit", "scale"),
    [("feet", 3.28), ("inches", 39.37), ("centimetres", 100), ("millimetres", 1000)],
)
@pytest.mark.parametrize(
    ("label", "size"),
    [("office chair", [0.6, 0.9, 0.6]), ("bed", [1.4, 0.9, 2]), ("night_stand", [0.4, 0.6, 0.4])],
)
def test_unit_of_a_single_object_is_named(label, size, unit, scale):
    assert diagnose_object(label, size) is None
    assert f"look like {unit}" in diagnose_object(label, np.multiply(size, scale))


@pytest.mark.parametrize("label", ["bus", "flower bed"])
def test_large_object_of_an_unknown_class_is_plausible(label):
    assert diagnose_object(label, [2.5, 3.2, 12]) is None


def test_no_real_object_exceeds_its_size_limits(real_data):
    layouts = gzip.decompress((real_data / "real_layouts" / "RealLayouts.json.gz").read_bytes())
    rooms = (real_data / "real_rooms" / "RealRooms10_train.json").read_bytes()
    for content in layouts, rooms:
        for annotation in json.loads(content)["annotations"]:
            size = annotation["dimensions"]
            max_height, max_side = plausibility.get_size_limits(annotation["category_name"])
            assert size[1] <= max_height < 30 and max(size) <= max_side
