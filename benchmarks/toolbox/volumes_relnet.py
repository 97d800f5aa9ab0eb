"""The voxel, implicit-surface and cuboid cases."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks import samples
from benchmarks.toolbox import Case, Workload
from benchmarks.toolbox.points_meshes_relnet import jit_workload
from relnet_jax.geometry.meshes import implicit
from relnet_jax.geometry.transforms.cuboids import cuboid_iou
from relnet_jax.geometry.volumes import frustums, octrees, shape_layers
from relnet_jax.geometry.volumes.cubify import cubify
from relnet_jax.geometry.volumes.isosurfaces import extract_mesh
from relnet_jax.geometry.volumes.voxelization import voxelize_mesh
from relnet_jax.geometry.volumes.voxels import voxel_iou
from relnet_jax.structures import Mesh, Poses


def _jit_flattened(function: Callable[..., Any], *arguments: Any) -> Workload:
    """Returns a workload whose outputs are flattened to a tuple of arrays."""
    return jit_workload(lambda *inputs: tuple(jax.tree.leaves(function(*inputs))), *arguments)


def _setup_cubify(grids: np.ndarray, capacity: int | None) -> Workload:
    def cubify_grid(grid: jax.Array) -> tuple[jax.Array, ...]:
        mesh, vertex_count, _, _ = cubify(
            grid, max_vertices=capacity, max_faces=capacity and 2 * capacity
        )
        return mesh.vertices, jnp.where(mesh.face_mask[:, None], mesh.faces, -1), vertex_count

    return _jit_flattened(jax.vmap(cubify_grid), grids)


def _compute_surface_invariants(
    vertices: np.ndarray, faces: np.ndarray, counts: np.ndarray
) -> tuple:
    """Returns statistics that are invariant to face order and to how quads are triangulated."""
    triangles = vertices[np.arange(len(faces))[:, None, None], faces].astype(float)
    triangles[faces[..., 0] < 0] = 0
    volumes = np.abs(np.linalg.det(triangles).sum(axis=1)) / 6
    return counts, (faces[..., 0] >= 0).sum(axis=1), volumes, vertices.sum(axis=1, dtype=float)


def _setup_cuboid_iou(
    centers: np.ndarray, sizes: np.ndarray, rotations: np.ndarray, **_: Any
) -> Workload:
    return _jit_flattened(
        cuboid_iou, centers[0], sizes[0], rotations[0], centers[1], sizes[1], rotations[1]
    )


def _make_mesh_setup(function: Callable[..., Any]) -> Callable[..., Workload]:
    return lambda points, vertices, faces: _jit_flattened(function, points, Mesh(vertices, faces))


def _compute_distance_gradients(points: jax.Array, mesh: Mesh) -> tuple[jax.Array, jax.Array]:
    def sum_distances(points: jax.Array, vertices: jax.Array) -> jax.Array:
        return implicit.squared_distances_to_mesh(points, Mesh(vertices, mesh.faces)).sum()

    return jax.grad(sum_distances, (0, 1))(points, mesh.vertices)


def _make_grid_setup(
    function: Callable[..., Any], prepare: Callable[..., Any] = lambda grid: grid
) -> Callable[..., Workload]:
    return lambda grids, capacity: _jit_flattened(
        jax.vmap(function), jax.jit(jax.vmap(prepare))(grids > 0.5)
    )


def _encode_octree(grid: jax.Array) -> octrees.Octree:
    return octrees.encode_octree(grid, len(grid) ** 2, root_side=4)


def _encode_layers(grid: jax.Array) -> jax.Array:
    return shape_layers.encode_shape_layers(grid, 5).depths


def _resample_to_frustum(grid: jax.Array) -> jax.Array:
    rotation = Rotation.from_euler("y", 0.5).as_matrix()
    pose = Poses(jnp.array([0, 0, 3.0]), jnp.ones(3), jnp.asarray(rotation))
    intrinsics = jnp.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])
    box = jnp.array([200.0, 130, 440, 350])
    frustum = frustums.Frustum(box, intrinsics, frustums.cuboid_depth_range(pose))
    return frustums.resample_to_frustum(grid, pose, frustum, grid.shape)


def _setup_extraction(side: int) -> Workload:
    @jax.jit
    def evaluate_torus(points: jax.Array) -> jax.Array:
        return 0.15 - jnp.hypot(jnp.hypot(points[:, 0], points[:, 1]) - 0.3, points[:, 2])

    return lambda: extract_mesh(evaluate_torus, 0, side=side, refinements=2)[:2]


def _build_cases() -> list[Case]:
    bind, cases = functools.partial, []
    for count, side in (16, 12), (32, 24), (4, 64):
        size, make_grids = f"{count} x {side}^3", bind(samples.make_chair_grids, count, side)
        comparison: samples.Arrays = {
            "reference": "setup_cubify",
            "canonicalize": _compute_surface_invariants,
        }
        cases.append(
            Case(
                "Cubify", size, make_grids, _setup_cubify, is_training_size=side < 64, **comparison
            )
        )
        if side == 24:
            setup_unbounded = lambda grids, capacity: _setup_cubify(grids, None)  # noqa: E731
            cases.append(
                Case("Cubify, worst-case capacity", size, make_grids, setup_unbounded, **comparison)
            )
    for count, center_std, layout in (
        (10, 0.4, "clustered"),
        (100, 0.4, "clustered"),
        (100, 3.0, "scattered"),
    ):
        size = f"{count} x {count}, {layout}"
        make_cuboids = bind(samples.make_cuboids, count, center_std)
        # PyTorch3D deviates by 0.012 from the half-space oracle on one of these 10,000 pairs.
        tolerance = 2e-2 if (count, layout) == (100, "clustered") else 1e-4
        cases.append(
            Case(
                "Cuboid IoU",
                size,
                make_cuboids,
                _setup_cuboid_iou,
                "setup_cuboid_iou",
                count == 10,
                tolerance,
            )
        )
    setup_distances = _make_mesh_setup(implicit.squared_distances_to_mesh)
    for points, sections in (1000, 16), (10_000, 32):
        size = f"{points:,} x {4 * sections**2:,}"
        make_torus = bind(samples.make_torus, points, sections)
        for name, setup, reference, tolerance in [
            ("Point-to-face distances", setup_distances, "setup_distances", 1e-4),
            # Some PyTorch3D gradients deviate by 0.001 from those of trimesh's nearest points.
            (
                "Point-to-face gradients",
                _make_mesh_setup(_compute_distance_gradients),
                "setup_distance_gradients",
                3e-3,
            ),
            ("Occupancy of points", _make_mesh_setup(implicit.mesh_occupancy), None, 0),
            ("Signed distances", _make_mesh_setup(implicit.signed_distances), None, 0),
        ]:
            cases.append(Case(name, size, make_torus, setup, reference, points == 1000, tolerance))
    for count, side, sections in (32, 32, 16), (1, 128, 32):
        size, make_grids = f"{count} x {side}^3", bind(samples.make_chair_grids, count, side)
        for name, setup in {
            "Voxel IoU": _make_grid_setup(
                lambda pair: voxel_iou(*pair), lambda grid: (grid, grid.T)
            ),
            "Resample to a frustum": _make_grid_setup(_resample_to_frustum),
            "Octree states": _make_grid_setup(octrees.octree_states),
            "Encode an octree": _make_grid_setup(_encode_octree),
            "Decode an octree": _make_grid_setup(octrees.decode_octree, _encode_octree),
            "Encode five shape layers": _make_grid_setup(_encode_layers),
            "Decode five shape layers": _make_grid_setup(
                shape_layers.decode_shape_layers, _encode_layers
            ),
        }.items():
            cases.append(Case(name, size, make_grids, setup, None))
        setup_voxelization = _make_mesh_setup(lambda _, mesh, side=side: voxelize_mesh(mesh, side))
        size = f"{4 * sections**2:,} faces, {side}^3"
        cases.append(
            Case("Voxelise", size, bind(samples.make_torus, 0, sections), setup_voxelization, None)
        )
        cases.append(
            Case(
                "Extract a mesh, refining twice",
                f"{side}^3",
                bind(dict, side=side),
                _setup_extraction,
                None,
            )
        )
    return cases


CASES = _build_cases()
