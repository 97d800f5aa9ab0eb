import json
from pathlib import Path

import pytest

from relnet_jax.errors import InputError
from relnet_jax.inference.jobs import BatchOptions, JobReader
from relnet_jax.inference.output_paths import assign_output_files

PHOTO = Path(__file__).parents[1] / "cases/cameras/landscape.jpg"
K = [[400, 0, 320], [0, 400, 240], [0, 0, 1]]


def read_job(tmp_path, **options):
    photos = {PHOTO: Path()}
    outputs = assign_output_files(photos, tmp_path / "out", (".json",))
    return JobReader(photos, BatchOptions(**options)).read_job(PHOTO, outputs[PHOTO])


def test_a_scenes_camera_applies_unless_an_option_sets_one(tmp_path):
    scene_path, intrinsics_path = tmp_path / "scene.json", tmp_path / "K.txt"
    scene = {"format_version": 1, "width": 640, "height": 480, "K": K, "objects": []}
    scene_path.write_text(json.dumps(scene | {"intrinsics_source": "exif"}))
    intrinsics_path.write_text("500 0 320 0 500 240 0 0 1")

    job = read_job(tmp_path, boxes=scene_path)
    assert (job.K.tolist(), job.K_size, job.intrinsics_source) == (K, (640, 480), "exif")
    assert read_job(tmp_path, boxes=scene_path, focal_px=500).K is None
    job = read_job(tmp_path, boxes=scene_path, intrinsics=intrinsics_path)
    assert (job.K[0, 0], job.K_size, job.intrinsics_source) == (500, None, None)


def test_the_size_option_overrides_the_files_and_changes_the_settings_hash(tmp_path):
    path = tmp_path / "K.json"
    path.write_text(json.dumps({"K": K, "width": 640, "height": 480}))
    first, second = (read_job(tmp_path, intrinsics=path, K_size=size) for size in (None, (80, 60)))
    assert (first.K_size, second.K_size) == ((640, 480), (80, 60))
    assert first.source != second.source
    with pytest.raises(InputError, match="K_size"):
        read_job(tmp_path, K_size=(640, 480))
