"""Detects changed files by their size and modification time, without reading them."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any


def _get_size_and_mtime(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None  # The error is reported when the file is read.
    return status.st_size, status.st_mtime_ns


def fingerprint_files(paths: Iterable[Path]) -> str:
    """Hashes the names, sizes and modification times of files.

    Args:
        paths: The files, in a reproducible order. They need not exist.

    Returns:
        A hexadecimal SHA-256 that changes when a file is modified, created or deleted.
    """
    digest = hashlib.sha256()
    for path in paths:
        digest.update(repr((path.name, _get_size_and_mtime(path))).encode())
    return digest.hexdigest()


def list_visible_files(directories: Iterable[Path]) -> Iterator[Path]:
    """Yields each directory's sorted entries, except dotfiles, which a file browser may create."""
    for directory in directories:
        yield from sorted(directory.glob("[!.]*"))


def cache_until_modified[Result](
    max_entries: int,
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Creates an LRU cache decorator for a function that reads the path in its first argument.

    Args:
        max_entries: The capacity of the cache.

    Returns:
        A decorator whose cache key includes the file's size and modification time.
    """

    def add_cache(read_file: Callable[..., Result]) -> Callable[..., Result]:
        read_cached = functools.lru_cache(max_entries)(lambda _version, *args: read_file(*args))

        @functools.wraps(read_file)
        def read_current(path: Path, *args: Any) -> Result:
            return read_cached(_get_size_and_mtime(path), path, *args)

        return read_current

    return add_cache
