"""Box, mask and mesh average precision, as Mesh R-CNN's authors measure them on Pix3D."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from PIL import Image

from relnet_jax.metrics import average_precision as ap
from relnet_jax.metrics.surfaces import LONGEST_EDGE, score_surface
from relnet_jax.models.scene_model import SceneModel
from relnet_jax.models.shape_heads import Surface
from relnet_jax.structures import Detections, GroundTruth, Poses, ShapeFeatures
from relnet_jax.tasks.contexts import EvaluationContext, PhotoGroundTruth
from relnet_jax.tasks.detector import detect_split
from relnet_jax.tasks.poses.detection_scoring import LiftedDetections, lift_detections
from relnet_jax.tasks.shapes.scoring import sample_points
from relnet_jax.tree_utils import map_rows, select_rows

# Pix3D labels one object per photo, so a detection with a lower IoU is not a false positive.
_MIN_BOX_IOU = 0.3
_MATCH_THRESHOLD = 0.5  # On the IoU of a box or a mask, and on the F1 of a mesh.
_F1_DISTANCE = 0.3
_OBJECTS_PER_CHUNK = 64


def decode_masks(model: SceneModel, features: ShapeFeatures) -> Float[Array, "objects side side"]:
    """Returns mask probabilities over each box. Pass it as `method` to `model.apply`."""
    return nn.sigmoid(model.shapes.masks(features))


def compute_mask_iou(
    probabilities: Float[np.ndarray, "side side"],
    box_xyxy: Float[np.ndarray, "4"],
    true_mask: Bool[np.ndarray, "rows columns"],
) -> float:
    """Pastes `probabilities` into `box_xyxy`, in pixels of `true_mask`, and returns their IoU."""
    side, (left, top, right, bottom) = len(probabilities), box_xyxy
    x_scale, y_scale = side / max(right - left, 1e-3), side / max(bottom - top, 1e-3)
    pasted = Image.fromarray(np.array(probabilities, np.float32)).transform(
        true_mask.shape[::-1],
        Image.Transform.AFFINE,
        (x_scale, 0, -left * x_scale, 0, y_scale, -top * y_scale),
        Image.Resampling.BILINEAR,
    )
    mask = np.asarray(pasted) > 0.5
    return (mask & true_mask).sum() / max((mask | true_mask).sum(), 1)


def compute_mesh_f1s(
    surface: Surface, pose: Poses, true_surface: Surface, true_pose: Poses
) -> list[float]:
    """Returns a posed mesh's F1 when scaled along its rays to the true depth, and unscaled."""

    def sample_camera_points(surface: Surface, pose: Any) -> np.ndarray:
        points, _ = sample_points(surface, pose.sizes)
        return points @ pose.camera_from_object.T + pose.centers_camera

    points = sample_camera_points(surface, pose)
    true_points = sample_camera_points(true_surface, true_pose)
    depth_ratio = float(true_pose.centers_camera[2] / pose.centers_camera[2])
    options: Any = {"thresholds": [_F1_DISTANCE], "longest_edge": LONGEST_EDGE}
    return [
        score_surface(points * scale, true_points, **options).f1[0] for scale in (depth_ratio, 1)
    ]


def compute_instance_precisions(
    detections: Detections,
    lifted: LiftedDetections,
    ground_truth: GroundTruth,
    read_photo: Callable[[int], PhotoGroundTruth],
    predict_masks: Callable[[ShapeFeatures], np.ndarray],
    predict_surfaces: Callable[[ShapeFeatures], Iterable[Surface]],
) -> dict[str, float]:
    """Computes instance-level average precisions.

    Args:
        detections: The detections of a split.
        lifted: Their poses and shape features.
        ground_truth: The split's objects.
        read_photo: Maps a photo's index to its instance labels.
        predict_masks: Maps shape features to mask probabilities, `[objects, side, side]`.
        predict_surfaces: Maps shape features to surfaces in the unit cube.

    Returns:
        `box`, `mask`, `mesh` and `mesh_metric`, as percentages averaged over labelled classes.
        The last two need true centres, so they exclude photos with a near-orthographic camera.
        A metric with no object to score is omitted.
    """
    pairs = ap.find_overlapping_pairs(detections, ground_truth, _MIN_BOX_IOU)
    is_counted = np.isin(np.arange(len(detections.photos)), pairs.detections)
    pairs = pairs.select_rows(
        detections.classes[pairs.detections] == ground_truth.classes[pairs.objects]
    )
    is_ignored = ground_truth.ignored[pairs.objects]
    has_translation = ground_truth.get_translation_mask()

    def score_pair(pair: int, mask: np.ndarray, surface: Surface) -> list[float]:
        """Returns the mask IoU and both mesh F1s; zero for a label that is missing."""
        row, object_row = pairs.detections[pair], pairs.objects[pair]
        photo_index = int(ground_truth.photos[object_row])
        photo = read_photo(photo_index)
        object_index = object_row - np.searchsorted(ground_truth.photos, photo_index)
        mask_iou, mesh_f1s = 0.0, [0.0, 0.0]
        if photo.instances is not None:
            scales = np.tile(np.divide(photo.instances.shape, photo.size)[::-1], 2)
            true_mask = photo.instances == object_index + 1
            mask_iou = compute_mask_iou(mask, detections.boxes_xyxy[row] * scales, true_mask)
        if has_translation[object_row] and (true_surface := photo.surfaces[object_index]):
            pose, true_pose = (
                select_rows(lifted.poses, row),
                select_rows(ground_truth.poses, object_row),
            )
            mesh_f1s = compute_mesh_f1s(surface, pose, true_surface, true_pose)
        return [mask_iou, *mesh_f1s]

    pair_scores, scored_pairs = np.zeros((len(pairs.objects), 3)), np.flatnonzero(~is_ignored)
    for start in range(0, len(scored_pairs), _OBJECTS_PER_CHUNK):
        chunk = scored_pairs[start : start + _OBJECTS_PER_CHUNK]
        features = select_rows(lifted.shapes, pairs.detections[chunk])
        masks, surfaces = predict_masks(features), predict_surfaces(features)
        for pair, mask, surface in zip(chunk, masks, surfaces, strict=True):
            pair_scores[pair] = score_pair(pair, mask, surface)

    no_photos, orthographic_photos = np.zeros(0, int), ground_truth.photos[~has_translation]
    precisions = {}
    for name, scores, excluded_photos in (
        ("box", pairs.overlaps, no_photos),
        ("mask", pair_scores[:, 0], no_photos),
        ("mesh", pair_scores[:, 1], orthographic_photos),
        ("mesh_metric", pair_scores[:, 2], orthographic_photos),
    ):
        # On an ignore region, only the box IoU determines a match.
        overlaps = np.where(is_ignored, pairs.overlaps, scores)
        matches = pairs._replace(overlaps=overlaps).select_rows(overlaps > _MATCH_THRESHOLD)
        is_excluded = np.isin(ground_truth.photos, excluded_photos)
        if rankings := ap.rank_detections_by_class(
            detections,
            ground_truth._replace(ignored=ground_truth.ignored | is_excluded),
            matches,
            is_counted & ~np.isin(detections.photos, excluded_photos),
        ):
            class_precisions = [*map(ap.compute_average_precision, rankings.values())]
            precisions[name] = float(np.mean(class_precisions))
    return precisions


def evaluate_instances(
    context: EvaluationContext, photo_count: int | None = None
) -> dict[str, float]:
    """Scores the model's own detections.

    Args:
        context: A model with poses, a detector and masks, and a split.
        photo_count: Limits scoring to this many leading photos.

    Returns:
        The output of `compute_instance_precisions`.
    """
    ground_truth = context.read_ground_truth()
    ground_truth = select_rows(ground_truth, ground_truth.photos < (photo_count or np.inf))
    detections = detect_split(context, photo_count)
    decode, chunk_size = context.bind(decode_masks), _OBJECTS_PER_CHUNK * jax.local_device_count()
    return compute_instance_precisions(
        detections,
        lift_detections(context, detections),
        ground_truth,
        functools.lru_cache(maxsize=1)(context.read_photo_ground_truth),
        lambda features: map_rows(decode, (features,), chunk_size),
        context.shape_decoder.decode_surfaces,
    )


def format_instance_metrics(precisions: dict[str, float]) -> str:
    """Returns the output of `evaluate_instances` as one line."""
    cells = (f"{name} {precision:.1f}" for name, precision in precisions.items())
    return f"AP of its own detections: {', '.join(cells)}"
