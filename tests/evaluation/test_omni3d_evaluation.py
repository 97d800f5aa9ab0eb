"""`evaluate_model` on detections, with known cuboids in place of a network's."""

import json
import types

import numpy as np
import pytest
from PIL import Image

from data_pipelines import writer
from data_pipelines.sources.omni3d import omni3d_source
from relnet_jax.evaluation import runner
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.structures import Detections, Poses
from relnet_jax.tasks import format_metrics
from relnet_jax.tasks.poses import detection_scoring

CATEGORY_IDS = {"chair": 18, "table": 26}


def make_box_xywh(x):
    """Returns the front face of a unit cube at (x, 0, 5.5), at 10 pixels per metre."""
    return [45 + 10 * x, 19, 10, 10]


def lift_boxes(context, detections, is_confident=None):
    """Inverts `make_box_xywh`."""
    count = len(detections.photos)
    centers = np.float32([[(box[0] - 45) / 10, 0, 5.5] for box in detections.boxes_xyxy])
    rotations = np.tile(np.diag(np.float32([1, -1, -1])), (count, 1, 1))
    poses = Poses(centers.reshape(count, 3), np.ones((count, 3), "f"), rotations)
    return detection_scoring.LiftedDetections(poses, None)


@pytest.fixture
def evaluate_photo(tmp_path, monkeypatch):
    def load_evaluator(source, split, *task_names):
        evaluator = Evaluator.__new__(Evaluator)
        evaluator.split = split
        evaluator.shape_decoder = types.SimpleNamespace(decode_packed_voxels=None)
        return evaluator

    monkeypatch.setattr(Evaluator, "load", load_evaluator)
    monkeypatch.setattr(detection_scoring, "lift_detections", lift_boxes)

    def evaluate(name, ignore_rules, objects, results):
        Image.new("RGB", (100, 48)).save(tmp_path / "a.jpg")
        image = {"id": 7, "width": 100, "height": 48, "file_path": "a.jpg"}
        image["K"] = [[50, 0, 50], [0, 50, 24], [0, 0, 1]]
        annotations = [
            {
                "image_id": 7,
                "category_name": label,
                "category_id": CATEGORY_IDS[label],
                "bbox2D_tight": [45 + 10 * x, 19, 55 + 10 * x, 29],
                "center_cam": [x, 0, 5.5],
                "dimensions": [1, 1, 1],
                "R_cam": np.eye(3).tolist(),
                "visibility": visibility,
            }
            for label, x, visibility in objects
        ]
        labels_path, results_path = tmp_path / f"{name}_test.json", tmp_path / "results.json"
        labels_path.write_text(json.dumps({"images": [image], "annotations": annotations}))
        writer.prepare(omni3d_source([labels_path], ignore_rules), tmp_path / "data")
        entries = [
            {"image_id": 7, "category_id": CATEGORY_IDS[label], "bbox": make_box_xywh(x)}
            | {"score": score}
            for label, x, score in results
        ]
        results_path.write_text(json.dumps(entries))
        return runner.evaluate_model(
            "model", tmp_path / "data", detections=results_path, omni3d=tmp_path / "export"
        )

    return evaluate


@pytest.mark.parametrize(
    ("name", "ignore_rules", "objects", "results", "expected_ap3d", "expected_box_ap"),
    [
        pytest.param(
            "Hypersim",
            True,
            [("chair", -2, 0.1), ("chair", 2, 1)],
            [("chair", -2, 0.9), ("chair", -2, 0.8), ("chair", 2, 0.7)],
            50,
            100,
            id="an ignored object absorbs one detection",
        ),
        pytest.param(
            "Hypersim",
            True,
            [("chair", 2, 1)],
            [("chair", 2, 0.5), ("chair", -2, 0.5)],
            100,
            50,
            id="ties keep their order",
        ),
        pytest.param(
            "SUNRGBD",
            True,
            [("chair", 2, 1)],
            [("chair", -2, 0.9), ("chair", 2, 0.8)],
            100,
            50,
            id="proximity rule",
        ),
        pytest.param(
            "Hypersim",
            True,
            [("chair", 0, 1), ("table", 0.2, 1)],
            [("chair", 0, 0.9), ("table", 0.2, 0.8000001)],
            100,
            50,
            id="no suppression across classes",
        ),
        pytest.param(
            "Hypersim",
            False,
            [("chair", -2, 1), ("chair", 2, 1)],
            [("chair", -2, 0.9), ("chair", 2, 0.04)],
            100,
            50,
            id="no score threshold",
        ),
    ],
)
def test_ap3d_has_omni3ds_value(
    evaluate_photo, tmp_path, name, ignore_rules, objects, results, expected_ap3d, expected_box_ap
):
    metrics = evaluate_photo(name, ignore_rules, objects, results)

    assert metrics["average_precision"]["AP3D"] == pytest.approx(expected_ap3d)
    assert metrics["average_precision"]["box2d"] == pytest.approx(expected_box_ap)
    assert metrics["ap3d"]["ignore_rules"] is ignore_rules
    assert metrics["ap3d"]["proximity_photos"] == (name == "SUNRGBD")
    assert ("without --ignore-rules" in format_metrics(metrics)) is not ignore_rules
    exported = json.loads((tmp_path / "export" / "omni_instances_results.json").read_text())
    assert [(row["category_id"], row["center_cam"][0], row["score"]) for row in exported] == [
        (CATEGORY_IDS[label], x, score) for label, x, score in results
    ]


def test_unfiltered_boxes_are_lifted_in_passes_with_the_same_senders(monkeypatch):
    x_coordinates = np.r_[np.arange(200) / 4, 1, 2]
    boxes = np.float32([[45 + 10 * x, 19, 55 + 10 * x, 29] for x in x_coordinates])
    scores = np.full(202, 0.5, "f")
    scores[3] = 0.2
    detections = Detections(np.r_[[0] * 200, 1, 1], boxes, scores, np.zeros(202, int))
    filtered_rows, rows, calls = np.array([8, 3, 200, 201]), np.arange(1, 202), []

    def record_call(context, detections, is_confident):
        calls.append((len(is_confident), detections.boxes_xyxy[is_confident, 0].tolist()))
        return lift_boxes(context, detections)

    monkeypatch.setattr(detection_scoring, "lift_detections", record_call)
    filtered_poses = lift_boxes(None, detections.select_rows(filtered_rows)).poses
    poses = detection_scoring.lift_unfiltered_rows(
        None, detections, rows, filtered_rows, filtered_poses
    )

    np.testing.assert_allclose(poses.centers_camera[:, 0], x_coordinates[rows])
    assert calls == [(81, [65]), (81, [65]), (38, [65])]
