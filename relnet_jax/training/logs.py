"""`metrics.jsonl` and TensorBoard events, with exactly one entry per step across resumes."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from etils import epath
from tensorboardX.proto import event_pb2, summary_pb2

from data_pipelines import tfrecords
from relnet_jax import files

METRICS_FILENAME = "metrics.jsonl"
_EVENTS_FILENAME = "events.out.tfevents.relnet"


class MetricsLog:
    """Appends entries to local files. Object stores cannot append, so `sync` uploads copies."""

    def __init__(
        self, metrics_file: IO[bytes], events_file: IO[bytes], remote_directory: epath.Path | None
    ) -> None:
        self._metrics_file = metrics_file
        self._events_file = events_file
        self._remote_directory = remote_directory

    def write(self, entry: dict[str, Any]) -> None:
        """Appends `entry`, a JSON object with `step`, `stage` and metric values, to both logs."""
        with files.attribute_errors_to(self._metrics_file.name):
            _write_all(self._metrics_file, (json.dumps(entry, allow_nan=False) + "\n").encode())
            _write_all(self._events_file, _encode_event(entry))

    def sync(self) -> None:
        """Makes the entries durable. Call it before each checkpoint, so that no step is missing."""
        os.fsync(self._metrics_file.fileno())
        if self._remote_directory:
            for name in (METRICS_FILENAME, _EVENTS_FILENAME):
                content = Path(self._metrics_file.name).with_name(name).read_bytes()
                files.write_atomically(self._remote_directory / name, content)


def _write_all(file: IO[bytes], content: bytes) -> None:
    while content:  # A nearly full disk makes a short write, and only the next write fails.
        content = content[file.write(content) :]


def _encode_event(entry: dict[str, Any]) -> bytes:
    """Encodes `entry` as one TFRecord of a TensorBoard event file."""
    values = [
        summary_pb2.Summary.Value(tag=f"{entry['stage']}/{name}", simple_value=value)
        for name, value in entry.items()
        if name != "step" and isinstance(value, int | float)
    ]
    summary = summary_pb2.Summary(value=values)
    event = event_pb2.Event(wall_time=time.time(), step=entry["step"], summary=summary)
    return tfrecords.frame_record(event.SerializeToString())


def read_entries(run_directory: files.PathLike) -> list[dict[str, Any]]:
    """Returns the entries of `metrics.jsonl` in `run_directory`, skipping malformed lines."""
    path, entries = epath.Path(run_directory) / METRICS_FILENAME, []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            entry = json.loads(line)
        except ValueError:  # A crash can truncate the last line.
            continue
        match entry:
            case {"step": int(), "stage": str()}:
                entries.append(entry)
    return entries


@contextmanager
def open_log(run_directory: files.PathLike, step: int) -> Iterator[MetricsLog]:
    """Opens both logs for appending.

    Args:
        run_directory: A local path or an object-store URL.
        step: The last completed step. Later entries are dropped, because those steps are repeated.

    Yields:
        The open log.
    """
    entries = [entry for entry in read_entries(run_directory) if entry["step"] <= step]
    remote_directory = epath.Path(run_directory) if files.is_remote(run_directory) else None
    with ExitStack() as stack:
        local_directory = Path(
            stack.enter_context(tempfile.TemporaryDirectory())
            if remote_directory
            else run_directory
        )
        lines = "".join(json.dumps(entry) + "\n" for entry in entries)
        files.write_atomically(local_directory / METRICS_FILENAME, lines.encode())
        files.write_atomically(
            local_directory / _EVENTS_FILENAME, b"".join(map(_encode_event, entries))
        )
        # Unbuffered, so that entries appear immediately and closing cannot fail on a full disk.
        metrics_file, events_file = (
            stack.enter_context((local_directory / name).open("ab", 0))
            for name in (METRICS_FILENAME, _EVENTS_FILENAME)
        )
        yield MetricsLog(metrics_file, events_file, remote_directory)
