import json
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import relnet_jax
from data_pipelines.sources.rooms import rooms_source
from relnet_jax.errors import InputError
from relnet_jax.evaluation.visualization import make_ground_truth_scene
from relnet_jax.geometry.transforms.boxes import compute_box_iou
from relnet_jax.inputs import read_photo
from relnet_jax.layers import pretrained
from relnet_jax.models import coco_detector
from relnet_jax.serialization import model_file
from relnet_jax.serialization.loading import load_trained_model
from relnet_jax.structures import Poses
from tests import factories


def test_a_photo_model_trains_exports_and_predicts(relnet, run_failing, data, tmp_path):
    settings = factories.format_overrides(factories.SMALL_PHOTO)
    run, file = tmp_path / "run", tmp_path / "mine.safetensors"
    argv = "--config", "photo", "--data", data, "--workdir", run, "--config.data.crops=1"
    assert relnet("train", *argv, *settings)[0] == 0
    assert not any(line["skipped"] for line in factories.read_logged_metrics(run))
    assert relnet("export", run, "--out", file)[0] == 0
    assert "exists" in run_failing("export", run, "--out", file)

    photo = factories.make_photo(0, 3)
    (tmp_path / "photo.png").write_bytes(photo.image)
    arguments = tmp_path / "photo.png", [item.box_xyxy for item in photo.objects]
    from_run, from_file = (relnet_jax.load(source).predict(*arguments) for source in (run, file))
    np.testing.assert_array_equal(from_file.centers, from_run.centers)
    assert from_file.center_stds.shape == (3, 3) and (from_file.center_stds > 0).all()


def test_coco_results_provide_boxes_for_a_directory_of_photos(
    relnet, run_failing, trained_run, tmp_path
):
    for name in "a.png", "b.png":
        (tmp_path / name).write_bytes(factories.make_photo(0, 1).image)
    results, names, out = tmp_path / "results.json", tmp_path / "names.json", tmp_path / "out"
    result = {"image_id": 0, "category_id": 0, "bbox": [10, 20, 30, 15]}
    results.write_text(json.dumps([result | {"score": score} for score in (0.25, 0.1, 0.75)]))
    images = [{"id": 0, "file_name": "a.png"}, {"id": 1, "file_name": "b.png"}]
    names.write_text(json.dumps({"images": images, "categories": [{"id": 0, "name": "stool"}]}))
    argv = "predict", tmp_path, "--model", trained_run, "--out", out, "--coco-names", names

    assert "requires --boxes" in run_failing(*argv)
    assert "(0, 1]" in run_failing(*argv, "--boxes", results, "--least-score", 20)
    assert relnet(*argv, "--boxes", results, "--least-score", 0.2)[0] == 0

    a, b = (json.loads((out / f"{stem}.json").read_text())["objects"] for stem in "ab")
    assert [(item["label"], item["score"]) for item in a] == [("stool", 0.25), ("stool", 0.75)]
    assert a[0]["box"] == [10, 20, 40, 35] and b == []


def test_foreign_and_newer_model_files_are_rejected(tmp_path):
    path = tmp_path / "other.safetensors"
    safetensors.numpy.save_file({"x": np.zeros(1)}, path)
    with pytest.raises(InputError, match=r"other\.safetensors: not a model"):
        relnet_jax.load(path)
    safetensors.numpy.save_file({"x": np.zeros(1)}, path, {"run": '{"format_version": 9}'})
    with pytest.raises(InputError, match="version 9 needs a newer"):
        relnet_jax.load(path)


def test_model_file_embeds_a_backbone_that_differs_from_the_published_one(
    read_published_weights, tmp_path
):
    read_published_weights("facebook/dinov2-small")
    run, variables = load_trained_model("shipped")
    model_file.write_model(tmp_path / "same.safetensors", run, variables)
    variables["params"]["backbone"]["dinov2"]["class_token"] += 1
    model_file.write_model(tmp_path / "changed.safetensors", run, variables)

    assert (tmp_path / "same.safetensors").stat().st_size < 20e6
    restored = load_trained_model(tmp_path / "changed.safetensors")[1]
    jax.tree.map(np.testing.assert_array_equal, restored, variables)


def test_download_error_names_the_local_weights_path(monkeypatch, tmp_path):
    def raise_connection_error(*_):
        raise ConnectionError

    monkeypatch.setenv("RELNET_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    with pytest.raises(
        InputError, match=r"our/model/resolve/main/model\.safetensors"
    ) as error_info:
        pretrained.read_weights("our/model")

    weights_path = Path(str(error_info.value).partition("save it as ")[2])
    weights_path.parent.mkdir(parents=True)
    safetensors.numpy.save_file({"x": np.ones(1)}, weights_path)
    assert pretrained.read_weights("our/model") == {"x": 1}


def test_detection_inside_a_higher_scoring_cuboid_of_its_class_is_dropped():
    # The first is two metres long, and rotated so that its length lies along the camera's z.
    rotations = np.tile([[0, 0, 1], [0, 1, 0], [-1, 0, 0]], (4, 1, 1))
    centers = np.array([[0, 0, 3], [0, 0, 3.9], [0, 0, 3], [0.9, 0, 3]])
    names = [("sofa",), ("sofa",), ("chair",), ("sofa",)]
    detections = coco_detector.CocoDetections(np.zeros((4, 4)), np.ones(4), names)
    poses = Poses(centers, np.tile([2, 1, 1], (4, 1)), rotations)
    assert coco_detector.select_distinct_objects(detections, poses) == [0, 2, 3]


@pytest.fixture(scope="module")
def shipped_model(read_published_weights):
    read_published_weights("facebook/dinov2-small"), read_published_weights(coco_detector.WEIGHTS)
    return relnet_jax.load()


def test_shipped_model_localizes_held_out_rooms_at_any_resolution(shipped_model):
    source, errors = rooms_source(40, image_size=(360, 480)), []
    for key in source.splits["test"]:
        room = make_ground_truth_scene(source.load(key))
        scene = shipped_model.predict(room.photo, room.boxes, K=room.K)
        errors += list(np.linalg.norm(scene.centers - room.centers, axis=1))
    assert np.median(errors) < 0.35

    larger = Image.fromarray(room.photo).resize((1920, 1440), Image.Resampling.BICUBIC)
    larger_scene = shipped_model.predict(larger, room.boxes * 4, K=room.K * [[4], [4], [1]])
    np.testing.assert_allclose(larger_scene.centers, scene.centers, atol=0.1)


def test_downscaled_photo_keeps_the_original_pixel_coordinates(shipped_model):
    source = rooms_source(40, image_size=(360, 480))
    room = make_ground_truth_scene(source.load(source.splits["test"][0]))
    larger = Image.fromarray(room.photo).resize((1920, 1440), Image.Resampling.BICUBIC)
    reduced, K = read_photo(larger, 360 * 480), room.K * [[4], [4], [1]]

    expected, actual = (
        shipped_model.predict(photo, room.boxes * 4, K=K) for photo in (larger, reduced)
    )

    assert actual.photo.shape == (360, 480, 3) and (actual.width, actual.height) == (1920, 1440)
    np.testing.assert_array_equal(actual.boxes, expected.boxes)
    np.testing.assert_allclose(actual.centers, expected.centers, atol=0.1)


def test_low_score_box_does_not_influence_others(shipped_model):
    photo = np.zeros((64, 96, 3), np.uint8)
    boxes = [[10, 20, 40, 35], [50, 10, 70, 50], [5, 40, 90, 60]]
    expected_centers = shipped_model.predict(photo, boxes[:2]).centers
    low_score_centers = shipped_model.predict(photo, boxes, scores=[1, 1, 0.2]).centers[:2]
    np.testing.assert_allclose(low_score_centers, expected_centers, atol=1e-4)
    assert not np.allclose(
        shipped_model.predict(photo, boxes).centers[:2], expected_centers, atol=1e-4
    )
    for scores in [1, 1], [1, 1, 90]:
        with pytest.raises(InputError, match=r"^scores: "):
            shipped_model.predict(photo, boxes, scores=scores)


def test_a_photo_without_furniture_gives_an_empty_scene(shipped_model):
    sky = np.linspace([90, 140, 230], [220, 230, 250], 360)[:, None].repeat(480, axis=1)
    assert shipped_model.predict(np.uint8(sky)).labels == []
    with pytest.raises(InputError, match="give the boxes too"):
        shipped_model.predict(np.uint8(sky), labels=["chair"])


def test_furniture_is_detected_in_a_real_photo(shipped_model, real_data):
    directory = real_data / "samples/photos/2"
    annotations = json.loads((directory / "detections.json").read_text())
    chairs = np.array([item["bbox"] for item in annotations if item["class"] == "chair"], float)

    scene = shipped_model.predict(directory / "img.jpg", K=np.loadtxt(directory / "cam_K.txt"))

    detected_boxes = scene.boxes[np.array(scene.labels) == "chair"]
    assert compute_box_iou(chairs[:, None], detected_boxes[None]).max(axis=1).min() > 0.5
    assert (np.diff(scene.scores) <= 0).all()


def test_black_bars_do_not_change_the_poses(shipped_model):
    photo = np.random.default_rng(0).integers(40, 220, (64, 96, 3), np.uint8)
    boxes, offset = np.array([[10, 20, 40, 35], [50, 10, 70, 50]]), np.array([16, 0, 16, 0])
    expected = shipped_model.predict(photo, boxes)
    actual = shipped_model.predict(np.pad(photo, [(0, 0), (16, 16), (0, 0)]), boxes + offset)
    np.testing.assert_allclose(actual.centers, expected.centers, atol=1e-5)
    np.testing.assert_array_equal(actual.boxes, boxes + offset)
    assert (actual.width, actual.K[0, 2]) == (128, 64)
