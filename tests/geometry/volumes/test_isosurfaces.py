import numpy as np
import pytest
import trimesh

from relnet_jax.geometry.meshes import implicit
from relnet_jax.geometry.volumes.isosurfaces import extract_mesh, isosurface
from tests.geometry.oracles import compute_box_distances, compute_cell_centers


def extract_trimesh(grid, threshold):
    return trimesh.Trimesh(*isosurface(grid, threshold), process=False)


def test_block_has_the_expected_bounds_and_volume():
    grid = np.zeros((32, 32, 32))
    grid[:8, 8:24, 28:] = 1
    mesh = extract_trimesh(grid, 0.5)
    np.testing.assert_allclose(mesh.bounds, [[-0.5, -0.25, 0.375], [-0.25, 0.25, 0.5]])
    assert mesh.volume == pytest.approx(1 / 4 * 1 / 2 * 1 / 8, rel=0.04)


@pytest.mark.parametrize("threshold", [0.1, 0.8])
def test_a_full_grid_fills_the_cube_at_any_threshold(threshold):
    mesh = extract_trimesh(np.full((32, 32, 32), 0.9), threshold)
    np.testing.assert_allclose(mesh.bounds, [[-0.5] * 3, [0.5] * 3], atol=1e-6)


@pytest.mark.parametrize("levels", [2, 3, 1000])
def test_noise_with_ties_gives_a_closed_outward_surface(levels):
    grid = np.random.default_rng(0).integers(levels, size=(12, 12, 12)) / (levels - 1)
    mesh = extract_trimesh(grid, 0.5)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).is_volume


def test_no_value_above_the_threshold_gives_an_empty_mesh():
    assert extract_trimesh(np.full((32, 32, 32), 0.5), 0.5).is_empty


def evaluate_ball_with_thin_leg(points):
    """Positive inside. The leg passes between the samples of the coarse lattices."""
    ball = 0.21 - np.linalg.norm(points - [0, 0.2, 0], axis=-1)
    return np.maximum(
        ball, -compute_box_distances(points - [0.023, -0.1, 0.023], (0.01, 0.35, 0.01))
    )


@pytest.mark.parametrize(("side", "refinements"), [(64, 3), (61, 2), (20, 0)])
def test_refined_extraction_equals_dense_marching_cubes(side, refinements):
    calls = []

    def function(points):
        calls.append(points)
        return evaluate_ball_with_thin_leg(points)

    mesh = extract_mesh(function, 0, side=side, refinements=refinements, batch_size=100)
    centers = compute_cell_centers((side,) * 3)
    vertices, faces = isosurface(evaluate_ball_with_thin_leg(centers) * side, 0)
    np.testing.assert_array_equal(mesh.faces, faces)
    np.testing.assert_allclose(mesh.vertices, vertices, atol=1e-4)
    assert {call.shape for call in calls} == {(100, 3)} and np.abs(calls).max() < 0.5
    assert refinements == 0 or 100 * len(calls) < 0.1 * side**3


def test_default_extraction_finds_a_single_cell_component():
    center = (np.array([1, 2, 5]) + 0.5) / 16 - 0.5
    mesh = extract_mesh(lambda points: 0.02 - np.linalg.norm(points - center, axis=1), 0, side=16)
    assert len(mesh.faces) == 8
    np.testing.assert_allclose(np.mean(mesh.vertices, axis=0), center, atol=1e-6)


def test_extracted_sphere_is_closed_and_outward_facing():
    extracted = extract_mesh(lambda points: 1.3 - np.linalg.norm(points, axis=1), 1, side=48)
    mesh = trimesh.Trimesh(extracted.vertices, extracted.faces, process=False)
    assert mesh.is_watertight and mesh.volume == pytest.approx(4 / 3 * np.pi * 0.3**3, rel=0.01)
    np.testing.assert_allclose(np.linalg.norm(mesh.vertices, axis=1), 0.3, atol=3e-4)


def test_extraction_of_constant_and_invalid_functions():
    def extract_constant(value):
        return extract_mesh(lambda points: np.full(len(points), value), side=8)

    for empty_mesh in extract_constant(0.5), extract_constant(-np.inf):
        assert empty_mesh.vertices.shape == empty_mesh.faces.shape == (0, 3)
    query_points = np.random.default_rng(0).uniform(-0.35, 0.35, (64, 3))
    assert not np.any(implicit.mesh_occupancy(query_points, empty_mesh))
    assert np.isposinf(implicit.signed_distances(query_points, empty_mesh)).all()
    full_mesh = trimesh.Trimesh(*extract_constant(np.inf)[:2])
    assert full_mesh.is_watertight and np.allclose(full_mesh.extents, 1)
    with pytest.raises(ValueError, match="NaN"):
        extract_constant(np.nan)
    with pytest.raises(ValueError, match="shape"):
        extract_mesh(lambda points: points, side=8)


@pytest.mark.parametrize(("side", "scale"), [(256, 1.0), (64, 0.1), (64, 100.0), (64, 1e-9)])
def test_sphere_is_smooth_for_any_scale_of_values(side, scale):
    axis = (np.arange(side, dtype=np.float32) + 0.5) / side - 0.5
    radii = np.sqrt(axis[:, None, None] ** 2 + axis[:, None] ** 2 + axis**2)
    mesh = extract_trimesh((0.3 - radii) * scale, 0)
    cosines = np.vecdot(mesh.face_normals, trimesh.unitize(mesh.triangles_center))
    assert np.average(np.degrees(np.arccos(cosines.clip(-1, 1))), weights=mesh.area_faces) < 1
    assert mesh.area == pytest.approx(4 * np.pi * 0.3**2, rel=0.002)
