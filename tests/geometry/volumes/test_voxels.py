import jax
import numpy as np
import pytest

from relnet_jax.geometry.volumes.voxels import sample_grid, voxel_iou
from tests.geometry.oracles import interpolate_grid

SHAPE = (4, 5, 6)


def test_iou_and_its_gradient_have_known_values():
    a = np.array([[1, 1, 1, 0], [0, 0, 0, 0]], bool).reshape(2, 1, 2, 2)
    b = np.array([[0, 1, 1, 1], [0, 0, 0, 0]], bool).reshape(2, 1, 2, 2)
    np.testing.assert_array_equal(jax.vmap(voxel_iou)(a, b), [0.5, 0])
    scores, gradients = jax.jit(jax.vmap(jax.value_and_grad(voxel_iou)))(a / 2, b)
    np.testing.assert_allclose(scores, [1 / 3.5, 0])
    np.testing.assert_allclose(gradients[0].ravel(), [-1 / 3.5**2] + [1 / 3.5] * 3, rtol=1e-6)
    assert np.isfinite(gradients).all()
    with pytest.raises(ValueError, match="same shape"):
        voxel_iou(a[0], b[0, :, :1])


def test_sampling_matches_scipy_inside_and_outside():
    rng = np.random.default_rng(0)
    grid, points = rng.random(SHAPE), rng.uniform(-0.7, 0.7, (200, 3))
    np.testing.assert_allclose(sample_grid(grid, points), interpolate_grid(grid, points), atol=1e-5)
    assert not sample_grid(grid, points * 1e20).any()
