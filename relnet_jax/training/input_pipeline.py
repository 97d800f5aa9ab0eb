"""Loads prepared data sets for the training loop and the evaluator."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from data_pipelines import batches, dataset, feature_cache, photo_sizes, sampler, target_cache
from relnet_jax import cache, distributed, progress
from relnet_jax.errors import InputError
from relnet_jax.inputs.image_buckets import ImageBuckets
from relnet_jax.models.label_space import LabelSpace, fit_label_space
from relnet_jax.models.scene_model import get_image_buckets
from relnet_jax.structures import Batch, Detections, Targets
from relnet_jax.tasks import LabelRequest, TrainingPhase, get_trained_tasks
from relnet_jax.training.batch_spec import BatchSpec, TrainingData
from relnet_jax.training.feature_extraction import FrozenBackbone

# Bins and class means converge well before this many photos of a data set.
_STATISTICS_PHOTO_COUNT = 4000
_STATISTICS_BATCH_SIZE = 64


def compute_detections_fingerprint(detections: Detections) -> str:
    """Returns 32 hexadecimal digits that identify the content of `detections`."""
    return hashlib.sha256(b"".join(column.tobytes() for column in detections)).hexdigest()[:32]


def get_label_options(splits: Sequence[dataset.Split], labels: LabelRequest) -> dict[str, Any]:
    """Returns the fields of `batches.LoadOptions` that load `labels`, caching any shape targets."""
    targets = labels.targets
    return {
        "voxels": labels.voxels,
        "regions": labels.regions,
        "depth_size": labels.depth_size,
        "normals": labels.normals,
        "instances": labels.instances,
        "targets": targets and (targets, target_cache.cache_targets(splits, targets)),
    }


def open_feature_cache(
    splits: Sequence[dataset.Split],
    buckets: ImageBuckets,
    backbone: FrozenBackbone | None,
    flip: bool = False,
    crops: Sequence[int] = (),
    targets: Targets | None = None,
) -> feature_cache.ReadFeatures | None:
    """Caches the backbone's features, if all of them fit beside the entries of `targets`.

    Args:
        splits: The splits whose photos are encoded.
        buckets: The sizes that photos are resized to.
        backbone: The backbone, or None to cache nothing.
        flip: Whether to also encode mirrored photos.
        crops: The number of crops per photo of each split.
        targets: Shape targets that must stay in the same cache.

    Returns:
        A reader of the features, or None if the backbone has to run on each batch.
    """
    if not backbone:
        return None
    features = feature_cache.FeatureCache(
        splits, buckets, backbone.extract, backbone.describe_features
    )
    missing_chunks, stored_bytes, total_bytes = features.find_missing_chunks(flip, crops)
    target_bytes = target_cache.count_target_bytes(splits, targets) if targets else 0
    disk_cache = cache.open_cache()
    exceeds_capacity = total_bytes > disk_cache.compute_capacity(stored_bytes, target_bytes)
    # All hosts must decide alike, since they run one program.
    if distributed.is_true_on_any_host(exceeds_capacity):
        progress.print_notice(
            f"{disk_cache.directory}: too little room for {total_bytes / 1e9:.1f} GB of features, "
            "so each batch computes its own; RELNET_CACHE_GB sets the limit, RELNET_CACHE the disk"
        )
        return None
    features.fill_chunks(missing_chunks)
    return features.read_features


def _check_splits(config: ConfigDict, splits: Sequence[dataset.Split]) -> None:
    """Raises `InputError` unless `splits` have the labels that the config's tasks train on."""
    tasks = get_trained_tasks(TrainingPhase(config))
    for split in splits:
        if len(split.find_training_records(all(task.needs_objects for task in tasks))) == 0:
            hint = "; for its depth maps, use the depth config" * split.has_depths
            raise InputError(f"{split.directory}: its {split.name} split has no object{hint}")
    missing_labels = [label for task in tasks if (label := task.find_missing_label(splits))]
    if all(task.needs_shapes for task in tasks) and not any(split.has_shapes for split in splits):
        missing_labels.append("shape")
    if missing_labels:
        raise InputError(
            f"{splits[0].directory}: has no {missing_labels[0]} for this config to learn from"
        )
    for key in "repeats", "crops":
        if len(config.data[key]) not in (0, len(splits)):
            raise InputError(
                f"config.data.{key} is {config.data[key]}; give one number per data set, "
                f"of which there are {len(splits)}"
            )


def create_training_data(
    config: ConfigDict, splits: Sequence[dataset.Split], proposals: Sequence[Detections] = ()
) -> TrainingData:
    """Adapts prepared splits to the training loop.

    Args:
        config: The run's config.
        splits: The train split of each data set.
        proposals: Either none, or each split's proposals.

    Returns:
        The loop's interface to the splits. Nothing is loaded yet.

    Raises:
        InputError: If the splits lack labels that the tasks need, or do not match `config.data`.
    """
    _check_splits(config, splits)
    classes = sorted({name for split in splits for name in split.classes})
    if config.data.shapeless_class not in ("", *classes):
        raise InputError(
            f"config.data.shapeless_class must be one of {', '.join(classes)}, "
            f"got {config.data.shapeless_class!r}"
        )
    repeats = config.data.repeats or (1,) * len(splits)
    image_size, has_shapes = config.data.image_size, any(split.has_shapes for split in splits)

    def sample_labels(split: dataset.Split) -> Iterator[Batch]:
        records = np.random.default_rng(0).permutation(split.find_records_with_objects())
        plans = sampler.plan_evaluation_batches(
            split.index["objects"],
            records[:_STATISTICS_PHOTO_COUNT],
            lambda _: _STATISTICS_BATCH_SIZE,
        )
        return batches.load_batches([split], plans, batches.LoadOptions(classes, image_size))

    def fit_labels() -> LabelSpace:
        examples = (batch.example for split in splits for batch in sample_labels(split))
        bin_counts = config.model.rotation_bins, config.model.direction_bins
        return fit_label_space(examples, classes, has_shapes, *bin_counts)

    def load_batches(spec: BatchSpec) -> Iterator[Batch]:
        label_options = get_label_options(splits, spec.labels)
        flip, crops = config.data.flip, config.data.crops
        buckets = ImageBuckets(image_size)
        if spec.reads_photos:
            buckets = get_image_buckets(config.model, image_size)
        features = open_feature_cache(
            splits, buckets, spec.backbone, flip, crops, spec.labels.targets
        )
        plans = sampler.plan_training_batches(
            splits,
            [
                count if split.has_shapes or spec.reads_photos else 0
                for split, count in zip(splits, repeats, strict=True)
            ],
            spec.steps,
            spec.batch_rows,
            config.batch_size,
            spec.labels.max_objects or config.data.max_objects,
            flip,
            config.seed,
            spec.proposals_start,
            crops,
            need_objects=spec.needs_objects,
            input_sizes=[photo_sizes.select_input_sizes(split, buckets) for split in splits],
        )
        options = batches.LoadOptions(
            classes,
            image_size,
            images=spec.reads_photos and not features,
            features=features,
            proposals=proposals,
            box_jitter=config.data.box_jitter,
            shapeless_class=config.data.shapeless_class,
            scale_depth_size=True,
            **label_options,
        )
        return batches.load_batches(splits, plans, options)

    return TrainingData(
        [split.fingerprint for split in splits],
        fit_labels,
        load_batches,
        list(map(compute_detections_fingerprint, proposals)) or None,
        has_shapes,
    )
