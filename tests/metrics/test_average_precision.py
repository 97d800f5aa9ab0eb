import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.spatial.transform import Rotation

from relnet_jax.metrics import average_precision as ap
from relnet_jax.structures import VOXEL_BYTES, Detections, GroundTruth, Poses
from relnet_jax.tasks import detector
from relnet_jax.tasks.poses import detection_scoring

A, B, C, DISTANT_BOX = ([x, 0, x + 10, 10] for x in (0, 20, 40, 90))


def make_unit_poses(count):
    return Poses(
        *(
            np.tile(np.float32(x), (count, *[1] * np.ndim(x)))
            for x in ([0, 0, 3], [1, 1, 1], np.eye(3))
        )
    )


def make_ground_truth(*rows):
    """Rows are (photo, box, ignored)."""
    photos, boxes, ignored = ([row[column] for row in rows] for column in range(3))
    zeros = np.zeros(len(rows), int)
    boxes = np.reshape(boxes, (-1, 4)).astype(np.float32)
    return GroundTruth(
        np.array(photos, int),
        boxes,
        zeros,
        np.array(ignored, bool),
        make_unit_poses(len(rows)),
        zeros,
        zeros > 0,
    )


def make_detections(*rows):
    """Rows are (photo, box, score)."""
    photos, boxes, scores = ([row[column] for row in rows] for column in range(3))
    boxes = np.reshape(boxes, (-1, 4)).astype(np.float32)
    return Detections(np.array(photos, int), boxes, np.float32(scores), np.zeros(len(rows), int))


def compute_ranking(detections, truth):
    return ap.rank_detections(detections, truth, ap.find_overlapping_pairs(detections, truth, 0.5))


THREE_OBJECTS = [(0, A, False), (0, B, False), (1, A, False)]


@pytest.mark.parametrize(
    ("truth", "detections", "expected"),
    [
        pytest.param(THREE_OBJECTS, [(0, A, 0.9), (0, B, 0.8), (1, A, 0.7)], 1, id="perfect"),
        # The precisions at the hits are 1, 2/3 and 3/4; the envelope raises the second.
        pytest.param(
            THREE_OBJECTS,
            [(0, A, 0.9), (0, C, 0.8), (0, B, 0.7), (1, A, 0.6)],
            2.5 / 3,
            id="envelope",
        ),
        pytest.param(
            THREE_OBJECTS, [(0, A, 0.9), (0, A, 0.8), (0, B, 0.7)], (1 + 2 / 3) / 3, id="duplicate"
        ),
        pytest.param(
            THREE_OBJECTS, [(0, A, 0.9), (0, B, 0.8)], 2 / 3, id="photo without detections"
        ),
        pytest.param(THREE_OBJECTS, [(0, A, 0.8), (2, A, 0.9)], 0.5 / 3, id="photo without truth"),
        pytest.param(THREE_OBJECTS, [], 0, id="no detections"),
        pytest.param([], [(0, A, 0.9)], 0, id="no truth"),
        pytest.param(THREE_OBJECTS[:1], [(0, A, 0.5), (0, C, 0.5)], 0.5, id="tie, hit first"),
        pytest.param(THREE_OBJECTS[:1], [(0, C, 0.5), (0, A, 0.5)], 0.5, id="tie, miss first"),
        pytest.param(THREE_OBJECTS[:1], [(0, [0, 0, 10, 5], 0.5)], 1, id="IoU of exactly a half"),
        pytest.param(THREE_OBJECTS[:1], [(0, [0, 0, 10, 4.9], 0.5)], 0, id="IoU under a half"),
        pytest.param(
            [(0, A, False), (0, B, True)], [(0, B, 0.9), (0, B, 0.8), (0, A, 0.7)], 1, id="ignored"
        ),
        pytest.param(
            [(0, A, True), (0, [1, 0, 11, 10], False)], [(0, A, 0.9)], 1, id="scored before ignored"
        ),
    ],
)
def test_average_precision_has_known_values(truth, detections, expected):
    ranking = compute_ranking(make_detections(*detections), make_ground_truth(*truth))
    assert ap.compute_average_precision(ranking) == pytest.approx(100 * expected)


def sample_split(seed):
    rng, truth, detections = np.random.default_rng(seed), [], []
    for photo in range(60):
        corners = rng.uniform(0, 30, (rng.integers(5), 2))
        boxes = [np.r_[low, low + rng.uniform(20, 30, 2)] for low in corners]
        truth += [(photo, box, False) for box in boxes]
        jittered_boxes = [
            box + rng.normal(0, 3, 4) for box in boxes for _ in range(rng.integers(3))
        ]
        # COCO excludes one detection per ignored object; `rank_detections` excludes any number.
        if rng.random() < 0.3:
            truth.append((photo, DISTANT_BOX, True))
            jittered_boxes.append(DISTANT_BOX)
        detections += [(photo, box, rng.random()) for box in jittered_boxes + [C] * rng.integers(2)]
    return truth, detections


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_pycocotools(seed):
    truth, detections = sample_split(seed)

    def make_coco_entry(photo, box):
        box = np.float32(box).tolist()
        return {
            "image_id": photo,
            "category_id": 1,
            "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]],
        }

    reference = COCO()
    reference.dataset = {
        "info": {},
        "images": [{"id": photo} for photo in range(60)],
        "categories": [{"id": 1}],
        # An area outside the scored range makes COCO ignore an object.
        "annotations": [
            make_coco_entry(photo, box)
            | {"id": annotation_id, "iscrowd": 0, "area": -1 if ignored else 1}
            for annotation_id, (photo, box, ignored) in enumerate(truth, 1)
        ],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        reference.createIndex()
        results = reference.loadRes(
            [make_coco_entry(*row[:2]) | {"score": row[2]} for row in detections]
        )
        coco = COCOeval(reference, results, "bbox")
        # Sampling once within each step of recall gives the all-points area.
        object_count = sum(not row[2] for row in truth)
        coco.params.iouThrs, coco.params.recThrs = (
            [0.5],
            (np.arange(object_count) + 0.5) / object_count,
        )
        coco.evaluate()
        coco.accumulate()

        exact = coco.eval["precision"][0, :, 0, 0, -1].mean()
        coco.params.recThrs = np.linspace(0, 1, 101)
        coco.accumulate()

    ranking = compute_ranking(make_detections(*detections), make_ground_truth(*truth))
    sampled = coco.eval["precision"][0, :, 0, 0, -1].mean()
    assert ap.compute_coco_average_precision(ranking) == pytest.approx(100 * sampled)
    actual = ap.compute_average_precision(ranking)
    assert 20 < actual < 80
    assert actual == pytest.approx(100 * exact)


def test_a_photo_of_weight_two_counts_as_two_photos():
    truth, detections = sample_split(0)

    def duplicate_photos(rows):
        return rows + [(photo + 60, *rest) for photo, *rest in rows if photo < 20]

    twice = compute_ranking(
        make_detections(*duplicate_photos(detections)), make_ground_truth(*duplicate_photos(truth))
    )
    once = compute_ranking(make_detections(*detections), make_ground_truth(*truth))
    weights = 1.0 + (np.arange(60) < 20)
    assert ap.compute_average_precision(once, weights) == pytest.approx(
        ap.compute_average_precision(twice)
    )


def find_misses_by_criterion(with_shapes):
    """Scores 5 detections: correct, shifted 0.7 m, rotated 40°, scaled 1.3, of wrong shape."""
    truth = make_ground_truth(*[(photo, A, False) for photo in range(5)])
    poses = make_unit_poses(5)
    poses.centers_camera[1, 0] = 0.7
    poses.camera_from_object[2] = Rotation.from_euler("y", 40, degrees=True).as_matrix()
    poses.sizes[3] = 1.3
    if with_shapes:
        full = np.full((5, VOXEL_BYTES), 255, np.uint8)
        truth = truth._replace(has_shape=np.ones(5, bool), packed_voxels=full)
    # Two bits in each byte give an IoU of a quarter, and one bit an eighth.
    lifted = detection_scoring.LiftedDetections(poses, np.uint8([[3], [3], [3], [3], [1]]))
    rankings = detection_scoring.rank_by_criteria(
        make_detections(*[(photo, A, 0.9 - photo / 10) for photo in range(5)]),
        lifted,
        truth,
        lambda codes: np.repeat(codes, VOXEL_BYTES, axis=1),
    )
    return {name: np.flatnonzero(~ranking.hits).tolist() for name, ranking in rankings.items()}


def test_each_criterion_rejects_only_its_error_type():
    assert find_misses_by_criterion(with_shapes=True) == {
        "all": [1, 2, 3, 4],
        "box2d+trans": [1],
        "box2d+rot": [2],
        "box2d+scale": [3],
        "box2d+shape": [4],
        "box2d": [],
    }


def test_data_without_shapes_uses_the_papers_nyu_thresholds():
    assert find_misses_by_criterion(with_shapes=False) == {
        "all": [1, 2],
        "box2d+trans": [1],
        "box2d+rot": [2],
        "box2d+scale": [],
        "all@1m": [2],
        "box2d+trans@1m": [],
        "box2d": [],
    }


def test_detection_filtering_follows_the_papers_protocol():
    many_rows = [(1, [20 * x, 0, 20 * x + 9, 9], 0.1 + x / 200) for x in range(100)]
    overlapping, slightly_overlapping = (
        [4, 0, 14, 10],
        [6, 0, 16, 10],
    )  # IoUs with A: 0.43 and 0.25.
    first_photo_rows = [
        (0, overlapping, 0.8),
        (0, A, 0.9),
        (0, slightly_overlapping, 0.7),
        (0, B, 0.04),
        (0, [5] * 4, 1),
    ]
    retained = detector.filter_detections(make_detections(*first_photo_rows, *many_rows))
    assert retained.boxes_xyxy[retained.get_photo_rows(0)].tolist() == [A, slightly_overlapping]
    np.testing.assert_allclose(
        retained.scores[retained.get_photo_rows(1)], [row[2] for row in many_rows[20:]]
    )
    assert len(detector.filter_detections(make_detections()).photos) == 0
