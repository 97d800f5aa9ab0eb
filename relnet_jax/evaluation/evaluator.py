"""Implements the tasks' `EvaluationContext` over a prepared split."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Int

from data_pipelines import batches, dataset, ground_truth, photo_sizes, reader, records, sampler
from data_pipelines.annotations import LabelledObject
from relnet_jax import files, progress
from relnet_jax.errors import InputError
from relnet_jax.models.batch_apply import bind_method, get_batch_size
from relnet_jax.models.scene_model import Variables, get_image_buckets
from relnet_jax.models.shape_decoder import ShapeDecoder
from relnet_jax.models.shape_heads import Surface
from relnet_jax.serialization.loading import load_trained_model
from relnet_jax.serialization.manifest import Run
from relnet_jax.structures import Batch, GroundTruth
from relnet_jax.tasks import LabelRequest
from relnet_jax.tasks.contexts import ObjectShape, PhotoGroundTruth
from relnet_jax.training import feature_extraction, input_pipeline

_DEFAULT_LABELS = LabelRequest()


def _get_shape(item: LabelledObject) -> ObjectShape | None:
    if item.shape is None:
        return None
    surface = Surface(item.shape.vertices, item.shape.faces, item.shape.voxels)
    return ObjectShape(item.shape.name, item.label, item.size, surface)


class Evaluator:
    """A trained model and a split to score it on. `EvaluationContext` documents the methods."""

    def __init__(
        self,
        run: Run,
        variables: Variables,
        split: dataset.Split,
        train_split: dataset.Split | None = None,
    ) -> None:
        """Caches the features of `split` if the backbone is frozen.

        Args:
            run: The model's manifest.
            variables: Its weights.
            split: The split to score.
            train_split: The split that baselines are fitted on; by default, the data set's own.

        Raises:
            InputError: If `split` has no photo that the model's tasks can score.
        """
        self.tasks = run.tasks
        if len(split.find_training_records(all(task.needs_objects for task in self.tasks))) == 0:
            raise InputError(f"{split.directory}: its {split.name} split has no object to score")
        self.model, self.variables = run.build_model(), variables
        self.split, self.image_size = split, run.config.data.image_size
        self._train_split = train_split
        backbone = feature_extraction.make_cacheable_backbone(run, variables)
        buckets = get_image_buckets(run.config.model, self.image_size)
        self._input_sizes = photo_sizes.select_input_sizes(split, buckets)
        self._features = input_pipeline.open_feature_cache([split], buckets, backbone)

    @classmethod
    def load(
        cls,
        source: files.PathLike,
        split: dataset.Split,
        *task_names: str,
        train_split: dataset.Split | None = None,
    ) -> Self:
        """Loads the model at `source`. Raises `InputError` if it has none of any `task_names`."""
        return cls(*load_trained_model(source, *task_names), split, train_split)

    @functools.cached_property
    def shape_decoder(self) -> ShapeDecoder:
        return ShapeDecoder(self.model, self.variables)

    @functools.cached_property
    def split_labels(self) -> ground_truth.SplitLabels:
        return ground_truth.read_labels(self.split)

    def count_objects(self, photo_count: int | None = None) -> Int[np.ndarray, " photos"]:
        return self.split.index["objects"] * (np.arange(len(self.split)) < (photo_count or np.inf))

    def get_input_size(self, batch: Batch) -> tuple[int, int]:
        height, width = self._input_sizes[batch.records[0]].tolist()
        return height, width

    def _plan_host_batches(self, object_counts: np.ndarray) -> list[sampler.BatchPlan]:
        """Plans this host's subset of the photos whose entry in `object_counts` is not zero."""
        host_records = np.flatnonzero(object_counts)[jax.process_index() :: jax.process_count()]
        return sampler.plan_evaluation_batches(
            object_counts, host_records, get_batch_size, self._input_sizes
        )

    def load_batches(
        self, object_counts: np.ndarray, title: str | None, labels: LabelRequest = _DEFAULT_LABELS
    ) -> Iterator[Batch]:
        options = batches.LoadOptions(
            self.split.classes,
            self.image_size,
            images=any(task.reads_photos for task in self.tasks) and not self._features,
            features=self._features,
            **input_pipeline.get_label_options([self.split], labels),
        )
        plans = self._plan_host_batches(object_counts)
        iterator = batches.load_batches([self.split], plans, options)
        return progress.track_progress(iterator, title, len(plans)) if title else iterator

    def load_training_labels(
        self, photo_count: int, labels: LabelRequest
    ) -> Iterator[Batch] | None:
        split, directory = self._train_split, self.split.directory
        if split is None and "train" in dataset.read_manifest(directory)["splits"]:
            split = dataset.open_split(directory, "train")
        if not split:
            return None
        stride = math.ceil(len(split) / photo_count)
        selected = split.find_training_records(need_objects=False)[::stride]
        plans = sampler.plan_evaluation_batches(np.ones(len(split), int), selected, get_batch_size)
        label_options = input_pipeline.get_label_options([split], labels)
        options = batches.LoadOptions(split.classes, self.image_size, **label_options)
        return batches.load_batches([split], plans, options)

    def bind(self, method: Callable[..., Any]) -> Callable[[Any], Any]:
        return bind_method(method, self.model, self.variables)

    def read_ground_truth(self) -> GroundTruth:
        return self.split_labels.ground_truth

    def read_photo_ground_truth(self, photo_index: int) -> PhotoGroundTruth:
        photo = records.read_photo(self.split, photo_index)
        surfaces = [shape.surface if shape else None for shape in map(_get_shape, photo.objects)]
        size = tuple(self.split_labels.photo_sizes[photo_index])
        return PhotoGroundTruth(size, photo.instance_map, surfaces)

    def read_shapes(self, object_counts: np.ndarray) -> Iterator[list[list[ObjectShape | None]]]:
        record_groups = (
            [sample.record for sample in plan.samples]
            for plan in self._plan_host_batches(object_counts)
        )
        for photos in reader.read_scored_objects(self.split, record_groups):
            yield [list(map(_get_shape, objects)) for objects in photos]
