"""The cases for point sets, meshes and depth maps."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import trimesh
from scipy import ndimage, sparse
from scipy.spatial import KDTree

from benchmarks import samples
from benchmarks.suite.calls import Call, Reference, make_function_case
from benchmarks.suite.cases import make_amounts
from relnet_jax import geometry
from relnet_jax.geometry import Mesh, Topology
from relnet_jax.losses import depth as depth_losses
from relnet_jax.losses import shapes as shape_losses
from relnet_jax.metrics import depth as depth_metrics
from relnet_jax.metrics.surfaces import score_surface

POINTS, FACES = ("points", make_amounts(310, 3100)), ("faces", make_amounts(484, 5476, 54_756))
_PIXELS = "pixels", make_amounts(7500, 270_000)
_CHANNELS, _NEIGHBOURS = 37, 7
INTRINSICS = np.float32([[520, 0, 320], [0, 520, 240], [0, 0, 1]])


def make_cloud_pair(point_count: int) -> tuple[np.ndarray, ...]:
    """Returns two point sets, and then their normals."""
    arrays = samples.make_point_clouds(1, point_count, with_normals=True)
    return tuple(arrays[name][0] for name in ("a", "b", "a_normals", "b_normals"))


@functools.cache
def make_torus_mesh(face_count: int) -> Mesh:
    """Returns a closed mesh with half as many vertices. `face_count` must be an even square."""
    arrays = samples.make_torus(0, round(face_count**0.5) // 2)
    return Mesh(arrays["vertices"], arrays["faces"])


@functools.cache
def _build_topology(face_count: int) -> Topology:
    return geometry.build_topology(make_torus_mesh(face_count), 3 * face_count // 2)


def _make_depth_map(pixel_count: int) -> np.ndarray:
    rows = round((0.75 * pixel_count) ** 0.5)
    return 3 + 0.1 * samples.sample_normal(0, rows, pixel_count // rows)


def _make_search_call(point_count: int, *k: int) -> Call:
    a, b, _, _ = make_cloud_pair(point_count)
    reference = Reference("SciPy's k-d tree", lambda: KDTree(b).query(a, *k)[0] ** 2)
    return Call((a, b, *k), (point_count, *k), reference=reference)


def _make_comparison_factory(
    select_arguments: Callable[..., tuple], score: Callable[..., Any] | None = None
) -> Callable[[int], Call]:
    """`score` reduces one direction's distances. Without it the reference only searches."""

    def make_call(point_count: int) -> Call:
        a, b, *normals = make_cloud_pair(point_count)

        def query_kd_trees() -> Any:
            distances = KDTree(b).query(a)[0], KDTree(a).query(b)[0]
            return sum(map(score, distances)) if score else distances

        reference = Reference("SciPy's k-d tree", query_kd_trees, is_comparable=score is not None)
        return Call(select_arguments(a, b, *normals), (), reference=reference)

    return make_call


def _make_trimesh_reference(
    mesh: Mesh, query: Callable[[trimesh.Trimesh], Any], is_comparable: bool = True
) -> Reference:
    return Reference(
        "trimesh", lambda: query(trimesh.Trimesh(*mesh[:2], process=False)), is_comparable
    )


def _make_mesh_call_factory(
    rows_per_face: float,
    row_shape: tuple[int, ...],
    query: Callable[[trimesh.Trimesh], Any],
    is_comparable: bool,
) -> Callable[[int], Call]:
    """The expected first output has shape `[rows_per_face * face_count, *row_shape]`."""
    return lambda face_count: Call(
        (make_torus_mesh(face_count),),
        (int(rows_per_face * face_count), *row_shape),
        reference=_make_trimesh_reference(make_torus_mesh(face_count), query, is_comparable),
    )


def _make_sampling_call(face_count: int) -> Call:
    reference = _make_trimesh_reference(
        make_torus_mesh(face_count), lambda mesh: mesh.sample(face_count), is_comparable=False
    )
    return Call(
        (jax.random.key(0), make_torus_mesh(face_count), face_count),
        (face_count, 3),
        reference=reference,
    )


def _make_icosphere_call(level: int) -> Call:
    reference = Reference("trimesh", lambda: trimesh.creation.icosphere(level), is_comparable=False)
    return Call((level,), (10 * 4**level + 2, 3), reference=reference)


def _make_vertex_features(face_count: int) -> tuple[np.ndarray, Topology]:
    return samples.sample_normal(0, face_count // 2, _CHANNELS), _build_topology(face_count)


def _make_convolution_call(face_count: int) -> Call:
    features, topology = _make_vertex_features(face_count)
    self_kernel, neighbour_kernel = samples.sample_normal(1, 2, _CHANNELS, _CHANNELS)
    edges = np.asarray(topology.edges)
    directed = sparse.csr_array((np.ones(len(edges), np.float32), edges.T), (len(features),) * 2)
    adjacency = directed + directed.T
    reference = Reference(
        "SciPy's sparse product",
        lambda: features @ self_kernel + adjacency @ features @ neighbour_kernel,
    )
    flops = 4 * features.size * _CHANNELS
    return Call(
        (features, topology, self_kernel, neighbour_kernel), features.shape, flops, reference
    )


def _make_alignment_call(point_count: int) -> Call:
    planes = samples.sample_normal(0, _CHANNELS, 29, 43)
    pixels = np.random.default_rng(0).uniform(0, [43, 29], (point_count, 2)).astype(np.float32)
    coordinates = pixels.T[::-1] - 0.5

    def interpolate_with_scipy() -> np.ndarray:
        interpolate = functools.partial(ndimage.map_coordinates, order=1, mode="nearest")
        return np.stack([interpolate(plane, coordinates) for plane in planes], axis=1)

    arguments = planes.transpose(1, 2, 0), pixels
    return Call(
        arguments, (point_count, _CHANNELS), reference=Reference("SciPy", interpolate_with_scipy)
    )


def _make_projection_call(count: int) -> Call:
    points = make_cloud_pair(count)[0] + np.float32([0, 0, 9])
    reference = Reference("NumPy", lambda: (points / points[:, 2:]) @ INTRINSICS[:2].T)
    return Call((points, INTRINSICS), (count, 2), reference=reference)


def _make_depth_call(pixel_count: int) -> Call:
    depth = _make_depth_map(pixel_count)
    return Call((depth, INTRINSICS), (*depth.shape, 3))


def _make_depth_pair_call(pixel_count: int) -> Call:
    return Call((_make_depth_map(pixel_count), _make_depth_map(pixel_count)[::-1]), ())


def _make_normal_pair_call(pixel_count: int) -> Call:
    return Call(tuple(samples.sample_normal(0, 2, *_make_depth_map(pixel_count).shape, 3)), ())


def _make_vertex_loss_call(face_count: int) -> Call:
    return Call((make_torus_mesh(face_count).vertices, _build_topology(face_count)), ())


CASES = [
    make_function_case(geometry.nearest_neighbours, POINTS, _make_search_call),
    make_function_case(
        geometry.k_nearest_neighbours, POINTS, lambda n: _make_search_call(n, _NEIGHBOURS)
    ),
    *[
        make_function_case(function, POINTS, _make_comparison_factory(*options))
        for function, *options in [
            (
                geometry.chamfer_distance,
                lambda a, b, *_: (a, b),
                lambda distances: np.mean(distances**2),
            ),
            (geometry.unsquared_chamfer_distance, lambda a, b, *_: (a, b), np.mean),
            (geometry.f_scores, lambda a, b, *_: (a, b, 0.3)),
            (
                geometry.normal_consistency,
                lambda a, b, a_normals, b_normals: (a, a_normals, b, b_normals),
            ),
        ]
    ],
    make_function_case(
        score_surface, POINTS, _make_comparison_factory(lambda *arrays: arrays), on_host=True
    ),
    make_function_case(geometry.project_points, POINTS, _make_projection_call),
    make_function_case(geometry.aligned_features, POINTS, _make_alignment_call),
    *[
        make_function_case(function, FACES, _make_mesh_call_factory(*options))
        for function, *options in [
            (geometry.face_areas, 1, (), lambda mesh: mesh.area_faces, True),
            (geometry.face_normals, 1, (3,), lambda mesh: mesh.face_normals, True),
            (geometry.face_areas_and_normals, 1, (), lambda mesh: mesh.area_faces, True),
            (geometry.vertex_normals, 0.5, (3,), lambda mesh: mesh.vertex_normals, False),
            (geometry.unique_edges, 3, (2,), lambda mesh: mesh.edges_unique, False),
            (geometry.build_topology, 3, (2,), lambda mesh: mesh.edges_unique_inverse, False),
            (geometry.subdivide, 3.5, (3,), lambda mesh: mesh.subdivide(), False),
        ]
    ],
    make_function_case(geometry.sample_surface, FACES, _make_sampling_call),
    make_function_case(geometry.icosphere, ("levels", make_amounts(1, 3, 5)), _make_icosphere_call),
    make_function_case(
        geometry.subdivide_features,
        FACES,
        lambda n: Call(_make_vertex_features(n), (2 * n, _CHANNELS)),
    ),
    make_function_case(geometry.graph_convolution, FACES, _make_convolution_call),
    make_function_case(shape_losses.edge_loss, FACES, _make_vertex_loss_call),
    make_function_case(shape_losses.laplacian_loss, FACES, _make_vertex_loss_call),
    make_function_case(
        shape_losses.laplacian_offsets,
        FACES,
        lambda n: _make_vertex_loss_call(n)._replace(shape=(n // 2, 3)),
    ),
    make_function_case(geometry.unproject, _PIXELS, _make_depth_call),
    make_function_case(geometry.normals_from_depth, _PIXELS, _make_depth_call),
    make_function_case(depth_losses.scale_invariant_loss, _PIXELS, _make_depth_pair_call),
    make_function_case(depth_losses.cosine_loss, _PIXELS, _make_normal_pair_call),
    make_function_case(depth_metrics.depth_errors, _PIXELS, _make_depth_pair_call),
    make_function_case(depth_metrics.normal_errors, _PIXELS, _make_normal_pair_call),
]
