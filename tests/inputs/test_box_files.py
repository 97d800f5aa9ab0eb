import json
from pathlib import Path

import numpy as np
import pytest

from relnet_jax.errors import InputError
from relnet_jax.inputs import open_boxes, read_coco_names, validate_boxes
from relnet_jax.inputs.coco_results import parse_result

CASES = Path(__file__).parents[1] / "cases"
BOX = [10, 20, 30.5, 40]


def read_boxes(tmp_path, content):
    (tmp_path / "boxes.json").write_text(json.dumps(content), encoding="utf-8-sig")
    return open_boxes(tmp_path / "boxes.json", [])(Path("a.jpg"), 100, 80)


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ([{"box": BOX, "label": "007"}, {"box": BOX}], ["007", None]),
        ([{"box": BOX, "label": None}, {"box": BOX, "label": " "}], [None, None]),
        ([{"bbox": BOX, "class": "chair"}], ["chair"]),
        ([{"Box": BOX, "Label": " canapé "}], ["canapé"]),
        ({"objects": [{"box": BOX, "label": "bed", "score": 1}]}, ["bed"]),
        ([{"box": BOX, "label": "canape\u0301"}], ["canapé"]),
        ([{"box": BOX, "name": "bed_1", "label": "bed"}], ["bed"]),
        ([{"xyxy": BOX, "category": "bed", "bbox_mode": 0}], ["bed"]),
        (
            [{"box": {"x1": 10, "y1": 20, "x2": 30.5, "y2": 40}, "class": 59, "name": "bed"}],
            ["bed"],
        ),
        ([BOX], [None]),
        ([], []),
    ],
)
def test_supported_formats_are_parsed(tmp_path, content, labels):
    boxes, actual_labels, *_ = read_boxes(tmp_path, content)
    np.testing.assert_array_equal(boxes, np.tile(np.float32(BOX), (len(labels), 1)), strict=True)
    assert actual_labels == labels


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"box": BOX}, "expected a list"),
        ([{"box": BOX}, {"rect": BOX}], 'box 2: no "box"'),
        ([{"box": BOX[:3]}], "box 1: expected four numbers"),
        ([{"box": [1, 2, None, 4]}], "box 1: .*finite"),
        ([{"box": BOX, "label": 3}], "box 1: the label"),
        ([{"bbox": BOX, "category_id": 3}], "box 1: .*COCO"),
        ({"objects": [{"bbox": BOX, "category_id": 3}]}, "box 1: .*COCO"),
        (BOX, "box 1: expected"),
        ([{"box": BOX, "lable": "bed"}], "box 1: unknown key 'lable'"),
        ([{"box": BOX, "det_score": 0.1}], "box 1: unknown key 'det_score'"),
        ([{"box": BOX, "score": 91}], "box 1: score is 91"),
        ([{"box": BOX, "format": "xywh"}], 'box 1: "format" is'),
        ({"objects": [BOX], "bbox_mode": 1}, '"bbox_mode" is 1'),
        ([{"box": BOX, "image": name} for name in "ab"], 'the boxes differ in "image"'),
        ({"objects": [], "K": [1, 2]}, "K: expected the matrix"),
    ],
)
def test_errors_name_the_file_and_the_entry(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"boxes.json: {cause}"):
        read_boxes(tmp_path, content)


def test_exported_scene_keeps_scores_and_requires_the_same_photo_size(tmp_path):
    scene = {"format_version": 1, "width": 100, "height": 80}
    scene["objects"] = [{"box": BOX, "score": 0.25}, {"box": BOX}]
    assert read_boxes(tmp_path, scene).scores.tolist() == [0.25, 1]
    with pytest.raises(InputError, match=r"a\.jpg: it is 100x80, .* a photo of 200x160"):
        read_boxes(tmp_path, scene | {"width": 200, "height": 160})


def test_plain_list_keeps_scores_and_names():
    boxes = open_boxes(CASES / "cameras/boxes_with_score.json", [])(Path("a.jpg"), 640, 480)
    assert (boxes.scores.tolist(), boxes.labels) == ([0.02, 1], [None, "wardrobe"])


def test_ignored_keys_are_reported(tmp_path, capfd):
    boxes = read_boxes(tmp_path, [{"box": BOX, "colour": "red", "confidence": 0.5}])
    assert boxes.scores.tolist() == [0.5] and "'colour'" in capfd.readouterr().err


def test_boxes_are_clipped_and_keep_their_order():
    boxes = validate_boxes([[-5, 70, 120, 90], [0, 0, 1, 1]], 100, 80, "boxes")
    np.testing.assert_array_equal(boxes, np.float32([[0, 70, 100, 80], [0, 0, 1, 1]]), strict=True)


@pytest.mark.parametrize("count", [0, 160])
def test_box_counts_up_to_the_limit_are_accepted(count):
    assert validate_boxes([BOX] * count, 100, 80, "boxes").shape == (count, 4)


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        (None, "expected a list"),
        (BOX, "box 1: expected four numbers"),
        (np.ones((2, 5)), "box 1: expected four numbers"),
        ([BOX, [1, 2, np.inf, 4]], "box 2: .*finite"),
        ([BOX, [50, 20, 30, 40]], "box 2: .*inverted"),
        ([[10, 20, 30, 20]], "box 1: .*empty"),
        ([[100, 20, 130, 40]], "box 1: .*outside the 100x80"),
        ([[0.1, 0.2, 0.5, 1.01]], "the boxes look normalised"),
        ([BOX] * 161, "161 boxes"),
    ],
)
def test_invalid_boxes_are_rejected(boxes, cause):
    with pytest.raises(InputError, match=f"^boxes: {cause}"):
        validate_boxes(boxes, 100, 80, "boxes")


def make_result(image_id, **fields):
    return {"image_id": image_id, "category_id": 0, "bbox": [10, 20, 30, 40], "score": 0.9} | fields


def make_coco_names(*file_names, **fields):
    images = [{"id": index, "file_name": name} | fields for index, name in enumerate(file_names)]
    return {"images": images, "categories": [{"id": 0, "name": "sofa"}]}


def read_first_photo_boxes(tmp_path, content, photos="a.jpg", names=None, least_score=None):
    """Returns the boxes of the first of `photos`, which are space-separated and 100x80."""
    (tmp_path / "boxes.json").write_text(json.dumps(content))
    if names is not None:
        (tmp_path / "names.json").write_text(json.dumps(names))
        names = read_coco_names(tmp_path / "names.json")
    paths = [Path(name) for name in photos.split()]
    return open_boxes(tmp_path / "boxes.json", paths, names, least_score)(paths[0], 100, 80)


def test_bbox_is_xyxy_in_total3d_and_xywh_in_coco(tmp_path):
    total3d = read_first_photo_boxes(tmp_path, [{"bbox": [10, 20, 30, 40], "class": "night_stand"}])
    assert total3d.boxes_xyxy.tolist() == [[10, 20, 30, 40]] and total3d.labels == ["night_stand"]
    coco = read_first_photo_boxes(tmp_path, [make_result(0, category_id=None)])
    assert coco.boxes_xyxy.tolist() == [[10, 20, 40, 60]] and coco.labels == [None]


@pytest.mark.parametrize(
    ("image_id", "photos", "names"),
    [
        (139, "000000000139.jpg 1.jpg", None),
        (139.0, "139.jpg", None),
        (0, "000.jpg", None),
        ("0", "0.jpg", None),
        ("a", "a.jpg", None),
        ("rooms/a.jpg", "a.jpg", None),
        ("a", "a.jpg", make_coco_names()),
        (0, "cafe\u0301.jpg", make_coco_names("café.jpg", "b.jpg")),
        (0, "1.jpg", make_coco_names("1.jpg", "0.jpg")),
        (0, "x/a.jpg y/a.jpg", make_coco_names("x\\a.jpg", "y\\a.jpg")),
    ],
)
def test_results_are_matched_to_their_photo(tmp_path, image_id, photos, names):
    other_id = 1 if not names or names["images"] else "b"
    boxes = read_first_photo_boxes(
        tmp_path, [make_result(other_id), make_result(image_id, score=0.5)], photos, names
    )
    assert boxes.scores.tolist() == [0.5] and boxes.labels == ["sofa" if names else None]


@pytest.mark.parametrize("results", [[], [make_result(1)]])
def test_a_listed_photo_without_results_is_empty(tmp_path, results):
    boxes = read_first_photo_boxes(
        tmp_path, results, names=make_coco_names("a.jpg", "b.jpg"), least_score=0.5
    )
    assert boxes.boxes_xyxy.shape == (0, 4)


def test_annotation_file_uses_its_own_tables_and_has_no_scores(tmp_path):
    annotations = [make_result(0, score=None, iscrowd=crowd) for crowd in (0, 1)]
    content = make_coco_names("a.jpg", width=100, height=80) | {"annotations": annotations}
    boxes = read_first_photo_boxes(tmp_path, content)
    assert boxes.labels == ["sofa"] and boxes.scores.tolist() == [1]
    with pytest.raises(InputError, match=r"`least_score` is 0\.5, but no box has a score"):
        read_first_photo_boxes(tmp_path, content, least_score=0.5)


def test_top_scoring_results_keep_file_order(tmp_path):
    results = [make_result(0, score=index / 200) for index in range(200)] + [
        make_result(0, bbox=[99, 9, 0, 5])
    ]
    assert read_first_photo_boxes(tmp_path, results).scores.tolist() == [
        index / 200 for index in range(60, 200)
    ]
    top_boxes = read_first_photo_boxes(tmp_path, results, least_score=0.01)
    assert top_boxes.scores.tolist() == [index / 200 for index in range(40, 200)]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ([make_result(1), make_result(2)], {}, "a.jpg: no image_id .*coco_names"),
        ([make_result(1)], {"photos": "a.jpg b.jpg"}, "a.jpg: no image_id"),
        ([make_result("a"), make_result("a.jpg")], {}, "both match"),
        ([make_result(7)], {"photos": "007.jpg 7.png"}, "also matches 7.png"),
        (
            [make_result(0)],
            {"photos": "y/a.jpg x/a.jpg", "names": make_coco_names("x/a.jpg")},
            "also matches",
        ),
        ([make_result(0)], {"names": make_coco_names("x/a.jpg", "y/a.jpg")}, "both match"),
        ([make_result(0)], {"names": make_coco_names("b.jpg")}, 'no image in .* "file_name" a.jpg'),
        ([make_result("a")], {"names": make_coco_names("a.jpg")}, "box 1: image_id a is not among"),
        ([make_result(0)], {"names": make_coco_names("a.jpg", width=80, height=100)}, "but 80x100"),
        (
            [make_result(0)],
            {"names": [make_result(0)]},
            "names.json: expected a COCO annotation file",
        ),
        ([make_result(0)], {"names": {"images": [{"id": 0}]}}, "images: entry 1: expected"),
        (
            [make_result(0, category_id=5)],
            {"names": make_coco_names()},
            "category_id 5 is not among",
        ),
        ([make_result(0), make_result(None)], {}, 'box 2: no "image_id"'),
        ([make_result(0.5)], {}, "must be an integer"),
        ([make_result(0), make_result(0, score=None)], {}, 'box 2: no "score"'),
        ([make_result(0, score=90)], {}, "from 0 to 1"),
        ([make_result(0, bbox=[9, 9, -5, 5])], {}, "negative width"),
        ([make_result(0, bbox=[0.1, 0.1, 0.5, 0.5])], {}, "normalised"),
        ([make_result(0, score=0), make_result(0, bbox=[200, 9, 5, 5])], {}, "box 2: .*outside"),
        ([make_result(0, category_id=None, label="bed")], {}, "ambiguous"),
        ([{"box": BOX}], {"least_score": 0.5}, "`least_score` is for COCO"),
        ([{"box": BOX}], {"names": make_coco_names()}, "`coco_names` is for COCO"),
    ],
)
def test_ambiguous_or_invalid_coco_files_are_rejected(tmp_path, content, options, cause):
    with pytest.raises(InputError, match=cause):
        read_first_photo_boxes(tmp_path, content, **options)


def test_coco_result_accepts_ids_and_numbers_saved_as_text():
    entry = {"image_id": 7.0, "category_id": " 3", "bbox": [1, "2.5", 0, 4], "score": "0.25"}
    assert parse_result(entry) == ("7", "3", (1, 2.5, 0, 4), 0.25)


@pytest.mark.parametrize(
    "bbox",
    ["1234", [1, 2, 3], [1, 2, None, 4], [1, 2, 3, np.nan], [-np.inf, 2, 3, 4], [10**400] * 4],
)
def test_coco_result_rejects_a_malformed_bbox(bbox):
    with pytest.raises(InputError, match=r"^bbox is .*; expected .x, y, width, height"):
        parse_result(make_result(0, bbox=bbox))


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with (tmp_path / "boxes.json").open("wb") as file:
        file.truncate(1001 * 10**6)
    for reader in read_coco_names, lambda path: open_boxes(path, []):
        with pytest.raises(InputError, match="the limit is 1,000 MB"):
            reader(tmp_path / "boxes.json")
