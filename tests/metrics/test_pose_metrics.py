import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from relnet_jax.metrics.poses import PoseErrors, compute_pose_errors, summarize_pose_errors
from relnet_jax.structures import Poses, Symmetry

TILT = Rotation.from_euler("xz", [160, 5], degrees=True)


def make_pose(yaw=0, size=(2, 1, 1), center=(0, 0, 3), pitch=0):
    rotation = TILT * Rotation.from_euler("YX", [yaw, pitch], degrees=True)
    return Poses(*(np.float32([value]) for value in (center, size, rotation.as_matrix())))


def compute_errors(predicted, symmetry):
    return PoseErrors(
        *(float(x[0]) for x in compute_pose_errors(predicted, make_pose(), np.int32([symmetry])))
    )


@pytest.mark.parametrize(
    ("symmetry", "yaw", "expected"),
    [
        (Symmetry.NONE, 170, 170),
        (Symmetry.HALF_TURN, 170, 10),
        (Symmetry.HALF_TURN, -100, 80),
        (Symmetry.QUARTER_TURN, -100, 10),
        (Symmetry.ROUND, 37, 0),
    ],
)
def test_rotation_error_is_modulo_the_symmetry(symmetry, yaw, expected):
    assert compute_errors(make_pose(yaw), symmetry).rotation == pytest.approx(expected, abs=1e-2)


def test_round_symmetry_does_not_cancel_pitch():
    assert compute_errors(make_pose(37, pitch=20), Symmetry.ROUND).rotation == pytest.approx(
        20, abs=1e-2
    )


def test_box_only_quarter_turn_with_swapped_sizes_has_no_error():
    assert compute_errors(make_pose(90, (1, 1, 2)), Symmetry.BOX_ONLY) == pytest.approx(
        (0, 0, 0, 1), abs=1e-3
    )


def test_box_only_rotation_and_scale_use_the_same_labelling():
    errors = compute_errors(make_pose(90), Symmetry.BOX_ONLY)
    assert (errors.rotation, errors.scale) == pytest.approx((90, 0), abs=1e-2)
    assert errors.iou3d == pytest.approx(1 / 3, abs=1e-4)


def test_translation_is_euclidean_and_scale_is_mean_log2():
    errors = compute_errors(make_pose(size=(4, 0.25, 1), center=(3, 4, 3)), Symmetry.NONE)
    assert (errors.translation, errors.scale) == pytest.approx((5, 1))


def test_within_counts_small_errors_and_large_overlaps():
    values = np.array([0.1, 0.2, 0.5, 1.2])
    summary = summarize_pose_errors(PoseErrors(values, values * 100, values, values))
    assert summary["translation"] == pytest.approx({"median": 0.35, "mean": 0.5, "within": 75})
    assert [summary[name]["within"] for name in ("rotation", "scale", "iou3d")] == [50, 50, 50]
