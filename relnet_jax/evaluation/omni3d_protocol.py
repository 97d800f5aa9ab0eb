"""Derives the rules of Omni3D's benchmark for a prepared split from its manifest and records."""

import re

import numpy as np

from data_pipelines.dataset import Split, read_manifest
from data_pipelines.ground_truth import SplitLabels
from relnet_jax.geometry.transforms.cameras import project_cuboids
from relnet_jax.geometry.transforms.cuboids import UNIT_CORNERS
from relnet_jax.metrics.ap3d import Protocol

# Omni3D selects the proximity rule by the annotation file's name, which starts each record's name.
_PROXIMITY_FILE_NAME = re.compile(r"[^:]*(sunrgbd|objectron)[^:]*:", re.IGNORECASE)


def _compute_benchmark_boxes(labels: SplitLabels) -> np.ndarray:
    """Returns each cuboid's clipped projection (`bbox2D_trunc`), or else its stored box."""
    truth = labels.ground_truth
    centers, sizes, rotations = (np.asarray(array, np.float64) for array in truth.poses)
    corners = centers[:, None] + (UNIT_CORNERS * sizes[:, None]) @ rotations.swapaxes(1, 2)
    boxes = project_cuboids(corners, labels.intrinsics[truth.photos])
    boxes = boxes.clip(0, np.tile(labels.photo_sizes[truth.photos, ::-1], 2))
    is_valid = (sizes > 0).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return np.where(is_valid[:, None], boxes, truth.boxes_xyxy)


def read_protocol(split: Split, labels: SplitLabels) -> Protocol:
    """Determines how AP3D scores a split.

    Args:
        split: The split.
        labels: Its labels.

    Returns:
        The protocol. The proximity rule applies to the `sunrgbd` source, and to the photos of
        Omni3D files whose names contain "SUNRGBD" or "Objectron".

    Raises:
        InputError: The manifest is missing or damaged.
    """
    settings = read_manifest(split.directory)["settings"]
    if settings.get("source") == "omni3d":
        uses_proximity = np.array([bool(_PROXIMITY_FILE_NAME.match(name)) for name in labels.names])
    else:
        uses_proximity = np.full(len(split), settings.get("source") == "sunrgbd")
    boxes = _compute_benchmark_boxes(labels)
    return Protocol(split.image_ids, uses_proximity, boxes, bool(settings.get("ignore_rules")))
