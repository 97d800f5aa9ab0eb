"""Caches on disk the training targets derived from each object's mesh, one entry per photo."""

import functools
from collections.abc import Callable, Sequence
from concurrent import futures

import numpy as np

from data_pipelines import parallel_loading, reader, records
from data_pipelines.annotations import LabelledObject
from data_pipelines.dataset import Split
from data_pipelines.sampler import Sample
from relnet_jax import cache, progress
from relnet_jax.structures import Targets

_PHOTOS_PER_CHUNK = 32

# Maps a sample, and indices into its photo's scored objects, to those objects' targets.
ReadTargets = Callable[[Sample, np.ndarray], dict[str, np.ndarray]]


def count_target_bytes(splits: Sequence[Split], targets: Targets) -> int:
    """Returns the size of the cache entries that hold all of `splits`' targets."""
    return sum(int(_compute_entry_bytes(split, targets).sum()) for split in splits)


def cache_targets(splits: Sequence[Split], targets: Targets) -> ReadTargets:
    """Stores the missing targets of as many photos as the cache has capacity for.

    Args:
        splits: The splits that the reader's samples index.
        targets: The arrays to derive from each mesh.

    Returns:
        A reader, which derives any target whose entry is missing or damaged. An object without a
        shape gets zeros.
    """
    disk_cache, row_dtype = cache.open_cache(), _make_row_dtype(targets)
    entry_bytes = [_compute_entry_bytes(split, targets) for split in splits]
    is_stored = [np.zeros(len(split), bool) for split in splits]
    stored_bytes = 0
    for split, sizes, stored in zip(splits, entry_bytes, is_stored, strict=True):
        for record in np.flatnonzero(sizes):
            stored[record] = disk_cache.retain_entry(_make_key(split, targets, record))
        stored_bytes += int(sizes[stored].sum())

    # Only a fixed prefix of the records is ever written, so that entries do not evict each other.
    capacity, is_admitted = disk_cache.compute_capacity(stored_bytes), []
    for split, sizes, stored in zip(splits, entry_bytes, is_stored, strict=True):
        admitted = (sizes > 0) & (sizes.cumsum() <= capacity)
        _fill_records(disk_cache, split, targets, np.flatnonzero(admitted & ~stored))
        if not admitted[sizes > 0].all():
            progress.print_notice(
                f"{disk_cache.directory}: insufficient cache space for the shape targets of "
                f"{split.directory}, so each batch derives some; RELNET_CACHE_GB sets the limit, "
                "and RELNET_CACHE the directory"
            )
        is_admitted.append(admitted)
        capacity -= int(sizes.sum())

    def read_targets(sample: Sample, object_indices: np.ndarray) -> dict[str, np.ndarray]:
        split = splits[sample.split_index]
        if not split.has_shapes:
            return {}
        key = _make_key(split, targets, sample.record)
        if (content := disk_cache.read_entry(key)) is not None:
            rows = np.frombuffer(content, row_dtype)
        else:
            objects = records.read_photo(split, sample.record).objects
            [rows] = _derive_rows(targets, [[item for item in objects if not item.ignored]])
            if is_admitted[sample.split_index][sample.record]:
                disk_cache.write_entry(key, rows.tobytes())
        selected = {name: rows[name][object_indices] for name in targets.read}
        return targets.mirror(selected) if sample.flipped else selected

    return read_targets


def _make_key(split: Split, targets: Targets, record: int | np.integer) -> cache.Key:
    return cache.Key("targets", f"{split.fingerprint} {targets.key} {record}")


def _make_row_dtype(targets: Targets) -> np.dtype:
    return np.dtype([(name, value.dtype, value.shape) for name, value in targets.blank.items()])


def _compute_entry_bytes(split: Split, targets: Targets) -> np.ndarray:
    """Returns the size of each record's entry, which is zero if it needs none."""
    row_bytes = _make_row_dtype(targets).itemsize * split.has_shapes
    content_bytes = (count * row_bytes for count in split.index["objects"].tolist())
    return np.array([size and cache.compute_disk_bytes(size) for size in content_bytes], np.int64)


def _derive_rows(targets: Targets, photos: Sequence[Sequence[LabelledObject]]) -> list[np.ndarray]:
    """Returns for each photo one row per object. No row depends on the other objects."""
    tables = [np.zeros(len(objects), _make_row_dtype(targets)) for objects in photos]
    derived: dict[object, dict[str, np.ndarray]] = {}
    for rows, objects in zip(tables, photos, strict=True):
        for index, item in enumerate(objects):
            if item.shape is None:
                continue
            # Instances of one mesh and size share a derivation, unless the view matters.
            arrays = item.shape.vertices, item.shape.faces, item.size
            key = id(item) if targets.depend_on_view else tuple(array.tobytes() for array in arrays)
            if key not in derived:
                derived[key] = targets.derive(item.shape.mesh, item.pose)
            for name, value in derived[key].items():
                rows[name][index] = value
    return tables


def _fill_records(
    disk_cache: cache.Cache, split: Split, targets: Targets, record_indices: np.ndarray
) -> None:
    starts = range(0, len(record_indices), _PHOTOS_PER_CHUNK)
    chunks = [record_indices[start : start + _PHOTOS_PER_CHUNK].tolist() for start in starts]
    if not chunks:
        return
    executor = futures.ThreadPoolExecutor(parallel_loading.count_usable_cores())
    derived = parallel_loading.map_in_order(
        executor,
        functools.partial(_derive_rows, targets),
        reader.read_scored_objects(split, chunks),
    )
    title = f"Caching shape targets of {split.directory.name}"
    for chunk, tables in progress.track_progress(
        zip(chunks, derived, strict=True), title, len(chunks)
    ):
        for record, rows in zip(chunk, tables, strict=True):
            disk_cache.write_entry(_make_key(split, targets, record), rows.tobytes())
