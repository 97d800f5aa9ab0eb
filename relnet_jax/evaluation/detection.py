"""Runs a detector over a prepared split and writes COCO results: what `relnet detect` does."""

import numpy as np
from etils import epath

from data_pipelines import coco_results, dataset, ground_truth, records
from relnet_jax import distributed, files, progress
from relnet_jax.evaluation.evaluator import Evaluator
from relnet_jax.inference.model import Model
from relnet_jax.inputs.photos import convert_to_rgb, decode_image
from relnet_jax.output_ownership import match_header, require_replaceable
from relnet_jax.serialization.loading import SHIPPED
from relnet_jax.structures import Detections
from relnet_jax.tasks.detector import MIN_SCORE, DetectorTask, detect_split, propose_boxes
from relnet_jax.tree_utils import concatenate_rows

# The key order and separators of `coco_results.write_detections`.
_is_detections_file = match_header(rb'\[\]$|\[\{"image_id": [^{]*?, "bbox": \[[^]]*\], "score": ')


def _detect_with_shipped_model(split: dataset.Split) -> Detections:
    """Returns the objects of the split's classes that `Model.predict` finds in each photo."""
    model = Model.load()

    def detect_photo(record: int) -> Detections:
        photo = records.read_photo(split, record)
        pixels = convert_to_rgb(decode_image(photo.image, photo.name))
        scene = model.predict(
            pixels, K=photo.intrinsics, least_score=MIN_SCORE, K_size=pixels.shape[1::-1]
        )
        rows = [row for row, label in enumerate(scene.labels) if label in split.classes]
        classes = np.array([split.classes.index(scene.labels[row]) for row in rows], int)
        photos = np.full(len(rows), record)
        return Detections(photos, scene.boxes[rows], scene.scores[rows], classes)

    indices = progress.track_progress(range(len(split)), "Detecting", len(split))
    return concatenate_rows(list(map(detect_photo, indices)))


def export_detections(
    model: files.PathLike,
    split: dataset.Split,
    output_path: files.PathLike,
    *,
    proposals: bool = False,
    overwrite: bool = False,
) -> Detections:
    """Detects the objects in every photo of a split, and writes them as COCO results.

    Args:
        model: A run directory or a model file with a detector, or "shipped" for DETR.
        split: The photos.
        output_path: The JSON file, which the primary host writes.
        proposals: Whether to write the training proposals of the model's own detector instead.
        overwrite: Whether to replace an earlier output of this function.

    Returns:
        The detections, in pixels of the stored photos.

    Raises:
        InputError: If `model` has no detector, or `output_path` exists and may not be replaced.
    """
    output_paths = [epath.Path(output_path)]
    require_replaceable(output_paths, _is_detections_file, overwrite)
    labels = ground_truth.read_labels(split)
    if model == SHIPPED:
        detections = _detect_with_shipped_model(split)
    else:
        evaluator = Evaluator.load(model, split, DetectorTask.name)
        evaluator.split_labels = labels  # Avoids a second pass over the records.
        detections = propose_boxes(evaluator) if proposals else detect_split(evaluator)
    if distributed.is_primary_host():
        # Detection can take hours, during which another process may have written the file.
        require_replaceable(output_paths, _is_detections_file, overwrite)
        coco_results.write_detections(output_path, detections, split, labels.photo_sizes)
    return detections
