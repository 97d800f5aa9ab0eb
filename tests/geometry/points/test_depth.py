import jax
import numpy as np
import pytest

from relnet_jax.geometry.points.depth import normals_from_depth, unproject

K = np.float32([[50, 2, 8], [0, 40, 5], [0, 0, 1]])
PIXELS = np.stack([*np.indices((10, 16))[::-1] + 0.5, np.ones((10, 16))], axis=-1)
RAYS = PIXELS @ np.linalg.inv(K).T


def render_plane_depth(normal, distance):
    return np.float32(-distance / (RAYS @ normal))


def test_points_project_back_to_their_pixels():
    depth = np.random.default_rng(0).uniform(1, 5, (2, 10, 16)).astype(np.float32)
    depth[0, 0, :3] = 0, np.nan, np.inf
    points = jax.jit(jax.vmap(unproject, (0, None)))(depth, K)
    np.testing.assert_allclose(points[1], RAYS * depth[1, ..., None], atol=1e-5)
    assert not points[0, 0, :3].any()


@pytest.mark.parametrize("distance", [0.01, 2, 300])
def test_plane_normals_are_exact_at_discontinuities_and_holes(distance):
    near, far = np.array([0.6, 0, -0.8]), np.array([0, -0.28, -0.96])
    is_near = np.arange(16) < 7
    depth = np.where(
        is_near, render_plane_depth(near, distance), render_plane_depth(far, 3 * distance)
    )
    depth[4, 3], depth[6, 12] = 0, np.nan
    expected = np.where(is_near[:, None], near, far) * (depth > 0)[..., None]

    np.testing.assert_allclose(jax.jit(normals_from_depth)(depth, K), expected, atol=1e-3)
    gradient = jax.grad(lambda depth_map: normals_from_depth(depth_map, K)[..., 0].sum())(depth)
    assert np.isfinite(gradient).all() and gradient.any() and gradient[6, 12] == 0
