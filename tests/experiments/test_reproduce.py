import json

import numpy as np
import pytest

from data_pipelines import coco_results, dataset, ground_truth
from relnet_jax.errors import InputError
from relnet_jax.experiments.reproduction import reproduce_tables
from tests import factories


def make_ground_truth_results(data, name="test"):
    labels = ground_truth.read_labels(dataset.open_split(data, name)).ground_truth
    return [
        {
            "image_id": photo,
            "category_id": class_index,
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "score": 0.9,
        }
        for photo, (x0, y0, x1, y1), class_index in zip(
            *(column.tolist() for column in labels[:3]), strict=True
        )
    ]


@pytest.mark.slow
def test_table_is_written_and_resumed_with_shared_runs(relnet, run_failing, data, tmp_path):
    out = tmp_path / "out"
    argv = [
        "--out",
        out,
        "--data",
        data,
        "--seeds",
        2,
        *factories.format_overrides(factories.SMALL_PAPER),
    ]
    exit_code, stdout, _ = relnet("reproduce", "table3", *argv)
    assert exit_code == 0 and "| combine_both |" in stdout
    table = json.loads((out / "table3.json").read_text())
    assert list(table) == ["multitask", "combine_test", "combine_train", "combine_both"]
    assert len({value for row in table.values() for value in row["translation_mean"]}) == 8
    runs = ["detector", "multitask-0", "multitask-1", "relnet-0", "relnet-1", "shapes"]
    assert sorted(path.name for path in (out / "runs").iterdir()) == runs
    stages = {line["stage"] for line in factories.read_logged_metrics(out / "runs/relnet-1")}
    assert stages == {"separate", "joint", "proposals"}

    scores = json.loads(relnet("evaluate", out / "runs/relnet-1", "--data", data, "--json")[1])
    for row, estimate in ("combine_train", "unary"), ("combine_both", "combined"):
        for prefix, metrics in ("", scores["two_or_more"]), ("all_", scores):
            expected = metrics[estimate]["translation"]["median"]
            assert table[row][f"{prefix}translation_median"][1] == pytest.approx(expected)

    exit_code, resumed_stdout, stderr = relnet("reproduce", "table3", *argv)
    assert (exit_code, resumed_stdout) == (0, stdout) and "Training" not in stderr
    exit_code, _, stderr = relnet("reproduce", "table3", *argv, "--config.model.lam=2")
    assert exit_code == 1 and "other settings" in stderr

    detect_argv = (
        "detect",
        out / "runs/detector",
        "--data",
        data,
        "--out",
        tmp_path / "detections.json",
    )
    assert relnet(*detect_argv)[0] == 0
    detections = json.loads((tmp_path / "detections.json").read_text())
    assert {result["image_id"] for result in detections} == set(range(7))
    assert all(0 <= x <= x + w <= 96.01 for x, _, w, _ in (result["bbox"] for result in detections))
    assert "exists" in run_failing(*detect_argv)
    assert "no poses" in run_failing("evaluate", out / "runs/detector", "--data", data)
    assert "no detector" in run_failing(
        "detect", out / "runs/relnet-0", *detect_argv[2:], "--overwrite"
    )


def test_reproduce_rejects_missing_real_data_and_nonempty_directory(run_failing, tmp_path):
    assert "--real-data" in run_failing("reproduce", "table4", "--out", tmp_path / "out")
    (tmp_path / "table1.md").write_text("user notes")
    assert "already holds" in run_failing("reproduce", "table1", "--out", tmp_path)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("table4", {}, "require `real_data`"),
        ("table", {}, "table must be .* got 'table'"),
        ("table1", {"budget": "huge"}, "budget must be one of laptop, paper, got 'huge'"),
        ("shapes", {"data": "rooms", "scene_count": 3}, "`scene_count` applies"),
    ],
)
def test_reproduce_tables_names_the_invalid_parameter(tmp_path, table, options, message):
    with pytest.raises(InputError, match=message):
        reproduce_tables(table, tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_ground_truth_boxes_as_detections_are_all_matched(relnet, data, trained_run, tmp_path):
    # The other photos' boxes overlap, and would suppress each other.
    results = [result for result in make_ground_truth_results(data) if result["image_id"] == 1]
    (tmp_path / "boxes.json").write_text(json.dumps(results))
    argv = "evaluate", trained_run, "--data", data, "--detections", tmp_path / "boxes.json"
    scores = json.loads(relnet(*argv, "--json")[1])
    assert scores["average_precision"]["box2d"] == pytest.approx(100 / 62)
    assert scores["thresholds"]["voxel_iou"] == 0.25

    (tmp_path / "boxes.json").write_text("[]")
    assert "box2d              0.0" in relnet(*argv)[1]


@pytest.mark.slow
def test_the_last_stages_train_on_proposals_and_then_the_decoder(relnet, data, tmp_path):
    (tmp_path / "boxes.json").write_text(json.dumps(make_ground_truth_results(data, "train")))
    argv = ["--config", factories.MICRO_CONFIG, "--data", data, "--workdir", tmp_path / "run"]
    stage_fractions = "--config.schedule.proposals=0.25", "--config.schedule.decoder=0.25"
    assert relnet("train", *argv, "--proposals", tmp_path / "boxes.json", *stage_fractions)[0] == 0
    last_entries = factories.read_logged_metrics(tmp_path / "run")[-4:]
    assert [line["stage"] for line in last_entries] == ["proposals"] * 2 + ["decoder"] * 2
    assert ["voxels" in line for line in last_entries] == [False, False, True, True]


def write_and_read_results(data, path, results, encoding="utf-8"):
    path.write_text(json.dumps(results), encoding)
    return coco_results.read_detections(
        path, dataset.open_split(data, "test"), np.tile([64, 96], (7, 1))
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_results_are_sorted_clipped_and_written_back(data, tmp_path, encoding):
    results = [
        {"image_id": 3.0, "bbox": [90, -5, 20, 20], "score": 1},
        {"image_id": "1", "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.25, "area": 12},
    ]
    detections = write_and_read_results(data, tmp_path / "in.json", results, encoding)
    split, sizes = dataset.open_split(data, "test"), np.tile([64, 96], (7, 1))
    coco_results.write_detections(tmp_path / "out.json", detections, split, sizes)
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.25},
        {"image_id": 3, "bbox": [90, 0, 6, 15], "score": 1},
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 7}, "image_id 7 is not in the test split"),
        ({"category_id": 62}, r"62 is none of 0 \(chair\), 1 \(table\)"),
        ({"bbox": [1, 2, -3, 4]}, "expected .x, y, width, height"),
        ({"bbox": [1, 2, float("nan"), 4]}, "expected .x, y, width, height"),
        ({"bbox": [0.1, 0.2, 0.3, 0.4]}, "expected pixels"),
        ({"score": 87}, "from 0 to 1"),
    ],
)
def test_invalid_results_raise_error_naming_the_file(data, tmp_path, change, message):
    result = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}
    with pytest.raises(InputError, match=f"bad.json: .*{message}"):
        write_and_read_results(data, tmp_path / "bad.json", [result | change])
