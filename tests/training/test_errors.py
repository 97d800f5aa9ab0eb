import dataclasses
import errno
import json
import shutil
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from data_pipelines import writer
from data_pipelines.validation import Options
from relnet_jax import files
from relnet_jax.serialization import checkpoints
from relnet_jax.serialization.loading import load_trained_model
from relnet_jax.training import monitor
from tests import factories


def make_train_argv(data, run, *options):
    argv = "train", "--config", factories.MICRO_CONFIG, "--data", data, "--workdir", run, *options
    return list(map(str, argv))


def assert_same_run(actual, expected):
    def read_untimed_entries(run):
        return [
            {key: entry[key] for key in entry if key != "seconds"}
            for entry in factories.read_logged_metrics(run)
        ]

    assert read_untimed_entries(actual) == read_untimed_entries(expected)
    names = "variables", "optimizer"
    jax.tree.map(
        np.testing.assert_array_equal,
        checkpoints.restore_latest_checkpoint(actual, names),
        checkpoints.restore_latest_checkpoint(expected, names),
    )


@pytest.fixture
def unfinished_run(trained_run, tmp_path):
    """The finished run, as if stopped after logging step 12 and before saving it."""
    run = shutil.copytree(trained_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "12")
    return run


def send_signal_after_step(step, signal_number, argv, run):
    process = subprocess.Popen(
        [sys.executable, "-m", "relnet_jax", *argv], stderr=subprocess.PIPE, text=True
    )
    log, deadline = run / "metrics.jsonl", time.monotonic() + 240
    while not (log.exists() and log.read_text().count("\n") >= step):
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()[1]
        time.sleep(0.002)
    process.send_signal(signal_number)
    return process.communicate()[1], process.returncode


def test_resume_after_sigkill_and_sigterm_is_bit_identical(data, trained_run, relnet, tmp_path):
    run = tmp_path / "run"
    argv = make_train_argv(data, run)

    # Step 4 is logged just before it is saved, so the kill occurs during or near a save.
    assert send_signal_after_step(4, signal.SIGKILL, argv, run)[1] == -signal.SIGKILL
    messages, status = send_signal_after_step(6, signal.SIGTERM, argv, run)

    last_step = checkpoints.list_saved_steps(run)[-1]
    assert status != 0 and f"stopped after step {last_step}; the same command resumes" in messages
    assert factories.read_logged_metrics(run)[-1]["step"] == last_step
    assert relnet(*argv)[0] == 0
    assert_same_run(run, trained_run)


def test_slow_steps_trigger_unscheduled_checkpoints(
    data, trained_run, relnet, tmp_path, monkeypatch
):
    monkeypatch.setattr(monitor, "_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(monitor, "_MAX_SAVE_TIME_FRACTION", np.inf)
    run = tmp_path / "run"

    assert relnet(*make_train_argv(data, run, "--config.checkpoint_every=1000"))[0] == 0

    # A save request is reduced during one step, and takes effect after the next.
    assert checkpoints.list_saved_steps(run) == [8, 10, 12]
    assert_same_run(run, trained_run)


def test_corrupt_latest_checkpoint_is_quarantined_and_an_older_one_restored(
    data, trained_run, relnet, tmp_path
):
    run = shutil.copytree(trained_run, tmp_path / "run")
    largest_path = max(
        (run / "checkpoints" / "12" / "variables").rglob("d/*"),
        key=lambda path: path.stat().st_size,
    )
    content = bytearray(largest_path.read_bytes())
    content[len(content) // 2] ^= 1
    largest_path.write_bytes(content)

    status, _, messages = relnet(*make_train_argv(data, run))

    assert status == 0 and "12: damaged checkpoint" in messages and "using step 8" in messages
    assert (run / "checkpoints" / "12.damaged").is_dir()
    assert_same_run(run, trained_run)


def test_run_without_an_intact_checkpoint_is_not_modified(data, unfinished_run, run_failing):
    for path in unfinished_run.glob("checkpoints/*/variables/manifest.ocdbt"):
        path.write_bytes(b"")
    before = sorted(unfinished_run.rglob("*"))
    assert "no older checkpoint is intact" in run_failing(*make_train_argv(data, unfinished_run))
    assert sorted(unfinished_run.rglob("*")) == before


def test_full_disk_preserves_earlier_checkpoints(data, unfinished_run, relnet, monkeypatch):
    async def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "async_save", raise_disk_full)

    status, _, messages = relnet(*make_train_argv(data, unfinished_run))

    assert status == 1 and "could not save step 12 (the disk is full)" in messages
    assert checkpoints.list_saved_steps(unfinished_run) == [4, 8]
    assert checkpoints.restore_latest_checkpoint(unfinished_run, ["variables"])[0] == 8


def test_changed_settings_or_data_are_refused(data, unfinished_run, run_failing, tmp_path):
    writer.prepare(factories.make_source(train=[factories.make_photo(50, 2)]), tmp_path / "other")
    before = (
        (unfinished_run / "run.json").read_bytes(),
        factories.read_logged_metrics(unfinished_run),
    )

    assert "seed was 0, now 1" in run_failing(
        *make_train_argv(data, unfinished_run, "--config.seed=1")
    )
    assert "steps was 12, now 10" in run_failing(
        *make_train_argv(data, unfinished_run, "--config.steps=10")
    )
    assert "--data differs" in run_failing(*make_train_argv(tmp_path / "other", unfinished_run))
    assert (
        (unfinished_run / "run.json").read_bytes(),
        factories.read_logged_metrics(unfinished_run),
    ) == before


def test_more_steps_extend_the_last_stage(data, trained_run, relnet, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    assert relnet(*make_train_argv(data, run, "--config.steps=14"))[0] == 0
    assert factories.read_logged_metrics(run)[:12] == factories.read_logged_metrics(trained_run)
    new_entries = factories.read_logged_metrics(run)[12:]
    assert [(entry["step"], entry["stage"]) for entry in new_entries] == [
        (13, "joint"),
        (14, "joint"),
    ]


def test_locked_run_directory_is_rejected(data, unfinished_run, run_failing):
    with files.lock_directory(unfinished_run):
        assert "another relnet process" in run_failing(*make_train_argv(data, unfinished_run))


def test_remote_lock_invalidates_the_older_holder(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "is_remote", lambda _: True)
    with files.lock_directory(tmp_path) as check_first:
        check_first()
        with files.lock_directory(tmp_path) as check_second:
            check_second()
            with pytest.raises(ValueError, match="another relnet process"):
                check_first()


@pytest.mark.parametrize(("outlier_count", "expected_status"), [(1, 0), (12, 1)])
def test_non_finite_loss_reports_its_photo_and_skips_the_update(
    trained_run, relnet, tmp_path, outlier_count, expected_status
):
    photos = [factories.make_photo(seed, 2) for seed in range(12)]
    for photo in photos[:outlier_count]:
        # Finite, so that it passes the checks; its square is not.
        photo.objects[0] = dataclasses.replace(photo.objects[0], center_camera=np.full(3, 1e30))
    writer.prepare(
        factories.make_source(train=photos), tmp_path / "data", Options(trust_geometry=True)
    )
    run = tmp_path / "run"
    options = "--init-from", trained_run, "--config.steps=3", "--config.checkpoint_every=2"

    status, _, messages = relnet(*make_train_argv(tmp_path / "data", run, *options))

    assert status == expected_status
    weights = load_trained_model(run)[1]
    if outlier_count == 1:
        assert "is not finite on photo-0; the step was skipped" in messages
        skipped = [entry["skipped"] for entry in factories.read_logged_metrics(run)]
        assert sorted(skipped) == [False, False, True]
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(weights))
    else:
        assert "3 steps in a row" in messages
        jax.tree.map(np.testing.assert_array_equal, weights, load_trained_model(trained_run)[1])
    assert "NaN" not in json.dumps(factories.read_logged_metrics(run))
