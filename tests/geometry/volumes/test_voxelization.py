import functools

import jax
import numpy as np
import trimesh
from scipy.optimize import linprog

from relnet_jax.geometry.volumes.voxelization import voxelize_mesh
from relnet_jax.geometry.volumes.voxelization_numpy import voxelize
from relnet_jax.structures import Mesh
from tests.geometry.oracles import compute_cell_centers


def pad_mesh(mesh, capacity=24):
    vertices = np.full((capacity + 1, 3), np.nan)
    vertices[: len(mesh.vertices)] = mesh.vertices
    corners = np.pad(
        mesh.faces, ((0, capacity - len(mesh.faces)), (0, 0)), constant_values=capacity
    )
    return Mesh(vertices, corners, ~np.isnan(vertices[:, 0]), corners[:, 0] < capacity)


def voxelize_all(meshes, side):
    stacked = jax.tree.map(lambda *fields: np.stack(fields), *map(pad_mesh, meshes))
    return np.asarray(jax.vmap(functools.partial(voxelize_mesh, side=side))(stacked))


def test_surface_voxels_match_a_linear_program():
    side, rng = 4, np.random.default_rng(2)
    triangles = rng.uniform(-0.7, 0.7, (5, 3, 3))
    triangles[3, 2] = triangles[3, :2].mean(axis=0)  # A line.
    triangles[4] = 0.3, -0.1, 0.1  # A point.
    meshes = Mesh(triangles, np.tile([0, 1, 2], (5, 1, 1)))
    grids = jax.vmap(functools.partial(voxelize_mesh, side=side, solid=False))(meshes)
    for triangle, grid in zip(triangles, np.asarray(grids), strict=True):
        # The Chebyshev distance from each cell centre to the triangle, in cells.
        constraints = np.c_[np.r_[triangle.T, -triangle.T], -np.ones(6)]
        distances = [
            linprog([0, 0, 0, 1], constraints, np.r_[center, -center], [[1, 1, 1, 0]], [1]).fun
            * side
            for center in compute_cell_centers(grid.shape).reshape(-1, 3)
        ]
        np.testing.assert_array_equal(grid.ravel(), np.less(distances, 0.5))


def test_solid_voxels_of_padded_meshes_match_numpy_voxelization():
    side, box = 32, trimesh.creation.box
    slab = box(bounds=[[-0.5, -0.25, 0], [0.5, 0.25, 0.01]])
    cup = trimesh.Trimesh(box([0.7] * 3).vertices, box().faces[box().face_normals[:, 1] < 0.5])
    tilted = box([0.5, 0.6, 0.4], trimesh.transformations.euler_matrix(0.3, 0.5, 0.7))
    # With the lid, the interior is occluded along every axis but connected to the exterior.
    lid = box(bounds=[[-0.45, 0.42, -0.45], [0.45, 0.45, 0.45]])
    empty = trimesh.Trimesh(np.zeros((0, 3)), np.zeros((0, 3), int))
    meshes = [slab, cup, cup + lid, box(), tilted]
    *grids, empty_grid = voxelize_all([*meshes, empty], side)
    assert not empty_grid.any() and not voxelize_mesh(Mesh(empty.vertices, empty.faces)).any()
    np.testing.assert_array_equal(np.argwhere(grids[0])[[0, -1]], [[0, 8, 16], [31, 24, 16]])
    assert [grid[16, 16, 16] for grid in grids] == [True, False, False, True, True]
    for mesh, grid in zip(meshes[:4], grids, strict=False):
        np.testing.assert_array_equal(grid, voxelize(mesh.vertices, mesh.faces, side))
    sampled = voxelize(tilted.vertices, tilted.faces, side)
    assert (grids[4] >= sampled).all() and grids[4].sum() < 1.05 * sampled.sum()
