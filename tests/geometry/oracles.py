"""NumPy and SciPy reference implementations that several test modules share."""

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

F1_THRESHOLDS = (0.3, 0.6)


def sample_points(seed, *shape):
    return np.random.default_rng(seed).standard_normal((*shape, 3), np.float32)


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def compute_expected_scores(a, a_normals, b, b_normals):
    """Returns Chamfer, unsquared Chamfer, normal consistency, precision, recall and F1."""
    distance_matrix = cdist(a, b)
    cosines = np.abs(normalize_rows(a_normals) @ normalize_rows(b_normals).T)
    a_to_b, b_to_a = distance_matrix.min(1), distance_matrix.min(0)
    consistency = (
        cosines[range(len(a)), distance_matrix.argmin(1)].mean()
        + cosines[distance_matrix.argmin(0), range(len(b))].mean()
    ) / 2
    precision, recall = (
        np.array([np.mean(d < t) for t in F1_THRESHOLDS]) for d in (a_to_b, b_to_a)
    )
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-30)
    chamfer = np.mean(a_to_b**2) + np.mean(b_to_a**2)
    return np.hstack([chamfer, a_to_b.mean() + b_to_a.mean(), consistency, precision, recall, f1])


def compute_box_distances(points, half_size=(0.3, 0.2, 0.1)):
    excess = np.abs(points) - half_size
    return np.linalg.norm(excess.clip(0), axis=-1) + excess.max(axis=-1).clip(max=0)


def compute_cell_centers(shape):
    return (np.moveaxis(np.indices(shape), 0, -1) + 0.5) / shape - 0.5


def interpolate_grid(grid, points):
    indices = np.moveaxis((points + 0.5) * grid.shape - 0.5, -1, 0)
    return ndimage.map_coordinates(grid, indices, order=1, mode="grid-constant")
