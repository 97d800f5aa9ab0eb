"""Decides whether a run directory is resumed, restarted or refused, and returns its state."""

import dataclasses
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from relnet_jax import distributed, files, progress
from relnet_jax.errors import InputError
from relnet_jax.serialization import checkpoints, manifest
from relnet_jax.serialization.manifest import Run
from relnet_jax.training import initialization, logs
from relnet_jax.training.batch_spec import TrainingData
from relnet_jax.training.monitor import implies_timed_save
from relnet_jax.training.schedule import get_trained_modules
from relnet_jax.training.step import TrainState, create_train_state


def read_previous_run(directory: files.PathLike) -> Run | None:
    """Returns the run in `directory`, or None if it is unused. Raises `InputError` otherwise."""
    if (epath.Path(directory) / manifest.MANIFEST_FILENAME).exists():
        return manifest.read_run(directory)
    files.require_empty_directory(directory)
    return None


def _has_ever_saved(run: Run, directory: files.PathLike) -> bool:
    """Returns `run.has_saved_checkpoint`, inferred from the files if the manifest lacks it."""
    if run.has_saved_checkpoint is not None:
        return bool(run.has_saved_checkpoint)
    entries = logs.read_entries(directory)
    last_step = max((entry["step"] for entry in entries), default=0)
    phase_stop = max(stage.stop for stage in run.stages if stage.phase == run.stages[0].phase)
    first_save_step = min(run.config.checkpoint_every, phase_stop)
    if last_step > first_save_step or implies_timed_save(entries):
        return True
    if last_step == first_save_step or checkpoints.has_checkpoint_directory(directory):
        return not checkpoints.has_partial_save(directory)
    return False


def _check_restart(
    run: Run, directory: files.PathLike, config: ConfigDict, origins: dict[str, Any]
) -> None:
    """Raises `InputError` unless training from step 0 would reproduce the logs of `run`."""
    changes = manifest.list_changes(run, config, origins)
    if config.steps > run.config.steps:
        changes.append(f"steps was {run.config.steps}, now {config.steps}")
    if changes:
        raise InputError(
            f"{directory}: holds the logs of a run whose checkpoints were deleted, and its "
            f"settings differ ({'; '.join(changes)}); choose a new directory"
        )


def start_or_resume_run(
    config: ConfigDict,
    data: TrainingData,
    directory: files.PathLike,
    init_from: files.PathLike | None,
) -> tuple[Run, TrainState, int]:
    """Restores the latest intact checkpoint or initialises a run, and writes the manifest.

    Returns:
        The manifest, the training state and the number of completed steps.

    Raises:
        InputError: If `directory` holds other files, or a run with other settings or data.
    """
    origins: dict[str, Any] = {
        "--data": data.fingerprints,
        "--proposals": data.proposal_fingerprints,
        manifest.PARENT_NAME: epath.Path(init_from).name if init_from else None,
    }
    previous_run = read_previous_run(directory)
    if previous_run and manifest.PARENT_DIGEST in previous_run.origins:
        origins |= initialization.identify_parent(init_from)
    if previous_run and checkpoints.list_saved_steps(directory):
        run = manifest.resume_run(previous_run, directory, config, origins)
        step, trees = checkpoints.restore_latest_checkpoint(directory, TrainState._fields)
        state = TrainState(**trees)
        manifest.check_variables(run, state.variables, directory)
        if step < config.steps:
            progress.print_notice(f"{directory}: resuming after step {step}")
    else:
        has_saved = False
        if previous_run:
            if has_saved := _has_ever_saved(previous_run, directory):
                _check_restart(previous_run, directory, config, origins)
            cause = "has no checkpoint left" if has_saved else "stopped before its first checkpoint"
            progress.print_notice(f"{directory}: {cause}; starting again")
        run, variables = initialization.start_run(config, data.fit_labels(), origins, init_from)
        run = dataclasses.replace(run, has_saved_checkpoint=has_saved)
        modules = {
            module
            for stage in run.stages
            for module in get_trained_modules(stage.phase, config, data.has_shapes)
        }
        state, step = create_train_state(variables, modules), 0
    distributed.wait_for_hosts("read the run directory")
    if distributed.is_primary_host():
        checkpoints.quarantine_checkpoints_after(directory, step)
        manifest.write_run(directory, run)
    return run, state, step
