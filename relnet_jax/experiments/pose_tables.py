"""Builds the paper's tables, with their figures, from a pose experiment's measurements."""

from collections.abc import Mapping, Sequence

import numpy as np

from data_pipelines.records import read_photo
from relnet_jax.evaluation.visualization import make_ground_truth_scene
from relnet_jax.experiments import figures, paper_results, reports, specs, statistics
from relnet_jax.experiments.pose_experiment import PoseExperiment, read_validation_curve
from relnet_jax.inference.model import Model
from relnet_jax.tasks.poses.detection_scoring import get_thresholds

# A title also identifies a table's existing files as replaceable, so it must not change.
TITLES = {
    "table1": "Table 1: Poses from true boxes",
    "table1_real": "Table 1, fine-tuned: Poses from true boxes on real photos",
    "table2": "Table 2: Average precision of detections",
    "table3": "Table 3: Combining in training and at test",
    "table4": "Table 4: Average precision of detections on real photos",
    "ablations": "Ablations: Parts taken away, and lambda changed at test",
}
_ROWS_BY_TABLE = {"table3": specs.COMBINATION_ROWS, "ablations": specs.ABLATION_ROWS}
_SHEET_PHOTO_COUNT, _SHEET_OBJECT_COUNT = 3, 5


def build_table(name: str, experiment: PoseExperiment, seed_count: int) -> reports.Table:
    """Builds one table, first training and measuring whatever is missing.

    Args:
        name: A key of `TITLES`.
        experiment: The experiment on the table's data set.
        seed_count: The number of seeds per row. The ablations always use one.

    Returns:
        The table, with its bootstrap intervals and images.
    """
    seeds = range(1 if name == "ablations" else seed_count)
    if name in paper_results.DETECTION_TABLES:
        return _build_detection_table(name, experiment, seeds)
    return _build_pose_table(name, experiment, seeds)


def _build_pose_table(name: str, experiment: PoseExperiment, seeds: range) -> reports.Table:
    rows = _ROWS_BY_TABLE.get(name, specs.MODEL_ROWS)
    statistics_by_row = {
        row: [
            statistics.make_pose_statistics(experiment.measure_poses(training, seed), estimate)
            for seed in seeds
        ]
        for row, (training, estimate) in rows.items()
    }
    object_counts = experiment.test_split.index["objects"]
    object_counts = object_counts[object_counts > 1]
    caption = (
        f"{object_counts.sum()} objects in the {len(object_counts)} test photos that have two or "
        "more. Translation is in metres, rotation in degrees, and scale in mean |log2| ratio."
    )
    curves = {
        training: [read_validation_curve(experiment.train_run(training, seed)) for seed in seeds]
        for training, _ in rows.values()
    }
    images = {}
    if all(map(all, curves.values())):
        images["curves.png"] = figures.plot_learning_curves(curves)
    if rows is specs.MODEL_ROWS:
        images["sheet.jpg"] = _plot_sample_predictions(experiment)
    keys = paper_results.POSE_KEYS
    return _assemble_table(name, experiment, statistics_by_row, keys, caption, images)


def _build_detection_table(name: str, experiment: PoseExperiment, seeds: range) -> reports.Table:
    rankings = {
        row: [experiment.rank_detections(row, seed) for seed in seeds] for row in specs.MODEL_ROWS
    }
    statistics_by_row = {
        row: list(map(statistics.make_precision_statistics, by_seed))
        for row, by_seed in rankings.items()
    }
    split = experiment.test_split
    source = "the given file" if experiment.provided_detections else "one trained detector"
    caption = (
        f"Class-agnostic AP in percent, on {split.index['objects'].sum()} objects in {len(split)} "
        f"test photos. Every row gets the same detections, from {source}. Thresholds: "
        f"{get_thresholds(experiment.test_labels.ground_truth).describe()}."
    )
    first_seed_rankings = {row: by_seed[0] for row, by_seed in rankings.items()}
    images = {"precision_recall.png": figures.plot_precision_recall(first_seed_rankings)}
    keys = list(first_seed_rankings[specs.REFERENCE])
    return _assemble_table(name, experiment, statistics_by_row, keys, caption, images)


def _assemble_table(
    name: str,
    experiment: PoseExperiment,
    statistics_by_row: statistics.StatisticsByRow,
    keys: Sequence[str],
    caption: str,
    images: Mapping[str, bytes],
) -> reports.Table:
    """Evaluates and bootstraps the statistics, and appends the training setup to `caption`."""
    config = experiment.make_config(specs.REFERENCE)
    height, width = config.data.image_size
    seed_count = len(next(iter(statistics_by_row.values())))
    seeds = f"Mean ± standard deviation of {seed_count} seeds" if seed_count > 1 else "One seed"
    caption += f" {seeds}; {config.steps} steps of {config.batch_size} photos at {height}x{width}."
    values = statistics.evaluate_statistics(statistics_by_row, len(experiment.test_split))
    groups = experiment.test_labels.groups
    differences = statistics.bootstrap_differences(statistics_by_row, keys, groups)
    return reports.Table(name, TITLES[name], caption, keys, values, differences, images)


def _plot_sample_predictions(experiment: PoseExperiment) -> bytes:
    """Plots predictions on test photos that are selected by object count, never by error."""
    split = experiment.test_split
    models = {
        name: Model.load(experiment.train_run(name)) for name in ("factored3d", specs.REFERENCE)
    }
    records = split.find_records_with_objects()
    count_distances = np.abs(split.index["objects"][records] - _SHEET_OBJECT_COUNT)
    rows = []
    for record in records[np.argsort(count_distances, kind="stable")[:_SHEET_PHOTO_COUNT]]:
        scene = make_ground_truth_scene(read_photo(split, record))
        predictions = {
            name: model.predict(
                scene.photo, scene.boxes, scene.labels, scene.K, K_size=(scene.width, scene.height)
            )
            for name, model in models.items()
        }
        rows.append({"Ground truth": scene} | predictions)
    return figures.plot_scene_grid(rows)
