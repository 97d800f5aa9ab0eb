"""Seeded property tests of the toolbox. Shapes are fixed, so that each function compiles once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from relnet_jax import geometry
from relnet_jax.geometry import Mesh
from relnet_jax.losses import depth as depth_losses
from relnet_jax.losses import shapes as shape_losses
from relnet_jax.metrics import depth as depth_metrics
from tests.geometry.public_calls import CUBE, CUBE_QUADS, DEPTH, INTRINSICS

seeded = settings(derandomize=True, max_examples=20, deadline=None, database=None)
generators = st.integers(0, 2**16).map(np.random.default_rng)
scales = st.floats(-4, 4).map(lambda exponent: 10**exponent)
offsets = st.tuples(*[st.floats(-1e7, 1e7)] * 3).map(np.array)
narrow_dtypes = st.sampled_from([np.float16, jnp.bfloat16, np.uint8, np.int16, np.uint16, np.int64])
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def sample_scene(rng):
    """Returns two point sets, and a perturbed cube among them."""
    a, b = rng.uniform(-1, 1, (2, 16, 3))
    return a, b, CUBE._replace(vertices=CUBE.vertices + rng.uniform(-0.1, 0.1, (8, 3)))


def transform_scene(scene, transform):
    a, b, mesh = scene
    return transform(a), transform(b), mesh._replace(vertices=transform(mesh.vertices))


def compute_measures(a, b, mesh, unit=1.0, masks=(None, None)):
    """Returns translation-invariant results, with lengths in multiples of `unit`."""
    topology = geometry.build_topology(mesh)
    measures_and_dimensions = {
        "chamfer": (geometry.chamfer_distance(a, b, *masks), 2),
        "f1": (geometry.f_scores(a, b, 0.51 * unit, *masks).f1, 0),
        "area": (np.sum(np.asarray(geometry.face_areas(mesh))), 2),
        "edge_loss": (shape_losses.edge_loss(mesh.vertices, topology), 2),
        "laplacian_loss": (shape_losses.laplacian_loss(mesh.vertices, topology), 1),
        "signed_distances": (geometry.signed_distances(a, mesh, masks[0]), 1),
        "vertex_normals": (geometry.vertex_normals(mesh), 0),
    }
    return {
        name: np.asarray(value) / unit**dimension
        for name, (value, dimension) in measures_and_dimensions.items()
    }


def assert_measures_close(actual, expected):
    for name in expected:
        assert_allclose(actual[name], expected[name], err_msg=name, **TOLERANCE)


@seeded
@given(generators, scales)
def test_measures_scale_with_the_unit(rng, scale):
    scene = sample_scene(rng)
    actual = compute_measures(*transform_scene(scene, lambda points: points * scale), unit=scale)
    assert_measures_close(actual, compute_measures(*scene))


@seeded
@given(generators, offsets)
def test_measures_ignore_a_float64_offset(rng, offset):
    scene = sample_scene(rng)
    actual = compute_measures(*transform_scene(scene, lambda points: points + offset))
    assert_measures_close(actual, compute_measures(*scene))


@seeded
@given(generators, narrow_dtypes)
def test_measures_ignore_the_dtype(rng, dtype):
    # Every dtype represents these integers exactly, and their squares overflow the narrow ones.
    scene = transform_scene(sample_scene(rng), lambda points: np.round(120 * points + 120))
    a, b, mesh = transform_scene(scene, lambda points: points.astype(dtype))
    actual = compute_measures(a, b, mesh._replace(faces=mesh.faces.astype(dtype)), unit=120)
    assert_measures_close(actual, compute_measures(*scene, unit=120))


@seeded
@given(generators)
def test_measures_ignore_the_order_of_points_vertices_faces_and_corners(rng):
    a, b, mesh = sample_scene(rng)
    point_order, vertex_order = rng.permutation(16), rng.permutation(8)
    faces = np.argsort(vertex_order)[rng.permutation(mesh.faces)]
    faces = np.array([np.roll(face, rng.integers(3)) for face in faces])
    expected = compute_measures(a, b, mesh)
    expected["signed_distances"] = expected["signed_distances"][point_order]
    expected["vertex_normals"] = expected["vertex_normals"][vertex_order]

    actual = compute_measures(
        a[point_order], rng.permutation(b), Mesh(mesh.vertices[vertex_order], faces)
    )

    assert_measures_close(actual, expected)


@seeded
@given(generators, st.lists(st.booleans(), min_size=12, max_size=12))
def test_signed_distances_ignore_the_winding_of_each_face(rng, is_reversed):
    points, _, mesh = sample_scene(rng)
    points *= 0.7
    faces = np.where(np.array(is_reversed)[:, None], mesh.faces[:, ::-1], mesh.faces)
    actual = geometry.signed_distances(points, mesh._replace(faces=faces), None)
    assert_allclose(actual, geometry.signed_distances(points, mesh, None), **TOLERANCE)


@seeded
@given(generators, offsets, st.floats(width=32), st.integers(-99, 99), st.sampled_from([1, 255]))
def test_measures_ignore_padding(rng, offset, fill, index, true_value):
    def pad(array, value):
        return np.concatenate([array, np.full((20, *array.shape[1:]), value, array.dtype)])

    def make_mask(count):
        return pad(np.full(count, true_value, np.uint8), 0)

    scene = sample_scene(rng)
    a, b, mesh = transform_scene(scene, lambda points: pad(points + offset, fill))
    mesh = Mesh(mesh.vertices, pad(mesh.faces, index), make_mask(8), make_mask(12))

    actual = compute_measures(a, b, mesh, masks=(make_mask(16),) * 2)

    for name, count in ("signed_distances", 16), ("vertex_normals", 8):
        assert not actual[name][count:].any()
        actual[name] = actual[name][:count]
    assert_measures_close(actual, compute_measures(*scene))


@seeded
@given(generators, scales)
def test_quads_give_the_results_of_triangles(rng, scale):
    vertices = scale * CUBE.vertices @ Rotation.random(rng=rng).as_matrix()
    quads = Mesh(vertices, np.array([np.roll(quad, rng.integers(4)) for quad in CUBE_QUADS]))
    points = scale * rng.uniform(-1, 1, (16, 3))
    expected = geometry.signed_distances(points, CUBE._replace(vertices=vertices), None)

    assert_allclose(geometry.signed_distances(points, quads, None), expected, atol=1e-5 * scale)
    assert_allclose(geometry.face_areas(quads), [scale**2] * 6, rtol=1e-5)
    assert_allclose(geometry.vertex_normals(quads), vertices / scale / 0.75**0.5, atol=1e-5)


@seeded
@given(generators, offsets)
def test_output_positions_follow_a_float64_offset(rng, offset):
    def compute_positions(mesh):
        samples = geometry.sample_surface(jax.random.key(0), mesh, 8).points
        corners = geometry.cuboid_corners(
            mesh.vertices, np.ones((8, 3)), np.eye(3)[None].repeat(8, 0)
        )
        # Vertices beyond the 8 corners and 18 edge midpoints are padding.
        midpoints = np.asarray(geometry.subdivide(mesh).vertices)[:26]
        return np.vstack([samples, midpoints, *np.asarray(corners)])

    mesh = sample_scene(rng)[2]
    actual = compute_positions(mesh._replace(vertices=mesh.vertices + offset))
    assert_allclose(actual - offset, compute_positions(mesh), **TOLERANCE)


@seeded
@given(generators, scales, offsets)
def test_cuboid_iou_ignores_scale_and_offset(rng, scale, offset):
    centers, sizes = rng.uniform(-0.3, 0.3, (2, 2, 3)), rng.uniform(0.5, 1, (2, 2, 3))
    rotations = Rotation.random(4, rng=rng).as_matrix().reshape(2, 2, 3, 3)

    def compute_iou(centers, sizes):
        return geometry.cuboid_iou(
            centers[0], sizes[0], rotations[0], centers[1], sizes[1], rotations[1]
        )

    actual = compute_iou((centers + offset) * scale, sizes * scale)
    assert_allclose(actual, compute_iou(centers, sizes), **TOLERANCE)


@seeded
@given(generators, st.floats(-12, 12), st.floats(-1e6, 1e6))
def test_isosurface_ignores_the_scale_and_offset_of_values(rng, exponent, offset):
    values, scale = rng.normal(size=(5, 5, 5)), 10**exponent
    vertices, faces = geometry.isosurface((values + offset) * scale, offset * scale)
    expected_vertices, expected_faces = geometry.isosurface(values, 0)
    assert_array_equal(faces, expected_faces)
    assert_allclose(vertices, expected_vertices, atol=1e-5)


@seeded
@given(
    generators, st.sampled_from([0, -1, np.nan, np.inf]), st.sampled_from([np.uint16, np.float16])
)
def test_depth_results_ignore_the_dtype_unit_and_marker_of_invalid_pixels(rng, marker, dtype):
    def compute_results(depth, true_depth):
        errors = depth_metrics.depth_errors(depth, true_depth)
        loss = depth_losses.scale_invariant_loss(np.log(DEPTH), true_depth)
        normals = np.asarray(geometry.normals_from_depth(true_depth, INTRINSICS))
        return np.hstack([errors["abs_rel"], errors["delta1"], loss, normals.ravel()])

    depth, true_depth = rng.integers(1000, 2000, (2, *DEPTH.shape))
    is_valid = rng.uniform(size=DEPTH.shape) > 0.2
    expected = compute_results(depth / 1000, np.where(is_valid, true_depth / 1000, marker))
    actual = compute_results(depth.astype(dtype), (is_valid * true_depth).astype(dtype)[..., None])
    assert_allclose(actual, expected, **TOLERANCE)


@seeded
@given(generators, st.floats(-9, 9), st.sampled_from([0, np.nan, np.inf]))
def test_normal_results_ignore_length_and_the_marker_of_invalid_pixels(rng, exponent, marker):
    normals, true_normals = rng.normal(size=(2, 16, 3))
    lengths = np.linalg.norm(normals, axis=1) * np.linalg.norm(true_normals, axis=1)
    cosines = (np.vecdot(normals, true_normals) / lengths)[1:]
    true_normals[0] = marker
    arguments = normals * 10**exponent, true_normals / 10**exponent

    assert depth_losses.cosine_loss(*arguments) == pytest.approx(1 - cosines.mean(), abs=1e-5)
    mean_angle = np.degrees(np.arccos(cosines)).mean()
    assert depth_metrics.normal_errors(*arguments)["mean"] == pytest.approx(mean_angle, abs=1e-3)
