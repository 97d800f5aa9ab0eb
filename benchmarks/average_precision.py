"""Times detection scoring on many photos, against pycocotools on the 2D boxes alone.

python -m benchmarks.average_precision [PHOTOS]
"""

import contextlib
import io
import sys
import time

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.spatial.transform import Rotation

from relnet_jax.metrics.average_precision import compute_average_precision
from relnet_jax.structures import VOXEL_BYTES, Detections, GroundTruth, Poses
from relnet_jax.tasks import detector
from relnet_jax.tasks.poses import detection_scoring

OBJECTS_PER_PHOTO, DETECTIONS_PER_PHOTO = 4, 20


def generate_split(photo_count: int) -> tuple[GroundTruth, Detections, Poses]:
    """Returns random ground truth, detections jittered from it, and the objects' poses."""
    rng, object_count = np.random.default_rng(0), photo_count * OBJECTS_PER_PHOTO
    top_left = rng.uniform(0, 500, (object_count, 2))
    rotations = Rotation.random(object_count, rng=rng).as_matrix()
    poses = Poses._make(
        map(
            np.float32,
            (rng.normal(size=(object_count, 3)), 1 + rng.random((object_count, 3)), rotations),
        )
    )
    ground_truth = GroundTruth(
        photos=np.arange(object_count) // OBJECTS_PER_PHOTO,
        boxes_xyxy=np.float32(np.c_[top_left, top_left + rng.uniform(40, 140, (object_count, 2))]),
        classes=np.zeros(object_count, int),
        ignored=rng.random(object_count) < 0.1,
        poses=poses,
        symmetries=rng.integers(5, size=object_count),
        has_shape=np.ones(object_count, bool),
        packed_voxels=rng.integers(256, size=(object_count, VOXEL_BYTES), dtype=np.uint8),
    )
    source_objects = np.repeat(np.arange(object_count), DETECTIONS_PER_PHOTO // OBJECTS_PER_PHOTO)
    detection_count = len(source_objects)
    shifts = rng.normal(size=(detection_count, 2)) * rng.choice([8, 150], (detection_count, 1))
    boxes = np.float32(ground_truth.boxes_xyxy[source_objects] + np.tile(shifts, 2))
    scores = rng.random(detection_count, np.float32)
    detections = Detections(ground_truth.photos[source_objects], boxes, scores, source_objects)
    return ground_truth, detections, poses


def time_pycocotools(ground_truth: GroundTruth, detections: Detections) -> float:
    """Returns the seconds that `COCOeval` takes for box AP at an IoU threshold of 0.5."""

    def make_annotations(photos: np.ndarray, boxes: np.ndarray) -> list[dict]:
        xywh = np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2]].tolist()
        return [
            {
                "id": row + 1,
                "image_id": photo,
                "category_id": 1,
                "bbox": box,
                "iscrowd": 0,
                "area": 1,
            }
            for row, (photo, box) in enumerate(zip(photos.tolist(), xywh, strict=True))
        ]

    coco_ground_truth = COCO()
    coco_ground_truth.dataset = {
        "info": {},
        "images": [{"id": photo} for photo in np.unique(ground_truth.photos).tolist()],
        "categories": [{"id": 1}],
        "annotations": make_annotations(ground_truth.photos, ground_truth.boxes_xyxy),
    }
    annotations_and_scores = zip(
        make_annotations(detections.photos, detections.boxes_xyxy),
        detections.scores.tolist(),
        strict=True,
    )
    results = [entry | {"score": score} for entry, score in annotations_and_scores]
    with contextlib.redirect_stdout(io.StringIO()):
        coco_ground_truth.createIndex()
        evaluator = COCOeval(coco_ground_truth, coco_ground_truth.loadRes(results), "bbox")
        evaluator.params.iouThrs, evaluator.params.maxDets = [0.5], [100]
        evaluator.params.areaRng = evaluator.params.areaRng[:1]
        start = time.perf_counter()
        evaluator.evaluate()
        evaluator.accumulate()
    return time.perf_counter() - start


def main(photo_count: int) -> None:
    ground_truth, detections, poses = generate_split(photo_count)
    start = time.perf_counter()
    # Here `classes` holds the index of the object whose pose and shape a detection copies.
    retained = detector.filter_detections(detections)
    lifted = detection_scoring.LiftedDetections(
        Poses._make(field[retained.classes] for field in poses), retained.classes
    )
    rankings = detection_scoring.rank_by_criteria(
        retained, lifted, ground_truth, ground_truth.packed_voxels.__getitem__
    )
    precisions = {
        name: round(compute_average_precision(ranking), 1) for name, ranking in rankings.items()
    }
    relnet_seconds = time.perf_counter() - start
    print(f"{photo_count} photos, {len(detections.photos)} detections: {precisions}")
    print(f"Suppression and six criteria, with compilation: {relnet_seconds:.1f} s")
    coco_seconds = time_pycocotools(ground_truth, retained)
    print(f"pycocotools, one criterion on the suppressed boxes: {coco_seconds:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
