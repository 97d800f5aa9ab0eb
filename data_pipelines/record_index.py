"""`index_SPLIT.npy`: each record's shard, byte offset and count of scored objects."""

import hashlib
import io
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from data_pipelines import tfrecords
from relnet_jax import files
from relnet_jax.errors import InputError, translate_read_errors

ROW_DTYPE = np.dtype([("shard", "<i4"), ("offset", "<i8"), ("objects", "<i4")])
# Scanning the framing costs one seek per record. In a larger or remote split, a wrong offset is
# detected by the record's CRC when it is read.
_MAX_RECORDS_TO_SCAN = 20_000


def read_index(
    path: files.PathLike, summary: Mapping[str, Any], shard_paths: Sequence[str]
) -> np.ndarray:
    """Reads and validates the index of one split.

    Args:
        path: The index file.
        summary: The split's entry in the manifest. Without `index_sha256`, the offsets are
            compared with the shards' framing instead.
        shard_paths: The split's shards, whose sizes match `summary`.

    Returns:
        One `ROW_DTYPE` row per record.

    Raises:
        InputError: The index is missing or damaged.
    """
    content = files.read_bytes(path)
    checksum = summary.get("index_sha256")
    if checksum is not None and checksum != hashlib.sha256(content).hexdigest():
        raise InputError(f"{path}: damaged; its SHA-256 differs from the manifest's")
    with translate_read_errors(path, "record index"):
        index = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    if cause := _find_inconsistency(index, summary):
        raise InputError(f"{path}: damaged; {cause}")
    if checksum is None and len(index) <= _MAX_RECORDS_TO_SCAN and not files.is_remote(path):
        offsets = itertools.chain.from_iterable(map(tfrecords.read_offsets, shard_paths))
        if list(offsets) != index["offset"].tolist():
            raise InputError(f"{path}: damaged; its offsets differ from those of the records")
    return index


def _find_inconsistency(index: np.ndarray, summary: Mapping[str, Any]) -> str | None:
    if index.dtype != ROW_DTYPE or index.shape != (summary["photos"],):
        return f"expected {summary['photos']} rows of shard, offset and objects, as in the manifest"
    actual_count, expected_count = index["objects"].sum(), sum(summary["objects"].values())
    if actual_count != expected_count or (index["objects"] < 0).any():
        return f"it counts {actual_count} objects, and the manifest {expected_count}"
    shards, offsets = index["shard"], index["offset"]
    shard_bytes = np.array(summary["shard_bytes"])
    is_first = np.diff(shards, prepend=-1) != 0
    if not (
        np.array_equal(shards[is_first], np.flatnonzero(shard_bytes))
        and np.where(is_first, offsets == 0, offsets > np.roll(offsets, 1)).all()
        and (offsets < shard_bytes[shards]).all()
    ):
        return "its rows are out of order, or outside the shards"
    return None
