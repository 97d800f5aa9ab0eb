"""Commands replace their own earlier outputs, and no other file."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from etils import epath
from PIL import Image

from data_pipelines import coco_results, dataset, ground_truth
from relnet_jax import files, output_ownership
from relnet_jax.scene import EXPORT_SUFFIXES, read_scene
from relnet_jax.structures import Detections

STORED = Path(__file__).parents[1] / "stored/version_1"
FOREIGN_FILE_ERROR = "exists, and this command did not write it"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_show_replaces_only_its_own_images(relnet, run_failing):
    argv = "show", STORED / "prepared", "--out", "previews", "--count=1", "--split=train"
    assert relnet(*argv)[0] == 0
    (path,) = Path("previews").iterdir()
    assert "set --overwrite" in run_failing(*argv)
    assert relnet(*argv, "--overwrite")[0] == 0
    with Image.open(path) as image:  # The same pixels, without the PNG's text chunk.
        path.write_bytes(files.encode_png(np.asarray(image)))
    assert relnet(*argv, "--overwrite")[0] == 0
    Image.new("RGB", (4, 3)).save(path)
    content = path.read_bytes()
    assert FOREIGN_FILE_ERROR in run_failing(*argv, "--overwrite") and path.read_bytes() == content


def test_export_replaces_only_a_model_file(relnet, run_failing):
    argv = "export", STORED / "camera.safetensors", "--out", "a.safetensors", "--overwrite"
    safetensors.numpy.save_file({"run": np.ones(2)}, "a.safetensors", {"format": "pt"})
    assert FOREIGN_FILE_ERROR in run_failing(*argv)
    Path("a.safetensors").write_bytes((STORED / "camera.safetensors").read_bytes())
    assert [relnet(*argv)[0] for _ in range(2)] == [0, 0]


def test_detect_replaces_only_its_own_results(run_failing):
    argv = "detect", "missing_run", "--data", STORED / "prepared", "--out", "a.json", "--overwrite"
    Path("a.json").write_text('[{"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4]}]')
    assert FOREIGN_FILE_ERROR in run_failing(*argv)
    split = dataset.open_split(STORED / "prepared", "train")
    detections = Detections(
        np.zeros(1, int), np.array([[1.0, 2, 3, 4]]), np.ones(1), np.zeros(1, int)
    )
    coco_results.write_detections(
        "a.json", detections, split, ground_truth.read_labels(split).photo_sizes
    )
    assert "missing_run" in run_failing(*argv, "--split=train")


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        (["reproduce", "table1"], "table1.md"),
        (["reproduce", "all"], "table2.tex"),
        (["reproduce", "shapes"], "shapes_sheet.jpg"),
        (["demo"], "scene.png"),
        (["demo"], "metrics.json"),
    ],
)
def test_user_files_are_protected_beside_a_data_subdirectory(run_failing, argv, name):
    Path("project/data").mkdir(parents=True)
    Path("project", name).write_text("user content")
    assert f"{name}: {FOREIGN_FILE_ERROR}" in run_failing(*argv, "--out", "project")
    assert sorted(path.name for path in Path("project").rglob("*")) == sorted(["data", name])


def test_demo_recognises_its_earlier_outputs():
    scene = read_scene(STORED / "prediction.json")
    for name in "truth.png", *(f"scene{suffix}" for suffix in EXPORT_SUFFIXES):
        scene.export(name)
    files.write_json("metrics.json", files.read_json(STORED / "scores.json"))
    output_ownership.require_demo_replaceable(Path())
    Path("scene.json").write_text("{}")
    with pytest.raises(ValueError, match=f"scene.json: {FOREIGN_FILE_ERROR}"):
        output_ownership.require_demo_replaceable(Path())


def test_table_files_are_recognised_by_title():
    Path("table1.md").write_text("# Title\n\nCaption")
    files.write_json("table1.json", {})
    output_ownership.require_table_replaceable(epath.Path("."), "table1", "Title")
    with pytest.raises(ValueError, match=FOREIGN_FILE_ERROR):
        output_ownership.require_table_replaceable(epath.Path("."), "table1", "Other")
