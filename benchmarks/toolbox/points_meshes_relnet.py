"""The cases for points and meshes. Every input has a batch axis, and is on the device beforehand.

Each mesh of a batch has its own faces, as in Mesh R-CNN, unless the case says otherwise.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import KDTree

from benchmarks import samples
from benchmarks.samples import Arrays
from benchmarks.toolbox import Case, Workload
from relnet_jax.geometry.meshes import subdivision, vertex_features
from relnet_jax.geometry.meshes import surfaces as mesh_surfaces
from relnet_jax.geometry.meshes.topology import Topology, build_topology
from relnet_jax.geometry.points import distances
from relnet_jax.losses import shapes
from relnet_jax.metrics import surfaces
from relnet_jax.structures import Mesh


def _make_spheres(
    batch: int, level: int, channels: int = 0, kernels: bool = False, **extra_inputs: int
) -> Arrays:
    vertices, faces = map(np.asarray, subdivision.icosphere(level)[:2])
    arrays = {
        "vertices": vertices + 0.1 / 2**level * samples.sample_normal(0, batch, *vertices.shape),
        "faces": np.tile(faces, (batch, 1, 1)),
    }
    if channels:
        arrays["features"] = samples.sample_normal(1, batch, len(vertices), channels)
    if kernels:
        arrays["kernels"] = samples.sample_normal(2, 2, channels, channels) / channels
    return arrays | extra_inputs


def _make_feature_maps(batch: int, count: int, side: int, channels: int) -> Arrays:
    pixels = np.random.default_rng(0).uniform(0, side, (batch, count, 2)).astype(np.float32)
    # The gradient is discontinuous at pixel centres, where the libraries could round differently.
    pixels = (np.floor(pixels * 64) + 0.5) / 64
    return {"maps": samples.sample_normal(1, batch, side, side, channels), "pixels": pixels}


def jit_workload(function: Callable[..., Any], *arguments: Any) -> Workload:
    """Binds device copies of `arguments` to `jax.jit(function)`, with no compiler options."""
    return functools.partial(jax.jit(function), *jax.device_put(arguments))


def _jit_with_gradients(function: Callable[..., Any], *leaves: Any, fixed: tuple = ()) -> Workload:
    def compute_value_and_gradients(leaves: tuple, fixed: tuple) -> tuple:
        value, gradients = jax.value_and_grad(lambda x: function(*x, *fixed).mean())(leaves)
        return value, *gradients

    return jit_workload(compute_value_and_gradients, leaves, fixed)


def _build_closed_topology(mesh: Mesh) -> Topology:
    return build_topology(mesh, 3 * len(mesh.faces) // 2)


def _build_topologies(vertices: np.ndarray, faces: np.ndarray) -> Topology:
    return jax.jit(jax.vmap(_build_closed_topology))(Mesh(vertices, faces))


def _flatten_outputs(*outputs: np.ndarray) -> list[np.ndarray]:
    """Flattens each output, because PyTorch3D packs a batch of meshes into one mesh."""
    return [output.ravel() for output in outputs]


def _setup_neighbours(a: np.ndarray, b: np.ndarray, k: int) -> Workload:
    return jit_workload(jax.vmap(lambda a, b: distances.k_nearest_neighbours(a, b, k)[0]), a, b)


def _setup_kd_tree(a: np.ndarray, b: np.ndarray, k: int) -> Workload:
    return lambda: [KDTree(y).query(x, k) for x, y in zip(a, b, strict=True)]


def _setup_bidirectional_kd_tree(a: np.ndarray, b: np.ndarray, **_: np.ndarray) -> Workload:
    return lambda: (_setup_kd_tree(a, b, 1)(), _setup_kd_tree(b, a, 1)())


def _setup_chamfer(a: np.ndarray, b: np.ndarray) -> Workload:
    return jit_workload(lambda a, b: jax.vmap(distances.chamfer_distance)(a, b).mean(), a, b)


def _setup_chamfer_gradients(a: np.ndarray, b: np.ndarray) -> Workload:
    return _jit_with_gradients(jax.vmap(distances.chamfer_distance), a, b)


def _setup_scores(
    a: np.ndarray, b: np.ndarray, a_normals: np.ndarray, b_normals: np.ndarray
) -> Workload:
    def score_pair(a: jax.Array, b: jax.Array, a_normals: jax.Array, b_normals: jax.Array) -> tuple:
        return (
            distances.unsquared_chamfer_distance(a, b),
            distances.normal_consistency(a, a_normals, b, b_normals),
            distances.f_scores(a, b, surfaces.THRESHOLDS).f1,
        )

    def compute_mean_scores(*arrays: jax.Array) -> list[jax.Array]:
        return [score.mean(axis=0) for score in jax.vmap(score_pair)(*arrays)]

    return jit_workload(compute_mean_scores, a, b, a_normals, b_normals)


def _setup_host_scores(
    a: np.ndarray, b: np.ndarray, a_normals: np.ndarray, b_normals: np.ndarray
) -> Workload:
    def run_workload() -> tuple:
        scores = surfaces.score_surface(a[0], b[0], a_normals[0], b_normals[0])
        return scores.unsquared_chamfer, scores.normal_consistency, scores.f1

    return run_workload


def _setup_sampling(vertices: np.ndarray, faces: np.ndarray, count: int) -> Workload:
    def sample_mesh(vertices: jax.Array, faces: jax.Array, key: jax.Array) -> jax.Array:
        return jnp.multiply(*mesh_surfaces.sample_surface(key, Mesh(vertices, faces), count)[:2])

    keys = jax.random.split(jax.random.key(0), len(faces))
    return _jit_with_gradients(jax.vmap(sample_mesh), vertices, fixed=(faces, keys))


def _setup_face_normals(vertices: np.ndarray, faces: np.ndarray) -> Workload:
    compute_batch = jax.vmap(mesh_surfaces.face_areas_and_normals)
    return jit_workload(compute_batch, Mesh(vertices, faces))


def _setup_face_normal_gradients(vertices: np.ndarray, faces: np.ndarray) -> Workload:
    normals = jax.vmap(lambda *mesh: mesh_surfaces.face_normals(Mesh(*mesh)))
    return _jit_with_gradients(lambda *mesh: normals(*mesh)[..., 0] ** 2, vertices, fixed=(faces,))


def _setup_vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> Workload:
    return jit_workload(jax.vmap(mesh_surfaces.vertex_normals), Mesh(vertices, faces))


def _setup_edges(vertices: np.ndarray, faces: np.ndarray) -> Workload:
    def build_packed_edges(batch: Mesh) -> tuple:
        topology = jax.vmap(_build_closed_topology)(batch)
        vertex_offsets = vertices.shape[1] * jnp.arange(len(faces))[:, None, None]
        return topology.edges + vertex_offsets, topology.face_edges

    workload = jit_workload(build_packed_edges, Mesh(vertices, faces))
    return lambda: workload()[0]


def _setup_loss(function: Callable[..., Any], vertices: np.ndarray, faces: np.ndarray) -> Workload:
    return _jit_with_gradients(
        jax.vmap(function), vertices, fixed=(_build_topologies(vertices, faces),)
    )


def _setup_subdivision(vertices: np.ndarray, faces: np.ndarray, features: np.ndarray) -> Workload:
    def subdivide_batch(vertices: jax.Array, faces: jax.Array, features: jax.Array) -> tuple:
        topology = _build_closed_topology(Mesh(vertices[0], faces))
        subdivided = jax.vmap(
            lambda mesh_vertices: subdivision.subdivide(Mesh(mesh_vertices, faces), topology)
        )(vertices)
        return subdivided.vertices, jax.vmap(subdivision.subdivide_features, (0, None))(
            features, topology
        )

    return jit_workload(subdivide_batch, vertices, faces[0], features)


def _setup_graph_convolution(
    vertices: np.ndarray, faces: np.ndarray, features: np.ndarray, kernels: np.ndarray
) -> Workload:
    layer = jax.vmap(vertex_features.graph_convolution, (0, 0, None, None))
    return _jit_with_gradients(
        lambda x, self_kernel, neighbour_kernel, topologies: (
            layer(x, topologies, self_kernel, neighbour_kernel) ** 2
        ),
        features,
        *kernels,
        fixed=(_build_topologies(vertices, faces),),
    )


def _setup_aligned_features(maps: np.ndarray, pixels: np.ndarray) -> Workload:
    return _jit_with_gradients(
        lambda *x: jax.vmap(vertex_features.aligned_features)(*x) ** 2, maps, pixels
    )


def _make_point_case(
    name: str, setup: Any, reference: str | None, batch: int, count: int, **input_options: Any
) -> Case:
    is_knn = "k" in input_options
    return Case(
        name,
        f"{batch} x {count:,} points",
        functools.partial(samples.make_point_clouds, batch, count, **input_options),
        setup,
        reference,
        is_training_size=batch > 1,
        setup_kd_tree=_setup_kd_tree if is_knn else _setup_bidirectional_kd_tree,
        is_reference_slow=count == 100_000,
        report_memory=count == 100_000,
    )


def _make_mesh_cases(
    name: str, setup: Any, reference: str, options_by_size: Arrays | None = None, **options: Any
) -> list[Case]:
    """Returns a case for each of two training batches, and for one large mesh."""
    cases = []
    for size_index, (batch, level) in enumerate([(32, 3), (16, 4), (1, 6)]):
        input_options = {key: values[size_index] for key, values in (options_by_size or {}).items()}
        size = f"{batch} x {10 * 4**level + 2:,} vertices"
        size += f", {input_options['channels']} channels" if "channels" in input_options else ""
        size += f", {input_options['count']:,} points" if "count" in input_options else ""
        make_inputs = functools.partial(_make_spheres, batch, level, **input_options)
        cases.append(
            Case(
                name,
                size,
                make_inputs,
                setup,
                reference,
                batch > 1,
                **{"canonicalize": _flatten_outputs} | options,
            )
        )
    return cases


_CHANNEL_COUNTS = {"channels": (128, 32, 64)}

CASES = [
    *[
        _make_point_case(name, _setup_neighbours, "setup_neighbours", *size, k=k)
        for name, k in [("Nearest neighbour", 1), ("8 nearest neighbours", 8)]
        for size in [(16, 1024), (1, 10_000)]
    ],
    *[
        _make_point_case("Chamfer", _setup_chamfer, "setup_chamfer", 1, count)
        for count in (1000, 10_000, 100_000)
    ],
    *[
        _make_point_case(
            "Chamfer, with gradients", _setup_chamfer_gradients, "setup_chamfer_gradients", *size
        )
        for size in [(64, 512), (16, 2048), (1, 1000), (1, 10_000), (1, 100_000)]
    ],
    *[
        _make_point_case(
            "Unsquared Chamfer, F1, normals",
            _setup_scores,
            "setup_scores",
            *size,
            with_normals=True,
        )
        for size in [(16, 1024), (1, 10_000)]
    ],
    _make_point_case(
        "Scoring on the host", _setup_host_scores, "setup_scores", 1, 10_000, with_normals=True
    ),
    _make_point_case(
        "Scoring on the host", _setup_host_scores, None, 1, 100_000, with_normals=True
    ),
    # The random points differ, so only their mean can agree.
    *_make_mesh_cases(
        "Surface samples, with gradients",
        _setup_sampling,
        "setup_sampling",
        {"count": (1024, 2048, 100_000)},
        canonicalize=lambda mean, _: mean,
        tolerance=0.01,
    ),
    *_make_mesh_cases("Face areas and normals", _setup_face_normals, "setup_face_normals"),
    *_make_mesh_cases(
        "Face normals, with gradients", _setup_face_normal_gradients, "setup_face_normal_gradients"
    ),
    *_make_mesh_cases("Vertex normals", _setup_vertex_normals, "setup_vertex_normals"),
    *_make_mesh_cases("Unique edges", _setup_edges, "setup_edges", tolerance=0),
    *_make_mesh_cases(
        "Edge loss, with gradients",
        functools.partial(_setup_loss, shapes.edge_loss),
        "setup_edge_loss",
    ),
    *_make_mesh_cases(
        "Laplacian loss, with gradients",
        functools.partial(_setup_loss, shapes.laplacian_loss),
        "setup_laplacian_loss",
        tolerance=0.01,  # The direction of a short offset magnifies rounding.
    ),
    *_make_mesh_cases(
        "Subdivision, shared faces", _setup_subdivision, "setup_subdivision", _CHANNEL_COUNTS
    ),
    *_make_mesh_cases(
        "Graph convolution, with gradients",
        _setup_graph_convolution,
        "setup_graph_convolution",
        _CHANNEL_COUNTS | {"kernels": (True,) * 3},
    ),
    *[
        Case(
            "Icosphere",
            f"level {level}",
            functools.partial(dict, level=level),
            lambda level: lambda: subdivision.icosphere(level).vertices,
            "setup_icosphere",
            is_training_size=level < 5,
            tolerance=1e-3,  # PyTorch3D's icosahedron has four decimals.
            canonicalize=functools.partial(np.sort, axis=0),
        )
        for level in (3, 6)
    ],
    *[
        Case(
            "Aligned features, with gradients",
            f"{batch} x {count:,} vertices, {side} x {side} x {channels}",
            functools.partial(_make_feature_maps, batch, count, side, channels),
            _setup_aligned_features,
            "setup_aligned_features",
            is_training_size=batch > 1,
        )
        for batch, count, side, channels in [
            (32, 642, 14, 128),
            (16, 2562, 32, 32),
            (1, 40_962, 128, 64),
        ]
    ],
]
