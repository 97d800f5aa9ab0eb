import json

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from relnet_jax.experiments import shape_tables
from relnet_jax.geometry.transforms.object_frames import (
    camera_from_cube,
    compute_view_cuboid,
    cube_from_cube,
)
from relnet_jax.models.shape_decoder import convert_to_mesh
from relnet_jax.models.shape_heads import Surface, targets
from relnet_jax.models.shape_heads.adaptive_threshold import (
    SUPPORTED_THRESHOLD,
    normalize_by_local_peak,
    normalize_with_supports,
)
from relnet_jax.structures import Detections, GroundTruth, Poses, ShapeFeatures
from relnet_jax.tasks.contexts import PhotoGroundTruth
from relnet_jax.tasks.poses.detection_scoring import LiftedDetections
from relnet_jax.tasks.shapes import instances, scoring
from tests.models.shape_heads.conftest import make_shapes

POSE = Poses(
    np.float32([1, 0.5, 3]), np.float32([2, 1, 0.5]), np.float32(Rotation.random(rng=1).as_matrix())
)
MIRROR = np.float32([-1, 1, 1])


def make_surface(shape_index):
    shape = make_shapes()[shape_index]
    return Surface(shape.vertices, shape.faces, shape.voxels)


def test_view_cuboid_faces_the_camera_and_bounds_the_object_tightly():
    ahead = compute_view_cuboid(POSE._replace(centers_camera=np.float32([0, 0, 3])))
    np.testing.assert_allclose(ahead.camera_from_object, np.diag([1, -1, -1]), atol=1e-6)
    view_cuboid, corners = compute_view_cuboid(POSE), np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
    in_view = corners @ np.asarray(cube_from_cube(view_cuboid, POSE)).T
    np.testing.assert_allclose(in_view.max(axis=0), 0.5, atol=1e-6)
    np.testing.assert_allclose(
        camera_from_cube(in_view, view_cuboid), camera_from_cube(corners, POSE), atol=1e-5
    )


@pytest.mark.parametrize(
    "specification", [targets.OCTREES, targets.convert_to_view_frame(targets.VOXELS)]
)
def test_mirrored_targets_are_those_of_the_mirrored_object(specification):
    mesh = make_shapes()[2].mesh
    mesh = mesh._replace(vertices=mesh.vertices * np.float32(0.913))
    pose = Poses(
        POSE.centers_camera * MIRROR, POSE.sizes, MIRROR[:, None] * POSE.camera_from_object * MIRROR
    )
    expected = specification.derive(mesh._replace(vertices=mesh.vertices * MIRROR), pose)
    unmirrored = jax.tree.map(lambda x: x[None], specification.derive(mesh, POSE))
    for name, actual in specification.mirror(unmirrored).items():
        # Depth maps store every second ray, so mirroring shifts them by one ray.
        assert np.mean(actual[0] != expected[name]) < 0.03, name
        assert np.mean(unmirrored[name][0] != expected[name]) > 0.05, name


def test_scores_are_in_the_true_cuboid_with_its_longest_edge_as_ten():
    target_shape = scoring.TargetShape(0, "chair", POSE.sizes, make_surface(0))
    same = dict(
        zip(
            scoring.METRIC_NAMES,
            scoring.compare_surface(make_surface(0), target_shape),
            strict=True,
        )
    )
    assert (same["chamfer"], same["f1_0.1"], same["voxel_iou"]) == (0, 100, 100)

    sheet = Surface(
        np.float32([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) / 2,
        np.array([[0, 1, 2], [0, 2, 3]]),
    )
    # The offset is 0.5 m / 6. With 2 m scaled to 10, that is 0.42.
    moved = sheet._replace(vertices=sheet.vertices + np.float32([0, 0, 1 / 6]))
    chamfer, *f1s, normals, iou = scoring.compare_surface(
        moved, target_shape._replace(surface=sheet)
    )
    assert chamfer == pytest.approx(2 * (10 / 24) ** 2, rel=0.02)
    assert (f1s, normals) == ([0, 0, 100], pytest.approx(100)) and np.isnan(iou)


def test_empty_shape_scores_zero_and_is_counted():
    empty = Surface(np.zeros((0, 3)), np.zeros((0, 3), int), np.zeros((32,) * 3, bool))
    target_shape = scoring.TargetShape(0, "chair", POSE.sizes, make_surface(0))
    scores = scoring.score_surfaces(
        [(target_shape, empty), (target_shape, make_surface(0))], ["chair"]
    )
    assert [scores[key] for key in ("empty", "chamfer", "f1_0.3", "voxel_iou")] == [1, 0, 50, 50]
    assert convert_to_mesh(empty) is None


def test_a_mask_is_pasted_into_its_box():
    left_half, true_mask = np.tile(np.arange(24) < 12, (24, 1)), np.zeros((40, 60), bool)
    true_mask[10:30, 20:40] = True
    assert instances.compute_mask_iou(left_half, np.array([20, 10, 60, 30]), true_mask) == 1
    assert instances.compute_mask_iou(left_half, np.array([20, 10, 40, 30]), true_mask) == 0.5


def test_only_depth_aligned_f1_ignores_scale_along_the_rays():
    further = Poses(POSE.centers_camera * 2, POSE.sizes * 2, POSE.camera_from_object)
    assert instances.compute_mesh_f1s(make_surface(0), further, make_surface(0), POSE) == [1, 0]


@pytest.mark.parametrize(
    ("has_translation", "expected_mesh_precisions"),
    [
        (None, {"mesh": 50 + 75 / 4, "mesh_metric": 50}),
        (np.array([True, True, False, True]), {"mesh": 100, "mesh_metric": 200 / 3}),
        (np.zeros(4, bool), {}),
    ],
)
def test_each_ap_penalizes_its_error_type(has_translation, expected_mesh_precisions):
    """Four photos of one object: correct; wrong mask; wrong mesh; doubled depth and size."""
    photos, boxes, zeros = np.arange(4), np.float32([[20, 10, 40, 30]] * 4), np.zeros(4, int)
    poses = jax.tree.map(lambda x: np.stack([x] * 4), POSE)
    ground_truth = GroundTruth(photos, boxes, zeros, zeros > 0, poses, zeros, zeros == 0)
    # The fifth detection has the highest score but overlaps no object, so it is ignored.
    detections = Detections(
        np.r_[photos, 3],
        np.r_[boxes, [[0, 0, 5, 5]]],
        np.array([0.9, 0.8, 0.7, 0.6, 1]),
        np.zeros(5, int),
    )
    factors = np.float32([[1], [1], [1], [2], [1]])
    predicted_poses = Poses(
        POSE.centers_camera * factors, POSE.sizes * factors, np.stack([POSE.camera_from_object] * 5)
    )
    photo_labels = PhotoGroundTruth(
        (40, 60), np.pad(np.ones((10, 10), np.uint8), [(5, 5), (10, 10)]), [make_surface(0)]
    )

    precisions = instances.compute_instance_precisions(
        detections,
        LiftedDetections(predicted_poses, ShapeFeatures(np.arange(5))),
        ground_truth._replace(has_translation=has_translation),
        lambda _: photo_labels,
        lambda features: np.ones((1, 24, 24)) * (features.code != 1)[:, None, None],
        lambda features: [
            Surface(make_surface(0).vertices / (9 if row == 2 else 1), make_surface(0).faces)
            for row in features.code
        ],
    )

    expected = {"box": 100, "mask": 25 + 2 * 75 / 4} | expected_mesh_precisions
    assert precisions == pytest.approx(expected)


def test_local_peak_keeps_thin_parts_without_dilating_thick_ones():
    probabilities = np.zeros((1, 32, 32, 32), np.float32)
    probabilities[0, :12], probabilities[0, 12], probabilities[0, 13] = 1, 0.7, 0.4
    probabilities[0, 24:27, :, 4:7], probabilities[0, 25, :, 5] = 0.2, 0.35
    expected = (probabilities == 1) | (probabilities == np.float32(0.35))
    np.testing.assert_array_equal(normalize_by_local_peak(probabilities) > 0.8, expected)


def test_supports_keep_only_the_most_probable_leg():
    probabilities = np.zeros((32, 32, 32), np.float32)
    assert not (normalize_with_supports(probabilities) > SUPPORTED_THRESHOLD).any()
    probabilities[:, 16:19] = 1
    probabilities[4:6, :16, 4:6] = 0.15
    probabilities[20:22, :16, 4:6] = 0.03
    occupied = normalize_with_supports(probabilities) > SUPPORTED_THRESHOLD
    assert occupied[4, :19, 4].all() and not occupied[10:, :15].any() and not occupied[:, 20:].any()


@pytest.mark.slow
def test_the_tables_are_written_and_resumed(
    room_data, small_overrides, relnet, tmp_path, monkeypatch
):
    for name in shape_tables.TRAININGS.keys() - {"voxel_tubes", "canonical", "view"}:
        monkeypatch.delitem(shape_tables.TRAININGS, name)
        monkeypatch.delitem(shape_tables.TABLES["shapes"].rows, name, raising=False)
    overrides = *small_overrides, "--config.steps=100", "--config.optimizer.learning_rate=0.01"
    argv = "reproduce", "shapes", "--data", room_data, "--out", tmp_path, *overrides

    status, stdout, _ = relnet(*argv)

    table, frames = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("shapes", "shapes_frames")
    )
    assert status == 0 and list(table) == ["voxel_tubes", "class_mean", "retrieval"]
    # Each class has one shape, common to the train and test splits.
    assert table["retrieval"]["f1_0.3"] == [100] and table["class_mean"]["voxel_iou"] == [100]
    assert frames["canonical"]["seen_f1_0.3"][0] > frames["canonical"]["unseen_f1_0.3"][0] + 20
    assert (tmp_path / "shapes_sheet.jpg").stat().st_size > 10_000
    resumed = relnet(*argv)
    assert resumed[:2] == (0, stdout) and "Training" not in resumed[2]
