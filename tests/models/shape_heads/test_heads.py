import itertools
import json

import jax
import numpy as np
import pytest
import trimesh

from data_pipelines import dataset, records
from relnet_jax.evaluation.visualization import make_ground_truth_scene
from relnet_jax.models.shape_heads import HEADS, Surface
from relnet_jax.serialization.loading import load_trained_model
from relnet_jax.tasks.shapes import scoring
from tests import factories
from tests.models.shape_heads.conftest import make_furnished_photo

MIN_OVERFIT_F1 = 72  # Percent F1 at distance 0.5.
VARIANTS = {head: {"model.shape.head": head} for head in HEADS} | {
    "signed_distance": {"model.shape.head": "occupancy", "model.shape.signed_distance": True},
}
VARIANTS["voxel_code"] |= {"model.shape.own_trunk": True, "schedule.autoencoder": 0.6, "steps": 400}
VARIANTS["voxel_code"]["batch_size"] = 8  # The autoencoder's BatchNorm sees one shape a photo.
VARIANTS["mesh_rcnn"] |= {
    "model.detector.channels": 8,
    "model.detector.width": 16,
    "model.detector.proposals": 6,
    "model.shape.masks": True,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_head_overfits_three_shapes_and_exports_to_gltf(
    name, room_data, pose_run, small_overrides, relnet, tmp_path, request
):
    if name == "voxel_code":  # Unoptimised, its autoencoder runs far longer than it compiles.
        option = "jax_disable_most_optimizations"
        previous_value = jax.config.values[option]
        request.addfinalizer(lambda: jax.config.update(option, previous_value))
        jax.config.update(option, False)
    run = tmp_path / "run"
    settings = {"steps": 150, "optimizer.learning_rate": 0.01, "schedule.poses": False}
    argv = [f"--config.{key}={value}" for key, value in (settings | VARIANTS[name]).items()]
    paths = "--data", room_data, "--init-from", pose_run, "--workdir", run
    assert relnet("train", "--config", "photo", *paths, *small_overrides, *argv)[0] == 0
    assert not any(line["skipped"] for line in factories.read_logged_metrics(run))
    before, after = (
        load_trained_model(path)[1]["params"]["objects"]["scale"]["kernel"]
        for path in (pose_run, run)
    )
    np.testing.assert_array_equal(before, after)

    scores = json.loads(relnet("evaluate", run, "--data", room_data, "--json")[1])
    f1s = [metrics["f1_0.5"] for metrics in scores["shapes"]["per_class"].values()]
    assert len(f1s) == 3 and min(f1s) > MIN_OVERFIT_F1, f1s
    if name == "mesh_rcnn":
        assert min(scores["instances"][key] for key in ("box", "mask")) > 30

    photo = records.read_photo(dataset.open_split(room_data, "test"), 0)
    (tmp_path / "a.png").write_bytes(photo.image)
    make_ground_truth_scene(photo).export(tmp_path / "boxes.json")
    options = "--boxes", tmp_path / "boxes.json", "--focal", 80, "--model", run
    assert relnet("predict", tmp_path / "a.png", *options, "--out", tmp_path / "out")[0] == 0
    meshes = trimesh.load_scene(tmp_path / "out" / "a.glb").geometry
    assert sorted(meshes) == ["chair_1", "sofa_3", "table_2"]
    assert all(len(mesh.faces) > 200 for mesh in meshes.values())


def test_different_shapes_score_below_the_overfit_threshold():
    objects = make_furnished_photo(3).objects
    for target, other in itertools.permutations(objects, 2):
        surfaces = [Surface(item.shape.vertices, item.shape.faces) for item in (target, other)]
        metric_values = scoring.compare_surface(
            surfaces[1], scoring.TargetShape(0, "", target.size, surfaces[0])
        )
        assert metric_values[scoring.METRIC_NAMES.index("f1_0.5")] < MIN_OVERFIT_F1


def test_paper_shapes_are_scored_only_with_the_shapes_flag(trained_run, room_data, relnet):
    argv = "evaluate", trained_run, "--data", room_data, "--json"
    assert "shapes" not in json.loads(relnet(*argv)[1])
    assert json.loads(relnet(*argv, "--shapes")[1])["shapes"]["objects"] == 3


def test_unknown_head_error_lists_the_valid_names(
    room_data, small_overrides, run_failing, tmp_path
):
    argv = (
        "--config",
        "shapes",
        "--data",
        room_data,
        "--workdir",
        tmp_path / "run",
        *small_overrides,
    )
    assert "must be one of voxel_code" in run_failing(
        "train", *argv, "--config.model.shape.head=nerf"
    )
