import functools

import jax
import numpy as np
import pytest
import trimesh

from relnet_jax.geometry.meshes import face_search, implicit
from relnet_jax.structures import Mesh
from tests.geometry.oracles import compute_box_distances

CAPACITY, POINT_COUNT = 128, 64
BOX = trimesh.creation.box([0.6, 0.4, 0.2])
QUERY_POINTS = np.random.default_rng(0).uniform(-0.35, 0.35, (POINT_COUNT, 3))


def pad_mesh(vertices, faces):
    """Pads with NaN to one capacity, so that each function compiles once."""
    vertices = np.pad(vertices, ((0, CAPACITY - len(vertices)), (0, 0)), constant_values=np.nan)
    faces = np.pad(faces, ((0, CAPACITY - len(faces)), (0, 0)), constant_values=CAPACITY - 1)
    return Mesh(vertices, faces, ~np.isnan(vertices[:, 0]), faces[:, 0] < CAPACITY - 1)


PADDED_BOX, EMPTY = pad_mesh(BOX.vertices, BOX.faces), pad_mesh(BOX.vertices[:0], BOX.faces[:0])


def stack_meshes(*meshes):
    return jax.tree.map(lambda *fields: np.stack(fields), *meshes)


def compute_winding_numbers(points, vertices, faces):
    numbers = implicit.winding_numbers(
        np.resize(points, (POINT_COUNT, 3)), pad_mesh(vertices, faces)
    )
    return np.asarray(numbers)[: len(points)]


def test_winding_numbers_count_overlaps_and_tolerate_holes():
    two_boxes = BOX + BOX.copy().apply_translation([0.2, 0.1, 0])
    expected = 1.0 * (compute_box_distances(QUERY_POINTS) < 0) + (
        compute_box_distances(QUERY_POINTS - [0.2, 0.1, 0]) < 0
    )
    assert set(expected) == {0, 1, 2}
    np.testing.assert_allclose(
        compute_winding_numbers(QUERY_POINTS, two_boxes.vertices, two_boxes.faces),
        expected,
        atol=1e-5,
    )
    # From a cube's centre, each of its 12 triangles subtends the same solid angle.
    cube = trimesh.creation.box()
    assert compute_winding_numbers(
        np.zeros((1, 3)), cube.vertices, cube.faces[1:]
    ) == pytest.approx(11 / 12)


@pytest.mark.parametrize("order", [1, -1])
def test_signed_distances_to_a_box_wound_either_way(order):
    mesh = pad_mesh(BOX.vertices, BOX.faces[:, ::order])
    distances = implicit.signed_distances(QUERY_POINTS, mesh)
    np.testing.assert_allclose(distances, compute_box_distances(QUERY_POINTS), atol=1e-6)


def test_distances_to_any_faces_match_trimesh():
    rng = np.random.default_rng(1)
    triangle_soup = trimesh.Trimesh(rng.normal(0, 0.5, (120, 3)), np.arange(120).reshape(-1, 3))
    expected = trimesh.proximity.closest_point_naive(triangle_soup, QUERY_POINTS)[1]
    distances = implicit.signed_distances(
        QUERY_POINTS, pad_mesh(triangle_soup.vertices, triangle_soup.faces)
    )
    np.testing.assert_allclose(np.abs(distances), expected, atol=1e-6)


def test_tiled_search_matches_exhaustive_search():
    torus = trimesh.creation.torus(0.3, 0.1, 20, 15)
    rng = np.random.default_rng(0)
    face_mask = rng.random(len(torus.faces)) < 0.8
    vertices = np.vstack([torus.vertices, np.full(3, np.nan)])
    mesh = Mesh(
        vertices, np.where(face_mask[:, None], torus.faces, len(torus.vertices)), None, face_mask
    )
    points = np.vstack([rng.uniform(-0.5, 0.5, (700, 3)), torus.vertices, [[90, 0, 0]]])
    search_by_tiles = jax.jit(face_search._search_by_tiles)

    faces, squared = search_by_tiles(points, mesh)

    assert face_mask[faces].all()
    nearest = trimesh.triangles.closest_point(torus.triangles[faces], points)
    np.testing.assert_allclose(squared, np.sum((nearest - points) ** 2, axis=1), 1e-5, 1e-7)
    np.testing.assert_allclose(
        squared, jax.jit(face_search._search_all_blocks)(points, mesh)[1], 1e-5, 1e-7
    )
    assert np.isposinf(search_by_tiles(points, mesh._replace(face_mask=face_mask & False))[1]).all()
    assert np.isnan(search_by_tiles(points, mesh._replace(face_mask=face_mask | True))[1]).all()


@pytest.mark.parametrize("face", [[0, 1, 2], [2, 0, 1], [0, 1, 1], [0, 0, 1], [0, 1, 3]])
def test_distance_to_a_degenerate_face_is_the_distance_to_its_segment(face):
    line = np.array([0.1, 0.2, 0.3])
    vertices = np.array([0 * line, line, line / 3, line / 2 + [1e-7, 0, 0]])
    points = np.r_[QUERY_POINTS[:-8], np.linspace(-line, 2 * line, 8)]
    projections = (points @ line / (line @ line)).clip(0, 1)[:, None] * line
    distances = implicit.signed_distances(points, pad_mesh(vertices, [face]))
    np.testing.assert_allclose(distances, np.linalg.norm(points - projections, axis=1), atol=1e-6)


def test_distance_gradients_with_padding_and_an_empty_mesh():
    def sum_distances(points, vertices, mesh):
        mask = np.arange(5) < 4
        distances = implicit.signed_distances(points, mesh._replace(vertices=vertices), mask)
        return distances.sum(), distances

    # Inside, over a face, beyond a corner, on a corner, and padding.
    points = np.array([[0, 0, 0.06], [0.5, 0, 0], [0.6, 0.6, 0.1], BOX.vertices[0], [np.nan] * 3])
    meshes = stack_meshes(PADDED_BOX, EMPTY)
    compute_gradients = jax.jit(
        jax.vmap(jax.grad(sum_distances, (0, 1), has_aux=True), (None, 0, 0))
    )
    (point_gradients, vertex_gradients), distances = jax.device_get(
        compute_gradients(points, meshes.vertices, meshes)
    )
    np.testing.assert_allclose(distances, [[-0.04, 0.2, 0.5, 0, 0], [np.inf] * 4 + [0]], atol=1e-6)
    expected = [[0, 0, 1], [1, 0, 0], [0.6, 0.8, 0], [0, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(point_gradients[0], expected, atol=1e-5)
    np.testing.assert_allclose(vertex_gradients[0].sum(axis=0), [-1.6, -0.8, -1], atol=1e-5)
    np.testing.assert_allclose(vertex_gradients[0, 7, 1], -0.8, atol=1e-5)
    assert (
        not point_gradients[1].any()
        and not vertex_gradients[1].any()
        and not vertex_gradients[0, 8:].any()
    )


def test_sample_implicit_labels_a_box_and_an_empty_mesh():
    sample = functools.partial(implicit.sample_implicit, uniform=300, near=200, spread=0.01)
    batch = jax.vmap(sample, (None, 0))(jax.random.key(0), stack_meshes(PADDED_BOX, EMPTY))
    points, occupied, distances = jax.device_get(batch)
    np.testing.assert_allclose(distances[0], compute_box_distances(points[0]), atol=1e-6)
    np.testing.assert_array_equal(occupied[0], compute_box_distances(points[0]) < 0)
    assert distances[0, 300:].std() == pytest.approx(0.01, rel=0.2)
    for uniform in points[0, :300], points[1, 300:]:
        assert np.abs(uniform).max() <= 0.5 and uniform.std() == pytest.approx(12**-0.5, rel=0.1)
    assert not occupied[1].any() and np.isposinf(distances[1]).all()


def test_memory_is_far_below_points_times_faces():
    points = jax.ShapeDtypeStruct((100_000, 3), np.float32)
    mesh = Mesh(points, jax.ShapeDtypeStruct((100_000, 3), np.int32))
    memory = implicit.signed_distances.lower(points, mesh).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 100e6
