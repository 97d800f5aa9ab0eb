import dataclasses
import json

import jax
import numpy as np
import pytest
from PIL import Image

import relnet_jax
from data_pipelines import batches, dataset, sampler, target_cache, writer
from relnet_jax.geometry.points.depth import compute_grid_rays
from relnet_jax.models import classifiers
from relnet_jax.models.shape_heads.targets import POINTS
from tests import factories

NORMAL = np.array([0.6, 0, -0.8])


def make_wall_photo(seed):
    """Returns a photo without objects, whose depth map is one slanted plane."""
    depth = -2 / (np.asarray(compute_grid_rays(64, 96, 1, factories.INTRINSICS)) @ NORMAL)
    normals = np.tile(NORMAL, (64, 96, 1))
    return dataclasses.replace(factories.make_photo(seed, 0), depth=depth, normals_camera=normals)


def test_flipped_photo_has_flipped_maps(tmp_path):
    writer.prepare(
        factories.make_source((), train=[make_wall_photo(0), factories.make_photo(1, 0)]), tmp_path
    )
    plan = sampler.BatchPlan(
        [sampler.Sample(0, 0), sampler.Sample(0, 0, True), sampler.Sample(0, 1)], 1
    )
    options = batches.LoadOptions((), (32, 48), depth_size=(8, 12), normals=True)
    [batch] = batches.load_batches([dataset.open_split(tmp_path, "train")], [plan], options)
    depths, normals = batch.example.labels.depths, batch.example.labels.normals_camera
    np.testing.assert_array_equal(depths[1], depths[0, :, ::-1])
    np.testing.assert_allclose(normals[:, 0, 0], [NORMAL, NORMAL * [-1, 1, 1], [0] * 3], atol=0.01)


def test_maps_are_trained_evaluated_and_exported_without_objects(tmp_path, relnet, run_failing):
    data, run = tmp_path / "data", tmp_path / "run"
    writer.prepare(
        factories.make_source(
            (), train=list(map(make_wall_photo, range(4))), test=[make_wall_photo(9)]
        ),
        data,
    )
    settings = factories.SMALL_PHOTO | {"steps": 60, "model.maps.channels": 8, "data.flip": False}
    settings |= {"model.maps.blocks": 1, "optimizer.learning_rate": 0.03}
    assert "use the depth config" in run_failing(
        "train", "--config", "tiny", "--data", data, "--workdir", run
    )
    options = "--config", "depth", "--data", data, "--workdir", run
    assert relnet("train", *options, *factories.format_overrides(settings))[0] == 0

    metrics = json.loads(relnet("evaluate", run, "--data", data, "--json")[1])["maps"]
    assert metrics["metric_depth"]["model"]["abs_rel"] < 0.1
    assert metrics["normals"]["model"]["mean"] < 5
    assert metrics["aligned_depth"]["mean_map"]["abs_rel"] < 1e-4

    (tmp_path / "a.png").write_bytes(make_wall_photo(9).image)
    options = "--model", run, "--focal", 80, "--out", tmp_path / "out"
    assert relnet("predict", tmp_path / "a.png", *options)[0] == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "a.depth.png",
        "a.normals.png",
        "a.maps.png",
    }
    scene = relnet_jax.load(run).predict(tmp_path / "a.png", focal_px=80)
    millimetres, encoded_normals = (
        np.asarray(Image.open(tmp_path / "out" / f"a.{kind}.png")) for kind in ("depth", "normals")
    )
    assert millimetres.shape == (64, 96) and scene.labels == []
    np.testing.assert_allclose(millimetres / 1000, scene.depth, atol=1e-3)
    np.testing.assert_allclose((encoded_normals - 128.0) / 127, scene.normals, atol=0.01)


def test_each_object_gets_the_points_of_its_own_mesh(data):
    split = dataset.open_split(data, "train")
    options = batches.LoadOptions(
        split.classes,
        (32, 48),
        voxels=True,
        targets=(POINTS, target_cache.cache_targets([split], POINTS)),
    )
    samples = [sampler.Sample(0, 3, flipped, seed=(5,)) for flipped in (False, True)]
    [batch] = batches.load_batches([split], [sampler.BatchPlan(samples, 5)], options)
    points, sizes = batch.example.labels.shape_targets["points"], batch.example.labels.poses.sizes

    for item in factories.make_photo(3, 4).objects:
        [slot] = np.flatnonzero(np.isclose(sizes[0, :, 0], item.size[0]))
        corners = item.shape.vertices[item.shape.faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        plane_distances = np.abs(
            np.einsum("pfc,fc->pf", points[0, slot, :, None] - corners[:, 0], normals)
        )
        assert plane_distances.min(axis=1).max() < 2e-3 and len(
            set(plane_distances.argmin(axis=1))
        ) == len(corners)
    np.testing.assert_array_equal(points[1], points[0] * [-1, 1, 1])


def test_pooling_gradient_matches_naive_maximum():
    rng = np.random.default_rng(0)
    x, kernel, weights = (
        np.float32(rng.normal(size=shape)) for shape in [(2, 9, 3), (3, 5), (2, 5)]
    )
    actual, expected = (
        jax.grad(lambda *arrays, pool=pool: (pool(*arrays) * weights).sum(), (0, 1))(x, kernel)
        for pool in (classifiers._project_and_max_pool, lambda x, kernel: (x @ kernel).max(axis=1))
    )
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6), actual, expected)


@pytest.mark.parametrize("config", ["voxel_classifier", "pointnet"])
def test_classifier_distinguishes_held_out_shapes_of_equal_size(
    tmp_path, relnet, run_failing, config
):
    def make_voxel_grids(seed):
        """Returns cubes with a through hole, whose axis depends on the class."""
        rng, solids = np.random.default_rng(seed), np.ones((16, 8, 8, 8), bool)
        for solid, (x, y) in zip(solids, rng.integers(1, 3, (16, 2)), strict=True):
            solid[x:-x, y:-y] = False
        solids[1::2] = solids[1::2].swapaxes(1, 3)
        return solids, np.arange(16) % 2

    np.savez(
        tmp_path / "a.npz",
        **dict(
            zip(
                ["X_train", "y_train", "X_test", "y_test"],
                make_voxel_grids(0) + make_voxel_grids(1),
                strict=True,
            )
        ),
    )
    data, run, model = tmp_path / "data", tmp_path / "run", tmp_path / "a.safetensors"
    assert relnet("prepare", "modelnet", tmp_path / "a.npz", "--out", data)[0] == 0
    small_settings = {
        "patch_side": 8,
        "widths": "16,32",
        "code_size": 16,
        "points": 128,
        "dropout": 0,
    }
    settings = {f"model.classifier.{key}": value for key, value in small_settings.items()}
    settings |= {"steps": 200, "batch_size": 8, "optimizer.learning_rate": 0.01}

    options = "--config", config, "--data", data, "--workdir", run
    assert relnet("train", *options, *factories.format_overrides(settings))[0] == 0
    assert relnet("export", run, "--out", model)[0] == 0

    metrics = json.loads(relnet("evaluate", model, "--data", data, "--json")[1])
    assert (metrics["objects"], metrics["accuracy"]) == (16, 100)
    assert "trained no poses" in run_failing(
        "predict", tmp_path / "a.npz", "--model", run, "--out", tmp_path
    )
