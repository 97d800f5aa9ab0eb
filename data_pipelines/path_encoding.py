"""Finds the files that label files name, assuming UTF-8 names under a locale such as C."""

import collections
import contextlib
import os
import unicodedata
from collections.abc import Hashable
from pathlib import Path

from data_pipelines import fingerprints


def to_native_text(text: str) -> str:
    """Returns `text`, or its surrogate-escaped UTF-8 bytes if the locale cannot encode it."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    return text


def to_unicode_text(text: str) -> str:
    """Decodes the surrogate-escaped bytes in a file name or a command-line argument as UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", to_unicode_text(name)).lower()


@fingerprints.cache_until_modified(64)
def _index_directory(directory: Path) -> dict[str, list[str]]:
    """Returns the entries of `directory` by folded name, or none if it is unreadable."""
    entries = collections.defaultdict(list)
    with contextlib.suppress(OSError, ValueError):
        for entry in directory.iterdir():
            entries[_fold_name(entry.name)].append(entry.name)
    return entries


def resolve_file_name(directory: Path, name: str) -> Path:
    """Finds a file as Windows and macOS do, which ignore case or Unicode normalization.

    Args:
        directory: The directory that `name` is relative to.
        name: The file name or path in a label file.

    Returns:
        `name`, its NFC form or its NFD form if that exists; else the only path that differs from
        `name` in case and normalization alone; else `name`.
    """
    variants = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    paths = [directory / to_native_text(variant) for variant in dict.fromkeys(variants)]
    if existing_path := next(filter(os.path.exists, paths), None):
        return existing_path
    path = directory
    for part in Path(to_native_text(name)).parts:
        matches = (
            [part]
            if os.path.lexists(path / part)
            else _index_directory(path).get(_fold_name(part), [])
        )
        if len(matches) != 1:
            return paths[0]
        path /= matches[0]
    return path


def get_file_identity(path: Path) -> Hashable:
    """Returns a key that is equal for all paths of one file, including symbolic and hard links."""
    with contextlib.suppress(OSError):
        status = path.stat()
        if status.st_ino:  # Some network file systems report 0 for every file.
            return status.st_dev, status.st_ino
    return os.path.realpath(path)
