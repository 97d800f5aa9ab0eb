"""The keys and types of `relnet_data.json`, format version 1."""

import typing
from collections.abc import Mapping
from typing import Any

from relnet_jax import files
from relnet_jax.errors import InputError

_REQUIRED = {"classes": list[str], "splits": dict[str, dict], "settings": dict}
_OPTIONAL = {"category_ids": list[int | str]}
_SPLIT_REQUIRED = {
    "photos": int,
    "objects": dict[str, int],
    "shapes": int,
    "ignored": int,
    "shard_bytes": list[int],
    "fingerprint": str,
}
_SPLIT_OPTIONAL = {
    "depths": int,
    **dict.fromkeys(["ignored_because", "dropped", "doubtful", "skipped"], dict[str, int]),
    "examples": dict[str, str],
    "image_ids": list[int | str | None],
    "shrunk": dict[str, list[int]],
    "index_sha256": str,
    "photo_sizes_sha256": str,
    "proposals_sha256": str,
}


def validate_manifest(manifest: dict[str, Any], path: files.PathLike) -> None:
    """Checks the types of a manifest's values, and that its lengths agree.

    Args:
        manifest: The parsed JSON object.
        path: The manifest's file, for error messages.

    Raises:
        InputError: A key is missing or has an invalid value.
    """
    prefix = f"{path}: damaged; "
    _check_types(manifest, _REQUIRED, _OPTIONAL, prefix)
    if not manifest["splits"]:
        raise InputError(f"{prefix}splits is empty")
    if len(manifest.get("category_ids", manifest["classes"])) != len(manifest["classes"]):
        raise InputError(f"{prefix}category_ids must have one entry per class")
    for name, split in manifest["splits"].items():
        split_prefix = f"{prefix}splits.{name}."
        _check_types(split, _SPLIT_REQUIRED, _SPLIT_OPTIONAL, split_prefix)
        if unknown := split["objects"].keys() - manifest["classes"]:
            raise InputError(f"{split_prefix}objects counts {min(unknown)!r}, which is not a class")
        if "image_ids" in split and len(split["image_ids"]) != split["photos"]:
            raise InputError(f"{split_prefix}image_ids must have {split['photos']} entries")
        for record, size in split.get("shrunk", {}).items():
            is_record = record.isdecimal() and float(record) < split["photos"]
            if not (is_record and len(size) == 2 and min(size) > 0):
                raise InputError(f"{split_prefix}shrunk must map record indices to image sizes")


def _check_types(
    values: dict[str, Any], required: Mapping[str, Any], optional: Mapping[str, Any], prefix: str
) -> None:
    if missing := required.keys() - values.keys():
        raise InputError(f"{prefix}{min(missing)} is missing")
    for key, expected in {**required, **optional}.items():
        if key in values and not _has_type(values[key], expected):
            type_name = expected.__name__ if isinstance(expected, type) else expected
            raise InputError(f"{prefix}{key} must be {type_name}, got {values[key]!r:.40}")


def _has_type(value: Any, expected: Any) -> bool:
    container = typing.get_origin(expected)
    if container not in (list, dict):
        return isinstance(value, expected) and not isinstance(value, bool)
    item_type = typing.get_args(expected)[-1]
    return isinstance(value, container) and all(
        _has_type(item, item_type) for item in (value.values() if container is dict else value)
    )
