"""The runner behind every experiment: it trains each run once and caches each measurement."""

import hashlib
import io
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import traverse_util
from ml_collections import ConfigDict

from data_pipelines import dataset, writer
from data_pipelines.sources.rooms import rooms_source
from relnet_jax import distributed, files, progress
from relnet_jax.errors import InputError
from relnet_jax.evaluation import SCORES_VERSION
from relnet_jax.training.runner import train_model


class ExperimentRunner:
    """Trains runs in the subdirectories of `directory`, resuming those that are unfinished."""

    def __init__(self, directory: epath.Path) -> None:
        self.directory = directory
        self._finished_runs: set[str] = set()

    def train_once(
        self, run_name: str, config: ConfigDict, splits: Sequence[dataset.Split], **options: Any
    ) -> epath.Path:
        """Trains a run to completion, unless this runner already has.

        Args:
            run_name: The name of the run's subdirectory.
            config: The run's config.
            splits: The training data.
            **options: Passed to `train_model`.

        Returns:
            The run directory.

        Raises:
            InputError: If the directory holds a run with a different config or data.
        """
        run_directory = self.directory / run_name
        if run_name not in self._finished_runs:
            progress.print_notice(f"== {run_directory}")
            train_model(config, splits, run_directory, **options)
            self._finished_runs.add(run_name)
        return run_directory


def hash_cache_key(*dependencies: object) -> str:
    """Returns 16 hexadecimal digits that identify a measurement's inputs.

    The digest covers the `repr` of `dependencies` and is part of stored paths, so changing that
    `repr` invalidates the measurements in existing output directories.
    """
    return hashlib.sha256(repr((SCORES_VERSION, *dependencies)).encode()).hexdigest()[:16]


def load_or_measure(path: epath.Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Returns the measurement cached at `path`, computing and storing it first if it is missing.

    Args:
        path: A `.npz` file for a nested dict of arrays, or a `.json` file for a dict of numbers.
        measure: Computes the measurement. It runs on every host, and the primary host writes.

    Returns:
        The measurement as read from `path`, so that a resumed experiment sees identical values.
    """
    is_json = path.suffix == ".json"
    if distributed.is_true_on_any_host(not path.exists()):
        measurement = measure()
        if distributed.is_primary_host():
            (files.write_json if is_json else _write_array_tree)(path, measurement)
        distributed.wait_for_hosts("cache a measurement")
    return files.read_json(path) if is_json else _read_array_tree(path)


def _write_array_tree(path: epath.Path, tree: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **traverse_util.flatten_dict(tree, sep="/"))
    files.write_atomically(path, buffer.getvalue())


def _read_array_tree(path: epath.Path) -> dict[str, Any]:
    with np.load(io.BytesIO(files.read_bytes(path)), allow_pickle=False) as arrays:
        return traverse_util.unflatten_dict(dict(arrays), sep="/")


def prepare_rooms(directory: epath.Path, scene_count: int, config: ConfigDict) -> epath.Path:
    """Generates `scene_count` rooms at the image size of `config`, unless `directory` has them.

    Returns:
        `directory`, which is then a prepared data set.

    Raises:
        InputError: If there are several hosts, which would all write to `directory`.
    """
    if jax.process_count() > 1:
        raise InputError(
            f"data is required with {jax.process_count()} hosts; run `relnet prepare` first"
        )
    writer.prepare(rooms_source(scene_count, image_size=config.data.image_size), directory)
    return directory
