"""The cases for voxels, frustums, octrees, implicit surfaces and cuboids."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import trimesh
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

from benchmarks import samples
from benchmarks.suite.calls import Call, Reference, make_function_case
from benchmarks.suite.cases import make_amounts
from benchmarks.suite.surfaces import INTRINSICS, POINTS, make_torus_mesh
from relnet_jax import geometry
from relnet_jax.geometry import Frustum, Poses

# The large grids have ten times the cells, and an octree's side is eight times its root's.
_RESOLUTIONS = ("cells per side", make_amounts(13, 37, 80))
_OCTREE_RESOLUTIONS = ("cells per side", make_amounts(24, 40, 88))
_CUBOIDS = "cuboids", make_amounts(7, 23)
_POINTS_AND_FACES = "points and faces", make_amounts(196, 1444, 14_400)
_SOLID_ANGLE_FLOPS = 50  # An open mesh's exact winding number needs every face.

_POSE = Poses(
    np.float32([0, 0, 3]),
    np.ones(3, np.float32),
    Rotation.from_euler("y", 0.5).as_matrix().astype(np.float32),
)
_FRUSTUM = Frustum(np.float32([200, 130, 440, 350]), INTRINSICS, np.float32([2.3, 3.7]))


def _make_chair_grid(side: int) -> np.ndarray:
    return samples.make_chair_grids(1, side)["grids"][0]


def _make_occupancy(side: int) -> np.ndarray:
    return _make_chair_grid(side) > 0.5


def _sample_unit_cube(point_count: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-0.5, 0.5, (point_count, 3)).astype(np.float32)


def make_cuboid_sets(count: int) -> tuple[np.ndarray, ...]:
    """Returns the centres, sizes and rotations of two sets, at a density independent of `count`."""
    arrays = samples.make_cuboids(count, center_std=0.3 * count ** (1 / 3))
    return tuple(
        arrays[name][set_index]
        for set_index in (0, 1)
        for name in ("centers", "sizes", "rotations")
    )


def _make_paired_iou_call(count: int) -> Call:
    centers, sizes, rotations, _, *others = make_cuboid_sets(count)
    return Call((centers, sizes, rotations, centers + 0.2, *others), (count,))


def _make_voxel_iou_call(side: int) -> Call:
    a, b = _make_occupancy(side), _make_occupancy(side).T.copy()
    reference = Reference("NumPy", lambda: np.count_nonzero(a & b) / np.count_nonzero(a | b))
    return Call((a, b), (), reference=reference)


def _make_interpolation_call(count: int) -> Call:
    grid, points = _make_chair_grid(37), _sample_unit_cube(count)

    def interpolate_with_scipy() -> np.ndarray:
        coordinates = (points.T + 0.5) * len(grid) - 0.5
        return ndimage.map_coordinates(grid, coordinates, order=1, mode="grid-constant")

    return Call((grid, points), (count,), reference=Reference("SciPy", interpolate_with_scipy))


def _make_marching_cubes_reference(grid: np.ndarray) -> Reference:
    return Reference(
        "scikit-image's marching cubes", lambda: marching_cubes(grid, 0.5), is_comparable=False
    )


def _make_voxelization_call(side: int, on_host: bool = False) -> Call:
    mesh = make_torus_mesh(1444)
    solid = trimesh.Trimesh(*mesh[:2], process=False)
    reference = Reference(
        "trimesh", lambda: solid.voxelized(1 / side).fill().matrix, is_comparable=False
    )
    return Call((*mesh[:2], side) if on_host else (mesh, side), (side,) * 3, reference=reference)


def _make_extraction_call(side: int) -> Call:
    @jax.jit
    def evaluate_sphere(points: jax.Array) -> jax.Array:
        return 0.9 - jnp.linalg.norm(points, axis=-1)

    centers = geometry.cell_centers((side,) * 3)

    def extract_from_dense_grid() -> tuple[np.ndarray, ...]:
        return marching_cubes(np.array(evaluate_sphere(centers)), 0.5)

    reference = Reference(
        "scikit-image on every cell", extract_from_dense_grid, is_comparable=False
    )
    return Call((evaluate_sphere,), None, reference=reference, options={"side": side})


def _make_resampling_call(side: int) -> Call:
    return Call((_make_chair_grid(side), _POSE, _FRUSTUM, (side,) * 3), (side,) * 3)


def _make_octree_encoding_call(side: int) -> Call:
    return Call((_make_occupancy(side),), (side // 8,) * 3, options={"root_side": side // 8})


def _make_octree_decoding_call(side: int) -> Call:
    return Call((geometry.encode_octree(_make_occupancy(side), root_side=side // 8),), (side,) * 3)


def _sample_parent_cells(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 20, (count, 3), np.int32)


def _make_layer_decoding_call(side: int) -> Call:
    return Call((geometry.encode_shape_layers(_make_occupancy(side)).depths,), (side,) * 3)


def _make_mesh_query_factory(flops_per_pair: int) -> Callable[[int], Call]:
    return lambda count: Call(
        (_sample_unit_cube(count), make_torus_mesh(count)), (count,), flops_per_pair * count**2
    )


def _make_implicit_sampling_call(count: int) -> Call:
    arguments = jax.random.key(0), make_torus_mesh(count), count // 2, count // 2
    return Call(arguments, (count, 3), _SOLID_ANGLE_FLOPS * count**2)


CASES = [
    make_function_case(
        geometry.cell_centers, _RESOLUTIONS, lambda n: Call(((n, n, n),), (n, n, n, 3))
    ),
    make_function_case(geometry.voxel_iou, _RESOLUTIONS, _make_voxel_iou_call),
    make_function_case(geometry.sample_grid, POINTS, _make_interpolation_call),
    make_function_case(
        geometry.cubify, _RESOLUTIONS, lambda n: Call((_make_chair_grid(n),), ((n + 1) ** 3, 3))
    ),
    make_function_case(geometry.voxelize_mesh, _RESOLUTIONS, _make_voxelization_call),
    make_function_case(
        geometry.voxelize,
        _RESOLUTIONS,
        functools.partial(_make_voxelization_call, on_host=True),
        on_host=True,
    ),
    make_function_case(
        geometry.isosurface,
        _RESOLUTIONS,
        lambda n: Call(
            (_make_chair_grid(n), 0.5),
            None,
            reference=_make_marching_cubes_reference(_make_chair_grid(n)),
        ),
        on_host=True,
    ),
    make_function_case(geometry.extract_mesh, _RESOLUTIONS, _make_extraction_call),
    make_function_case(
        geometry.camera_from_frustum,
        POINTS,
        lambda n: Call((_sample_unit_cube(n), _FRUSTUM), (n, 3)),
    ),
    make_function_case(
        geometry.frustum_from_camera,
        POINTS,
        lambda n: Call((_sample_unit_cube(n) + 3, _FRUSTUM), (n, 3)),
    ),
    make_function_case(geometry.resample_to_frustum, _RESOLUTIONS, _make_resampling_call),
    make_function_case(geometry.resample_to_object, _RESOLUTIONS, _make_resampling_call),
    make_function_case(geometry.octree_states, _OCTREE_RESOLUTIONS, _make_octree_encoding_call),
    make_function_case(geometry.encode_octree, _OCTREE_RESOLUTIONS, _make_octree_encoding_call),
    make_function_case(geometry.decode_octree, _OCTREE_RESOLUTIONS, _make_octree_decoding_call),
    make_function_case(
        geometry.child_cells, POINTS, lambda n: Call((_sample_parent_cells(n),), (n, 8, 3))
    ),
    make_function_case(
        geometry.child_states,
        POINTS,
        lambda n: Call((_make_occupancy(40).astype(np.uint8), _sample_parent_cells(n)), (n, 8)),
    ),
    make_function_case(
        geometry.encode_shape_layers,
        _RESOLUTIONS,
        lambda n: Call((_make_occupancy(n),), ((n + 1) // 2, 6, n, n)),
    ),
    make_function_case(geometry.decode_shape_layers, _RESOLUTIONS, _make_layer_decoding_call),
    *[
        make_function_case(
            function, _POINTS_AND_FACES, _make_mesh_query_factory(_SOLID_ANGLE_FLOPS)
        )
        for function in (
            geometry.winding_numbers,
            geometry.mesh_occupancy,
            geometry.signed_distances,
        )
    ],
    make_function_case(
        geometry.squared_distances_to_mesh, _POINTS_AND_FACES, _make_mesh_query_factory(0)
    ),
    make_function_case(geometry.sample_implicit, _POINTS_AND_FACES, _make_implicit_sampling_call),
    make_function_case(geometry.cuboid_iou, _CUBOIDS, lambda n: Call(make_cuboid_sets(n), (n, n))),
    make_function_case(geometry.paired_cuboid_iou, _CUBOIDS, _make_paired_iou_call),
    make_function_case(
        geometry.cuboid_corners, _CUBOIDS, lambda n: Call(make_cuboid_sets(n)[:3], (n, 8, 3))
    ),
    make_function_case(
        geometry.cuboid_depth_range,
        _CUBOIDS,
        lambda n: Call((Poses(*make_cuboid_sets(n)[:3]),), (n, 2)),
    ),
]
