"""Trains a model on prepared data sets: what `relnet train` does."""

import os
from collections.abc import Sequence

from ml_collections import ConfigDict

from data_pipelines import coco_results, dataset, ground_truth
from relnet_jax import files
from relnet_jax.errors import InputError
from relnet_jax.serialization.manifest import Run
from relnet_jax.structures import Detections
from relnet_jax.training import input_pipeline, loop

type DataSource = files.PathLike | dataset.Split
type ProposalSource = files.PathLike | Detections


def _load_proposals(source: ProposalSource, split: dataset.Split) -> Detections:
    if isinstance(source, Detections):
        return source
    return coco_results.read_detections(source, split, ground_truth.read_labels(split).photo_sizes)


def train_model(
    config: ConfigDict,
    data: DataSource | Sequence[DataSource],
    workdir: files.PathLike,
    init_from: files.PathLike | None = None,
    proposals: ProposalSource | Sequence[ProposalSource] = (),
    before_checkpoint: loop.CheckpointCallback | None = None,
) -> Run:
    """Trains to `config.steps`, resuming from the latest intact checkpoint in `workdir`.

    Args:
        config: The run's config.
        data: One or more prepared data sets, whose train splits are used, or open splits.
        workdir: The run directory.
        init_from: A trained model whose weights the run starts from.
        proposals: Either none, or for each data set a COCO result file or `Detections`.
        before_checkpoint: Called with the run, its variables and the step before each scheduled
            checkpoint.

    Returns:
        The manifest of the finished run.

    Raises:
        InputError: If the data does not suit `config`, or `workdir` holds anything but this run.
        Interrupted: If a signal stopped training, after a checkpoint was saved.
    """
    if isinstance(data, str | os.PathLike | dataset.Split):
        data = [data]
    if isinstance(proposals, str | os.PathLike | Detections):
        proposals = [proposals]
    if not data:
        raise InputError("data: expected at least one prepared data set, got none")
    if len(proposals) not in (0, len(data)):
        raise InputError(
            f"`proposals`: give one file per data set; got {len(proposals)} for {len(data)}"
        )
    splits = [
        source if isinstance(source, dataset.Split) else dataset.open_split(source, "train")
        for source in data
    ]
    detections = list(map(_load_proposals, proposals, splits))
    training_data = input_pipeline.create_training_data(config, splits, detections)
    return loop.train(config, training_data, workdir, init_from, before_checkpoint)
