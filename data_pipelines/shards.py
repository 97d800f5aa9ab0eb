"""Writes a source's photos to TFRecord shards, and validates the label geometry of each split."""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Iterable, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from etils import epath

from data_pipelines import (
    dataset,
    label_diagnostics,
    parallel_loading,
    proposals,
    records,
    resume_state,
    statistics,
    tfrecords,
)
from data_pipelines.annotations import Source
from data_pipelines.duplicates import DuplicateDetector, compute_image_digest
from data_pipelines.parallel_loading import LoadResult, SkippedPhoto
from data_pipelines.validation import Options
from relnet_jax import files, progress
from relnet_jax.errors import InputError

RECORDS_PER_SHARD = 128
_OBSERVATIONS_PER_SPLIT = 2048  # The sample size for `diagnose_labels`, divided among the shards.
_MIN_OBSERVATIONS_PER_SHARD = 16
_MIN_OBSERVATIONS_FOR_EARLY_CHECK = 100

# A shard's `statistics.Counts`, plus the keys that `_write_shard` adds. An interrupted run of an
# earlier release resumes from these files, so the keys are stored data.
type Summary = dict[str, Any]
type _EncodedPhoto = tuple[LoadResult, bytes]


class Shard(NamedTuple):
    """One TFRecord file, and the source keys of its photos."""

    path: epath.Path
    split: str
    keys: Sequence[Any]
    shard_count: int  # The number of shards in `split`.

    @property
    def summary_path(self) -> epath.Path:
        """The JSON file whose existence marks the shard as finished."""
        name = self.path.name + resume_state.SUMMARY_SUFFIX
        return self.path.parent / dataset.RESUME_DIRECTORY_NAME / name

    def read_summary(self) -> Summary:
        return files.read_json(self.summary_path)


def plan_shards(source: Source, output_directory: epath.Path) -> dict[str, list[Shard]]:
    """Partitions the keys of each non-empty split into shards of `RECORDS_PER_SHARD`."""
    shards_by_split: dict[str, list[Shard]] = {}
    for split, keys in source.splits.items():
        starts = range(0, len(keys), RECORDS_PER_SHARD)
        for shard_index, start in enumerate(starts):
            path = output_directory / dataset.get_shard_name(split, shard_index, len(starts))
            shard = Shard(path, split, keys[start : start + RECORDS_PER_SHARD], len(starts))
            shards_by_split.setdefault(split, []).append(shard)
    return shards_by_split


def _is_reusable(shard: Shard, classes: Sequence[str]) -> bool:
    """Returns whether an interrupted run finished `shard`, and it still matches its summary."""
    if not (shard.summary_path.exists() and shard.path.exists()):
        return False
    try:
        summary = shard.read_summary()
        expected = summary["digest"], [row[0] for row in summary["records"]]
        if tfrecords.hash_records(shard.path) != expected:
            return False
    except (InputError, LookupError, TypeError):
        return False
    # Release 0.3.0 stored image metadata and absolute paths.
    return summary.get("is_redacted") or not any(
        records.has_private_data(record, classes)
        for _, record in tfrecords.read_records(shard.path)
    )


def write_missing_shards(
    source: Source, options: Options, shards_by_split: dict[str, list[Shard]]
) -> None:
    """Writes every shard that is absent or damaged, with its summary.

    Args:
        source: The photos and their labels.
        options: The maximum image side, and the errors to tolerate.
        shards_by_split: The result of `plan_shards`.

    Raises:
        InputError: A photo is invalid or in two splits, or the labels of a split are implausible.
    """
    features = records.make_schema(source.classes)

    def encode_photo(result: LoadResult) -> _EncodedPhoto:
        if isinstance(result, SkippedPhoto):
            return result, b""
        return result, records.serialize_photo(result.photo, result.stored_size, features)

    all_shards = list(itertools.chain(*shards_by_split.values()))
    missing = {shard.path: shard for shard in all_shards if not _is_reusable(shard, source.classes)}
    photo_count = sum(len(shard.keys) for shard in all_shards)
    finished_count = photo_count - sum(len(shard.keys) for shard in missing.values())
    keys = (key for shard in missing.values() for key in shard.keys)
    loaded = parallel_loading.load_photos(source, options, keys)
    executor = futures.ThreadPoolExecutor(parallel_loading.count_usable_cores())
    encoded = parallel_loading.map_in_order(executor, encode_photo, loaded)
    tracked = progress.track_progress(encoded, "Preparing photos", photo_count, finished_count)
    duplicates = DuplicateDetector(not source.is_custom, options.skip_bad)
    with contextlib.closing(loaded), contextlib.closing(encoded), contextlib.closing(tracked):
        for shards in shards_by_split.values():
            observation_rows: list[Any] = []
            for shard_count, shard in enumerate(shards, 1):
                if shard.path in missing:
                    summary = _write_shard(
                        shard, itertools.islice(tracked, len(shard.keys)), duplicates
                    )
                else:
                    summary = shard.read_summary()
                duplicates.add_photos(shard.split, summary.get("images", ()))
                observation_rows += summary["sightings"]
                # Validating after 1, 2, 4, ... shards rejects invalid labels early at a low cost.
                is_due = shard_count == len(shards) or (
                    shard_count.bit_count() == 1
                    and len(observation_rows) >= _MIN_OBSERVATIONS_FOR_EARLY_CHECK
                )
                has_warning = source.strict and summary["doubtful"]
                if not options.trust_geometry and (is_due or has_warning):
                    _validate_geometry(observation_rows, summary, source)


def _validate_geometry(observation_rows: list[Any], summary: Summary, source: Source) -> None:
    """Raises `InputError` for a systematic label error or, if `source.strict`, any warning."""
    observations = label_diagnostics.Observations.from_rows(observation_rows)
    if diagnosis := label_diagnostics.diagnose_labels(observations, source.is_custom):
        message = f"{summary['first']} and others: {diagnosis}"
    elif source.strict and summary["doubtful"]:
        warning = next(iter(summary["doubtful"]))
        message = f"{summary['examples'][warning]} {warning}"
    else:
        return
    raise InputError(f"{message}. If the labels are correct, set `trust_geometry`")


def _write_shard(
    shard: Shard, encoded_photos: Iterable[_EncodedPhoto], duplicates: DuplicateDetector
) -> Summary:
    """Writes the shard atomically, then its summary, and returns the summary."""
    counts, digest = statistics.make_counts(), hashlib.sha256()
    index_rows, observation_rows, proposal_rows, image_rows = [], [], [], []
    photo_sizes = []
    offset, first_name = 0, ""
    partial_path = shard.summary_path.with_name(resume_state.PARTIAL_SHARD)
    with partial_path.open("wb") as file:
        for loaded_result, record in encoded_photos:
            result = duplicates.check_photo(shard.split, loaded_result)
            statistics.update_counts(counts, result)
            if isinstance(result, SkippedPhoto):
                continue
            photo = result.photo
            first_name = first_name or photo.name
            scored_count = sum(not item.ignored for item in photo.objects)
            index_rows.append((offset, scored_count, photo.image_id, result.labelled_size))
            photo_sizes.append(result.stored_size[::-1])
            framed_record = tfrecords.frame_record(record)
            with files.attribute_errors_to(shard.path):
                file.write(framed_record)
            offset += len(framed_record)
            digest.update(record)
            image_rows.append((compute_image_digest(photo.image), photo.name))
            observation_rows += result.observations.to_rows()
            proposal_rows.append(proposals.select_proposals(result, shard.split))
    partial_path.replace(shard.path)
    sample_size = max(_OBSERVATIONS_PER_SPLIT // shard.shard_count, _MIN_OBSERVATIONS_PER_SHARD)
    summary = counts | {
        "records": index_rows,
        "photo_sizes": photo_sizes,
        "bytes": offset,
        "digest": digest.hexdigest(),
        "first": first_name,
        "is_redacted": True,
        "sightings": observation_rows[:: max(len(observation_rows) // sample_size, 1)],
        "proposals": proposal_rows,
        "images": image_rows,
    }
    files.write_atomically(shard.summary_path, json.dumps(summary).encode())
    return summary
