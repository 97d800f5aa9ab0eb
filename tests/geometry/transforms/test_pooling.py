import jax.numpy as jnp
import numpy as np
from scipy.interpolate import RegularGridInterpolator

from relnet_jax.geometry.transforms import pooling


def test_roi_align_is_the_mean_of_the_bilinear_surface():
    features = np.random.default_rng(0).normal(size=(6, 8, 2)).astype(np.float32)
    surface = RegularGridInterpolator((np.arange(6) + 0.5, np.arange(8) + 0.5), features)
    steps = (np.arange(400) + 0.5) / 400
    points = np.stack(np.meshgrid(0.7 + 4.5 * steps, 1.2 + 5.7 * steps, indexing="ij"), axis=-1)
    expected = surface(points).reshape(2, 200, 2, 200, 2).mean(axis=(1, 3))

    pooled = pooling.roi_align(features, jnp.array([[1.2, 0.7, 6.9, 5.2]]), 2)

    np.testing.assert_allclose(pooled[0], expected, atol=1e-4)


def test_roi_align_keeps_a_constant_at_edges_and_in_empty_boxes():
    corners = jnp.array([[0, 0, 8, 6], [0, 0, 0, 0], [8, 6, 8, 6], [-3, -3, 20, 20.0]])
    np.testing.assert_allclose(
        pooling.roi_align(jnp.full((6, 8, 1), 3.0), corners, 4), 3, rtol=1e-5
    )


def test_coverage_is_the_fraction_of_each_cell_inside_the_box():
    mask = pooling.compute_coverage(jnp.array([0, 0, 6, 2.0]), jnp.array([0, 0, 8, 8.0]), 2, 2)
    np.testing.assert_allclose(mask, [[0.5, 0.25], [0, 0]])
