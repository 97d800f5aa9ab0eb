"""Validates and normalizes each photo of any source before it is serialized."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from data_pipelines import images
from data_pipelines.annotations import NO_BOX, LabelledObject, LabelledPhoto
from data_pipelines.label_diagnostics import Observations
from data_pipelines.plausibility import MAX_OBJECT_SIDE_M
from relnet_jax.errors import InputError
from relnet_jax.geometry.transforms.cameras import resize_view
from relnet_jax.inputs.plausibility import diagnose_intrinsics
from relnet_jax.structures import MAX_OBJECTS

MAX_LABELS_PER_PHOTO = 10_000
MAX_SIDE_PX = 2048
_MAX_FLOAT32 = float(np.finfo(np.float32).max)  # A larger value overflows in a record.
_MAX_HALF_FOV_TANGENT = np.tan(np.radians(170 / 2))


class Options(NamedTuple):
    """The options of `writer.prepare`.

    Attributes:
        classes: The classes to keep. Defaults to the source's selection.
        max_side: The maximum stored width and height in pixels. Larger photos are downscaled.
        skip_bad: Whether to count and skip a photo with an invalid file or label.
        trust_geometry: Whether to accept implausible sizes, orientations and intrinsics, and
            cuboids that miss their boxes.
    """

    classes: Sequence[str] | None = None
    max_side: int = MAX_SIDE_PX
    skip_bad: bool = False
    trust_geometry: bool = False


class ValidatedPhoto(NamedTuple):
    """A photo that is ready to be serialized."""

    photo: LabelledPhoto
    stored_size: tuple[int, int]  # The width and height of `photo.image`.
    labelled_size: tuple[int, int] | None  # The original width and height, if it was downscaled.
    observations: Observations  # The objects that the source did not ignore, in original pixels.
    warnings: list[tuple[str, str]]  # Pairs of a message and the name of its object or photo.


def validate_object_count(count: int, origin: object) -> None:
    """Enforces `MAX_LABELS_PER_PHOTO`. Sources call it before they process a photo's objects.

    Args:
        count: The number of labelled objects in one photo.
        origin: Identifies the photo in the error message.

    Raises:
        InputError: `count` exceeds the limit.
    """
    if count > MAX_LABELS_PER_PHOTO:
        raise InputError(f"{origin}: {count} objects; the limit is {MAX_LABELS_PER_PHOTO} a photo")


def _validate_object(item: LabelledObject, name: str) -> None:
    box, rotation = item.box_xyxy, item.camera_from_object
    values = np.concatenate([box, item.center_camera, item.size, rotation.ravel()])
    if not np.abs(values).max() < _MAX_FLOAT32:
        raise InputError(f"{name} has a box or pose that is not finite")
    if item.ignored:
        return
    if box is not NO_BOX and (box[2:] <= box[:2]).any():
        raise InputError(
            f"{name} has the inverted or empty box {box.tolist()}; expected two corners, not a size"
        )
    if item.size.min() <= 0:
        raise InputError(f"{name} has the size {item.size.tolist()}")
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > 1e-2 or np.linalg.det(rotation) < 0:
        raise InputError(f"{name} has a matrix that is not a rotation")


def _validate_intrinsics(photo: LabelledPhoto, size: tuple[int, int]) -> None:
    K = photo.intrinsics
    is_finite = np.abs(K).max() < _MAX_FLOAT32
    if not (is_finite and np.abs(K[2] - [0, 0, 1]).max() < 1e-6 < np.diag(K).min()):
        raise InputError(f"{photo.name}: {K.tolist()} is not a camera matrix")
    if min(K[0, 0], K[1, 1]) * _MAX_HALF_FOV_TANGENT < max(size) / 2:
        raise InputError(f"{photo.name}: the focal length is {K[0, 0]:g}; give it in pixels")


def _resolve_boxes(
    objects: Sequence[LabelledObject], intrinsics: np.ndarray, size: tuple[int, int]
) -> list[LabelledObject]:
    """Clips boxes, projects missing ones, and ignores objects out of view or over `MAX_OBJECTS`."""
    observations = Observations.from_objects(objects, intrinsics, size)
    boxes = observations.boxes_xyxy.clip(0, size * 2)
    if any(is_missing := [item.box_xyxy is NO_BOX for item in objects]):
        boxes[is_missing] = observations.project_cuboids()[is_missing]
    areas = (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)
    ignore_reasons = [
        item.ignored or ("out of view" if area == 0 else "")
        for item, area in zip(objects, areas, strict=True)
    ]
    by_area = [index for index in np.argsort(-areas, kind="stable") if not ignore_reasons[index]]
    for index in by_area[MAX_OBJECTS:]:
        ignore_reasons[index] = f"smaller than {MAX_OBJECTS} others in its photo"
    return [
        dataclasses.replace(item, box_xyxy=box, ignored=reason)
        for item, box, reason in zip(objects, boxes, ignore_reasons, strict=True)
    ]


def _collect_warnings(observations: Observations, names: list[str]) -> list[tuple[str, str]]:
    """Returns a message and the object's name for each plausibility check that an object fails."""
    is_mismatch = observations.compute_fit().find_mismatches()
    is_oversized = observations.sizes.max(axis=1) > MAX_OBJECT_SIDE_M
    masks = {
        "does not project onto its 2D box, or into the photo": is_mismatch,
        f"has a side over {MAX_OBJECT_SIDE_M:.0f} m": is_oversized,
    }
    return [
        (message, names[index]) for message, mask in masks.items() for index in np.flatnonzero(mask)
    ]


def _select_objects(photo: LabelledPhoto, indices: Sequence[int]) -> LabelledPhoto:
    """Keeps the objects at `indices`, renumbers the instance map, and records the others."""
    dropped_count = len(photo.objects) - len(indices)
    instance_map = photo.instance_map
    if dropped_count and instance_map is not None:
        new_ids = np.zeros(max(len(photo.objects) + 1, 256), np.uint8)
        new_ids[np.array(indices, int) + 1] = np.arange(len(indices)) + 1
        instance_map = new_ids[instance_map]
    return dataclasses.replace(
        photo,
        objects=[photo.objects[index] for index in indices],
        instance_map=instance_map,
        dropped=[*photo.dropped, *["of another class"] * dropped_count],
    )


def _rescale_labels(photo: LabelledPhoto, image: images.StoredImage) -> LabelledPhoto:
    """Scales the intrinsics and the boxes from `image.labelled_size` to `image.size`."""
    boxes = np.reshape([item.box_xyxy for item in photo.objects], (-1, 4))
    intrinsics, boxes = resize_view(
        photo.intrinsics, boxes, image.labelled_size[::-1], image.size[::-1]
    )
    objects = [
        dataclasses.replace(item, box_xyxy=box)
        for item, box in zip(photo.objects, boxes, strict=True)
    ]
    return dataclasses.replace(photo, intrinsics=intrinsics, objects=objects)


def validate_photo(photo: LabelledPhoto, classes: Collection[str], max_side: int) -> ValidatedPhoto:
    """Validates a photo, and converts its image and labels to their stored form.

    Args:
        photo: The photo as its source returned it.
        classes: The classes to keep. Objects of other classes are dropped.
        max_side: The maximum stored width and height, in pixels.

    Returns:
        The photo with a storable image, a box for every object, and labels in stored pixels.

    Raises:
        InputError: The image, the intrinsics or an object is invalid, or a limit is exceeded.
    """
    validate_object_count(len(photo.objects), photo.name)
    image = images.encode_for_storage(photo, max_side)
    size = image.labelled_size
    _validate_intrinsics(photo, size)

    indices = [index for index, item in enumerate(photo.objects) if item.label in classes]
    photo = _select_objects(photo, indices)
    names = [
        f"{item.origin or f'{photo.name}: object {index}'} ({item.label})"
        for index, item in zip(indices, photo.objects, strict=True)
    ]
    for item, name in zip(photo.objects, names, strict=True):
        _validate_object(item, name)
    objects = _resolve_boxes(photo.objects, photo.intrinsics, size)

    # This includes the objects that are out of view, because a wrong camera frame moves all there.
    checked_indices = [index for index, item in enumerate(photo.objects) if not item.ignored]
    observations = Observations.from_objects(
        [objects[index] for index in checked_indices], photo.intrinsics, size
    )
    warnings = []
    if diagnosis := diagnose_intrinsics(photo.intrinsics, size, allow_narrow_fov=True):
        # The report groups warnings by message, so the camera's values are part of the name.
        warnings.append(("has an implausible camera", f"{photo.name} ({diagnosis})"))
    warnings += _collect_warnings(observations, [names[index] for index in checked_indices])

    photo = dataclasses.replace(photo, image=image.content, objects=objects)
    if image.size == size:
        return ValidatedPhoto(photo, image.size, None, observations, warnings)
    return ValidatedPhoto(_rescale_labels(photo, image), image.size, size, observations, warnings)
