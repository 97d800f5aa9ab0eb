import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from relnet_jax.geometry.transforms import rotations


@pytest.mark.parametrize("degrees", [0.0, 0.01, 37.0, 179.9])
def test_geodesic_angle_is_accurate_near_0_and_180_degrees(degrees):
    first = Rotation.random(rng=0)
    second = first * Rotation.from_rotvec(np.array([0.6, 0, 0.8]) * degrees, degrees=True)
    angle = rotations.compute_geodesic_angle(first.as_matrix(), second.as_matrix())
    assert np.degrees(angle) == pytest.approx(degrees, abs=1e-3)
