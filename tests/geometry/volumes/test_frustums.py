import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

from relnet_jax.geometry.volumes import frustums
from relnet_jax.structures import Poses
from tests.geometry.oracles import compute_cell_centers, interpolate_grid

SHAPE = (4, 5, 6)
FRUSTUM = frustums.Frustum(
    np.array([30.0, 20, 90, 60]),
    np.array([[100.0, 10, 50], [0, 200, 40], [0, 0, 1]]),
    np.array([2.0, 6]),
)
POSE = Poses(
    np.array([0.4, 0, 4]),
    np.array([1.5, 0.6, 2]),
    Rotation.from_rotvec([0.1, 0.7, 0.2]).as_matrix(),
)


def test_frustum_corners_have_known_positions_and_round_trip():
    corners = np.array([[-0.5, -0.5, -0.5], [0.5, 0.5, 0.5], [0, 0, 0]])
    points = jax.jit(frustums.camera_from_frustum)(corners, FRUSTUM)
    np.testing.assert_allclose(points, [[-0.38, -0.2, 2], [2.34, 0.6, 6], [0.4, 0, 4]], atol=1e-6)
    invert = jax.jit(frustums.frustum_from_camera)
    np.testing.assert_allclose(invert(points, FRUSTUM), corners, atol=1e-6)
    assert np.isfinite(invert(points * np.array([1, 1, 0]), FRUSTUM)).all()


def test_depth_range_spans_the_corners():
    corners = (compute_cell_centers((2, 2, 2)) * 2 * POSE.sizes) @ POSE.camera_from_object.T
    depths = corners[..., 2] + POSE.centers_camera[2]
    depth_range = jax.jit(frustums.cuboid_depth_range)(POSE)
    np.testing.assert_allclose(depth_range, [depths.min(), depths.max()], rtol=1e-6)


def test_resampling_matches_numpy_in_both_directions():
    grid, shape = np.random.default_rng(3).random(SHAPE), (7, 8, 9)
    low, extent = np.array([30, 20, 2]), np.array([60, 40, 4])

    projected = low + (compute_cell_centers(shape) + 0.5) * extent
    projected[..., :2] *= projected[..., 2:]
    offsets = projected @ np.linalg.inv(FRUSTUM.intrinsics).T - POSE.centers_camera
    expected = interpolate_grid(grid, offsets @ POSE.camera_from_object / POSE.sizes)
    assert 0.1 < np.mean(expected > 0) < 0.9
    resampled = frustums.resample_to_frustum(grid, POSE, FRUSTUM, shape)
    np.testing.assert_allclose(resampled, expected, atol=1e-5)

    points = (
        compute_cell_centers(shape) * POSE.sizes
    ) @ POSE.camera_from_object.T + POSE.centers_camera
    projected = points @ FRUSTUM.intrinsics.T
    projected[..., :2] /= projected[..., 2:]
    expected = interpolate_grid(grid, (projected - low) / extent - 0.5)
    resampled = frustums.resample_to_object(grid, POSE, FRUSTUM, shape)
    np.testing.assert_allclose(resampled, expected, atol=1e-5)


def test_resampling_has_pose_gradients_that_are_finite_for_zero_padding():
    ramp = compute_cell_centers(SHAPE)[..., 0]

    def sample_center(pose, frustum):
        return jnp.sum(frustums.resample_to_frustum(ramp, pose, frustum, (1, 1, 1)))

    poses = jax.tree.map(lambda field: np.stack([field, 0 * field]), POSE)
    batch = jax.tree.map(lambda field: np.stack([field, field]), FRUSTUM)
    batch.box_xyxy[1] = batch.depth_range[1] = 0
    gradients = jax.jit(jax.vmap(jax.grad(sample_center)))(poses, batch)
    expected = -POSE.camera_from_object[:, 0] / POSE.sizes[0]
    np.testing.assert_allclose(np.asarray(gradients.centers_camera)[0], expected, atol=1e-5)
    assert all(np.isfinite(field).all() for field in gradients)
