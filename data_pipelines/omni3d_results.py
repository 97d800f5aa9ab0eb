"""Writes predictions in the format of Omni3D's evaluator and the evaluators derived from it."""

import json
from typing import Any

import numpy as np
from etils import epath

from data_pipelines.coco_results import compute_source_boxes_xywh
from data_pipelines.dataset import Split
from data_pipelines.ground_truth import SplitLabels
from data_pipelines.sources.omni3d import OMNI3D_FROM_OBJECT
from relnet_jax import files
from relnet_jax.structures import Detections, Poses

# The signs along length, height and width, in the corner order of `bbox3D_cam`.
_CORNER_SIGNS = np.array(
    [[x, y, z] for z in (-1, 1) for x, y in [(-1, -1), (1, -1), (1, 1), (-1, 1)]]
)


def _make_instances(
    detections: Detections, poses: Poses, split: Split, labels: SplitLabels
) -> list[dict[str, Any]]:
    """Returns one Omni3D result per detection, with the source's image and category ids."""
    centers, sizes, rotations = (np.asarray(array, np.float64) for array in poses)
    rotations = rotations @ OMNI3D_FROM_OBJECT.T
    offsets = _CORNER_SIGNS * sizes[:, None, ::-1] / 2
    columns = {
        "bbox": compute_source_boxes_xywh(detections, split, labels.photo_sizes),
        "depth": centers[:, 2],
        "bbox3D": centers[:, None] + offsets @ rotations.swapaxes(1, 2),
        "center_cam": centers,
        "dimensions": sizes,
        "pose": rotations,
    }
    columns = {key: column.astype(np.float64).round(6) for key, column in columns.items()}
    # Rounding would create ties, so each score is the shortest decimal that identifies it.
    columns["score"] = detections.scores.astype(str).astype(np.float64)
    values = (column.tolist() for column in columns.values())
    rows = zip(detections.photos, detections.classes, *values, strict=True)
    return [
        {"image_id": split.image_ids[photo_index], "category_id": split.category_ids[class_index]}
        | dict(zip(columns, row, strict=True))
        for photo_index, class_index, *row in rows
    ]


def write_results(
    output_directory: files.PathLike,
    detections: Detections,
    poses: Poses,
    split: Split,
    labels: SplitLabels,
) -> None:
    """Writes `predictions.json`, `category_meta.json` and `omni_instances_results.json`.

    Args:
        output_directory: The directory of the three files.
        detections: The 2D detections in stored pixels. Each must have a class.
        poses: The camera-frame cuboid of each detection, in metres.
        split: Provides the source's ids and original photo sizes.
        labels: Provides the size and the intrinsics of each stored photo.
    """
    instances = _make_instances(detections, poses, split, labels)
    category_ids, class_names = zip(
        *sorted(zip(split.category_ids, split.classes, strict=True)), strict=True
    )
    contiguous_ids = {category_id: index for index, category_id in enumerate(category_ids)}
    source_scales = split.compute_source_scales(labels.photo_sizes)[:, :2]
    predictions = [
        {
            "image_id": split.image_ids[photo_index],
            "K": (labels.intrinsics[photo_index] * np.r_[scales, 1][:, None]).tolist(),
            "width": round(labels.photo_sizes[photo_index, 1] * scales[0]),
            "height": round(labels.photo_sizes[photo_index, 0] * scales[1]),
            "instances": [
                instance | {"category_id": contiguous_ids[instance["category_id"]]}
                for instance in instances[detections.get_photo_rows(photo_index)]
            ],
        }
        for photo_index, scales in enumerate(source_scales)
    ]
    documents = {
        "predictions.json": predictions,
        "category_meta.json": {
            "thing_classes": class_names,
            "thing_dataset_id_to_contiguous_id": contiguous_ids,
        },
        "omni_instances_results.json": instances,
    }
    for name, document in documents.items():
        files.write_atomically(epath.Path(output_directory) / name, json.dumps(document).encode())
