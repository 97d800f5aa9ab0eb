"""Normalisation of the keys and names in users' JSON files."""

import unicodedata
from collections.abc import Sequence
from typing import Any


def normalize_fields(entry: Any) -> dict[str, Any]:
    """Returns the non-null fields of `entry` by stripped lower-case key, or {} for a non-object."""
    items = entry.items() if isinstance(entry, dict) else ()
    return {key.strip().lower(): value for key, value in items if value is not None}


def get_first_field(fields: dict[str, Any], keys: Sequence[str], default: Any = None) -> Any:
    """Returns the value of the first of `keys` that is in `fields`, or `default`."""
    return next((fields[key] for key in keys if key in fields), default)


def normalize_name(name: str) -> str:
    """Strips `name` and converts it to Unicode NFC, since macOS stores file names as NFD."""
    return unicodedata.normalize("NFC", name.strip())
