"""Writes a source as a TFDS data set, and resumes an interrupted run."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from data_pipelines import (
    dataset,
    proposals,
    record_index,
    records,
    resume_state,
    shards,
    statistics,
)
from data_pipelines.annotations import Source
from data_pipelines.redaction import redact_identifier, redact_message
from data_pipelines.shards import Shard, Summary
from data_pipelines.validation import Options
from data_pipelines.verification import verify_data_set
from relnet_jax import files, progress
from relnet_jax.errors import InputError

MIN_SHARDS_TO_RETAIN = 10  # An input error before this many finished shards deletes the output.
_DEFAULT_OPTIONS = Options()


def prepare(
    source: Source, location: files.PathLike, options: Options = _DEFAULT_OPTIONS
) -> dict[str, Any]:
    """Writes a data set or resumes an interrupted one. A finished one is verified.

    Args:
        source: The photos and their labels.
        location: The output directory: new, empty, or written by an earlier call.
        options: The classes to keep, the maximum image side, and the errors to tolerate.

    Returns:
        The manifest, which `statistics.format_report` formats. After writing, its `examples`
        contain full paths; the stored copy does not.

    Raises:
        InputError: The input is invalid, or `location` contains other files or a damaged data set.
    """
    output_directory = epath.Path(location)
    source = _select_classes(source, options.classes or source.usual_classes or source.classes)
    overrides = {
        key: value
        for key, value in options._asdict().items()
        if key in ("classes", "max_side") and value != getattr(_DEFAULT_OPTIONS, key)
    }
    # The JSON round trip makes the settings comparable with stored ones.
    settings = json.loads(json.dumps({**source.settings, **overrides}))
    manifest_path = output_directory / dataset.MANIFEST_NAME
    if not manifest_path.exists():
        if not resume_state.is_interrupted_run(output_directory, settings):
            files.require_empty_directory(output_directory)
        with files.lock_directory(output_directory):
            # Another process may have finished before this one acquired the lock.
            if not manifest_path.exists():
                return _write_data_set(source, output_directory, options, settings)
    manifest = dataset.read_manifest(output_directory)
    _require_same_settings(settings, manifest["settings"], output_directory)
    try:
        verify_data_set(output_directory)
    except InputError as error:
        raise InputError(f"{error}. Restore it, or prepare into a new directory") from error
    progress.print_notice(f"{output_directory}: already prepared")
    return manifest


def _write_data_set(
    source: Source, output_directory: epath.Path, options: Options, settings: dict[str, Any]
) -> dict[str, Any]:
    """Writes the shards, the metadata and finally the manifest. The caller holds the lock."""
    # Until a shard is finished, the settings may change.
    is_resumed = resume_state.count_summaries(output_directory) > 0
    if is_resumed:
        stored_settings = resume_state.read_settings(output_directory)
        changed_keys = _find_changed_keys(settings, stored_settings)
        if changed_keys and resume_state.is_refused(output_directory):
            is_resumed = False  # The invalid input has been corrected.
        else:
            _require_same_settings(settings, stored_settings, output_directory)
    if not is_resumed:
        resume_state.delete_shards(output_directory)
    resume_state.start_run(output_directory, settings)
    try:
        shards_by_split = shards.plan_shards(source, output_directory)
        shards.write_missing_shards(source, options, shards_by_split)
        manifest = _write_metadata(source, shards_by_split, output_directory)
    except InputError:
        # Finished shards are kept for a retry with `skip_bad`, `trust_geometry` or a restored disk.
        if resume_state.count_summaries(output_directory) >= MIN_SHARDS_TO_RETAIN:
            resume_state.mark_refused(output_directory)
        else:
            resume_state.delete_shards(output_directory)
            resume_state.delete_state(output_directory)
        raise
    manifest["settings"] = settings
    files.write_json(output_directory / dataset.MANIFEST_NAME, _redact_examples(manifest))
    resume_state.delete_state(output_directory)
    return manifest


def _redact_examples(manifest: dict[str, Any]) -> dict[str, Any]:
    splits = {}
    for name, split in manifest["splits"].items():
        examples = {reason: redact_message(text) for reason, text in split["examples"].items()}
        splits[name] = split | {"examples": examples}
    return manifest | {"splits": splits}


def _select_classes(source: Source, names: Sequence[str]) -> Source:
    """Restricts the classes and category ids of `source` to `names`, in the source's order."""
    index_by_name = {name: index for index, name in enumerate(source.classes)}
    if unknown_names := [name for name in names if name not in index_by_name]:
        raise InputError(
            f"classes: no class {unknown_names[0]!r} among {', '.join(source.classes[:60])}"
        )
    for name in names:
        if not (name and name.isprintable() and name == name.strip()):
            raise InputError(
                "a class name must be non-empty, without a control character or surrounding "
                f"whitespace, got {name!r}"
            )
    indices = sorted({index_by_name[name] for name in names})
    return dataclasses.replace(
        source,
        classes=[source.classes[index] for index in indices],
        category_ids=source.category_ids and [source.category_ids[index] for index in indices],
    )


def _find_changed_keys(settings: dict[str, Any], stored_settings: dict[str, Any]) -> list[str]:
    # Release 0.2.0 stored no fingerprint of the inputs.
    stored_settings = {"inputs": settings.get("inputs")} | stored_settings
    return sorted(
        key for key in settings | stored_settings if settings.get(key) != stored_settings.get(key)
    )


def _require_same_settings(
    settings: dict[str, Any], stored_settings: dict[str, Any], output_directory: epath.Path
) -> None:
    if changed_keys := _find_changed_keys(settings, stored_settings):
        raise InputError(
            f"{output_directory}: holds a data set with other {', '.join(changed_keys)}; "
            "choose a new directory"
        )


def _write_metadata(
    source: Source, shards_by_split: dict[str, list[Shard]], output_directory: epath.Path
) -> dict[str, Any]:
    """Writes the indexes, proposals and TFDS metadata. Returns the manifest without settings."""
    # Summaries are read again for each use, because together they may not fit in memory.
    splits = {
        name: statistics.sum_counts(map(Shard.read_summary, split_shards))
        for name, split_shards in shards_by_split.items()
    }
    if not any(counts["photos"] for counts in splits.values()):
        examples = [pair for counts in splits.values() for pair in counts["examples"].items()]
        raise InputError(": ".join(["no photo could be read", *itertools.chain(*examples[:1])]))
    split_infos = []
    for name, split_shards in shards_by_split.items():
        index_path = output_directory / dataset.get_index_name(name)
        fields, shard_lengths = _write_index(map(Shard.read_summary, split_shards), index_path)
        splits[name] |= fields
        # The summaries of shards that release 0.3.0 finished have no sizes.
        sizes = [
            size for shard in split_shards for size in shard.read_summary().get("photo_sizes", ())
        ]
        if len(sizes) == sum(shard_lengths):
            sizes_path = output_directory / dataset.get_photo_sizes_name(name)
            splits[name]["photo_sizes_sha256"] = dataset.write_photo_sizes_file(sizes_path, sizes)
        split_infos.append(tfds.core.SplitInfo(name, shard_lengths, sum(fields["shard_bytes"])))
        if any(any(shard.read_summary()["proposals"]) for shard in split_shards):
            photo_rows = (
                rows for shard in split_shards for rows in shard.read_summary()["proposals"]
            )
            image_ids = fields.get("image_ids", itertools.count())
            proposals_path = output_directory / dataset.get_proposals_name(name)
            proposals.write_proposals(proposals_path, zip(image_ids, photo_rows, strict=False))
            splits[name]["proposals_sha256"] = proposals.compute_checksum(proposals_path)
    tfds.folder_dataset.write_metadata(
        data_dir=output_directory,
        features=records.make_schema(source.classes),
        split_infos=split_infos,
        version=f"{dataset.FORMAT_VERSION}.0.0",
        check_data=False,
    )
    return {
        "format_version": dataset.FORMAT_VERSION,
        "classes": list(source.classes),
        **({"category_ids": list(source.category_ids)} if source.category_ids else {}),
        "splits": splits,
    }


def _write_index(
    summaries: Iterable[Summary], index_path: epath.Path
) -> tuple[dict[str, Any], list[int]]:
    """Returns the split's manifest fields other than its counts, and each shard's record count."""
    rows, shard_lengths, shard_bytes, digest = [], [], [], hashlib.sha256()
    for shard_index, summary in enumerate(summaries):
        rows += [(shard_index, *row) for row in summary["records"]]
        shard_lengths.append(len(summary["records"]))
        shard_bytes.append(summary["bytes"])
        digest.update(summary["digest"].encode())
    files.write_array(index_path, np.array([row[:3] for row in rows], record_index.ROW_DTYPE))
    fields: dict[str, Any] = {
        "shard_bytes": shard_bytes,
        "fingerprint": digest.hexdigest(),
        "index_sha256": hashlib.sha256(files.read_bytes(index_path)).hexdigest(),
    }
    if any(image_id is not None for *_, image_id, _ in rows):
        fields["image_ids"] = [
            redact_identifier(image_id) if isinstance(image_id, str) else image_id
            for *_, image_id, _ in rows
        ]
    if labelled_sizes := {str(record): size for record, (*_, size) in enumerate(rows) if size}:
        fields["shrunk"] = labelled_sizes
    return fields, shard_lengths
