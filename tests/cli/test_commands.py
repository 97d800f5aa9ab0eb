import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image
from tensorboardX.proto import event_pb2

import relnet_jax
from data_pipelines import dataset
from data_pipelines.tensorflow_setup import tf
from relnet_jax.serialization import checkpoints
from relnet_jax.serialization.loading import load_trained_model
from tests import factories


def save_photo(directory, objects, stem="room"):
    photo = factories.make_photo(103, objects)
    directory.mkdir(exist_ok=True)
    (directory / f"{stem}.png").write_bytes(photo.image)
    (directory / f"{stem}.json").write_text(
        json.dumps([{"box": item.box_xyxy.tolist()} for item in photo.objects])
    )
    return directory / f"{stem}.png", directory / f"{stem}.json"


def test_training_logs_each_step_of_each_stage(trained_run):
    entries = factories.read_logged_metrics(trained_run)
    assert [entry["step"] for entry in entries] == list(range(1, 13))
    assert [entry["stage"][0] for entry in entries] == list("aaasssssjjjj")
    terms = ("translation", "scale", "rotation", "class", "shape_code", "direction")
    for entry in entries[3:]:
        separate = sum(entry[key] for key in entry if key in terms or key.startswith("relative_"))
        combined = sum(entry[key] for key in entry if key.startswith("combined_"))
        assert entry["loss"] == pytest.approx(separate + combined * (entry["stage"] == "joint"))


def test_evaluation_of_a_moved_run_matches_predict_on_every_object(
    trained_run, data, relnet, tmp_path
):
    shutil.copytree(trained_run, tmp_path / "moved")
    checkpoints.save_checkpoint(
        tmp_path / "moved",
        13,
        {"variables": factories.normalize_kernels(load_trained_model(trained_run)[1])},
    )
    model = relnet_jax.load(tmp_path / "moved")

    status, output, _ = relnet("evaluate", tmp_path / "moved", "--data", data, "--json")

    metrics = json.loads(output)
    assert (status, metrics["objects"], metrics["two_or_more"]["objects"]) == (0, 62, 61)
    assert {name: entry["objects"] for name, entry in metrics["per_class"].items()} == {
        "chair": 32,
        "table": 30,
    }
    assert set(metrics["unary"]) == {"translation", "rotation", "scale", "iou3d"}
    errors = []
    for seed, count in enumerate([1, 3, 50, 2, 2, 4], start=101):
        photo = factories.make_photo(seed, count)
        (tmp_path / "photo.png").write_bytes(photo.image)
        scene = model.predict(
            tmp_path / "photo.png", [item.box_xyxy for item in photo.objects], K=photo.intrinsics
        )
        errors += list(
            np.linalg.norm(scene.centers - [item.center_camera for item in photo.objects], axis=1)
        )
    # Pillow and TensorFlow round a resized pixel differently.
    assert metrics["combined"]["translation"]["mean"] == pytest.approx(np.mean(errors), abs=2e-3)
    median_differences = [
        abs(metrics[name]["translation"]["median"] - np.median(errors))
        for name in ("combined", "unary")
    ]
    assert median_differences[0] < median_differences[1]


@pytest.mark.parametrize("objects", [0, 1, 50])
def test_predict_writes_every_format(trained_run, relnet, tmp_path, objects):
    photo, boxes = save_photo(tmp_path, objects)
    out = tmp_path / "out"

    status, _, _ = relnet(
        "predict", photo, "--model", trained_run, "--boxes", boxes, "--out", out, "--focal", 80
    )

    scene = json.loads((out / "room.json").read_text())
    assert (status, scene["width"], scene["K"][0][0], len(scene["objects"])) == (0, 96, 80, objects)
    assert all(item["label"] in ("chair", "table") for item in scene["objects"])
    assert len(trimesh.load_scene(out / "room.glb").geometry) == objects
    assert Image.open(out / "room.png").width > 1000


def test_invalid_photo_does_not_abort_the_others(trained_run, relnet, tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "out"
    photo, _ = save_photo(photos, 2)
    Image.open(photo).save(photos / "room.jpg")
    save_photo(photos, 1, "broken")[0].write_bytes(b"")
    options = "--model", trained_run, "--boxes", photos

    status, _, messages = relnet("predict", photos, *options, "--out", out)

    assert status == 1 and "broken.png: the file is empty" in messages
    assert sorted(path.name for path in out.glob("*.json")) == ["room-2.json", "room.json"]


@pytest.mark.parametrize("box", ["[30, 5, 10, 20]", "[0, 0, NaN, 20]"])
def test_invalid_box_writes_no_output(trained_run, run_failing, tmp_path, box):
    photo, boxes = save_photo(tmp_path, 1)
    boxes.write_text(f'[{{"box": {box}}}]')
    line = run_failing(
        "predict", photo, "--model", trained_run, "--boxes", boxes, "--out", tmp_path / "out"
    )
    assert "room.json: box 1" in line and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--config.stepz=3"], "did you mean --config.steps?"),
        (["--config.learning_rate=1"], "did you mean --config.optimizer.learning_rate?"),
        (["--config.steps=many"], "expected an integer"),
        (["--config.steps=0"], "must be above zero"),
        (["--config.data.image_size=50,50"], "multiples of 16"),
        (["--config.data.repeats=1,2"], "one number per data set"),
        (["--config.optimizer.accumulate=3"], "must be a multiple of"),
        (["--config", "tniy"], "neither a file nor a config name"),
        (["--data", "nowhere"], "nowhere: not a prepared data set (no such directory)"),
        (["--init-from", "nowhere"], "nowhere: not a run directory"),
        (["--hosts", "2"], "together"),
        (["--stepz"], "unrecognized"),
    ],
)
def test_invalid_training_settings_create_no_run(data, run_failing, tmp_path, options, message):
    run = tmp_path / "run"
    assert message in run_failing(
        "train", "--config", factories.MICRO_CONFIG, "--data", data, "--workdir", run, *options
    )
    assert not run.exists()


def test_invalid_runs_and_splits_are_reported(trained_run, data, run_failing, tmp_path):
    assert "it has no run.json" in run_failing("evaluate", tmp_path, "--data", data)
    assert "no split 'val'; it has train, test" in run_failing(
        "evaluate", trained_run, "--data", data, "--split", "val"
    )
    shutil.copy(trained_run / "run.json", tmp_path)
    assert "has no checkpoint" in run_failing("evaluate", tmp_path, "--data", data)
    (tmp_path / "run.json").write_text('{"format_version": 1}')
    assert "run.json: damaged" in run_failing("evaluate", tmp_path, "--data", data)


def test_generated_rooms_can_be_prepared_and_shown(relnet, tmp_path):
    data = tmp_path / "data"
    options = "--scenes", 4, "--image-size", "96x128", "--out", data
    assert relnet("prepare", "rooms", *options)[0] == 0
    assert relnet("show", data, "--out", tmp_path / "previews")[0] == 0
    assert dataset.open_split(data, "train").has_shapes
    assert len(list((tmp_path / "previews").iterdir())) == 4


@pytest.mark.parametrize(
    ("modules", "forbidden_module"),
    [
        ("relnet_jax.cli.main", "jax"),
        ("relnet_jax.combiner, relnet_jax.geometry", "flax"),
        ("relnet_jax.cli.predict, relnet_jax.training.loop", "tensorflow"),
    ],
)
def test_imports_exclude_heavy_dependencies(modules, forbidden_module):
    code = f"import sys, {modules}; sys.exit({forbidden_module!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_tensorboard_events_contain_every_loss(trained_run):
    records = tf.data.TFRecordDataset(str(next(trained_run.glob("*tfevents*"))))
    events = [event_pb2.Event.FromString(record) for record in records.as_numpy_iterator()]
    logged_losses = [
        (event.step, value.simple_value)
        for event in events
        for value in event.summary.value
        if value.tag.endswith("/loss")
    ]
    assert logged_losses == [
        (entry["step"], pytest.approx(entry["loss"]))
        for entry in factories.read_logged_metrics(trained_run)
    ]
