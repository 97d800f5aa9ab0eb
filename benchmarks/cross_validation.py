"""Cross-validates a fine-tuning on the train split of real photos, holding out whole groups.

python -m benchmarks.cross_validation PRETRAINED ROOMS REAL OUT [KEY=VALUE...]

It prints the held-out metrics pooled over all folds, and the `model.std_scale` with which the
intervals cover at least 90% of held-out objects on every axis. The test split is never read.
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.holdout import make_subset
from data_pipelines import dataset, ground_truth
from relnet_jax import configuration
from relnet_jax.cli import runtime
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.tasks.poses import scoring
from relnet_jax.training.runner import train_model
from relnet_jax.tree_utils import concatenate_rows

FOLD_COUNT = 3


def main(
    pretrained_run: str, rooms_path: str, real_path: str, output_directory: str, *overrides: str
) -> None:
    runtime.set_up_process()
    config = configuration.load_config("photo_real", dict(text.split("=") for text in overrides))
    rooms, real = (dataset.open_split(path, "train") for path in (rooms_path, real_path))
    groups = ground_truth.read_labels(real).groups
    # Round-robin assignment in order of size balances the folds' object counts.
    group_sizes = np.bincount(groups, real.index["objects"])
    fold_by_record = np.argsort(np.argsort(group_sizes, kind="stable"))[groups] % FOLD_COUNT
    fold_results = []
    for fold in range(FOLD_COUNT):
        run_directory = Path(output_directory) / str(fold)
        train_splits = [rooms, make_subset(real, fold_by_record != fold)]
        train_model(config, train_splits, run_directory, pretrained_run)
        held_out = make_subset(real, fold_by_record == fold)
        evaluator = Evaluator.load(run_directory, held_out, "poses")
        fold_results.append(scoring.compute_pose_results(evaluator, title=None))
    results = concatenate_rows(fold_results)
    print(scoring.format_pose_metrics(scoring.summarize_pose_results(results, real.classes)))
    std_factor = np.quantile(results.deviations, 0.9, axis=0).max() / scoring.INTERVAL_90
    print(f"model.std_scale should be {config.model.std_scale * std_factor:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
