"""The cases of every command but `prepare`. Those that train use a small network."""

import json
import math
from pathlib import Path

from benchmarks.suite import data_sets, flops, photos, prepare
from benchmarks.suite.cases import make_amounts
from benchmarks.suite.jobs import (
    IMAGE_IMPORTS,
    INFERENCE_IMPORTS,
    TRAINING_IMPORTS,
    Job,
    ensure_output,
    make_command_case,
)
from relnet_jax import configuration

_SMALL_NETWORK = {
    "steps": "13",
    "batch_size": "4",
    "data.image_size": "64,96",
    "model.backbone.weights": "",
    "model.backbone.widths": "8,8,16,16",
    "model.backbone.blocks": "1",
    "model.backbone.coarse_size": "32,32",
    "model.width": "24",
    "model.shape.patch_side": "16",
    "model.shape.widths": "8,",
}
_DETECTOR = {"model.poses": "false", "model.detector.channels": "16"}
_STEPS, _BATCH_SIZE = int(_SMALL_NETWORK["steps"]), int(_SMALL_NETWORK["batch_size"])
_TRUNK_FLOPS = flops.count_trunk_flops(configuration.load_config("tiny", _SMALL_NETWORK))
_STEP_FLOPS = 3 * _BATCH_SIZE * _TRUNK_FLOPS  # Forward, and backward to weights and to inputs.
_TRAINING_ROOMS = prepare.ROOMS["usual"]


def _format_overrides(overrides: dict[str, object]) -> list[str]:
    return [f"--config.{key}={value}" for key, value in (_SMALL_NETWORK | overrides).items()]


def _prepare_rooms(scratch_directory: Path) -> Path:
    job = prepare.make_rooms_job(scratch_directory, _TRAINING_ROOMS)
    return ensure_output(job, scratch_directory)


def _prepare_table(scratch_directory: Path, photo_count: int) -> Path:
    job = prepare.make_source_job("table", scratch_directory, photo_count)
    return ensure_output(job, scratch_directory)


def _make_train_job(
    scratch_directory: Path, steps: int, name: str = "run", overrides: dict | None = None
) -> Job:
    data, run_directory = _prepare_rooms(scratch_directory), scratch_directory / f"{name}-{steps}"

    def has_logged_every_step(_: str) -> bool:
        lines = (run_directory / "metrics.jsonl").read_text().splitlines()
        return sum(math.isfinite(json.loads(line)["loss"]) for line in lines) >= steps

    flags = _format_overrides({"steps": steps} | (overrides or {}))
    return Job(
        ("train", "--config", "tiny", "--data", data, "--workdir", run_directory, *flags),
        run_directory,
        has_logged_every_step,
        TRAINING_IMPORTS,
        decoded_photo_count=_TRAINING_ROOMS,
        photo_size=prepare.ROOM_SIZE,
        flops=steps * _STEP_FLOPS,
    )


def _train_run(scratch_directory: Path, steps: int = _STEPS) -> Path:
    return ensure_output(_make_train_job(scratch_directory, steps), scratch_directory)


def _make_evaluate_job(scratch_directory: Path, photo_count: int) -> Job:
    run_directory = _train_run(scratch_directory)
    data = _prepare_table(scratch_directory, photo_count)
    return Job(
        ("evaluate", run_directory, "--data", data, "--split", "train", "--json"),
        None,
        lambda output: json.loads(output)["objects"] == photo_count * data_sets.OBJECTS_PER_PHOTO,
        INFERENCE_IMPORTS,
        decoded_photo_count=photo_count,
        photo_size=data_sets.PHOTO_SIZE,
        flops=photo_count * _TRUNK_FLOPS,
    )


def _make_detect_job(scratch_directory: Path, photo_count: int) -> Job:
    train_job = _make_train_job(scratch_directory, _STEPS, "detector", _DETECTOR)
    run_directory = ensure_output(train_job, scratch_directory)
    data = _prepare_table(scratch_directory, photo_count)
    output_path = scratch_directory / "detections"

    def covers_every_photo(_: str) -> bool:
        results = json.loads(output_path.read_text())
        return len({result["image_id"] for result in results}) == photo_count

    return Job(
        ("detect", run_directory, "--data", data, "--split", "train", "--out", output_path),
        output_path,
        covers_every_photo,
        INFERENCE_IMPORTS,
        decoded_photo_count=photo_count,
        photo_size=data_sets.PHOTO_SIZE,
        flops=photo_count * _TRUNK_FLOPS,
    )


def _make_show_job(scratch_directory: Path, photo_count: int) -> Job:
    data = _prepare_table(scratch_directory, prepare.TABLE_PHOTOS["usual"])
    output_path = scratch_directory / "previews"
    return Job(
        ("show", data, "--count", photo_count, "--out", output_path),
        output_path,
        lambda _: len(list(output_path.glob("*.png"))) == photo_count,
        IMAGE_IMPORTS,
        photo_count,
        data_sets.PHOTO_SIZE,
    )


def _make_predict_job(scratch_directory: Path, photo_count: int) -> Job:
    paths = [
        photos.write_room(scratch_directory / f"photos/{index}.jpg", index)
        for index in range(photo_count)
    ]
    output_path = scratch_directory / "scenes"

    def has_detections(_: str) -> bool:
        scenes = [json.loads(path.read_text()) for path in output_path.glob("*.json")]
        return len(list(output_path.iterdir())) == 4 * photo_count and any(
            scene["objects"] for scene in scenes
        )

    flop_count = photo_count * flops.count_pretrained_flops(with_detector=True)
    return Job(
        ("predict", *paths, "--out", output_path),
        output_path,
        has_detections,
        INFERENCE_IMPORTS,
        photo_count,
        flops=flop_count,
    )


def _make_export_job(scratch_directory: Path, steps: int) -> Job:
    output_path = scratch_directory / "model.safetensors"
    argv = "export", _train_run(scratch_directory, steps), "--out", output_path
    return Job(argv, output_path, lambda _: output_path.stat().st_size, "safetensors.numpy")


def _make_demo_job(scratch_directory: Path, steps: int) -> Job:
    output_path, flags = scratch_directory / "demo", _format_overrides({"steps": steps})
    return Job(
        ("demo", "--out", output_path, "--scenes", _TRAINING_ROOMS, *flags),
        output_path,
        lambda _: json.loads((output_path / "metrics.json").read_text())["objects"],
        f"{TRAINING_IMPORTS}, mitsuba",
        flops=steps * _STEP_FLOPS,
    )


def _make_reproduce_job(scratch_directory: Path, steps: int) -> Job:
    data, output_path = _prepare_rooms(scratch_directory), scratch_directory / "tables"

    def has_every_cell(_: str) -> bool:
        rows = json.loads((output_path / "table3.json").read_text()).values()
        return len(rows) == 4 and all(math.isfinite(row["translation_mean"][0]) for row in rows)

    flags = _format_overrides({"steps": steps})
    return Job(
        ("reproduce", "table3", "--out", output_path, "--data", data, "--seeds", 1, *flags),
        output_path,
        has_every_cell,
        TRAINING_IMPORTS,
        decoded_photo_count=_TRAINING_ROOMS,
        photo_size=prepare.ROOM_SIZE,
        # The trunks are frozen, so features are extracted once per photo.
        flops=_TRAINING_ROOMS * _TRUNK_FLOPS,
    )


_MANY_STEPS, _FEW_STEPS = make_amounts(_STEPS, 53), make_amounts(_STEPS, 23)

CASES = [
    make_command_case("predict", "photos", make_amounts(1, 3), _make_predict_job),
    make_command_case("show", "photos", make_amounts(1, 7), _make_show_job),
    make_command_case("train", "steps", _MANY_STEPS, _make_train_job),
    make_command_case("export", "steps trained", _MANY_STEPS, _make_export_job),
    make_command_case("evaluate", "photos", prepare.TABLE_PHOTOS, _make_evaluate_job),
    make_command_case("detect", "photos", prepare.TABLE_PHOTOS, _make_detect_job),
    make_command_case("demo", "steps", _FEW_STEPS, _make_demo_job),
    make_command_case("reproduce", "steps a run", _FEW_STEPS, _make_reproduce_job),
]
