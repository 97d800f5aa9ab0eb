import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from relnet_jax.metrics import ap3d
from relnet_jax.structures import Detections, GroundTruth, Poses

NEAR_BOX, DISTANT_BOX = [0, 0, 10, 10], [50, 0, 60, 10]


def make_cubes(x_coordinates):
    """Unit cubes along x. Two at a distance d < 1 have an IoU of (1 - d) / (1 + d)."""
    count = len(x_coordinates)
    centers = np.float32([[x, 0, 3] for x in x_coordinates]).reshape(count, 3)
    return Poses(centers, np.ones((count, 3), "f"), np.tile(np.eye(3, dtype="f"), (count, 1, 1)))


def compute_precisions(objects, results, image_ids=range(3), proximity=False, **truth_fields):
    """Objects are (photo, class, x, ignored). Results are (photo, class, x, score, box)."""
    photos, classes, x_coordinates, ignored = map(np.array, zip(*objects, strict=True))
    boxes = np.float32([NEAR_BOX] * len(objects))
    truth = GroundTruth(
        photos, boxes, classes, ignored, make_cubes(x_coordinates), photos * 0, photos < 0
    )._replace(**truth_fields)
    protocol = ap3d.Protocol(image_ids, np.full(len(image_ids), proximity), boxes, True)
    photos, classes, x_coordinates, scores, boxes = map(np.array, zip(*results, strict=True))
    detections = Detections(photos, np.float32(boxes), np.float32(scores), classes)
    return ap3d.compute_ap3d(detections, make_cubes(x_coordinates), truth, protocol)


def test_thresholds_are_averaged_within_each_class():
    # An IoU of 1/3 passes six thresholds. The second detection has the wrong class.
    objects = [(0, 0, 0, False), (1, 1, 0, False), (1, 2, 0, True)]
    results = [(0, 0, 0.5, 0.9, DISTANT_BOX), (1, 0, 0, 0.8, NEAR_BOX)]
    assert compute_precisions(objects, results) == pytest.approx({0: 60, 1: 0})


@pytest.mark.parametrize(("miss_count", "expected"), [(99, 1), (100, 0)])
def test_the_limit_is_100_detections_per_photo_and_class(miss_count, expected):
    results = [(0, 0, 9, 0.5, NEAR_BOX)] * miss_count
    results += [(0, 0, 0, 0.5, NEAR_BOX), (0, 1, 0, 0.1, NEAR_BOX)]
    precisions = compute_precisions([(0, 0, 0, False), (0, 1, 0, False)], results)
    assert precisions == pytest.approx({0: expected, 1: 100})


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        pytest.param([(0, 0, 0, 0.9, DISTANT_BOX)], 0, id="a match needs a 2D overlap"),
        pytest.param([(0, 0, 0, 0.9, [0, 0, 10, 3.1])], 100, id="2D IoU of 0.31"),
        pytest.param([(0, 0, 9, 0.9, NEAR_BOX), (0, 0, 0, 0.8, NEAR_BOX)], 50, id="near miss"),
        pytest.param(
            [(0, 0, 0, 0.8, NEAR_BOX), (1, 0, 9, 0.9, DISTANT_BOX)],
            50,
            id="photo without the class",
        ),
        pytest.param(
            [(0, 0, 0, 0.8, NEAR_BOX), (2, 0, 9, 0.9, DISTANT_BOX)],
            100,
            id="photo with only an ignored object",
        ),
    ],
)
def test_proximity_rule(results, expected):
    objects = [(0, 0, 0, False), (1, 1, 0, True), (2, 0, 0, True)]
    assert compute_precisions(objects, results, proximity=True) == pytest.approx({0: expected})


def test_photos_without_translation_labels_are_excluded():
    objects = [(0, 0, 0, False), (1, 0, 0, False)]
    results = [(0, 0, 0, 0.8, NEAR_BOX), (1, 0, 9, 0.9, NEAR_BOX)]
    precisions = compute_precisions(objects, results, has_translation=np.array([True, False]))
    assert precisions == pytest.approx({0: 100})


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_pycocotools(seed):
    # The IoU of two cubes equals that of their front faces, which COCOeval scores as boxes.
    rng = np.random.default_rng(seed)
    image_ids = (rng.permutation(12) + 1).tolist()
    objects = [
        (photo, int(rng.integers(2)), rng.uniform(0, 3), bool(rng.random() < 0.3))
        for photo in range(12)
        for _ in range(rng.integers(7))
    ]
    results = [
        (photo, int(rng.integers(2)), rng.uniform(0, 4), int(rng.integers(6)) / 8, NEAR_BOX)
        for photo in range(12)
        for _ in range(rng.integers(9) if photo else 230)
    ]

    def make_entry(photo, class_index, x, *_):
        return {"image_id": image_ids[photo], "category_id": class_index, "bbox": [x, 0, 1, 1]}

    reference = COCO()
    reference.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in image_ids],
        "categories": [{"id": 0}, {"id": 1}],
        # An area outside the scored range makes COCO ignore an object.
        "annotations": [
            make_entry(*row) | {"id": index, "iscrowd": 0, "area": -1 if row[3] else 1}
            for index, row in enumerate(objects, 1)
        ],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        reference.createIndex()
        entries = [make_entry(*row) | {"score": row[3]} for row in results]
        coco = COCOeval(reference, reference.loadRes(entries), "bbox")
        coco.params.iouThrs = np.linspace(0.05, 0.5, 10)
        coco.params.areaRng = coco.params.areaRng[:1]
        coco.evaluate()
        coco.accumulate()

    expected = 100 * coco.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    assert expected.min() > 1
    assert compute_precisions(objects, results, image_ids) == pytest.approx(
        dict(enumerate(expected))
    )
