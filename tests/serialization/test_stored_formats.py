"""Backward compatibility with files that earlier releases wrote.

Never regenerate these fixtures: add a directory for each new format version. In `version_1`,
release 0.1.0 wrote five generated rooms, a run of `micro_config.py`, its metrics and its
prediction. Release 0.2.0 wrote a model file of the camera heads with a shape trunk, and its
prediction.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import relnet_jax
from data_pipelines import dataset, records
from relnet_jax.evaluation.visualization import make_ground_truth_scene
from relnet_jax.scene import read_scene
from tests import factories

STORED = Path(__file__).parents[1] / "stored" / "version_1"


def test_stored_dataset_opens_with_all_labels():
    splits = {name: dataset.open_split(STORED / "prepared", name) for name in ("train", "test")}
    assert {name: split.index["objects"].sum() for name, split in splits.items()} == {
        "train": 19,
        "test": 2,
    }
    photo, expected = records.read_photo(splits["test"], 0), read_scene(STORED / "truth.json")
    actual = make_ground_truth_scene(photo)
    assert list(actual.labels) == list(expected.labels)
    for name in "K", "boxes", "centers", "sizes", "rotations":
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-4)
    assert np.abs(np.int16(actual.photo) - Image.open(STORED / "room.png")).mean() < 1
    assert photo.depth.max() > 1 and set(np.unique(photo.instance_map)) == {0, 1, 2}
    assert photo.normals_camera.any() and all(
        annotation.shape.voxels.any() for annotation in photo.objects
    )


def test_stored_run_reproduces_its_metrics(relnet):
    argv = "evaluate", STORED / "run", "--data", STORED / "prepared", "--json"
    actual = json.loads(relnet(*argv)[1])
    expected = json.loads((STORED / "scores.json").read_text())
    for estimate in "class_mean", "unary", "combined":
        for metric, expected_values in expected[estimate].items():
            assert actual[estimate][metric] == pytest.approx(expected_values, abs=0.01)


def test_stored_run_resumes_training(relnet, tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    argv = "--config", factories.MICRO_CONFIG, "--data", STORED / "prepared", "--workdir", run
    status, _, stderr = relnet("train", *argv, "--config.steps=42")
    assert status == 0 and "resuming after step 40" in stderr
    assert (
        factories.read_logged_metrics(run)[:40] == factories.read_logged_metrics(STORED / "run")
        and len(factories.read_logged_metrics(run)) == 42
    )


@pytest.mark.parametrize(
    ("model", "prediction"),
    [("run", "prediction.json"), ("camera.safetensors", "camera_prediction.json")],
)
def test_stored_model_reproduces_its_prediction(model, prediction):
    expected = read_scene(STORED / prediction)
    actual = relnet_jax.load(STORED / model).predict(
        STORED / "room.png", expected.boxes, K=expected.K
    )
    assert (actual.center_stds is None) == (expected.center_stds is None) == (model == "run")
    for name in ["centers", "sizes", "rotations"] + ["center_stds"] * (model != "run"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=2e-3)
