"""Scores `Model.predict` on real photos: original, cropped, downscaled, and with detection.

python -m benchmarks.photo_accuracy DATA [SPLIT] [MODEL]
"""

import sys

import numpy as np
from PIL import Image

import relnet_jax
from data_pipelines import dataset, ground_truth, records
from relnet_jax.cli import runtime
from relnet_jax.evaluation import omni3d_protocol
from relnet_jax.evaluation.visualization import make_ground_truth_scene
from relnet_jax.geometry.transforms.boxes import compute_box_iou
from relnet_jax.geometry.transforms.cameras import crop_view, resize_view
from relnet_jax.inference.model import Model
from relnet_jax.metrics.ap3d import compute_ap3d
from relnet_jax.metrics.average_precision import compute_average_precision, find_overlapping_pairs
from relnet_jax.models.coco_detector import DEFAULT_MIN_SCORE
from relnet_jax.scene import Scene
from relnet_jax.structures import Detections, Poses
from relnet_jax.tasks import detector
from relnet_jax.tasks.poses import detection_scoring
from relnet_jax.tree_utils import concatenate_rows, select_rows

CROP_FRACTION, MIN_VISIBLE_FRACTION = 0.75, 0.5


def report_view_sensitivity(model: Model, scenes: list[Scene]) -> None:
    """Prints the median translation error after 2x downscaling and after a random crop.

    An object is scored in a crop if at least `MIN_VISIBLE_FRACTION` of its box is inside.
    """
    rng, rows = np.random.default_rng(0), []
    for scene in filter(lambda scene: scene.labels, scenes):
        image, size = Image.fromarray(scene.photo), np.array([scene.width, scene.height])
        corner = rng.integers(0, size * (1 - CROP_FRACTION) + 1)
        window = np.r_[corner, corner + np.round(size * CROP_FRACTION)].astype(int)
        cropped = crop_view(scene.K, scene.boxes, window)
        is_visible = (
            compute_box_iou(cropped[1] + np.tile(corner, 2), scene.boxes) >= MIN_VISIBLE_FRACTION
        )
        views = [
            (image, scene.K, scene.boxes, slice(None)),
            (image.reduce(2), *resize_view(scene.K, scene.boxes, (2, 2), (1, 1)), slice(None)),
            (image.crop(window.tolist()), *cropped, is_visible),
        ]
        errors = np.full((3, len(is_visible)), np.nan)
        for view_errors, (photo, K, boxes, selection) in zip(errors, views, strict=True):
            centers = model.predict(photo, boxes[selection], K=K, K_size=photo.size).centers
            view_errors[selection] = np.linalg.norm(centers - scene.centers[selection], axis=1)
        rows.append(errors)
    original_errors, *transformed_errors = np.concatenate(rows, axis=1)
    for name, errors in zip(("Halved", "Cropped"), transformed_errors, strict=True):
        before, after = (
            np.median(values[np.isfinite(errors)]) for values in (original_errors, errors)
        )
        count = np.isfinite(errors).sum()
        change = f"{before:.3f} -> {after:.3f} m ({after / before - 1:+.1%})"
        print(f"{name}: {count} objects, median {change}")


def report_detection_metrics(model: Model, scenes: list[Scene], split: dataset.Split) -> None:
    """Prints AP, AP3D, precision and recall by score threshold, and recall by class."""

    def detect_objects(photo: int) -> tuple[Detections, Poses]:
        scene = model.predict(
            scenes[photo].photo, K=scenes[photo].K, least_score=detector.MIN_SCORE
        )
        class_indices = [
            split.classes.index(label) if label in split.classes else -1 for label in scene.labels
        ]
        classes = np.array(class_indices, int)
        boxes = Detections(np.full(len(classes), photo), scene.boxes, scene.scores, classes)
        poses = Poses(scene.centers, scene.sizes, scene.rotations)
        # A class that the data does not label, such as televisions, cannot be scored.
        return select_rows((boxes, poses), classes >= 0)

    detections, poses = concatenate_rows([detect_objects(photo) for photo in range(len(scenes))])
    labels = ground_truth.read_labels(split)
    annotations = labels.ground_truth
    rankings = detection_scoring.rank_by_criteria(
        detections, detection_scoring.LiftedDetections(poses, None), annotations
    )
    print(
        "AP:",
        {name: round(compute_average_precision(ranking), 1) for name, ranking in rankings.items()},
    )
    protocol = omni3d_protocol.read_protocol(split, labels)
    by_class = compute_ap3d(detections, poses, annotations, protocol)
    print(
        f"AP3D: {np.mean(list(by_class.values())):.1f}",
        {split.classes[class_index]: round(ap, 1) for class_index, ap in by_class.items()},
    )

    boxes = rankings["box2d"]
    for min_score in 0.3, 0.5, DEFAULT_MIN_SCORE, 0.9:
        hits = boxes.hits[boxes.scores >= min_score]
        recall = hits.sum() / len(boxes.object_photos)
        print(f"From score {min_score}: precision {hits.mean():.0%}, recall {recall:.0%}")
    confident = detections.select_rows(np.flatnonzero(detections.scores >= DEFAULT_MIN_SCORE))
    is_detected = np.isin(
        np.arange(len(annotations.photos)),
        find_overlapping_pairs(confident, annotations, 0.5).objects,
    )
    for class_index, name in enumerate(split.classes):
        is_class = (annotations.classes == class_index) & ~annotations.ignored
        print(f"  {name}: {is_detected[is_class].mean():.0%} have a box")


def main(data: str, split_name: str = "test", model_path: str | None = None) -> None:
    runtime.set_up_process()
    split, model = dataset.open_split(data, split_name), relnet_jax.load(model_path)
    scenes = [
        make_ground_truth_scene(records.read_photo(split, record)) for record in range(len(split))
    ]
    report_view_sensitivity(model, scenes)
    report_detection_metrics(model, scenes, split)


if __name__ == "__main__":
    main(*sys.argv[1:])
