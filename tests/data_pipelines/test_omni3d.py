import itertools
import json

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from data_pipelines import coco_results, dataset, ground_truth, omni3d_results, records
from data_pipelines.sources.omni3d import omni3d_source
from relnet_jax.errors import InputError
from relnet_jax.geometry import cuboid_corners
from relnet_jax.structures import Detections, Symmetry


def make_annotation(**changes):
    return {
        "image_id": 7,
        "category_name": "bed",
        "valid3D": True,
        "bbox2D_tight": [10, 12, 40, 30],
        "bbox2D_trunc": [0, 5, 50, 40],
        "center_cam": [-0.4, -0.2, 3],
        "dimensions": [1.4, 0.6, 2.0],
        "R_cam": Rotation.from_euler("y", 90, degrees=True).as_matrix().tolist(),
        "behind_camera": False,
        "segmentation_pts": 900,
    } | changes


def write_omni3d_file(directory, annotations, name="A_train.json", **image_changes):
    (directory / "images").mkdir(exist_ok=True)
    Image.new("RGB", (64, 48), "teal").save(directory / "images" / "a.jpg")
    image = {"id": 7, "width": 64, "height": 48, "file_path": "images/a.jpg"}
    image |= {"K": [[50, 0, 32], [0, 50, 24], [0, 0, 1]]} | image_changes
    (directory / name).write_text(json.dumps({"images": [image], "annotations": annotations}))
    return directory / name


def test_frames_boxes_splits_and_depth(tmp_path, relnet):
    annotations = [
        make_annotation(),
        make_annotation(bbox2D_tight=[-1] * 4, segmentation_pts=0),
        make_annotation(valid3D=False, center_cam=-1, R_cam=-1, dimensions=[-1] * 3),
        make_annotation(behind_camera=True),
    ]
    test_path = write_omni3d_file(tmp_path, [], "A_test.json", file_path="images/b.jpg")
    Image.new("RGB", (64, 48), "navy").save(tmp_path / "images" / "b.jpg")
    paths = write_omni3d_file(tmp_path, annotations), test_path
    (tmp_path / "relative_depth").mkdir()
    Image.fromarray(np.uint8([[51, 255]])).save(tmp_path / "relative_depth" / "a.png")

    status, output, _ = relnet("prepare", "omni3d", *paths, "--out", tmp_path / "data")

    assert status == 0 and "train: 1 photos, 1 objects (1 bed), 3 more ignored" in output
    assert len(dataset.open_split(tmp_path / "data", "test")) == 1
    photo = records.read_photo(dataset.open_split(tmp_path / "data", "train"), 0)
    bed = photo.objects[0]
    # Its length lies along the camera's z, and its up is the camera's -y.
    np.testing.assert_allclose(np.abs(bed.camera_from_object) @ bed.size, [1.4, 0.6, 2], atol=1e-6)
    np.testing.assert_allclose(bed.camera_from_object[:, 1], [0, -1, 0], atol=1e-6)
    assert bed.symmetry == Symmetry.BOX_ONLY and bed.box_xyxy.tolist() == [10, 12, 40, 30]
    assert photo.objects[1].box_xyxy.tolist() == [0, 5, 50, 40]
    assert not photo.depth_is_metric and photo.depth[0, 0] / photo.depth[0, 1] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("changes", "image_changes", "message"),
    [
        ({"bbox2D_tight": [40, 12, 10, 30]}, {}, "images/a.jpg: object 0 (bed) has the inverted"),
        ({"bbox2D_tight": [0, 0, float("inf"), 9]}, {}, "not finite"),
        ({"center_cam": [0, float("nan"), 1]}, {}, "not finite"),
        ({"dimensions": [1, 2]}, {}, "image 7: not a readable entry (dimensions has the shape"),
        ({"R_cam": [[2, 0, 0], [0, 1, 0], [0, 0, 1]]}, {}, "not a rotation"),
        ({"image_id": 8}, {}, "no image has the id 8"),
        ({}, {"file_path": "gone.jpg"}, "gone.jpg: No such file"),
        ({}, {"file_path": "A_train.json"}, "not a readable image"),
        ({}, {"width": 640}, "is (64, 48) pixels"),
        ({}, {"K": [[50, 0, 0], [0, 50, 0], [32, 24, 1]]}, "not a camera matrix"),
    ],
)
def test_invalid_entry_is_named_and_no_output_remains(
    tmp_path, run_failing, changes, image_changes, message
):
    path = write_omni3d_file(tmp_path, [make_annotation(**changes)], **image_changes)
    assert message in run_failing("prepare", "omni3d", path, "--out", tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("content", "message"), [("", "not valid JSON"), ("[]", "readable Omni3D"), ("{}", "'images'")]
)
def test_non_omni3d_file_is_rejected(tmp_path, run_failing, content, message):
    (tmp_path / "A_train.json").write_text(content)
    assert message in run_failing(
        "prepare", "omni3d", tmp_path / "A_train.json", "--out", tmp_path / "x"
    )


def test_a_cuboid_without_a_2d_box_gets_its_projection(tmp_path, relnet):
    boxless = {"bbox2D_tight": [-1] * 4, "bbox2D_trunc": None, "center_cam": [0, 0, 3.5]}
    path = write_omni3d_file(
        tmp_path, [make_annotation(**boxless), make_annotation(**boxless, valid3D=False)]
    )

    output = relnet("prepare", "omni3d", path, "--out", tmp_path / "data")[1]

    [bed] = records.read_photo(dataset.open_split(tmp_path / "data", "train"), 0).objects
    # Its near face, 1.4 by 0.6 m, is 2.5 m away: 20 pixels per metre.
    np.testing.assert_allclose(bed.box_xyxy, [18, 18, 46, 30], atol=1e-4)
    assert "1 dropped: no 2D box" in output


def test_two_photos_cannot_share_a_depth_map(tmp_path):
    paths = (
        write_omni3d_file(tmp_path, [make_annotation()]),
        write_omni3d_file(tmp_path, [], "A_test.json", file_path="b/a.jpg"),
    )
    (tmp_path / "relative_depth").mkdir()
    Image.new("L", (4, 3)).save(tmp_path / "relative_depth" / "a.png")
    with pytest.raises(InputError, match=r"a\.png: is named after both .*a\.jpg and .*a\.jpg"):
        omni3d_source(paths)


def test_real_cuboids_keep_their_corners(real_data):
    source = omni3d_source([real_data / "real_rooms" / "RealRooms_test.json"])
    frames = source.splits["test"]
    annotations = json.loads(frames[0].json_path.read_text())["annotations"]
    corners_by_id = {entry["id"]: entry["bbox3D_cam"] for entry in annotations}
    objects = list(itertools.chain.from_iterable(source.load(frame).objects for frame in frames))
    expected_corners = np.array(
        [corners_by_id[entry["id"]] for frame in frames for entry in frame.annotations]
    )

    poses = zip(
        *((item.center_camera, item.size, item.camera_from_object) for item in objects), strict=True
    )
    corners = np.asarray(cuboid_corners(*map(np.array, poses)))

    assert sum(not item.ignored for item in objects) == 254
    assert (
        np.linalg.norm(corners[:, :, None] - expected_corners[:, None], axis=-1).min(axis=1).max()
        < 1e-3
    )


@pytest.mark.parametrize(
    ("changes", "train_reason", "test_reason"),
    [
        ({"truncation": -1, "visibility": -1, "lidar_pts": -1, "depth_error": -1}, "", ""),
        ({"truncation": 0.5}, "", "truncated"),
        ({"truncation": 0.75}, "truncated", "truncated"),
        ({"visibility": 0.3}, "", "occluded"),
        ({"bbox2D_trunc": [0, 0, 9, 2.7]}, "", "too short or too tall"),
        ({"lidar_pts": 0}, "no lidar points", "no lidar points"),
        ({"depth_error": 0.6}, "depth error over 0.5", "depth error over 0.5"),
    ],
)
def test_benchmark_ignore_rules_are_optional(tmp_path, changes, train_reason, test_reason):
    paths = [
        write_omni3d_file(tmp_path, [make_annotation(**changes)], f"A_{split}.json")
        for split in ("train", "test")
    ]
    for rules, expected in (True, [train_reason, test_reason]), (False, ["", ""]):
        source = omni3d_source(paths, ignore_rules=rules)
        assert [source.load(key).objects[0].ignored for [key] in source.splits.values()] == expected


def test_values_saved_as_strings_are_parsed(tmp_path):
    entry = make_annotation(behind_camera="false", valid3D="TRUE", image_id="7", category_id="3")
    source = omni3d_source(
        [write_omni3d_file(tmp_path, [entry, entry | {"segmentation_pts": "0"}])]
    )
    photo = source.load(source.splits["train"][0])
    assert [item.ignored for item in photo.objects] == ["", "no visible pixel"]
    assert (photo.image_id, source.category_ids) == (7, [3])


def test_exported_ground_truth_matches_the_source_annotations(real_data, tmp_path, relnet):
    path = real_data / "real_rooms" / "RealRooms_test.json"
    argv = "--out", tmp_path / "data", "--max-side", 320, "--classes", "sofa", "desk"
    assert relnet("prepare", "omni3d", path, *argv)[0] == 0
    split = dataset.open_split(tmp_path / "data", "test")
    labels = ground_truth.read_labels(split)
    photos, boxes, classes, _, poses, *_ = labels.ground_truth
    detections = Detections(photos, boxes, np.ones(len(photos)), classes)

    omni3d_results.write_results(tmp_path, detections, poses, split, labels)

    document = json.loads(path.read_text())
    annotations = [
        entry for entry in document["annotations"] if entry["category_name"] in ("sofa", "desk")
    ]
    annotations = [entry for entry in annotations if entry["bbox2D_tight"][0] >= 0]
    results = json.loads((tmp_path / "omni_instances_results.json").read_text())
    for annotation in annotations:
        result = min(
            results,
            key=lambda entry: np.abs(
                np.subtract(entry["center_cam"], annotation["center_cam"])
            ).sum(),
        )
        x, y, width, height = result["bbox"]
        assert (result["image_id"], result["category_id"]) == (
            annotation["image_id"],
            annotation["category_id"],
        )
        np.testing.assert_allclose(
            [x, y, x + width, y + height], annotation["bbox2D_tight"], atol=0.02
        )
        np.testing.assert_allclose(result["bbox3D"], annotation["bbox3D_cam"], atol=1e-3)
        np.testing.assert_allclose(result["pose"], annotation["R_cam"], atol=1e-5)
    first = json.loads((tmp_path / "predictions.json").read_text())[0]
    np.testing.assert_allclose(first["K"], document["images"][0]["K"], rtol=1e-6)
    assert (first["width"], first["height"], first["instances"][0]["category_id"]) == (640, 480, 1)

    coco_results.write_detections(tmp_path / "boxes.json", detections, split, labels.photo_sizes)
    reloaded = coco_results.read_detections(tmp_path / "boxes.json", split, labels.photo_sizes)
    np.testing.assert_allclose(reloaded.boxes_xyxy, boxes, atol=0.02)


def test_evaluate_exports_one_result_per_object(trained_run, data, tmp_path, relnet, run_failing):
    argv = "evaluate", trained_run, "--data", data, "--omni3d", tmp_path / "results"
    assert relnet(*argv)[0] == 0
    photos = json.loads((tmp_path / "results" / "predictions.json").read_text())
    assert [len(photo["instances"]) for photo in photos] == [0, 1, 3, 50, 2, 2, 4]
    assert "choose a new or empty directory" in run_failing(*argv)
