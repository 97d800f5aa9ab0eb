import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from relnet_jax.losses import scene as losses
from relnet_jax.structures import Labels, PoseEstimates, Poses, Relations, Symmetry

QUARTER_ROTATIONS = np.float32(
    Rotation.from_euler("y", [[0], [90], [180], [270]], degrees=True).as_matrix()
)
PROBABILITIES = np.float32([0.1, 0.4, 0.3, 0.2])


@pytest.mark.parametrize(
    ("symmetry", "probability", "scale"),
    [
        (Symmetry.NONE, 0.1, 2 * np.log(2) / 3),
        (Symmetry.HALF_TURN, 0.3, 2 * np.log(2) / 3),
        (Symmetry.ROUND, 0.4, 2 * np.log(2) / 3),
        (Symmetry.BOX_ONLY, 0.4, 0),
    ],
)
def test_pose_losses_use_the_best_equivalent_labelling(symmetry, probability, scale):
    mask = np.array([[True]])
    ground_truth = Poses(
        np.zeros((1, 1, 3)), np.float32([[[2, 1, 1]]]), QUARTER_ROTATIONS[None, :1]
    )
    labels = Labels(np.int32([[0]]), ground_truth, np.int32([[symmetry]]), mask)
    estimates = PoseEstimates(
        *(np.float32([[x]]) for x in ([1, 2, 2], np.log([1, 1, 2]), np.log(PROBABILITIES)))
    )

    labelling = losses.select_best_labelling(estimates, labels, QUARTER_ROTATIONS)

    expected = {"translation": 3, "scale": scale, "rotation": -np.log(probability)}
    assert losses.compute_pose_losses(
        estimates, labelling, mask, QUARTER_ROTATIONS
    ) == pytest.approx(expected, abs=1e-5)


def test_relation_losses_follow_the_source_objects_frame_and_symmetry():
    # Object 1 is 2 m ahead of object 0, twice its size, and symmetric under a 180-degree yaw.
    ground_truth = Poses(
        np.float32([[[0, 0, 0], [0, 0, 2]]]),
        np.float32([[[1, 1, 1], [2, 2, 2]]]),
        QUARTER_ROTATIONS[None, [0, 1]],
    )
    direction_bins = QUARTER_ROTATIONS[:, :, 2]  # Ahead, left, behind, right.
    offsets = np.float32([[[[9, 9, 9], [0, 0, 2]], [[0, 3, -2], [9, 9, 9]]]])
    estimates = Relations(
        offsets, np.zeros((1, 2, 2, 3)), np.tile(np.log(PROBABILITIES), (1, 2, 2, 1))
    )
    symmetries = np.int32([[Symmetry.NONE, Symmetry.HALF_TURN]])

    actual = losses.compute_relation_losses(
        estimates, ground_truth, symmetries, np.ones((1, 2), bool), direction_bins
    )

    direction = -(np.log(0.1) + np.log(0.4)) / 2
    expected = {"relative_translation": 1.5, "relative_scale": np.log(2), "direction": direction}
    assert actual == pytest.approx(expected, abs=1e-5)


def test_voxel_loss_is_cross_entropy_of_the_real_shapes():
    logits = np.stack([np.full((2, 2, 2), np.log(3)), np.full((2, 2, 2), 50)])
    voxels = np.zeros((2, 2, 2, 2))
    voxels[0, 0] = 1
    loss = losses.compute_voxel_loss(logits, voxels, np.array([True, False]))
    assert loss == pytest.approx(-(np.log(0.75) + np.log(0.25)) / 2)
