"""The public functions give the correct result for real-world arrays, or name the parameter."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from relnet_jax import geometry
from relnet_jax.geometry import Mesh
from relnet_jax.losses import depth as depth_losses
from relnet_jax.losses import shapes as shape_losses
from relnet_jax.metrics.depth import depth_errors, normal_errors
from relnet_jax.metrics.surfaces import score_surface
from tests.geometry.public_calls import (
    CUBE,
    CUBE_CORNERS,
    CUBE_QUADS,
    CUBOIDS,
    DEPTH,
    FRUSTUM,
    GRID,
    INTRINSICS,
    POINTS,
    POSE,
    UTM_OFFSET,
)

ONE_BASED_CUBE = CUBE._replace(faces=CUBE.faces + 1)
LARGE_CUBE = CUBE._replace(vertices=2 * CUBE.vertices)
NAN_POINTS = np.vstack([POINTS[1:], [[np.nan] * 3]])
MILLIMETRES = (1000 * DEPTH).astype(np.uint16)
CENTERS, SIZES, ROTATIONS = CUBOIDS
VTK_FACES = np.insert(CUBE.faces, 0, 3, axis=1)
NORMALISED_INTRINSICS = [[0.8, 0, 0.5], [0, 1.1, 0.5], [0, 0, 1]]

INVALID_CALLS = [
    (geometry.voxelize, LARGE_CUBE[:2], r"vertices must lie in \[-0.5, 0.5\]"),
    (geometry.voxelize, ONE_BASED_CUBE[:2], "faces must hold 0-based"),
    (geometry.voxelize_mesh, (LARGE_CUBE,), "mesh.vertices must lie in"),
    (geometry.voxelize_mesh, (CUBE, 0), "side must be an integer of at least 1"),
    (geometry.sample_implicit, (None, LARGE_CUBE, 8), "mesh.vertices must lie in"),
    (geometry.face_areas, (ONE_BASED_CUBE,), r"mesh.faces must hold 0-based indices in \[0, 8\)"),
    (geometry.face_areas, (CUBE._replace(faces=CUBE.faces - 8),), "mesh.faces must hold 0-based"),
    (geometry.face_areas, (CUBE._replace(faces=CUBE.faces / 2),), "mesh.faces must hold integer"),
    (geometry.face_areas, (CUBE._replace(faces=CUBE.faces.T),), "mesh.faces must have shape"),
    (geometry.face_areas, (CUBE._replace(faces=VTK_FACES),), "mesh.faces .* VTK"),
    (geometry.face_areas, (CUBE._replace(vertex_mask=np.arange(8) < 7),), "true in vertex_mask"),
    (geometry.face_areas, (CUBE._replace(vertices=CUBE.vertices[None]),), "vertices .* jax.vmap"),
    (geometry.face_areas, (trimesh.creation.box(),), "mesh must be a Mesh, got Trimesh"),
    (geometry.subdivide, (CUBE._replace(faces=CUBE_QUADS),), "mesh.faces .* triangulate"),
    (geometry.mesh_occupancy, (POINTS, CUBE._replace(vertices=NAN_POINTS[8:])), "must be finite"),
    (geometry.signed_distances, (POINTS.T, CUBE), r"points must have shape \[P, 3\]"),
    (geometry.chamfer_distance, (POINTS.T, POINTS.T), "a and b .* transpose"),
    (geometry.chamfer_distance, (POINTS, POINTS, np.arange(16)), "a_mask must hold booleans"),
    (geometry.chamfer_distance, (POINTS, POINTS, [True]), "a_mask .* P is 16 in a"),
    (geometry.chamfer_distance, (POINTS, POINTS + 0j), "b must be an array of real numbers"),
    (geometry.f_scores, (NAN_POINTS, POINTS, 0.1), "predicted must be finite"),
    (geometry.f_scores, (POINTS, POINTS, -0.1), "thresholds must be non-negative"),
    (geometry.normal_consistency, (POINTS, POINTS, POINTS, POINTS[:8]), "b_normals .* Q is 16"),
    (geometry.voxel_iou, (GRID, GRID - 0.5), "b must hold booleans, probabilities"),
    (geometry.voxel_iou, (np.stack([GRID] * 2),) * 2, "a must have 3 axes"),
    (geometry.isosurface, (np.where(GRID, np.nan, 1), 0), "values must not contain NaN"),
    (geometry.sample_grid, (GRID, POINTS[:, :2]), "points must have shape"),
    (geometry.encode_octree, (GRID / 2,), "grid must hold booleans"),
    (geometry.child_states, (GRID, [[0, 0, 2]]), r"parents must be in \[0, 2\)"),
    (geometry.unproject, (DEPTH, INTRINSICS.T), "intrinsics .* transpose"),
    (
        geometry.unproject,
        (np.ones((48, 64)), NORMALISED_INTRINSICS),
        "intrinsics must be in pixels",
    ),
    (geometry.unproject, (np.ma.masked_less(DEPTH, 2), INTRINSICS), "depth must not be a masked"),
    (geometry.project_points, (POINTS, np.c_[INTRINSICS, [1, 2, 3]]), "intrinsics .* a pose"),
    (geometry.cuboid_iou, (*CUBOIDS, CENTERS, SIZES, 2 * ROTATIONS), "rotations_b must be ortho"),
    (geometry.cuboid_iou, (CENTERS, [[-1, 1, 1]], ROTATIONS, *CUBOIDS), "sizes_a must be non-neg"),
    (geometry.cuboid_depth_range, (POSE._replace(camera_from_object=np.eye(4)),), "pose.camera"),
    (geometry.camera_from_frustum, (POINTS, FRUSTUM._replace(box_xyxy=[5, 5, 2, 2])), "box_xyxy"),
    (geometry.camera_from_frustum, (POINTS, FRUSTUM._replace(depth_range=[4, 2])), "depth_range"),
    (depth_losses.scale_invariant_loss, (DEPTH, DEPTH[:1]), "depths .* rows is 6"),
    (depth_losses.cosine_loss, (POINTS.T, POINTS.T), "normals must have shape"),
    (normal_errors, (POINTS, np.ones((16, 3), np.uint8)), "true_normals must be signed"),
    (depth_errors, (DEPTH, MILLIMETRES), "depth and true_depth must have the same unit"),
    (depth_errors, (np.stack([DEPTH] * 2), np.stack([DEPTH] * 2), True), "depth must have 2 axes"),
    (score_surface, (POINTS, POINTS, POINTS, np.ones((16, 3), np.uint8)), "truth_normals must be"),
]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    INVALID_CALLS,
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_invalid_argument_is_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_vertices_must_match_the_topology():
    with pytest.raises(ValueError, match="V is 16 in vertices"):
        shape_losses.edge_loss(POINTS, geometry.build_topology(CUBE))


def test_invalid_traced_values_give_nan_and_valid_ones_do_not():
    @jax.jit
    def compute_outputs(mesh, grid, points, intrinsics):
        return [
            geometry.face_areas(mesh).sum(),
            geometry.build_topology(mesh).nan_if_incomplete(),
            geometry.voxel_iou(grid, grid),
            geometry.f_scores(points, POINTS, 0.1).f1,
            geometry.unproject(DEPTH, intrinsics)[0, 0, 2],
        ]

    grid = GRID.astype(np.uint8)
    assert_allclose(
        compute_outputs(CUBE, 255 * grid, POINTS, INTRINSICS), [6, 0, 1, 1, DEPTH[0, 0]], rtol=1e-6
    )
    assert np.isnan(compute_outputs(ONE_BASED_CUBE, 7 * grid, NAN_POINTS, INTRINSICS.T)).all()


def test_invalid_predicted_pixel_makes_every_metric_nan():
    depth = DEPTH.copy()
    depth[0, 0] = -1
    metrics = depth_errors(depth, DEPTH) | normal_errors(NAN_POINTS, POINTS)
    assert np.isnan(list(metrics.values())).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_voxel_iou_reads_255_as_occupied(dtype):
    grid = (255 * GRID).astype(dtype)
    assert geometry.voxel_iou(grid, grid) == geometry.voxel_iou(grid, GRID) == 1


def test_quad_cube_has_area_6_and_fills_the_grid():
    assert np.sum(geometry.face_areas(Mesh(CUBE_CORNERS, CUBE_QUADS))) == 6
    assert geometry.voxelize(CUBE.vertices, CUBE_QUADS, 4).all()


@pytest.mark.parametrize("shift", range(4))
def test_concave_quad_excludes_its_notch(shift):
    # A dart with its reflex corner at (0, 1). The origin is in the notch, √0.5 from both edges.
    vertices = np.array([[-1, 0, 0], [0, 1, 0], [1, 0, 0], [0, 3, 0]], np.float32)
    mesh = Mesh(vertices, np.roll(np.arange(4), shift)[None])
    assert_allclose(geometry.face_areas(mesh), [2])
    for function in geometry.squared_distances_to_mesh, jax.jit(geometry.squared_distances_to_mesh):
        assert_allclose(function(np.zeros((1, 3)), mesh), [0.5], rtol=1e-6)


def test_orientation_repair_preserves_a_cavity():
    faces = np.vstack([CUBE.faces, 8 + CUBE.faces[:, ::-1]])
    faces[[0, 12]] = faces[[0, 12], ::-1]
    shell = Mesh(np.vstack([CUBE.vertices, CUBE.vertices / 2]), faces)
    points = [[0, 0, 0], [-0.45, -0.2, 0.2], [-0.55, -0.2, 0.2]]
    assert geometry.mesh_occupancy(points, shell).tolist() == [False, True, False]


def test_orientation_repair_preserves_duplicate_faces_with_unmerged_vertices():
    faces = np.tile(np.arange(36).reshape(12, 3), (2, 1))
    mesh = Mesh(CUBE.vertices[CUBE.faces].reshape(36, 3), faces)
    points = [[0, 0, 0], [0.4, 0.4, 0.4], [0.6, 0, 0]]
    assert geometry.mesh_occupancy(points, mesh).tolist() == [True, True, False]


@pytest.mark.parametrize("second_offset", [[5, 0, 0], [3e5, 2e6, 0]])
def test_cuboid_iou_in_map_coordinates(second_offset):
    centers = UTM_OFFSET + np.array([[0, 0, 0], second_offset])
    sizes, rotations = np.full((2, 3), 0.6), np.stack([np.eye(3)] * 2)
    a, b = ((centers + np.array([0, y, 0]), sizes, rotations) for y in (0.26, 0.56))
    assert_allclose(geometry.cuboid_iou(*a, *b), np.eye(2) / 3, atol=1e-5)
    assert_allclose(geometry.paired_cuboid_iou(*a, *b), [1 / 3] * 2, atol=1e-5)


def test_f1_in_map_coordinates():
    a, b = np.random.default_rng(0).uniform(size=(2, 200, 3)) + UTM_OFFSET
    assert geometry.f_scores(a, b, 0.05).f1 == pytest.approx(0.1348, abs=1e-4)


def test_distant_unmasked_padding_does_not_move_the_origin():
    targets = np.vstack([POINTS[:2], np.full((14, 3), 1e9)])
    queries = targets + np.array([0.01, 0, 0])
    distances = geometry.nearest_neighbours(queries, targets).squared_distances
    assert_allclose(np.asarray(distances)[:2], 1e-4, rtol=1e-3)


def test_traced_positions_share_the_origin_of_float64_ones():
    point, target = np.float32([[500000, 5400000, 0]]), np.array([[500000.01, 5400000.02, 0]])
    gradient = jax.jit(jax.grad(lambda point: geometry.chamfer_distance(point, target)))(point)
    assert_allclose(gradient, [[-0.04, -0.08, 0]], rtol=1e-4)


def test_alternative_conventions_keep_their_results():
    padded_faces = np.vstack([CUBE.faces[:-2], np.full((2, 3), -1)])
    assert np.sum(geometry.face_areas(CUBE._replace(faces=padded_faces))) == 5
    homogeneous_intrinsics = np.eye(4)
    homogeneous_intrinsics[:3, :3] = INTRINSICS
    assert_allclose(geometry.project_points([[1, 2, 10]], homogeneous_intrinsics), [[9, 13]])
    assert depth_errors(DEPTH, MILLIMETRES, align_scale=True)["abs_rel"] < 1e-3
    assert pickle.loads(pickle.dumps(geometry.cuboid_iou)) is geometry.cuboid_iou


def test_conversions_and_checks_trigger_no_compilation(caplog):
    geometry.face_areas(CUBE)
    mesh = jax.device_put(Mesh(CUBE.vertices.astype(jnp.bfloat16), CUBE.faces.astype(np.uint8)))
    with jax.log_compiles(), caplog.at_level("WARNING"):
        areas = geometry.face_areas(mesh)
    assert "Compiling" not in caplog.text and areas.dtype == np.float32
