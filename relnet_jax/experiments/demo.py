"""The demo: generates rooms, trains, evaluates and predicts, with nothing to download."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from data_pipelines import dataset, writer
from data_pipelines.sources.rooms import rooms_source
from relnet_jax import files, output_ownership
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.evaluation.visualization import make_ground_truth_scene
from relnet_jax.inference.model import Model
from relnet_jax.scene import EXPORT_SUFFIXES
from relnet_jax.tasks import Metrics
from relnet_jax.tasks.poses.scoring import compute_pose_results, summarize_pose_results
from relnet_jax.tasks.poses.task import PoseTask
from relnet_jax.training.runner import train_model

_EXAMPLE_OBJECT_COUNT = 5


class DemoResult(NamedTuple):
    pose_metrics: Metrics  # On the test split.
    html_path: Path  # The predicted scene of one test room.


def run_demo(config: ConfigDict, scene_count: int, output_directory: Path) -> DemoResult:
    """Runs the demo, resuming an earlier one in the same directory.

    Args:
        config: The training config.
        scene_count: The number of rooms to generate.
        output_directory: Receives `data`, `run`, `metrics.json`, `truth.png` and `scene.*`.

    Returns:
        The test metrics and the page to open.

    Raises:
        InputError: If `output_directory` holds files that the demo did not write.
    """
    data, workdir = output_directory / "data", output_directory / "run"
    if not data.exists():
        files.require_empty_directory(output_directory)
    output_ownership.require_demo_replaceable(output_directory)
    writer.prepare(rooms_source(scene_count, image_size=config.data.image_size), data)
    train_model(config, data, workdir)

    test_split = dataset.open_split(data, "test")
    results = compute_pose_results(Evaluator.load(workdir, test_split, PoseTask.name))
    metrics = summarize_pose_results(results, test_split.classes)
    files.write_json(output_directory / "metrics.json", metrics)

    # The example is selected by its object count alone, and rendered again at full resolution.
    room_index = np.abs(test_split.index["objects"] - _EXAMPLE_OBJECT_COUNT).argmin()
    rooms = rooms_source(scene_count)
    room = make_ground_truth_scene(rooms.load(rooms.splits["test"][room_index]))
    scene = Model.load(workdir).predict(room.photo, room.boxes, room.labels, room.K)
    room.export(output_directory / "truth.png")
    for suffix in EXPORT_SUFFIXES:
        scene.export(output_directory / f"scene{suffix}")
    return DemoResult(metrics, output_directory / "scene.html")
