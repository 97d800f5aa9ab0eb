import numpy as np
from scipy.spatial.transform import Rotation

from relnet_jax.geometry.transforms import bins


def test_medoids_are_samples_and_find_each_cluster():
    rng = np.random.default_rng(0)
    yaws = np.repeat([0, 90, 200], 50) + rng.normal(0, 3, 150)
    samples = Rotation.from_euler("y", yaws[:, None], degrees=True).as_matrix()

    medoids = bins.compute_medoids(samples, 3, rng)

    assert all((samples == medoid).all(axis=(1, 2)).any() for medoid in medoids)
    groups = np.asarray(bins.find_rotation_bin(samples, medoids)).reshape(3, 50)
    assert (groups == groups[:, :1]).all() and len(set(groups[:, 0])) == 3


def test_one_sample_fills_every_bin():
    assert (bins.compute_medoids(np.eye(3)[None], 4, np.random.default_rng(0)) == np.eye(3)).all()
