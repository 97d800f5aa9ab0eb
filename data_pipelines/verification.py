"""Reads a whole prepared data set, and compares it with its manifest."""

import hashlib
from collections.abc import Mapping

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from data_pipelines import dataset, proposals, records, tfrecords
from relnet_jax import files
from relnet_jax.errors import InputError, translate_read_errors


def verify_data_set(directory: epath.Path) -> None:
    """Verifies every shard, index, proposals file and TFDS metadata file in `directory`.

    Raises:
        InputError: A file is missing or damaged. The message names it.
    """
    manifest = dataset.read_manifest(directory)
    splits = {name: dataset.open_split(directory, name) for name in manifest["splits"]}
    for split in splits.values():
        _verify_records(split)
        path = directory / dataset.get_proposals_name(split.name)
        if split.proposals_sha256:
            proposals.verify_checksum(path, split)
        elif path.exists():
            files.read_json(path)
    _verify_tfds_metadata(directory, splits, manifest["classes"])


def _verify_records(split: dataset.Split) -> None:
    fingerprint, offsets = hashlib.sha256(), []
    for path in split.shards:
        shard_digest, shard_offsets = tfrecords.hash_records(path)
        fingerprint.update(shard_digest.encode())
        offsets += shard_offsets
    if fingerprint.hexdigest() != split.fingerprint or offsets != split.index["offset"].tolist():
        raise InputError(
            f"{split.directory}: damaged; the {split.name} shards differ from the manifest's "
            "fingerprint or from the index"
        )


def _verify_tfds_metadata(
    directory: epath.Path, splits: Mapping[str, dataset.Split], classes: list[str]
) -> None:
    with translate_read_errors(directory / "features.json", "TFDS feature description"):
        features = tfds.features.FeatureConnector.from_config(str(directory))
        if features.to_json() != records.make_schema(classes).to_json():
            raise ValueError("it differs from the record schema")
    with translate_read_errors(directory / "objects-label.labels.txt", "list of class names"):
        if classes and features["objects"]["label"].names != classes:
            raise ValueError("it differs from the manifest's classes")
    with translate_read_errors(directory / "dataset_info.json", "TFDS data set description"):
        split_infos = tfds.builder_from_directory(directory).info.splits
        for name, split in splits.items():
            lengths = np.bincount(split.index["shard"], minlength=len(split.shards)).tolist()
            if len(split) and list(split_infos[name].shard_lengths) != lengths:
                raise ValueError(f"the shard lengths of {name} differ from the index")
