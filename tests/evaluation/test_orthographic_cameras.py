"""Photos with near-orthographic cameras keep every label but their centres."""

import json

import jax
import numpy as np
import pytest

from data_pipelines import batches, dataset, ground_truth, sampler, writer
from data_pipelines.sources.pix3d import pix3d_source
from relnet_jax import configuration
from relnet_jax.experiments.statistics import make_pose_statistics
from relnet_jax.geometry.transforms.orthographic import is_near_orthographic
from relnet_jax.metrics.poses import PoseErrors
from relnet_jax.models.label_space import fit_label_space
from relnet_jax.structures import (
    Detections,
    PoseEstimates,
    Prediction,
    Ratios,
    Relations,
    Uncertainty,
)
from relnet_jax.tasks.poses import detection_scoring, scoring
from tests import factories
from tests.data_pipelines.dataset_writers import pix3d, scene


@pytest.mark.parametrize(
    ("focal_lengths", "size", "expected"),
    [
        ((1600, 1600), (50, 100), False),
        ((1601, 1601), (50, 100), True),
        ((1600, 1600), (100, 50), False),
        ((1600, 3200), (100, 100), False),  # The first photo, stretched.
    ],
)
def test_the_threshold_is_16_times_the_longer_side(focal_lengths, size, expected):
    assert is_near_orthographic(np.diag([*focal_lengths, 1.0]), np.array(size)) == expected


def test_stored_pix3d_records_are_recognized(tmp_path):
    [path] = pix3d.write_list(tmp_path)
    entries = json.loads(path.read_text())
    entries[1]["focal_length"] *= 1e4
    entries[1]["trans_mat"][2] *= 1e4
    path.write_text(json.dumps(entries))
    writer.prepare(pix3d_source([path]), tmp_path / "data")
    split = dataset.open_split(tmp_path / "data", "test")

    truth = ground_truth.read_labels(split).ground_truth
    plans = sampler.plan_evaluation_batches(np.ones(2, int), np.arange(2), lambda capacity: 2)
    options = batches.LoadOptions(split.classes, (32, 48), images=False)
    [batch] = batches.load_batches([split], plans, options)
    label_space = fit_label_space([batch.example], split.classes, True, 2, 2)

    labels = batch.example.labels
    assert truth.has_translation.tolist() == labels.has_translation.tolist() == [True, False]
    assert labels.has_shape[:, 0].all() and batch.example.inputs.mask[:, 0].all()
    np.testing.assert_allclose(
        label_space.mean_poses.centers_camera, [scene.CHAIR.center_camera] * 2, atol=1e-4
    )

    # Both detections are at the first object's pose.
    detections = Detections(truth.photos, truth.boxes_xyxy, np.float32([0.9, 0.8]), truth.classes)
    lifted = detection_scoring.LiftedDetections(
        jax.tree.map(lambda column: column[[0, 0]], truth.poses), None
    )
    rankings = detection_scoring.rank_by_criteria(detections, lifted, truth)
    assert rankings["box2d+trans"].hits.tolist() == [True, True]


@pytest.mark.parametrize(
    ("name", "overrides", "translation_losses"),
    [
        (factories.MICRO_CONFIG, {}, {"relative_translation"}),
        ("photo", factories.SMALL_PHOTO, {"relative_depth", "spread"}),
    ],
    ids=["paper", "camera"],
)
def test_losses_exclude_only_the_centres(name, overrides, translation_losses):
    config = configuration.load_config(name, overrides)
    heads = factories.make_model(config).pose_heads
    inputs, labels = factories.make_example(config, [2, 2], 2)
    rotation_count, direction_count = config.model.rotation_bins, config.model.direction_bins

    def make_ones(*shape):
        return np.ones((2, 2, *shape), "f")

    frames = np.tile(np.eye(3, dtype="f"), (2, 1, 1))
    prediction = Prediction(
        PoseEstimates(make_ones(3), make_ones(3), make_ones(rotation_count), frames),
        make_ones(2),
        relations=Ratios(make_ones(2, 4), make_ones(2, 4), make_ones(2, direction_count))
        if heads.CAMERA_AWARE
        else Relations(make_ones(2, 3), make_ones(2, 3), make_ones(2, direction_count)),
        uncertainty=Uncertainty(make_ones(4), make_ones(2), make_ones()),
        log_depths=make_ones(2),
    )
    prediction.relations.direction_logits[..., 0] = 3
    labels.poses.centers_camera[1, :, 2] = 1e4, 3e4
    compute_arrays = jax.jit(heads.compute_losses)

    def compute_losses(*arguments):
        return jax.tree.map(float, compute_arrays(*arguments))

    actual = compute_losses(prediction, inputs, labels._replace(has_translation=np.arange(2) < 1))

    labels = labels._replace(has_translation=np.ones(2, bool))
    first_mask = np.array([[True, True], [False, False]])
    first_photo = compute_losses(prediction, inputs._replace(mask=first_mask), labels)
    both_photos = compute_losses(prediction, inputs, labels)
    names = translation_losses | {"translation", "combined_translation", "direction"}
    assert actual == pytest.approx(both_photos | {name: first_photo[name] for name in names})
    assert both_photos["translation"] > 1000 * actual["translation"]


def test_metrics_exclude_translation_and_iou():
    errors = PoseErrors(*np.float32([[0.2, 1, 1e4], [10, 20, 60], [0, 0, 0.3], [0.5, 0.1, 0]]))
    results = scoring.PoseResults(
        np.arange(3),
        np.array([0, 0, 1]),
        np.zeros(3, int),
        dict.fromkeys(scoring.ESTIMATES, errors),
        deviations=np.float32([[1, 1, 1], [2, 2, 2], [1, 1, 1e4]]),
        has_translation=np.array([True, True, False]),
    )

    metrics = scoring.summarize_pose_results(results, ["bed", "chair"])

    assert (metrics["objects"], metrics["without_translation"]) == (3, 1)
    assert metrics["in_90_percent_interval"] == 50
    expected_means = {"translation": 0.6, "rotation": 30, "scale": 0.1, "iou3d": 0.3}
    statistics = make_pose_statistics(results, "unary")
    for metric, expected in expected_means.items():
        assert metrics["unary"][metric]["mean"] == pytest.approx(expected)
        assert statistics[f"all_{metric}_mean"](np.ones(3)) == pytest.approx(expected)
    assert "without_translation" not in metrics["per_class"]["bed"]
    assert metrics["per_class"]["chair"]["unary"]["translation"]["mean"] is None
    last_row = " ".join(scoring.format_pose_metrics(metrics).splitlines()[-1].split())
    assert last_row == "combined - - - 60.0 60.0 0% 0.30 0.30 0% - - -"
