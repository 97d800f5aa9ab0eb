"""Converts parsed records to padded batches, with the labels transformed to match the images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_pipelines import reader, records
from data_pipelines.dataset import Split
from data_pipelines.sampler import BatchPlan, Sample
from data_pipelines.target_cache import ReadTargets
from relnet_jax.geometry.transforms.boxes import compute_box_iou
from relnet_jax.geometry.transforms.cameras import crop_view, mirror_view, resize_view
from relnet_jax.geometry.transforms.orthographic import is_near_orthographic
from relnet_jax.structures import (
    MATCHING_IOU,
    MAX_OBJECTS,
    VOXEL_BYTES,
    VOXEL_SIDE,
    Batch,
    Detections,
    Example,
    ImageFeatures,
    Inputs,
    Labels,
    Poses,
    Regions,
    Targets,
    get_class_indices,
)

_MIRROR_X = np.array([-1, 1, 1], np.float32)
# An object with less of its box area inside a crop becomes an ignore region.
_MIN_VISIBLE_FRACTION = 0.3

type _Objects = dict[str, np.ndarray]  # The "objects" columns of one parsed record.


@dataclass(frozen=True)
class LoadOptions:
    """Selects the contents of a batch. Features that are not selected are not decoded.

    Attributes:
        classes: The class names that the labels index. Splits are matched to them by name.
        image_size: The height and width that images, boxes and intrinsics are resized to, unless
            the plan has an `input_size`.
        images: Whether to load the pixels.
        voxels: Whether to load the packed voxels.
        features: Returns the cached backbone features of a batch's samples.
        regions: Whether to load every scored and ignored box, regardless of the capacity.
        proposals: The proposals of each split, for samples with `use_proposals`.
        depth_size: The height and width of the depth and normal maps; None omits the depth.
        scale_depth_size: Whether `depth_size` is for `image_size`, and scales with a plan's
            `input_size`. Otherwise it applies to every batch.
        box_jitter: The mean standard deviation of box noise, as a fraction of the box size.
        normals: Whether to load the normal maps. Requires `depth_size`.
        instances: Whether to load the instance maps.
        shapeless_class: A class whose shape labels are withheld.
        targets: The specification of the shape targets, and their reader.
    """

    classes: Sequence[str]
    image_size: tuple[int, int]
    images: bool = False
    voxels: bool = False
    features: Callable[[Sequence[Sample]], ImageFeatures] | None = None
    regions: bool = False
    proposals: Sequence[Detections] = ()
    depth_size: tuple[int, int] | None = None
    box_jitter: float = 0.0
    normals: bool = False
    instances: bool = False
    shapeless_class: str = ""
    targets: tuple[Targets, ReadTargets] | None = None
    scale_depth_size: bool = False

    def get_input_size(self, plan: BatchPlan) -> tuple[int, int]:
        """Returns the height and width of the images and instance maps in `plan`'s batch."""
        return plan.input_size or self.image_size

    def get_depth_size(self, plan: BatchPlan) -> tuple[int, int]:
        """Returns the height and width of the depth and normal maps in `plan`'s batch."""
        assert self.depth_size is not None
        if not self.scale_depth_size:
            return self.depth_size
        sides = zip(self.depth_size, self.get_input_size(plan), self.image_size, strict=True)
        height, width = (max(side * actual // default, 1) for side, actual, default in sides)
        return height, width


def load_batches(
    splits: Sequence[Split], plans: Iterable[BatchPlan], options: LoadOptions
) -> Iterator[Batch]:
    """Loads one batch per plan.

    Args:
        splits: The splits that the plans' samples index.
        plans: The samples and the object capacity of each batch.
        options: The inputs and labels to load.

    Yields:
        Batches of NumPy arrays, zero-padded along the object axis to the plan's capacity.

    Raises:
        InputError: A record or an index is damaged.
    """
    class_maps = [get_class_indices(split.classes, options.classes) for split in splits]
    size_getters = {
        key: get_size
        for key, get_size, is_loaded in [
            ("image", options.get_input_size, options.images),
            ("depth", options.get_depth_size, options.depth_size),
            ("instance_map", options.get_input_size, options.instances),
        ]
        if is_loaded
    }
    extra_keys = ["packed_voxels"] * options.voxels + ["normals_camera"] * options.normals
    for plan, parsed in reader.read_batches(splits, plans, size_getters, extra_keys):
        input_size = options.get_input_size(plan)
        example = _allocate_example(len(plan.samples), plan.capacity, options)
        for row, sample in enumerate(plan.samples):
            class_map = class_maps[sample.split_index]
            _fill_row(example, row, sample, parsed, class_map, input_size, options)
        features = options.features(plan.samples) if options.features else None
        inputs = example.inputs._replace(images=parsed.get("image"), features=features)
        labels = example.labels._replace(
            depths=parsed.get("depth"),
            depth_is_metric=parsed.get("depth_is_metric"),
            normals_camera=parsed.get("normals_camera"),
            instances=parsed.get("instance_map"),
            has_translation=~is_near_orthographic(parsed["intrinsics"], parsed["image_size"]),
        )
        yield Batch(
            Example(inputs, labels),
            names=[name.decode() for name in parsed["name"]],
            subsampled=parsed["objects"]["scored"].sum(axis=1) > plan.capacity,
            records=np.array([sample.record for sample in plan.samples]),
            photo_sizes=parsed["image_size"],
        )


def _allocate_example(batch_size: int, capacity: int, options: LoadOptions) -> Any:
    """Returns an `Example` of writable NumPy zeros, without the per-pixel arrays."""

    def make_zeros(*shape: int, dtype: type = np.float32) -> Any:
        return np.zeros((batch_size, *shape), dtype)

    inputs = Inputs(
        intrinsics=make_zeros(3, 3),
        boxes_xyxy=make_zeros(capacity, 4),
        mask=make_zeros(capacity, dtype=bool),
    )
    regions = Regions(
        make_zeros(MAX_OBJECTS, 4),
        *(make_zeros(MAX_OBJECTS, dtype=dtype) for dtype in (np.int32, bool, bool)),
    )
    labels = Labels(
        classes=make_zeros(capacity, dtype=np.int32),
        poses=Poses(make_zeros(capacity, 3), make_zeros(capacity, 3), make_zeros(capacity, 3, 3)),
        symmetries=make_zeros(capacity, dtype=np.int32),
        has_shape=make_zeros(capacity, dtype=bool),
        packed_voxels=make_zeros(capacity, VOXEL_BYTES, dtype=np.uint8) if options.voxels else None,
        regions=regions if options.regions else None,
        instance_indices=make_zeros(capacity, dtype=np.int32) if options.instances else None,
        shape_targets=options.targets
        and {
            name: make_zeros(capacity, *template.shape, dtype=template.dtype.type)
            for name, template in options.targets[0].read.items()
        },
    )
    return Example(inputs, labels)


def _sample_matching_boxes(
    boxes: np.ndarray, proposals: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Samples uniformly, for each box, among the boxes and proposals within `MATCHING_IOU`."""
    candidates = np.concatenate([boxes, proposals])
    is_match = compute_box_iou(boxes[:, None], candidates[None]) >= MATCHING_IOU
    return candidates[np.where(is_match, rng.random(is_match.shape), -1).argmax(axis=1)]


def _jitter_boxes(boxes: np.ndarray, mean_fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Adds noise of a random scale per box, to cover both accurate user boxes and detections."""
    extents = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    stddevs = extents * rng.uniform(0, 2 * mean_fraction, (len(boxes), 1))
    return boxes + stddevs * rng.normal(size=boxes.shape).clip(-1.6, 1.6)


def _ignore_truncated_objects(objects: _Objects, window_xyxy: np.ndarray) -> _Objects:
    """Marks as ignored the scored objects that lie mostly outside the crop `window_xyxy`."""
    boxes = objects["box_xyxy"]
    clipped_boxes = boxes.clip(np.tile(window_xyxy[:2], 2), np.tile(window_xyxy[2:], 2))
    is_truncated = compute_box_iou(boxes, clipped_boxes) < _MIN_VISIBLE_FRACTION
    return objects | {
        "ignored": objects["ignored"] | (objects["scored"] & is_truncated),
        "scored": objects["scored"] & ~is_truncated,
    }


def _transform_view(
    intrinsics: np.ndarray,
    boxes_xyxy: np.ndarray,
    sample: Sample,
    window_xyxy: np.ndarray,
    image_size: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Applies the crop, resize and flip of `sample`'s image to the intrinsics and the boxes."""
    left, top, right, bottom = window_xyxy
    view = intrinsics, boxes_xyxy
    view = crop_view(*view, window_xyxy) if sample.crop_index else view
    view = resize_view(*view, (bottom - top, right - left), image_size)
    return mirror_view(*view, image_size[1]) if sample.flipped else view


def _fill_row(
    example: Any,
    row: int,
    sample: Sample,
    parsed: dict[str, Any],
    class_map: np.ndarray,
    input_size: tuple[int, int],
    options: LoadOptions,
) -> None:
    """Writes the cameras, boxes and object labels of `sample` into `row` of `example`."""
    inputs, labels = example
    all_objects = {key: values[row] for key, values in parsed["objects"].items()}
    window = parsed["window"][row].astype(np.float32)
    # The shape targets have one row per object that is scored before cropping.
    target_object_indices = np.flatnonzero(all_objects["scored"])
    if sample.crop_index:
        all_objects = _ignore_truncated_objects(all_objects, window)
    scored_indices = np.flatnonzero(all_objects["scored"])
    rng = np.random.default_rng(sample.seed or 0)
    ordered_indices = scored_indices if sample.seed is None else rng.permutation(scored_indices)
    selected_indices = ordered_indices[: inputs.mask.shape[1]]
    objects = {key: values[selected_indices] for key, values in all_objects.items()}

    def transform_boxes(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _transform_view(parsed["intrinsics"][row], boxes, sample, window, input_size)

    boxes = objects["box_xyxy"]
    if sample.use_proposals:
        proposals = options.proposals[sample.split_index]
        proposal_boxes = proposals.boxes_xyxy[proposals.get_photo_rows(sample.record)]
        boxes = _sample_matching_boxes(boxes, proposal_boxes, rng)
    intrinsics, boxes = transform_boxes(boxes)
    if options.box_jitter:
        boxes = _jitter_boxes(boxes, options.box_jitter, rng).clip(0, input_size[::-1] * 2)
    centers, rotations = objects["center_camera"], objects["camera_from_object"]
    if sample.flipped:
        # Mirroring the object's x axis too keeps its frame right-handed.
        centers, rotations = centers * _MIRROR_X, _MIRROR_X[:, None] * rotations * _MIRROR_X

    if labels.regions is not None:
        ignored_indices = np.flatnonzero(all_objects["ignored"])
        region_indices = np.concatenate([scored_indices, ignored_indices])[:MAX_OBJECTS]
        columns = (
            transform_boxes(all_objects["box_xyxy"][region_indices])[1],
            class_map[all_objects["label"][region_indices]],
            all_objects["scored"][region_indices],
            all_objects["ignored"][region_indices],
        )
        for destination, values in zip(labels.regions, columns, strict=True):
            destination[row, : len(region_indices)] = values

    slots = row, slice(len(selected_indices))
    inputs.intrinsics[row] = intrinsics
    inputs.boxes_xyxy[slots] = boxes
    inputs.mask[slots] = True
    labels.classes[slots] = class_map[objects["label"]]
    labels.poses.centers_camera[slots] = centers
    labels.poses.sizes[slots] = objects["size"]
    labels.poses.camera_from_object[slots] = rotations
    labels.symmetries[slots] = objects["symmetry"]
    labels.has_shape[slots] = objects["shape_index"] != records.NO_SHAPE
    if options.shapeless_class:
        shapeless_index = options.classes.index(options.shapeless_class)
        labels.has_shape[slots] &= labels.classes[slots] != shapeless_index
    if options.instances:
        labels.instance_indices[slots] = selected_indices + 1
    if options.targets and len(selected_indices):
        _, read_targets = options.targets
        target_rows = np.searchsorted(target_object_indices, selected_indices)
        for name, values in read_targets(sample, target_rows).items():
            labels.shape_targets[name][slots] = values
    if labels.packed_voxels is not None:
        x_slice = slice(None, None, -1 if sample.flipped else 1)
        for slot in np.flatnonzero(labels.has_shape[row]):
            packed = parsed["packed_voxels"][row, objects["shape_index"][slot]]
            labels.packed_voxels[row, slot] = packed.reshape(VOXEL_SIDE, -1)[x_slice].ravel()
