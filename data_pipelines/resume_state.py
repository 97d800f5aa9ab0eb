"""The files that let an interrupted `prepare` resume, and the only code that deletes any.

They are kept in `unfinished/`, a name that a user's own directory may have too. So ownership is
established before the first write, and files are deleted by exact name, never recursively.
"""

import contextlib
import pathlib
import re
from typing import Any

from etils import epath

from data_pipelines import dataset
from relnet_jax import files
from relnet_jax.errors import InputError

PARTIAL_SHARD = "shard.partial"
SUMMARY_SUFFIX = ".summary.json"

# Outside `unfinished/`, so that it can be written before that directory exists.
_OWNERSHIP_MARKER = ".relnet-unfinished"
_REFUSED_MARKER = "refused"
_SHARD_PATTERN = r"relnet-\w+\.tfrecord-\d{5,}-of-\d{5,}"
_SUMMARY_PATTERN = _SHARD_PATTERN + re.escape(SUMMARY_SUFFIX)
# The last alternative is a temporary file of `files.write_atomically`.
_STATE_PATTERN = "|".join(
    [
        *map(re.escape, [dataset.RESUME_SETTINGS_NAME, _REFUSED_MARKER, PARTIAL_SHARD]),
        r"\..+\.partial",
    ]
)


def _list_matches(directory: epath.Path, pattern: str) -> list[epath.Path]:
    entries = directory.iterdir() if directory.is_dir() else []
    return [entry for entry in entries if re.fullmatch(pattern, entry.name)]


def count_summaries(output_directory: epath.Path) -> int:
    """Returns the number of shards that have been finished."""
    return len(_list_matches(output_directory / dataset.RESUME_DIRECTORY_NAME, _SUMMARY_PATTERN))


def read_settings(output_directory: epath.Path) -> dict[str, Any]:
    """Returns the settings of the interrupted run. Raises `InputError` if they are unreadable."""
    path = output_directory / dataset.RESUME_DIRECTORY_NAME / dataset.RESUME_SETTINGS_NAME
    if not isinstance(settings := files.read_json(path), dict):
        raise InputError(f"{path}: damaged; expected a JSON object")
    return settings


def is_interrupted_run(output_directory: epath.Path, settings: dict[str, Any]) -> bool:
    """Returns whether `prepare` created the `unfinished/` in `output_directory`.

    Release 0.3.0 wrote no marker. Its runs are identified by a shard summary, or by stored
    settings that equal `settings`.
    """
    if not (output_directory / dataset.RESUME_DIRECTORY_NAME).is_dir():
        return False
    if (output_directory / _OWNERSHIP_MARKER).exists() or count_summaries(output_directory):
        return True
    with contextlib.suppress(InputError):
        return read_settings(output_directory) == settings
    return False


def start_run(output_directory: epath.Path, settings: dict[str, Any]) -> None:
    """Marks `unfinished/` as created by `prepare`, and stores `settings` in it."""
    state_directory = output_directory / dataset.RESUME_DIRECTORY_NAME
    files.write_atomically(output_directory / _OWNERSHIP_MARKER, b"")
    files.write_json(state_directory / dataset.RESUME_SETTINGS_NAME, settings)
    (state_directory / _REFUSED_MARKER).unlink(missing_ok=True)


def mark_refused(output_directory: epath.Path) -> None:
    """Records that invalid input, not an interruption, stopped the run."""
    files.write_atomically(output_directory / dataset.RESUME_DIRECTORY_NAME / _REFUSED_MARKER, b"")


def is_refused(output_directory: epath.Path) -> bool:
    """Returns whether `mark_refused` was called since the last `start_run`."""
    return (output_directory / dataset.RESUME_DIRECTORY_NAME / _REFUSED_MARKER).exists()


def delete_shards(output_directory: epath.Path) -> None:
    """Deletes the shards of an unfinished run, and their summaries."""
    summaries = _list_matches(output_directory / dataset.RESUME_DIRECTORY_NAME, _SUMMARY_PATTERN)
    for path in summaries + _list_matches(output_directory, _SHARD_PATTERN):
        path.unlink()


def delete_state(output_directory: epath.Path) -> None:
    """Deletes the resume state. `unfinished/` remains if it contains any other file."""
    state_directory = output_directory / dataset.RESUME_DIRECTORY_NAME
    for path in _list_matches(state_directory, f"{_SUMMARY_PATTERN}|{_STATE_PATTERN}"):
        path.unlink()
    if not files.is_remote(state_directory):
        # Atomic, and fails unless empty. etils' own check overlooks names that end in "~".
        with contextlib.suppress(OSError):
            pathlib.Path(state_directory).rmdir()
    elif state_directory.exists() and not any(state_directory.iterdir()):
        state_directory.rmdir()
    (output_directory / _OWNERSHIP_MARKER).unlink(missing_ok=True)
