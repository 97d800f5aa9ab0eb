"""The training runs and measurements behind the tables that compare shape heads."""

import collections
import functools
import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from data_pipelines import dataset, records, writer
from data_pipelines.sources.rooms import rooms_source
from data_pipelines.sources.rooms.assets import scan_assets
from relnet_jax import files
from relnet_jax.errors import InputError
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.evaluation.visualization import make_ground_truth_scene
from relnet_jax.experiments import figures, reports, runner, shape_baselines, shape_tables, specs
from relnet_jax.experiments.shape_tables import BASELINES, FRAME_HEAD, FRAMES, TRAININGS
from relnet_jax.models.shape_decoder import convert_to_mesh
from relnet_jax.models.shape_heads import Surface
from relnet_jax.tasks.shapes import instances, scoring

_VALIDATION_PHOTO_COUNT, _TIMED_PHOTO_COUNT = 60, 24
_OTHER_SCENE_COUNT, _OTHER_SCENE_SEED = 120, 1000

# Its `repr` is hashed into the cache path, so its type name and field names are stored data.
_BudgetKey = collections.namedtuple("Budget", ["scenes", "steps", "scored_photos"])  # type: ignore[name-match]

_TargetAndPrediction = tuple[scoring.TargetShape, Surface]


class ShapeExperiment:
    """Trains and evaluates every shape head and baseline. A *method* names either.

    Args:
        output_directory: Receives the runs, the cached measurements and any generated data.
        data: A prepared data set with shapes, or None to generate rooms.
        scene_count: The number of rooms to generate.
        budget: Sets the length of each training and the number of test photos.
        overrides: Config overrides for every training, by dotted key.
        poses_from: The model that provides Mesh R-CNN's pose heads.
        other_assets: Furniture models to evaluate on and never train on.
        asset_front: The axis that the fronts of `other_assets` face, or None to infer it.

    Raises:
        InputError: If there are several hosts, or the train or test split has no shapes.
    """

    def __init__(
        self,
        output_directory: epath.Path,
        data: files.PathLike | None,
        scene_count: int,
        budget: specs.Budget,
        overrides: Mapping[str, str],
        poses_from: files.PathLike,
        other_assets: Sequence[Path] | None,
        asset_front: str | None,
    ) -> None:
        if jax.process_count() > 1:
            raise InputError(f"the shape tables run on one host, got {jax.process_count()}")
        self._runner = runner.ExperimentRunner(output_directory / "runs/shape_heads")
        self._budget, self._overrides, self._poses_from = budget, overrides, poses_from
        config = self._make_config(FRAME_HEAD, seed=0)
        data = data or runner.prepare_rooms(output_directory / "shape_data", scene_count, config)
        self._train_split, self._val_split, self._test_split = (
            dataset.open_split(data, name) for name in ("train", "val", "test")
        )
        if not (self._train_split.has_shapes and self._test_split.has_shapes):
            raise InputError(f"{data}: its train and test splits need shapes")

        self._other_splits: list[dataset.Split] = []
        self._other_shape_names: set[str] = set()
        if other_assets:
            directory, image_size = output_directory / "other_models", config.data.image_size
            source = rooms_source(
                _OTHER_SCENE_COUNT, _OTHER_SCENE_SEED, image_size, other_assets, asset_front
            )
            split_names = writer.prepare(source, directory)["splits"]
            self._other_splits = [dataset.open_split(directory, name) for name in split_names]
            self._other_shape_names = {
                f"{asset.label}-{asset.geometry_digest}"
                for asset in scan_assets(other_assets, asset_front)
            }

        splits = self._train_split, self._test_split, *self._other_splits
        cache_key = runner.hash_cache_key(
            [split.fingerprint for split in splits],
            _BudgetKey(budget.scene_count, budget.steps, budget.test_photo_count),
            sorted(overrides.items()),
        )
        self._cache_directory = self._runner.directory / "scores" / cache_key

    def build_tables(self, seed_count: int) -> list[reports.Table]:
        """Trains and measures whatever is missing, and returns the tables that the data allows.

        The comparison of coordinate frames is omitted if the data lacks the class that it
        withholds. Baselines are deterministic, and use one seed whatever `seed_count` is.
        """
        has_unseen_class = specs.UNSEEN_CLASS in self._train_split.classes
        metrics = {
            method: [
                self._load_metrics(method, seed)
                for seed in range(1 if method in BASELINES else seed_count)
            ]
            for method in (*TRAININGS, *BASELINES)
            if has_unseen_class or method not in FRAMES
        }
        counts, config = metrics[FRAME_HEAD][0], self._make_config(FRAME_HEAD, seed=0)
        setup = (
            f"{counts['objects']} test objects; {config.steps} steps of {config.batch_size} "
            f"photos; seeds: {seed_count}."
        )
        main_setup = setup
        if "other_objects" in counts:
            main_setup += f" Other models give {counts['other_objects']} objects."
        images = {"sheet.jpg": self._plot_sheet(name for name in metrics if name not in FRAMES)}
        return [
            shape_tables.build_table(name, metrics, main_setup)._replace(images=images)
            if name == "shapes"
            else shape_tables.build_table(name, metrics, setup)
            for name, spec in shape_tables.TABLES.items()
            if metrics.keys() >= set(spec.rows.values())
        ]

    def _make_config(self, training: str, seed: int) -> ConfigDict:
        config = specs.make_training_config(
            TRAININGS[training], self._budget, self._overrides, seed=seed
        )
        if training == "voxel_code":
            # Its autoencoder stage comes first, and must not reduce the head's steps.
            config.steps = round(config.steps / (1 - config.schedule.autoencoder))
        return config

    def _load_evaluator(self, training: str, seed: int, split: dataset.Split) -> Evaluator:
        config = self._make_config(training, seed)
        init_from = None if config.schedule.poses else self._poses_from
        run_directory = self._runner.train_once(
            f"{training}-{seed}", config, [self._train_split], init_from=init_from
        )
        return Evaluator.load(run_directory, split, "shapes")

    def _collect_observations(
        self,
        split: dataset.Split,
        photo_count: int | None = None,
        shape_names: Container[str] | None = None,
    ) -> list[shape_baselines.Observation]:
        # Every head reads the same frozen features, so any run can provide them to the baselines.
        evaluator = self._load_evaluator(FRAME_HEAD, 0, split)
        return shape_baselines.collect_observations(evaluator, photo_count, shape_names)

    @functools.cache  # noqa: B019
    def _fit_baseline(self, name: str) -> shape_baselines.Baseline:
        validation = self._collect_observations(self._val_split, _VALIDATION_PHOTO_COUNT)
        if name == "class_mean":
            return shape_baselines.fit_class_mean(self._train_split, validation)
        train = self._collect_observations(self._train_split)
        return shape_baselines.fit_retrieval(train, validation)

    def _predict_surfaces(
        self,
        method: str,
        seed: int,
        split: dataset.Split,
        photo_count: int | None = None,
        shape_names: Container[str] | None = None,
    ) -> Iterator[_TargetAndPrediction]:
        if method in BASELINES:
            for observation in self._collect_observations(split, photo_count, shape_names):
                yield observation.target, self._fit_baseline(method)(observation)
        else:
            evaluator = self._load_evaluator(method, seed, split)
            for prediction in scoring.predict_shapes(evaluator, photo_count, shape_names):
                yield prediction.target, prediction.surface

    def _load_metrics(self, method: str, seed: int) -> dict[str, float]:
        path = self._cache_directory / f"{method}-{seed}.json"
        return runner.load_or_measure(path, lambda: self._measure_method(method, seed))

    def _measure_method(self, method: str, seed: int) -> dict[str, Any]:
        """Returns the metrics that the tables show for `method`, and caches its sheet column."""
        split, photo_count = self._test_split, self._budget.test_photo_count
        first_by_class: dict[str, _TargetAndPrediction] = {}

        def predict_and_record() -> Iterator[_TargetAndPrediction]:
            for target, surface in self._predict_surfaces(method, seed, split, photo_count):
                first_by_class.setdefault(target.label, (target, surface))
                yield target, surface

        metrics = scoring.score_surfaces(predict_and_record(), split.classes)
        samples = [first_by_class[label] for label in sorted(first_by_class)]
        self._write_sheet_columns(f"{method}-{seed}", samples)
        per_class = metrics.pop("per_class")
        if method in FRAMES:
            return metrics | _summarize_seen_and_unseen(per_class)
        if method not in shape_tables.TABLES["shapes"].rows:
            return metrics
        if method not in BASELINES:
            evaluator = self._load_evaluator(method, seed, split)
            if method == "mesh_rcnn":
                metrics |= instances.evaluate_instances(evaluator, photo_count)
            metrics |= _measure_costs(evaluator)
        return metrics | self._measure_other_assets(method, seed)

    def _measure_other_assets(self, method: str, seed: int) -> dict[str, float]:
        if not self._other_splits:
            return {}
        predictions = itertools.chain.from_iterable(
            self._predict_surfaces(method, seed, split, shape_names=self._other_shape_names)
            for split in self._other_splits
        )
        metrics = scoring.score_surfaces(predictions, self._other_splits[0].classes)
        return {f"other_{key}": metrics[key] for key in ("objects", "f1_0.3") if key in metrics}

    def _write_sheet_columns(self, name: str, samples: Sequence[_TargetAndPrediction]) -> None:
        """Caches three columns of the sheet: the predictions, the ground truth and the photos."""
        columns = {
            name: [_render_surface(surface, target) for target, surface in samples],
            "truth": [_render_surface(target.surface, target) for target, _ in samples],
            "photo": [self._crop_photo(target) for target, _ in samples],
        }
        for stem, images in columns.items():
            files.write_array(self._cache_directory / f"{stem}.npy", np.concatenate(images))

    def _crop_photo(self, target: scoring.TargetShape) -> np.ndarray:
        scene = make_ground_truth_scene(records.read_photo(self._test_split, target.photo))
        object_index = np.abs(scene.sizes - target.size).sum(axis=1).argmin()
        return figures.crop_thumbnail(scene.photo, scene.boxes[object_index])

    def _plot_sheet(self, methods: Iterable[str]) -> bytes:
        stems = {"photo": "photo", "ground truth": "truth"}
        stems |= {method: f"{method}-0" for method in methods}
        return figures.plot_image_columns(
            {
                title: files.read_array(self._cache_directory / f"{stem}.npy")
                for title, stem in stems.items()
            }
        )


def _render_surface(surface: Surface, target: scoring.TargetShape) -> np.ndarray:
    return figures.render_shape_thumbnail(convert_to_mesh(surface), target.size)


def _measure_costs(evaluator: Evaluator) -> dict[str, float]:
    """Returns the shape head's parameter count, and its memory and latency per object."""
    predictions = list(scoring.predict_shapes(evaluator, _TIMED_PHOTO_COUNT))
    decoder = evaluator.shape_decoder
    return {
        "parameters": decoder.count_parameters(),
        "memory_mb": decoder.measure_bytes_per_object(predictions[0].features) / files.MB,
        # The median discounts the first batch, whose time includes compilation.
        "milliseconds": 1000 * float(np.median([prediction.seconds for prediction in predictions])),
    }


def _summarize_seen_and_unseen(per_class: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Returns the F1 over the classes that had training shapes, and on the withheld class."""
    summary = {}
    if seen := [metrics for label, metrics in per_class.items() if label != specs.UNSEEN_CLASS]:
        f1_scores = [metrics["f1_0.3"] for metrics in seen]
        object_counts = [metrics["objects"] for metrics in seen]
        summary["seen_f1_0.3"] = float(np.average(f1_scores, weights=object_counts))
    if unseen := per_class.get(specs.UNSEEN_CLASS):
        summary["unseen_f1_0.3"] = unseen["f1_0.3"]
    return summary
