"""Orbax checkpoints of host arrays, which therefore restore on any number of devices or hosts."""

import contextlib
import itertools
import logging
import os
import re
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from relnet_jax import distributed, files, progress
from relnet_jax.errors import InputError

_MAX_CHECKPOINT_COUNT = 3
# Only matching names are deleted, because `checkpoints/` may also contain user files.
_PARTIAL_SAVE_PATTERN = re.compile(r"[0-9]+\.orbax-checkpoint-tmp(-[0-9]+)?")
_PENDING_DELETION_PATTERN = re.compile(r"[0-9]+\.retired-tmp")
_ITEM_NAMES = "variables", "optimizer", "checksums"
_METADATA_NAMES = "_CHECKPOINT_METADATA", "commit_success.txt"

# Orbax logs each error with a traceback before raising it.
logging.getLogger("absl").setLevel(logging.CRITICAL)


def compute_checksum(tree: Any) -> int:
    """Returns the CRC-32 of the leaves of `tree`. Orbax does not detect corrupted array bytes."""
    checksum = 0
    for leaf in jax.tree.leaves(tree):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum


def _get_checkpoint_directory(run_directory: files.PathLike) -> epath.Path:
    absolute_path = (
        run_directory if files.is_remote(run_directory) else os.path.realpath(run_directory)
    )
    return epath.Path(absolute_path) / "checkpoints"


def _list_entries(directory: epath.Path) -> list[epath.Path]:
    return list(directory.iterdir()) if directory.is_dir() else []


def _is_checkpoint(path: epath.Path) -> bool:
    if not re.fullmatch("0|[1-9][0-9]*", path.name):
        return False
    # A local save commits by renaming. Object stores cannot rename, so Orbax writes a marker.
    if files.is_remote(path) and not ocp.utils.is_checkpoint_finalized(path):
        return False
    # Two entries suffice, so that an incomplete checkpoint is reported as damaged.
    names = {entry.name for entry in _list_entries(path)}
    return len(names.intersection([*_ITEM_NAMES, _METADATA_NAMES[0]])) >= 2


def list_saved_steps(run_directory: files.PathLike) -> list[int]:
    """Returns the steps of the committed checkpoints in `run_directory`, in ascending order."""
    paths = _list_entries(_get_checkpoint_directory(run_directory))
    return sorted(int(path.name) for path in paths if _is_checkpoint(path))


def has_checkpoint_directory(run_directory: files.PathLike) -> bool:
    """Returns whether `checkpoints/` exists, which the first save creates."""
    return _get_checkpoint_directory(run_directory).exists()


def has_partial_save(run_directory: files.PathLike) -> bool:
    """Returns whether an interrupted save left a temporary directory in `checkpoints/`."""
    return any(
        _PARTIAL_SAVE_PATTERN.fullmatch(path.name)
        for path in _list_entries(_get_checkpoint_directory(run_directory))
    )


def save_checkpoint(run_directory: files.PathLike, step: int, trees: dict[str, Any]) -> None:
    """Saves a checkpoint, then prunes the oldest ones. Every host must call this function.

    Args:
        run_directory: A local path or an object-store URL.
        step: The number of completed training steps.
        trees: Pytrees of arrays by name: "variables" and optionally "optimizer".

    Raises:
        InputError: If writing fails. Earlier checkpoints are left intact.
    """
    directory = _get_checkpoint_directory(run_directory)
    trees = jax.device_get(trees)
    arguments = ocp.args.Composite(
        checksums=ocp.args.JsonSave({name: compute_checksum(tree) for name, tree in trees.items()}),
        **{name: ocp.args.PyTreeSave(tree) for name, tree in trees.items()},
    )
    if (
        distributed.is_primary_host()
        and not files.is_remote(directory)
        and (directory / str(step)).exists()
    ):
        _quarantine_checkpoint(directory / str(step))
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
            checkpointer.save(directory / str(step), arguments, force=True)
    except (OSError, ValueError) as error:
        # Orbax's threads may still be writing there. The next save removes what remains.
        with contextlib.suppress(OSError):
            _remove_temporary_directories(directory)
        cause = "the disk is full" if "No space left" in str(error) else _summarize_error(error)
        raise InputError(
            f"{directory}: could not save step {step} ({cause}); earlier checkpoints are intact, "
            "and the same command resumes from them"
        ) from error
    _remove_temporary_directories(directory)
    if distributed.is_primary_host():
        for old_step in list_saved_steps(run_directory)[:-_MAX_CHECKPOINT_COUNT]:
            _prune_checkpoint(directory / str(old_step))


def _prune_checkpoint(path: epath.Path) -> None:
    if files.is_remote(path):
        _remove_checkpoint_files(path)
    elif not os.path.islink(path):  # noqa: PTH114 (epath has no `is_symlink`)
        # Rename first, so that a crash never leaves a partial checkpoint under a step name.
        _remove_checkpoint_files(path.rename(path.with_name(f"{path.name}.retired-tmp")))


def _remove_checkpoint_files(path: epath.Path) -> None:
    """Deletes the files that `save_checkpoint` wrote. Other files remain under the step name."""
    for name in _METADATA_NAMES:
        (path / name).unlink(missing_ok=True)
    for name in _ITEM_NAMES:
        (path / name).rmtree(missing_ok=True)
    if not _list_entries(path):
        path.rmtree(missing_ok=True)
    elif not (step_path := path.with_name(path.stem)).exists():
        path.rename(step_path)


def _remove_temporary_directories(directory: epath.Path) -> None:
    """Cleans up after interrupted saves and deletions, on the primary host."""
    for path in _list_entries(directory) if distributed.is_primary_host() else []:
        if _PARTIAL_SAVE_PATTERN.fullmatch(path.name):
            path.rmtree()
        elif _PENDING_DELETION_PATTERN.fullmatch(path.name):
            _remove_checkpoint_files(path)


def _quarantine_checkpoint(path: epath.Path) -> None:
    """Renames `path` to the first unused name of `STEP.damaged`, `STEP.damaged1` and so on."""
    candidates = (
        path.with_name(f"{path.name}.damaged{index or ''}") for index in itertools.count()
    )
    path.rename(next(candidate for candidate in candidates if not candidate.exists()))


def _summarize_error(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def _restore_trees(path: epath.Path, tree_names: Sequence[str]) -> dict[str, Any]:
    arguments = ocp.args.Composite(
        checksums=ocp.args.JsonRestore(), **{name: ocp.args.PyTreeRestore() for name in tree_names}
    )
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        restored = checkpointer.restore(path, arguments)
    if any(compute_checksum(restored[name]) != restored["checksums"][name] for name in tree_names):
        raise ValueError("checksum mismatch")
    return {name: restored[name] for name in tree_names}


def restore_latest_checkpoint(
    run_directory: files.PathLike, tree_names: Sequence[str]
) -> tuple[int, dict[str, Any]]:
    """Restores the latest intact checkpoint, and reports each damaged one that it skips.

    Args:
        run_directory: A local path or an object-store URL.
        tree_names: The keys of `save_checkpoint`'s `trees` to restore.

    Returns:
        The checkpoint's step, and its pytrees of NumPy arrays by name.

    Raises:
        InputError: If there is no checkpoint, or all are damaged.
    """
    directory, steps = _get_checkpoint_directory(run_directory), list_saved_steps(run_directory)
    if not steps:
        raise InputError(f"{run_directory}: has no checkpoint yet; finish or resume its training")
    error_messages = []
    for step in reversed(steps):
        try:
            trees = _restore_trees(directory / str(step), tree_names)
        except Exception as error:  # Orbax and TensorStore raise many exception types.
            error_messages.append(
                f"{directory / str(step)}: damaged checkpoint ({_summarize_error(error)})"
            )
            continue
        for message in error_messages:
            progress.print_notice(f"{message}; using step {step} instead")
        return step, trees
    raise InputError(f"{error_messages[0]}, and no older checkpoint is intact")


def quarantine_checkpoints_after(run_directory: files.PathLike, step: int) -> None:
    """Renames the checkpoints after the restored `step`, which failed to load, as damaged."""
    directory = _get_checkpoint_directory(run_directory)
    for saved_step in list_saved_steps(run_directory):
        if saved_step > step:
            _quarantine_checkpoint(directory / str(saved_step))
