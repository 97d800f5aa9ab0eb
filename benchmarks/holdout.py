"""Trains on part of a train split and scores the rest, to choose settings without the test split.

python -m benchmarks.holdout CONFIG RUN DATA... [KEY=VALUE...]

A fifth of the last data set's groups is held out. CONFIG must train a classifier or a depth head.
"""

import dataclasses
import sys

import numpy as np

from data_pipelines import dataset, ground_truth
from relnet_jax import configuration
from relnet_jax.cli import runtime
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.tasks.classifier import evaluate_classifier, format_class_metrics
from relnet_jax.tasks.depth.scoring import evaluate_maps, format_map_metrics
from relnet_jax.training.runner import train_model


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SplitSubset(dataset.Split):
    """The records of a split where `record_mask` is true. Shares its fingerprint and caches."""

    record_mask: np.ndarray

    def find_training_records(self, need_objects: bool) -> np.ndarray:
        return np.intersect1d(
            super().find_training_records(need_objects), np.flatnonzero(self.record_mask)
        )


def make_subset(split: dataset.Split, record_mask: np.ndarray) -> SplitSubset:
    index = split.index.copy()
    index["objects"] *= record_mask
    return SplitSubset(**vars(split) | {"index": index}, record_mask=record_mask)


def main(config_name: str, run_directory: str, *argv: str) -> None:
    runtime.set_up_process()
    overrides = dict(argument.split("=") for argument in argv if "=" in argument)
    *other_splits, last_split = (
        dataset.open_split(argument, "train") for argument in argv if "=" not in argument
    )
    is_held_out = ground_truth.read_labels(last_split).groups % 5 == 0
    config = configuration.load_config(config_name, overrides)
    train_subset = make_subset(last_split, ~is_held_out)
    train_model(config, [*other_splits, train_subset], run_directory)
    held_out = make_subset(last_split, is_held_out)
    evaluator = Evaluator.load(
        run_directory, held_out, "classifier", "maps", train_split=train_subset
    )
    if config.model.maps.channels:
        print(format_map_metrics(evaluate_maps(evaluator, nyu_crop=True)))
    else:
        print(format_class_metrics(evaluate_classifier(evaluator)))


if __name__ == "__main__":
    main(*sys.argv[1:])
