import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

from relnet_jax.geometry.transforms import relations


def test_direction_is_in_the_source_objects_frame():
    chair = Rotation.from_euler("y", 90, degrees=True).as_matrix()
    centers = np.array([[0.0, 0, 4], [3, 0, 4]])

    directions = relations.compute_relative_directions(centers, np.stack([chair, np.eye(3)]))

    np.testing.assert_allclose(
        directions, [[[0, 0, 0], [0, 0, 1]], [[-1, 0, 0], [0, 0, 0]]], atol=1e-6
    )


def test_coincident_centres_have_finite_gradients():
    identities = jnp.stack([jnp.eye(3)] * 2)
    gradient = jax.grad(lambda c: relations.compute_relative_directions(c, identities).sum())(
        jnp.ones((2, 3))
    )
    assert np.isfinite(gradient).all()
