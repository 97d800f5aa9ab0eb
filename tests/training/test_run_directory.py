"""Training neither destroys files in its directory nor resumes from other initial weights."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from relnet_jax.errors import Interrupted
from relnet_jax.serialization import checkpoints, manifest, model_file
from relnet_jax.serialization.loading import load_trained_model
from relnet_jax.training import loop, resumption
from tests import factories

FOREIGN_DIRECTORY = Path(__file__).with_name("cases") / "foreign_workdir"
STORED = Path(__file__).parents[1] / "stored" / "version_1"


def make_command(data, directory, *options):
    return (
        "train",
        "--config",
        factories.MICRO_CONFIG,
        "--data",
        data,
        "--workdir",
        directory,
        *options,
    )


def raise_interrupted(*_):
    raise Interrupted("before the first step")


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_a_foreign_directory_is_refused_and_unchanged(data, run_failing, tmp_path):
    directory = shutil.copytree(FOREIGN_DIRECTORY, tmp_path / "foreign")
    initial_tree = read_tree(directory)
    assert str(directory / "run.json") in run_failing(*make_command(data, directory))
    assert read_tree(directory) == initial_tree


@pytest.mark.parametrize("option", ["--config.seed=1", "--config.steps=50"])
@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_run_with_deleted_checkpoints_refuses_another_config(
    data, trained_run, run_failing, tmp_path, is_legacy, option
):
    directory = shutil.copytree(STORED / "run" if is_legacy else trained_run, tmp_path / "run")
    shutil.rmtree(directory / "checkpoints")
    initial_tree = read_tree(directory)
    assert "checkpoints were deleted" in run_failing(*make_command(data, directory, option))
    assert read_tree(directory) == initial_tree


@pytest.mark.parametrize(
    ("step_count", "seconds", "subdirectory", "expected"),
    [
        (0, 1.0, "", False),
        (9, 1.0, "", False),
        (10, 1.0, "checkpoints/10.orbax-checkpoint-tmp", False),  # Killed in the first save.
        (10, 1.0, "", True),  # The autoencoder stage ends with a save at step 10.
        (11, 1.0, "checkpoints/11.orbax-checkpoint-tmp", True),
        (9, 20.0, "", True),  # A save is due after 60 seconds.
        (3, 1.0, "checkpoints", True),  # Saved on SIGTERM.
    ],
)
def test_saves_of_a_legacy_run_are_inferred(tmp_path, step_count, seconds, subdirectory, expected):
    entries = [
        entry | {"seconds": seconds}
        for entry in factories.read_logged_metrics(STORED / "run")[:step_count]
    ]
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, [*entries, [], {}])))
    (tmp_path / subdirectory).mkdir(parents=True, exist_ok=True)
    assert resumption._has_ever_saved(manifest.read_run(STORED / "run"), tmp_path) == expected


def test_a_retry_after_an_early_crash_may_change_the_config(data, relnet, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "load_phase_batches", raise_interrupted)
    relnet(*make_command(data, tmp_path))
    stderr = relnet(*make_command(data, tmp_path, "--config.seed=1"))[2]

    assert "stopped before its first checkpoint; starting again" in stderr
    assert manifest.read_run(tmp_path).config.seed == 1


def test_saving_and_pruning_keep_user_files(tmp_path):
    trees = {"variables": {"x": np.ones(1)}}
    directory = tmp_path / "checkpoints"
    for step in 2, 3:
        checkpoints.save_checkpoint(tmp_path, step, trees)
    shutil.copytree(directory / "3", directory / "4")
    shutil.copytree(directory / "3", directory / "5")
    link_target = shutil.copytree(directory / "3", tmp_path / "linked")
    (directory / "1").symlink_to(link_target)
    names = ["best-tmp/w.pt", "notes-tmp.txt", "0/w.pt", "2024", "2/notes.txt", "6.damaged/w.pt"]
    for name in [*names, "6/w.pt", "9.orbax-checkpoint-tmp/partial", "8.retired-tmp/variables/x"]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)
    initial_link_tree = read_tree(link_target)

    checkpoints.save_checkpoint(tmp_path, 6, trees)

    assert checkpoints.list_saved_steps(tmp_path) == [1, 4, 5, 6]
    assert [(directory / name).read_text() for name in names] == names
    assert (directory / "6.damaged1" / "w.pt").read_text() == "6/w.pt"
    assert read_tree(link_target) == initial_link_tree
    assert [path.name for path in (directory / "2").iterdir()] == ["notes.txt"]
    assert not [*directory.glob("[389]*")]


def test_resuming_compares_init_from_by_content(
    data, trained_run, relnet, run_failing, tmp_path, monkeypatch
):
    def make_resume_command(parent):
        return make_command(data, directory, "--init-from", parent)

    monkeypatch.setattr(loop, "load_phase_batches", raise_interrupted)
    directory = tmp_path / "child"
    relnet(*make_resume_command(trained_run))
    shutil.copytree(trained_run / "checkpoints", directory / "checkpoints")
    run, variables = load_trained_model(trained_run)
    model_file.write_model(tmp_path / "renamed.safetensors", run, variables)
    same_name_directory = tmp_path / "other" / trained_run.name
    manifest.write_run(same_name_directory, run)
    checkpoints.save_checkpoint(
        same_name_directory, 12, {"variables": factories.normalize_kernels(variables)}
    )

    assert "--init-from sha256 differs" in run_failing(*make_resume_command(same_name_directory))
    assert "--init-from differs" in run_failing(*make_command(data, directory))
    for parent in tmp_path / "renamed.safetensors", tmp_path / "deleted" / trained_run.name:
        assert "already trained" in relnet(*make_resume_command(parent))[2]
    assert str(trained_run.parent) not in (directory / "run.json").read_text()

    child = manifest.read_run(directory)
    del (legacy_origins := dict(child.origins))[manifest.PARENT_DIGEST]
    manifest.write_run(directory, dataclasses.replace(child, origins=legacy_origins))
    assert "already trained" in relnet(*make_resume_command(trained_run))[2]
    assert "--init-from differs" in run_failing(
        *make_resume_command(tmp_path / "renamed.safetensors")
    )
