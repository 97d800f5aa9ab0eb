import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from relnet_jax.geometry.meshes import surfaces, vertex_features
from relnet_jax.geometry.meshes.subdivision import icosphere, subdivide
from relnet_jax.geometry.meshes.topology import build_topology, unique_edges
from relnet_jax.layers.graph import GraphConvolution
from relnet_jax.losses import shapes
from relnet_jax.structures import Mesh

VERTEX_CAPACITY, FACE_CAPACITY, SAMPLE_COUNT = 48, 90, 4000


def sample_normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


KERNELS = [
    sample_normal(1, 2, 3, 4),
    sample_normal(2, 2, 3, 2),
]  # Widening and narrowing take different paths.
BALL = trimesh.creation.icosphere(1)
RIM = np.arange(1, 16)
SHAPES = {
    "ball": (BALL.vertices + 0.1 * sample_normal(0, 42, 3), BALL.faces),
    # Open and non-manifold: vertex 0 has degree 16, and three faces share the edge (0, 1).
    "fan": (
        sample_normal(0, 17, 3),
        np.vstack([np.stack([0 * RIM, RIM, np.roll(RIM, 1)], axis=1), [0, 1, 16]]),
    ),
}
SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.0]]), np.array([[0, 1, 2], [0, 2, 3]])


def compute_smooth_outputs(mesh, topology):
    vertices = mesh.vertices
    return {
        "areas": surfaces.face_areas(mesh),
        "face_normals": surfaces.face_normals(mesh),
        "vertex_normals": surfaces.vertex_normals(mesh),
        "edge_loss": shapes.edge_loss(vertices, topology, 0.5),
        "laplacian_loss": shapes.laplacian_loss(vertices, topology),
        "wider": vertex_features.graph_convolution(vertices, topology, *KERNELS[0]),
        "narrower": vertex_features.graph_convolution(vertices, topology, *KERNELS[1]),
    }


def compute_expected_outputs(vertices, faces):
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    adjacency = np.zeros((len(vertices),) * 2)
    adjacency[*mesh.edges_unique.T] = adjacency[*mesh.edges_unique.T[::-1]] = 1
    sums = mesh.faces_sparse @ mesh.triangles_cross
    offsets = adjacency @ vertices / adjacency.sum(1, keepdims=True) - vertices
    wider, narrower = (
        vertices @ own_kernel + adjacency @ vertices @ neighbour_kernel
        for own_kernel, neighbour_kernel in KERNELS
    )
    return {
        "areas": mesh.area_faces,
        "face_normals": mesh.face_normals,
        "vertex_normals": trimesh.unitize(sums),
        "edge_loss": np.mean((mesh.edges_unique_length - 0.5) ** 2),
        "laplacian_loss": np.linalg.norm(offsets, axis=1).mean(),
        "wider": wider,
        "narrower": narrower,
    }


@jax.jit
@jax.vmap
def compute_batch_outputs(mesh):
    topology = build_topology(mesh)

    def sum_outputs(vertices):
        current_mesh = mesh._replace(vertices=vertices)
        outputs = compute_smooth_outputs(current_mesh, topology)
        outputs["samples"] = surfaces.sample_surface(jax.random.key(0), current_mesh, SAMPLE_COUNT)[
            :2
        ]
        subdivided = subdivide(current_mesh, topology)
        outputs["subdivided_vertices"] = subdivided.vertices
        return jax.tree.map(jnp.sum, outputs), (outputs, subdivided)

    gradients, (outputs, subdivided) = jax.jacrev(sum_outputs, has_aux=True)(mesh.vertices)
    outputs["sample_mask"] = surfaces.sample_surface(jax.random.key(0), mesh, 2).mask
    outputs["edges"], _ = unique_edges(mesh)
    return outputs | {"topology": topology, "subdivided": subdivided, "gradients": gradients}


def compute_padded_outputs(vertices, faces, fill=np.nan, index=-7):
    """Pads and batches the mesh, so that all tests share one compilation."""
    mesh = Mesh(
        np.full((VERTEX_CAPACITY, 3), fill, np.float32),
        np.full((FACE_CAPACITY, 3), [index, VERTEX_CAPACITY - 1, 1], np.int32),
        np.arange(VERTEX_CAPACITY) < len(vertices),
        np.arange(FACE_CAPACITY) < len(faces),
    )
    mesh.vertices[: len(vertices)], mesh.faces[: len(faces)] = vertices, faces
    batch = jax.tree.map(lambda x: np.stack([np.ones_like(x), x]), mesh)
    results = jax.tree.map(lambda x: np.asarray(x)[1], compute_batch_outputs(batch))
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(results))
    assert not any(array[len(vertices) :].any() for array in jax.tree.leaves(results["gradients"]))
    return results


def test_unit_square_has_known_edges_areas_and_losses():
    actual = compute_padded_outputs(*SQUARE)

    edges = actual["topology"].edges[actual["topology"].edge_mask]
    assert edges.tolist() == [[0, 1], [0, 2], [0, 3], [1, 2], [2, 3]]
    assert_allclose(actual["areas"][:2], 0.5)
    assert_array_equal(actual["edges"], actual["topology"].edges)
    assert_allclose(actual["vertex_normals"][:4], [[0, 0, 1]] * 4, atol=1e-6)
    assert_allclose(actual["edge_loss"], (4 * 0.25 + (2**0.5 - 0.5) ** 2) / 5, rtol=1e-6)
    assert_allclose(actual["laplacian_loss"], (2 / 3 + 1 / 2) * 2**0.5 / 2, rtol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 10_000), (1e-4, 0)])
def test_outputs_match_trimesh_at_any_scale_and_origin(shape, scale, offset):
    vertices, faces = SHAPES[shape]
    vertices = (vertices * scale + offset).astype(np.float32)
    actual = compute_padded_outputs(vertices, faces)

    for name, expected in compute_expected_outputs(vertices.astype(float), faces).items():
        values, expected = np.atleast_1d(actual[name], expected)
        assert_allclose(values[: len(expected)], expected, 0, 1e-5 * np.abs(expected).max(), name)
        assert not values[len(expected) :].any(), name


@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_match_finite_differences(shape):
    vertices, faces = SHAPES[shape]
    step = 1e-6 * sample_normal(3, *vertices.shape).astype(float)
    forward, backward = (
        compute_expected_outputs(vertices + sign * step, faces) for sign in (1, -1)
    )
    gradients = compute_padded_outputs(vertices, faces)["gradients"]

    for name in forward:
        directional_derivative = np.sum(forward[name] - backward[name]) / 2
        assert_allclose(
            np.vdot(gradients[name][: len(step)], step), directional_derivative, 1e-3, err_msg=name
        )


def test_padding_values_have_no_effect():
    jax.tree.map(
        assert_array_equal,
        compute_padded_outputs(*SHAPES["fan"]),
        compute_padded_outputs(*SHAPES["fan"], fill=3, index=0),
    )


def test_an_empty_mesh_gives_zeros():
    actual = compute_padded_outputs(np.zeros((0, 3)), np.zeros((0, 3)))
    topology, subdivided = actual.pop("topology"), actual.pop("subdivided")
    assert not any(
        array.any()
        for array in [topology.edge_mask, subdivided.face_mask, *jax.tree.leaves(actual)]
    )


def test_arrays_of_no_faces_give_zeros():
    @jax.jit
    def compute_outputs(mesh):
        samples = surfaces.sample_surface(jax.random.key(0), mesh, 2)
        return compute_smooth_outputs(mesh, build_topology(mesh)), subdivide(mesh), samples

    actual = compute_outputs(Mesh(np.zeros((0, 3)), np.zeros((0, 3), int)))
    assert not any(np.any(np.asarray(array)) for array in jax.tree.leaves(actual))


def test_degenerate_faces_have_no_area_normal_or_samples():
    vertices = np.vstack([SQUARE[0], [[0.1, 0.7, 0.3], [0.2, 1.4, 0.6], [0.2, 1.4, 0.6]]])
    actual = compute_padded_outputs(
        vertices, np.vstack([[[0, 4, 5], [4, 5, 6], [4, 4, 5], [6, 6, 6]], SQUARE[1]])
    )

    assert not actual["areas"][:4].any() and not actual["face_normals"][:4].any()
    assert not actual["samples"][0][:, 2].any()
    assert actual["topology"].edge_mask.sum() == 10


def test_zero_area_mesh_is_sampled_at_its_vertices():
    actual = compute_padded_outputs(np.full((4, 3), 2.0), SQUARE[1])
    assert (actual["samples"][0] == 2).all() and not actual["samples"][1].any()


def test_nan_in_a_valid_face_propagates_to_samples():
    vertices = np.vstack([SQUARE[0][:3], np.full(3, np.nan)])
    mesh = Mesh(np.resize(vertices, (6, 3)), SQUARE[1])
    assert np.isnan(surfaces.sample_surface(jax.random.key(0), mesh, SAMPLE_COUNT).points).all()


def test_samples_are_uniform_by_area_and_differentiable():
    # Right triangles of areas 1/2 and 3/2, at z = 0 facing up and at z = 1 facing down.
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [3, 0, 1.0]])
    faces = np.array([[0, 1, 2], [3, 4, 5]])
    actual = compute_padded_outputs(vertices, faces)
    (x, y, z), normals = actual["samples"][0].T, actual["samples"][1]
    x = x / (1 + 2 * z)

    assert_allclose(z.mean(), 0.75, atol=0.02)
    assert_allclose(normals, np.outer(1 - 2 * z, [0, 0, 1]), atol=1e-6)
    weights = np.stack([1 - x - y, x, y])
    assert weights.min() > -1e-6
    assert_allclose((weights > 0.5).mean(axis=1), 0.25, atol=0.02)
    # Each corner's gradient is the sum of its barycentric weights.
    expected = np.hstack([weights @ (1 - z), weights[[0, 2, 1]] @ z])
    assert_allclose(actual["gradients"]["samples"][0][:6, 0], expected, rtol=1e-4)
    # Raising the corner at x = 1 tilts each normal of its face towards -x.
    assert_allclose(actual["gradients"]["samples"][1][1, 2], -np.sum(1 - z), rtol=1e-4)
    unpadded = surfaces.sample_surface(jax.random.key(0), Mesh(vertices, faces), SAMPLE_COUNT)
    assert actual["sample_mask"].all() and unpadded.mask.all()
    assert_allclose(unpadded[:2], actual["samples"], atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_edges_and_subdivision_match_trimesh(shape):
    actual, oracle = (
        compute_padded_outputs(*SHAPES[shape]),
        trimesh.Trimesh(*SHAPES[shape], process=False),
    )
    topology, subdivided = actual["topology"], actual["subdivided"]
    mesh = trimesh.Trimesh(
        subdivided.vertices, subdivided.faces[subdivided.face_mask], process=False
    )
    expected = oracle.subdivide()

    assert topology.edges[topology.edge_mask].tolist() == sorted(oracle.edges_unique.tolist())
    assert_array_equal(np.flatnonzero(subdivided.vertex_mask), np.unique(mesh.faces))
    assert subdivided.vertex_mask.sum() == len(expected.vertices)
    orders = [np.argsort(candidate.triangles_center[:, 0]) for candidate in (mesh, expected)]
    for name in ("triangles_center", "triangles_cross"):
        assert_allclose(
            getattr(mesh, name)[orders[0]], getattr(expected, name)[orders[1]], atol=1e-5
        )


def test_exceeded_edge_capacity_gives_nan_or_raises():
    @jax.jit
    def compute_outputs(mesh):
        topology = build_topology(mesh, 4)
        smooth = compute_smooth_outputs(mesh, topology)
        losses = smooth["edge_loss"], smooth["laplacian_loss"]
        return *losses, smooth["wider"], subdivide(mesh, topology).vertices

    assert all(np.isnan(array).all() for array in compute_outputs(Mesh(*SQUARE)))
    with pytest.raises(ValueError, match="5 edges"):
        build_topology(Mesh(*SQUARE), 4)


@pytest.mark.parametrize("level", [0, 2])
def test_icosphere_matches_trimesh(level):
    mesh = trimesh.Trimesh(*icosphere(level)[:2], process=False)
    expected = trimesh.creation.icosphere(level)

    assert mesh.is_volume and len(mesh.vertices) == 10 * 4**level + 2
    assert_allclose(np.linalg.norm(mesh.vertices, axis=1), 1, rtol=1e-6)
    assert_allclose([mesh.volume, mesh.area], [expected.volume, expected.area], rtol=1e-5)


def test_graph_layer_matches_numpy_and_subdivision_matches_icosphere():
    @jax.jit
    def apply(mesh, parameters):
        topology = build_topology(mesh, 30)
        y = GraphConvolution(4).apply({"params": parameters}, mesh.vertices, topology)
        return y, subdivide(mesh, topology).faces

    mesh, (own_kernel, neighbour_kernel) = icosphere(0), KERNELS[0]
    y, faces = apply(
        mesh, {"own_kernel": own_kernel, "neighbour_kernel": neighbour_kernel, "bias": np.ones(4)}
    )

    assert_allclose(y, compute_expected_outputs(*map(np.asarray, mesh[:2]))["wider"] + 1, atol=1e-5)
    assert_array_equal(faces, icosphere(1).faces)


def test_projection_and_sampling_use_half_integer_pixel_centres():
    intrinsics = np.array([[4, 0, 3], [0, 2, 2], [0, 0, 1.0]])
    pixels = vertex_features.project_points(
        np.array([[-1, -1, 2], [0.5, 0, 2], [1, 0, 0]]), intrinsics
    )
    feature_map = np.arange(6.0).reshape(2, 3, 1)

    assert_allclose(pixels, [[1, 1], [4, 2], [403, 2]], rtol=1e-6)
    features = vertex_features.aligned_features(feature_map, pixels, image_size=(4, 6))
    assert_allclose(features, [[0], [3], [3.5]], atol=1e-6)


def test_aligned_features_and_their_gradients_match_scipy():
    intrinsics = np.array([[3, 0.2, 3], [0, 2, 2], [0, 0, 1.0]])
    maps, mask = sample_normal(0, 2, 5, 7, 1), np.arange(30) < 25
    vertices = np.where(mask[:, None], sample_normal(1, 2, 30, 3) * [2, 2, 0.2] + [0, 0, 2], np.nan)

    def compute_loss(feature_map, vertices):
        pixels = vertex_features.project_points(vertices, intrinsics, mask)
        features = vertex_features.aligned_features(feature_map, pixels, mask)[:, 0]
        return jnp.sum(features**2), features

    def sample_with_scipy(feature_map, vertices):
        x, y, _ = intrinsics @ (vertices[mask] / vertices[mask, 2:]).T
        cells = feature_map[..., 0].astype(float)
        return ndimage.map_coordinates(cells, [y - 0.5, x - 0.5], order=1, mode="nearest")

    outputs = jax.jit(jax.vmap(jax.grad(compute_loss, (0, 1), has_aux=True)))(maps, vertices)
    (map_gradient, vertex_gradient), features = jax.tree.map(lambda x: np.asarray(x)[1], outputs)

    assert_allclose(features, np.pad(sample_with_scipy(maps[1], vertices[1]), (0, 5)), atol=1e-5)
    steps = [
        1e-6 * sample_normal(2, *array.shape).astype(float)
        for array in (map_gradient, vertex_gradient)
    ]
    forward, backward = (
        sample_with_scipy(maps[1] + s * steps[0], vertices[1] + s * steps[1]) for s in (1, -1)
    )
    directional_derivative = np.vdot(map_gradient, steps[0]) + np.vdot(vertex_gradient, steps[1])
    assert_allclose(directional_derivative, np.sum(forward**2 - backward**2) / 2, rtol=1e-3)
