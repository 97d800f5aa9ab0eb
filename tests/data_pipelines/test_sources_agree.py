"""One scene, written in every layout, reads back as that scene."""

import io
import json

import numpy as np
import pytest
import trimesh
from PIL import Image

from data_pipelines import dataset, records
from relnet_jax.structures import Symmetry
from tests.data_pipelines.dataset_writers import (
    modelnet,
    nyu_depth,
    omni3d,
    pix3d,
    relative3d,
    scene,
    shapenet,
    sunrgbd,
    table,
)

TOLERANCE = 1e-4
EXPECTED_SYMMETRIES = [Symmetry.NONE, Symmetry.NONE, Symmetry.HALF_TURN]


@pytest.fixture
def prepare(tmp_path, relnet):
    """Runs `relnet prepare`, and returns each split's photos."""

    def run(*argv):
        status, output, stderr = relnet("prepare", *argv, "--out", tmp_path / "data")
        assert status == 0 and "skipped" not in output.lower(), output + stderr
        names = dataset.read_manifest(tmp_path / "data")["splits"]
        splits = [dataset.open_split(tmp_path / "data", name) for name in names]
        return {
            split.name: [records.read_photo(split, index) for index in range(len(split))]
            for split in splits
        }

    return run


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "source"


def count_photos(splits):
    return {name: len(photos) for name, photos in splits.items()}


def assert_close(actual, expected, tolerance=TOLERANCE):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_image_matches(photo):
    pixels = np.asarray(Image.open(io.BytesIO(photo.image)).convert("RGB"), float)
    assert np.abs(pixels - np.asarray(scene.IMAGE)).mean() < 2


def assert_depth_matches(photo, depth_offset=0.0):
    rows, columns = photo.depth.shape
    assert photo.depth_is_metric and rows * 4 == columns * 3
    step = rows // 3
    assert_close(
        photo.depth[step // 2 :: step, step // 2 :: step], scene.DEPTH_BLOCKS + depth_offset
    )


def assert_shape_matches(shape, expected_object):
    np.testing.assert_array_equal(shape.voxels[4::8, 4::8, 4::8], expected_object.cells)
    # A surface that runs between two voxels may fill either.
    assert np.mean(shape.voxels == scene.upsample_cells(expected_object.cells, (32, 32, 32))) > 0.88
    # Inverted winding makes the volume negative, and a flip moves the centre by over 0.05.
    mesh = trimesh.Trimesh(shape.vertices, shape.faces, process=False)
    assert mesh.volume == pytest.approx(expected_object.cells.mean(), rel=0.15)
    assert_close(
        mesh.center_mass, (np.argwhere(expected_object.cells).mean(0) + 0.5) / 4 - 0.5, 0.02
    )


def assert_scene_matches(photo, expected_objects=scene.OBJECTS, intrinsics=scene.K, shapes=True):
    scored = [actual for actual in photo.objects if not actual.ignored]
    assert [actual.label for actual in scored] == [
        expected_object.label for expected_object in expected_objects
    ]
    assert_close(photo.intrinsics, intrinsics)
    for actual, expected_object in zip(scored, expected_objects, strict=True):
        assert_close(actual.center_camera, expected_object.center_camera)
        assert_close(actual.size, expected_object.size)
        assert_close(actual.camera_from_object, expected_object.camera_from_object)
        assert_close(actual.box_xyxy, expected_object.box_xyxy)
        if shapes:
            assert_shape_matches(actual.shape, expected_object)


def list_symmetries(photo):
    return [actual.symmetry for actual in photo.objects if not actual.ignored]


def assert_proposals_match(path, proposal_count, image_ids=(0,)):
    results = json.loads(path.read_text())
    assert {result["image_id"] for result in results} == set(image_ids)
    results = sorted(
        (result for result in results if result["image_id"] == 0),
        key=lambda result: -result["score"],
    )
    corners, opposite = np.split(relative3d.PROPOSALS_XYXY[:proposal_count], 2, axis=1)
    assert_close([result["bbox"] for result in results], np.hstack([corners, opposite - corners]))
    assert_close(
        [result["score"] for result in results], relative3d.PROPOSAL_SCORES[:proposal_count]
    )


@pytest.mark.parametrize(
    "expected_object", scene.OBJECTS, ids=lambda expected_object: expected_object.label
)
def test_fixture_shapes_have_no_axis_symmetry(expected_object):
    orders = [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]
    flips = [tuple(np.flatnonzero(corner > 0)) for corner in scene.CORNERS]
    variants = {
        np.flip(expected_object.cells.transpose(order), axes).tobytes()
        for order in orders
        for axes in flips
    }
    assert len(variants) == 48


def test_omni3d_round_trip(prepare, directory):
    splits = prepare("omni3d", *omni3d.write_dataset(directory))

    assert count_photos(splits) == {"train": 1, "test": 1}
    for (photo,) in splits.values():
        assert_image_matches(photo)
        assert_close(photo.intrinsics, scene.K)
        for actual, expected_object in zip(photo.objects, scene.OBJECTS, strict=True):
            assert (actual.label, actual.symmetry) == (expected_object.label, Symmetry.BOX_ONLY)
            corners = (scene.CORNERS * actual.size) @ actual.camera_from_object.T
            offsets = (corners + actual.center_camera)[:, None] - expected_object.corners_camera
            assert_close(np.linalg.norm(offsets, axis=-1).min(axis=0), 0)
            assert_close(actual.camera_from_object[:, 1], expected_object.camera_from_object[:, 1])
            assert_close(actual.box_xyxy, expected_object.box_xyxy)


@pytest.mark.parametrize("write_dataset", [sunrgbd.write_official, sunrgbd.write_votenet])
def test_sunrgbd_round_trip(prepare, directory, write_dataset):
    splits = prepare("sunrgbd", *write_dataset(directory))

    assert count_photos(splits) == {"train": 3, "test": 1}
    for photo, (_, _, expected_objects) in zip(
        splits["test"] + splits["train"], sunrgbd.FRAMES, strict=True
    ):
        assert_image_matches(photo)
        assert_scene_matches(photo, expected_objects, shapes=False)
        if write_dataset is sunrgbd.write_official:
            assert photo.depth.shape == (240, 320)
            assert_depth_matches(photo)


@pytest.mark.parametrize(("mirrored", "protocol"), [(False, 0), (True, 2)])
def test_suncg_round_trip(prepare, directory, tmp_path, mirrored, protocol):
    splits = prepare("suncg", *relative3d.write_suncg(directory, mirrored, protocol))

    assert count_photos(splits) == {"train": 1, "val": 1, "test": 1}
    for split, (photo,) in splits.items():
        assert relative3d.HOUSES[split] in photo.group
        assert_image_matches(photo)
        assert_scene_matches(photo)
        assert list_symmetries(photo) == EXPECTED_SYMMETRIES
    assert_proposals_match(tmp_path / "data/proposals_train.json", proposal_count=2)
    assert_proposals_match(tmp_path / "data/proposals_test.json", proposal_count=4)


@pytest.mark.parametrize(
    ("signs", "protocol"), [(relative3d.Y_DOWN_Z_FORWARD, 0), (relative3d.Y_UP_Z_BACK, 2)]
)
def test_nyuv2_round_trip(prepare, directory, tmp_path, signs, protocol):
    splits = prepare("nyuv2", *relative3d.write_nyuv2(directory, signs, protocol))

    assert count_photos(splits) == {"train": 1, "val": 1, "test": 2}
    for split, (photo, *_) in splits.items():
        assert relative3d.NYU_NAMES[split] in photo.name
        assert_image_matches(photo)
        assert_scene_matches(photo)
        assert list_symmetries(photo) == EXPECTED_SYMMETRIES
    assert splits["test"][1].objects == []
    assert_proposals_match(tmp_path / "data/proposals_train.json", proposal_count=2)
    assert_proposals_match(
        tmp_path / "data/proposals_test.json", proposal_count=4, image_ids=(0, 1)
    )


@pytest.mark.parametrize(
    ("write_dataset", "expected"),
    [(pix3d.write_list, {"test": 2}), (pix3d.write_mesh_rcnn, {"train": 1, "test": 1})],
)
def test_pix3d_round_trip(prepare, directory, write_dataset, expected):
    splits = prepare("pix3d", *write_dataset(directory))

    assert count_photos(splits) == expected
    for photo, *_ in splits.values():
        assert_image_matches(photo)
        assert_scene_matches(photo, [scene.CHAIR])
        np.testing.assert_array_equal(photo.instance_map, np.asarray(pix3d.MASK) // 255)


def test_shapenet_from_voxels_with_the_default_split(prepare, directory):
    splits = prepare("shapenet", *shapenet.write_dataset(directory))

    assert count_photos(splits) == {"train": 8, "test": 2}
    for view, photo in enumerate(splits["test"]):
        assert shapenet.MODELS[-1] in photo.name
        assert_scene_matches(photo, [shapenet.render_view(view)[0]], shapenet.K)


def test_shapenet_from_meshes_with_a_split_file(prepare, directory):
    views = {"train": {shapenet.MODELS[3]: [1]}, "test": {shapenet.MODELS[0]: [0]}}

    splits = prepare("shapenet", *shapenet.write_dataset(directory, meshes=True, splits=views))

    assert count_photos(splits) == {"train": 1, "test": 1}
    for split, (photo,) in splits.items():
        ((model, (view,)),) = views[split].items()
        assert model in photo.name
        assert_scene_matches(photo, [shapenet.render_view(view)[0]], shapenet.K)


@pytest.mark.parametrize(
    "write_dataset", [modelnet.write_directory, modelnet.write_zip, modelnet.write_npz]
)
def test_modelnet_round_trip(prepare, directory, write_dataset):
    splits = prepare("modelnet", *write_dataset(directory))

    photo_count = 10 if write_dataset is modelnet.write_npz else 1
    assert count_photos(splits) == {"train": photo_count, "test": photo_count}
    for photos in splits.values():
        (photo,) = [photo for photo in photos if photo.objects[0].label == "chair"]
        (chair,) = photo.objects
        assert_close(chair.size, scene.CHAIR.size / scene.CHAIR.size.max())
        assert_shape_matches(chair.shape, scene.CHAIR)
        # The reader chooses the camera, but the pose must project onto the box.
        points = (
            scene.triangulate_cells(scene.CHAIR.cells)[0] * chair.size
        ) @ chair.camera_from_object.T
        pixels = scene.project_points(points + chair.center_camera, photo.intrinsics)
        assert_close(chair.box_xyxy, [*pixels.min(axis=0), *pixels.max(axis=0)], 3)


@pytest.mark.parametrize("write_dataset", [nyu_depth.write_mat, nyu_depth.write_tfds])
def test_nyu_depth_round_trip(prepare, directory, write_dataset):
    splits = prepare("nyu_depth", *write_dataset(directory))

    assert count_photos(splits) == {"train": 1, "test": 1}
    for split, (photo,) in splits.items():
        assert photo.objects == []
        assert_image_matches(photo)
        assert_depth_matches(photo, nyu_depth.DEPTH_OFFSETS[split])


@pytest.mark.parametrize("rotation_format", ["quaternion", "yaw"])
def test_table_round_trip(prepare, directory, rotation_format):
    splits = prepare("table", *table.write_dataset(directory, rotation_format))

    assert count_photos(splits) == {"train": 1, "test": 1}
    for split, (photo,) in splits.items():
        assert photo.group == f"{split} room"
        assert_image_matches(photo)
        assert_scene_matches(photo)
        assert list_symmetries(photo) == EXPECTED_SYMMETRIES
