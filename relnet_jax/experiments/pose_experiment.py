"""The training runs and measurements behind the paper's tables, on one data set."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from data_pipelines import coco_results, dataset, ground_truth
from relnet_jax import distributed, files
from relnet_jax.errors import InputError
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.experiments import figures, runner, specs
from relnet_jax.metrics.average_precision import Ranking
from relnet_jax.metrics.poses import PoseErrors, get_metric_mask
from relnet_jax.models.scene_model import Variables
from relnet_jax.serialization import manifest
from relnet_jax.structures import Detections
from relnet_jax.tasks import detector
from relnet_jax.tasks.poses import detection_scoring
from relnet_jax.tasks.poses.scoring import PoseResults, compute_pose_results
from relnet_jax.training import input_pipeline

# The two trainings that every row and seed shares.
_AUTOENCODER, _DETECTOR = "shapes", "detector"
_VALIDATION_FILE = "validation.json"


class PoseExperiment:
    """Trains and evaluates the rows of the pose and detection tables.

    Args:
        data: A prepared data set with train and test splits.
        runs_directory: Receives one run directory per training and seed.
        budget: Sets the size and length of each training.
        overrides: Config overrides for every training, by dotted key.
        detections_path: COCO results on the test split, which replace the trained detector's.
        parent: If provided, every training fine-tunes the parent's on the train and val splits, as
            the paper does on NYUv2.

    Raises:
        InputError: If no test photo has two or more objects.
    """

    def __init__(
        self,
        data: files.PathLike,
        runs_directory: epath.Path,
        budget: specs.Budget,
        overrides: Mapping[str, str],
        detections_path: files.PathLike | None = None,
        parent: "PoseExperiment | None" = None,
    ) -> None:
        self._runner = runner.ExperimentRunner(runs_directory)
        self._budget, self._overrides, self._parent = budget, overrides, parent
        self._train_splits = [dataset.open_split(data, "train")]
        self._val_split = _open_val_split(data)
        if parent and self._val_split:
            self._train_splits.append(self._val_split)
            self._val_split = None
        self.test_split = dataset.open_split(data, "test")
        if not (self.test_split.index["objects"] > 1).any():
            raise InputError(f"{data}: its test split has no photo with two or more objects")
        self.test_labels = ground_truth.read_labels(self.test_split)
        self.provided_detections = None
        if detections_path:
            self.provided_detections = coco_results.read_detections(
                detections_path, self.test_split, self.test_labels.photo_sizes
            )

    def make_config(self, training: str, seed: int = 0) -> ConfigDict:
        """Returns the config of `training`, which names a config or an ablation."""
        photo_count = sum(len(split.find_records_with_objects()) for split in self._train_splits)
        config_name = specs.REFERENCE if training == _AUTOENCODER else training
        spec = specs.ABLATIONS.get(training, specs.TrainingSpec(config_name))
        config = specs.make_training_config(spec, self._budget, self._overrides, photo_count, seed)
        if self._parent:
            config.steps = specs.count_steps(
                specs.FINE_TUNING_EPOCHS, photo_count, config.batch_size
            )
            config.schedule.joint = float(config.schedule.joint > 0)
        elif training == _AUTOENCODER:
            config.steps = max(round(config.steps * config.schedule.autoencoder), 1)
            config.schedule.autoencoder = 1.0
        return config

    def train_run(self, training: str, seed: int = 0) -> epath.Path:
        """Completes a run and the runs that it depends on, and returns its directory."""
        config = self.make_config(training, seed)
        init_from = self._parent.train_run(training, seed) if self._parent else None
        if training in (_AUTOENCODER, _DETECTOR):
            return self._runner.train_once(
                training, config, self._train_splits, init_from=init_from
            )
        if init_from is None and self._train_splits[0].has_shapes:
            init_from = self.train_run(_AUTOENCODER)
        run_name = f"{training}-{seed}"
        return self._runner.train_once(
            run_name,
            config,
            self._train_splits,
            init_from=init_from,
            proposals=self._proposals,
            before_checkpoint=functools.partial(self._validate, self._runner.directory / run_name),
        )

    def measure_poses(self, training: str, seed: int) -> PoseResults:
        """Returns a run's per-object pose errors on the test split's ground-truth boxes."""

        def measure(evaluator: Evaluator) -> dict[str, Any]:
            lams = specs.LAMBDAS if training == specs.REFERENCE else ()
            results = compute_pose_results(evaluator, lams)
            return {
                "photos": results.photos,
                "classes": results.classes,
                "has_translation": results.has_translation,
                "companions": results.neighbor_counts,  # The key in existing cache files.
                "errors": {name: errors._asdict() for name, errors in results.errors.items()},
            }

        arrays = _measure_run(self.train_run(training, seed), "errors", self.test_split, measure)
        errors = {name: PoseErrors(**columns) for name, columns in arrays["errors"].items()}
        return PoseResults(
            arrays["photos"],
            arrays["classes"],
            arrays["companions"],
            errors,
            has_translation=arrays.get("has_translation"),
        )

    def rank_detections(self, training: str, seed: int) -> dict[str, Ranking]:
        """Returns a run's ranked test detections, for each criterion of average precision."""

        def measure(evaluator: Evaluator) -> dict[str, Any]:
            detections = detector.filter_detections(self._detections)
            rankings = detection_scoring.rank_by_criteria(
                detections,
                detection_scoring.lift_detections(evaluator, detections),
                self.test_labels.ground_truth,
                evaluator.shape_decoder.decode_packed_voxels,
            )
            return {criterion: ranking._asdict() for criterion, ranking in rankings.items()}

        name = f"hits-{input_pipeline.compute_detections_fingerprint(self._detections)[:8]}"
        arrays = _measure_run(self.train_run(training, seed), name, self.test_split, measure)
        return {criterion: Ranking(**columns) for criterion, columns in arrays.items()}

    def _validate(
        self, run_directory: epath.Path, run: manifest.Run, variables: Variables, step: int
    ) -> None:
        """Appends the mean errors on the val split at `step` to the run's validation curve."""
        if self._val_split is None:
            return
        results = compute_pose_results(Evaluator(run, variables, self._val_split), title=None)
        errors = results.errors["combined" if run.config.model.combine else "unary"]
        means = {
            metric: float(values[get_metric_mask(metric, errors, results.has_translation)].mean())
            for metric, values in errors._asdict().items()
        }
        if distributed.is_primary_host() and np.isfinite(list(means.values())).all():
            curve = {**read_validation_curve(run_directory), str(step): means}
            files.write_json(run_directory / _VALIDATION_FILE, curve)

    def _run_detector(
        self, name: str, split: dataset.Split, detect: Callable[[Evaluator], Detections]
    ) -> Detections:
        arrays = _measure_run(
            self.train_run(_DETECTOR), name, split, lambda evaluator: detect(evaluator)._asdict()
        )
        return Detections(**arrays)

    @functools.cached_property
    def _proposals(self) -> list[Detections]:
        return [
            self._run_detector("proposals", split, detector.propose_boxes)
            for split in self._train_splits
        ]

    @functools.cached_property
    def _detections(self) -> Detections:
        return self.provided_detections or self._run_detector(
            "boxes", self.test_split, detector.detect_split
        )


def read_validation_curve(run_directory: epath.Path) -> figures.ValidationCurve:
    """Returns a run's mean validation errors by step, which are empty without a val split."""
    path = run_directory / _VALIDATION_FILE
    return files.read_json(path) if path.exists() else {}


def _open_val_split(data: files.PathLike) -> dataset.Split | None:
    """Returns the val split of `data`, or None if it is absent or has no objects."""
    if "val" not in dataset.read_manifest(data)["splits"]:
        return None
    split = dataset.open_split(data, "val")
    return split if len(split.find_records_with_objects()) else None


def _measure_run(
    run_directory: epath.Path,
    name: str,
    split: dataset.Split,
    measure: Callable[[Evaluator], dict[str, Any]],
) -> dict[str, Any]:
    """Returns the arrays that `measure` computes on `split`, cached in the run directory."""
    config = manifest.read_run(run_directory).config
    key = runner.hash_cache_key(specs.LAMBDAS, split.fingerprint, config.steps)
    task_name = "poses" if config.model.poses else "detector"
    return runner.load_or_measure(
        run_directory / "scores" / f"{name}-{key}.npz",
        lambda: measure(Evaluator.load(run_directory, split, task_name)),
    )
