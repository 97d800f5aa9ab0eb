"""The labels of an entire split as flat arrays, for scoring detections."""

import itertools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from data_pipelines import reader, records
from data_pipelines.dataset import Split
from data_pipelines.sampler import make_read_plan
from relnet_jax.geometry.transforms.orthographic import is_near_orthographic
from relnet_jax.structures import VOXEL_BYTES, GroundTruth, Poses

_RECORDS_PER_READ = 128


class SplitLabels(NamedTuple):
    """The objects and the cameras of a split."""

    ground_truth: GroundTruth
    groups: Int[np.ndarray, " photos"]  # Zero-based. Photos of one room have the same index.
    photo_sizes: Int[np.ndarray, "photos 2"]  # The height and width of the stored photos.
    intrinsics: Float[np.ndarray, "photos 3 3"]
    names: list[str]


def read_labels(split: Split) -> SplitLabels:
    """Reads the labels of every record, without decoding images.

    Args:
        split: The split to read.

    Returns:
        The scored and ignored objects, sorted by photo, and each photo's group, camera and name.

    Raises:
        InputError: A record or the index is damaged.
    """
    plans = map(make_read_plan, itertools.batched(range(len(split)), _RECORDS_PER_READ))
    extra_keys = ["packed_voxels"] * split.has_shapes
    chunks, names = [], []
    for plan, parsed in reader.read_batches([split], plans, None, extra_keys):
        rows, slots = np.nonzero(parsed["objects"]["scored"] | parsed["objects"]["ignored"])
        objects = {key: values[rows, slots] for key, values in parsed["objects"].items()}
        has_shape, voxels = objects["shape_index"] != records.NO_SHAPE, None
        if split.has_shapes:
            voxels = np.zeros((len(rows), VOXEL_BYTES), np.uint8)
            shape_indices = rows[has_shape], objects["shape_index"][has_shape]
            voxels[has_shape] = parsed["packed_voxels"][shape_indices].reshape(-1, VOXEL_BYTES)
        ground_truth = GroundTruth(
            photos=rows + plan.samples[0].record,
            boxes_xyxy=objects["box_xyxy"],
            classes=objects["label"],
            ignored=objects["ignored"],
            poses=Poses(objects["center_camera"], objects["size"], objects["camera_from_object"]),
            symmetries=objects["symmetry"],
            has_shape=has_shape,
            packed_voxels=voxels,
            has_translation=~is_near_orthographic(parsed["intrinsics"], parsed["image_size"])[rows],
        )
        names += [name.decode() for name in parsed["name"]]
        chunks.append((ground_truth, parsed["group"], parsed["image_size"], parsed["intrinsics"]))
    ground_truth, group_names, photo_sizes, intrinsics = jax.tree.map(
        lambda *arrays: np.concatenate(arrays), *chunks
    )
    groups = np.unique(group_names, return_inverse=True)[1]
    return SplitLabels(ground_truth, groups, photo_sizes, intrinsics, names)
