"""Parsers for photos, intrinsics, boxes and numbers. Invalid input raises `InputError`."""

from relnet_jax.inputs.box_files import BoxSource, open_boxes, read_coco_names
from relnet_jax.inputs.boxes import Boxes, validate_boxes
from relnet_jax.inputs.cameras import resolve_intrinsics
from relnet_jax.inputs.discovery import find_photos
from relnet_jax.inputs.intrinsics_files import Intrinsics, read_intrinsics
from relnet_jax.inputs.photos import Photo, read_photo
from relnet_jax.inputs.plausibility import check_intrinsics

__all__ = [
    "BoxSource",
    "Boxes",
    "Intrinsics",
    "Photo",
    "check_intrinsics",
    "find_photos",
    "open_boxes",
    "read_coco_names",
    "read_intrinsics",
    "read_photo",
    "resolve_intrinsics",
    "validate_boxes",
]
