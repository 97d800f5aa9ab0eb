"""Seeded point clouds, meshes, voxel grids and cuboids, as inputs for the benchmarks."""

from typing import Any

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from relnet_jax.geometry import cuboid_corners

Arrays = dict[str, Any]


def sample_normal(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def make_point_clouds(
    batch_size: int, point_count: int, with_normals: bool = False, **extra_inputs: int
) -> Arrays:
    """Returns `a` and `b`, `[batch_size, point_count, 3]`: noisy samples of a sphere of radius 5.

    They model an accurate prediction and its ground truth. `extra_inputs` are passed through.
    """
    arrays: Arrays = dict(extra_inputs)
    for seed, name in enumerate("ab"):
        directions = sample_normal(seed, batch_size, point_count, 3)
        directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
        arrays[name] = 5 * directions + 0.1 * sample_normal(seed + 2, batch_size, point_count, 3)
        if with_normals:
            arrays[f"{name}_normals"] = directions
    return arrays


def make_chair_grids(grid_count: int, resolution: int) -> Arrays:
    """Returns occupancy probabilities of chairs of varying thickness, with a cavity in the seat."""
    x, y, z = (
        (index + 0.5) / resolution - 0.5 for index in np.indices((resolution,) * 3, sparse=True)
    )
    grids = []
    for thickness in np.linspace(0.1, 0.16, grid_count):
        legs = (abs(x) > 0.5 - thickness) & (abs(z) > 0.5 - thickness) & (y < 0)
        chair = legs | (abs(y) < thickness) | ((z + y / 4 < thickness - 0.35) & (y > 0))
        grids.append(chair & (x**2 + y**2 + z**2 > (thickness / 2) ** 2))
    # `capacity` exceeds the vertex count of the largest of these surfaces.
    return {"grids": np.where(grids, 0.9, 0.1).astype(np.float32), "capacity": 8 * resolution**2}


def make_torus(point_count: int, section_count: int) -> Arrays:
    """Returns a torus with `4 * section_count**2` faces, and query points in the unit cube."""
    torus = trimesh.creation.torus(0.3, 0.15, 2 * section_count, section_count)
    return {
        "points": np.random.default_rng(0).uniform(-0.5, 0.5, (point_count, 3)).astype(np.float32),
        "vertices": np.asarray(torus.vertices, np.float32),
        "faces": np.asarray(torus.faces, np.int32),
    }


def make_cuboids(count: int, center_std: float) -> Arrays:
    """Returns the poses and corners of two sets of `count` cuboids, stacked on the first axis."""
    rng = np.random.default_rng(0)
    rotations = Rotation.from_quat(rng.normal(size=(2 * count, 4)))
    poses = {
        "centers": rng.normal(0, center_std, (2, count, 3)).astype(np.float32),
        "sizes": rng.uniform(0.5, 2, (2, count, 3)).astype(np.float32),
        "rotations": rotations.as_matrix().reshape(2, count, 3, 3).astype(np.float32),
    }
    return {**poses, "corners": np.asarray(cuboid_corners(**poses))}
