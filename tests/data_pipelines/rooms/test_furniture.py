import numpy as np
import pytest
import trimesh

from data_pipelines.sources.rooms import materials
from data_pipelines.sources.rooms.asset_sampling import sample_furniture
from data_pipelines.sources.rooms.objects import assemble_model
from data_pipelines.sources.rooms.primitives import make_box
from data_pipelines.sources.rooms.priors import CHAIR, QUANTILE_LEVELS, Role, sample_from_quantiles
from data_pipelines.sources.rooms.shapes import make_shape_label
from relnet_jax.structures import Symmetry
from tests.data_pipelines.rooms.oracles import (
    compute_surface_distances,
    compute_winding_numbers,
    sample_surface_points,
)


def sample_models(role, count):
    return [sample_furniture(np.random.default_rng(seed), role) for seed in range(count)]


def measure_rotation_distance(model, degrees):
    """Returns the maximum distance, in metres, from rotated vertices to the original surface."""
    rotation = trimesh.transformations.rotation_matrix(np.radians(degrees), [0, 1, 0])[:3, :3]
    sampled_vertices = model.vertices[np.linspace(0, len(model.vertices) - 1, 40).astype(int)]
    return compute_surface_distances(
        model.vertices[model.faces], sampled_vertices @ rotation.T
    ).max()


def test_table_symmetry_label_is_exact():
    angles_by_symmetry = {
        Symmetry.HALF_TURN: (180, 90),
        Symmetry.QUARTER_TURN: (90, 37),
        Symmetry.ROUND: (37, None),
    }
    tables = sample_models(Role.DINING_TABLE, 25) + sample_models(Role.SIDE_TABLE, 25)
    for table in tables:
        invariant_degrees, variant_degrees = angles_by_symmetry[table.symmetry]
        assert measure_rotation_distance(table, invariant_degrees) < 0.004
        assert variant_degrees is None or measure_rotation_distance(table, variant_degrees) > 0.01
    assert {table.symmetry for table in tables} == set(angles_by_symmetry)


@pytest.mark.parametrize("role", [role for role in Role if role.label != "table"])
def test_other_furniture_has_no_symmetry(role):
    for model in sample_models(role, 3):
        assert model.symmetry == Symmetry.NONE
        assert measure_rotation_distance(model, 180) > 0.01


@pytest.mark.parametrize("role", [Role.CHAIR, Role.OFFICE_CHAIR, Role.ARMCHAIR, Role.SOFA])
def test_seats_face_forward(role):
    for model in sample_models(role, 10):
        top_vertices = model.vertices[model.vertices[:, 1] > 0.97 * model.size[1]]
        assert top_vertices[:, 2].mean() < 0


@pytest.mark.parametrize("role", Role)
def test_models_are_varied_low_poly_closed_and_wound_outward(role):
    models = sample_models(role, 12)
    assert len({len(model.faces) for model in models}) >= 3
    assert max(len(model.faces) for model in models) < 3000
    for part in (part for model in models[:4] for part in model.parts):
        assert trimesh.Trimesh(part.vertices, part.faces, process=False).is_volume


@pytest.mark.parametrize("role", Role)
def test_voxels_agree_with_winding_numbers(role):
    shape = make_shape_label(sample_models(role, 1)[0])
    triangles = shape.vertices[shape.faces].astype(float)
    rng = np.random.default_rng(0)
    empty_centers, occupied_centers = (
        (rng.permutation(np.argwhere(shape.voxels == is_occupied))[:120] + 0.5) / 32 - 0.5
        for is_occupied in (False, True)
    )
    exterior_centers = occupied_centers[compute_winding_numbers(triangles, occupied_centers) < 0.5]
    surface_indices = np.clip(
        (sample_surface_points(shape.vertices, shape.faces, 2000) + 0.5) * 32, 0, 31
    )

    np.testing.assert_allclose([shape.vertices.min(0), -shape.vertices.max(0)], -0.5)
    assert compute_winding_numbers(triangles, empty_centers).max() < 0.5
    # Further than half a voxel diagonal from the surface, only closed cavities are occupied.
    assert np.sum(compute_surface_distances(triangles, exterior_centers) > np.sqrt(3) / 64) <= 3
    assert shape.voxels[tuple(surface_indices.astype(int).T)].mean() > 0.97


def test_voxels_preserve_thin_leg_and_fill_thick_top():
    material = materials.sample_wood(np.random.default_rng(0))
    top = make_box((0, 2), (0.76, 1), (0, 1), material)
    leg = make_box((1.990, 1.992), (0, 0.8), (0.1, 0.102), material)
    expected = np.zeros((32, 32, 32), bool)
    expected[:, 24:, :] = expected[31, :, 3] = True

    np.testing.assert_array_equal(
        make_shape_label(assemble_model([top, leg], "table")).voxels, expected
    )


def test_samples_follow_quantiles_and_respect_bounds():
    rng = np.random.default_rng(0)
    heights = [sample_from_quantiles(rng, CHAIR.height) for _ in range(2000)]
    truncated_heights = [sample_from_quantiles(rng, CHAIR.height, 0.8, 0.9) for _ in range(200)]

    np.testing.assert_allclose(
        np.quantile(heights, QUANTILE_LEVELS[1:-1]), CHAIR.height[1:-1], atol=0.02
    )
    assert 0.8 <= min(truncated_heights) < 0.81
    assert 0.89 < max(truncated_heights) <= 0.9
