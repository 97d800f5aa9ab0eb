"""The disk cache of everything that can be recomputed: checksummed, size-limited and shared.

An entry is one file, `entries/KIND/SHA256.relnet`: a CRC-32C of its name and content, then the
content. Readers take no lock. Writers hold one, under which they update a running total of the
entries' sizes, so the directory is scanned only when that total is lost or reaches the limit.
"""

import contextlib
import hashlib
import math
import os
import re
import shutil
import time
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import filelock
import google_crc32c
import jax
from jax._src import compilation_cache

from relnet_jax import files
from relnet_jax.errors import InputError

Kind = Literal["features", "targets", "sizes", "traces", "compiled"]

_DEFAULT_LIMIT_GB = 50
_PRUNED_FRACTION = 0.9  # Pruning goes below the limit, so that the next write need not scan.
_WORKING_SET_FRACTION = 0.8  # Below `_PRUNED_FRACTION`, with a margin for compiled programs.
_CHECKSUM_BYTES = 4
_BLOCK_BYTES = 4096
_LOCK_TIMEOUT_SECONDS = 2
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.relnet")


class Key(NamedTuple):
    """Identifies an entry. `inputs` must cover everything that determines its content."""

    kind: Kind
    inputs: str


def compute_disk_bytes(content_bytes: int) -> int:
    """Returns what an entry of `content_bytes` counts towards the limit: whole disk blocks."""
    return math.ceil((content_bytes + _CHECKSUM_BYTES) / _BLOCK_BYTES) * _BLOCK_BYTES


def _compute_checksum(path: Path, content: bytes | memoryview) -> bytes:
    checksum = google_crc32c.extend(google_crc32c.value(path.name.encode()), content)
    return checksum.to_bytes(_CHECKSUM_BYTES, "little")


def _read_verified(path: Path) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return content if checksum == _compute_checksum(path, content) else None


def _mark_used(path: Path) -> None:
    # The modification time orders evictions, since mounts often disable access times.
    now = time.time_ns()
    with contextlib.suppress(OSError):
        os.utime(path, ns=(now, now))


@dataclass(frozen=True)
class Cache:
    """Entries in `directory`, evicted least recently used first. No method raises `OSError`."""

    directory: Path
    limit_bytes: int

    def get_path(self, key: Key) -> Path:
        """Returns the file of `key`'s entry, which need not exist."""
        digest = hashlib.sha256(key.inputs.encode()).hexdigest()
        return Path(self.directory, key.kind, f"{digest}.relnet")

    def read_entry(self, key: Key) -> bytes | None:
        """Returns the content stored under `key`, or None if it is missing or damaged."""
        path = self.get_path(key)
        content = _read_verified(path)
        if content is not None:
            _mark_used(path)
        return content

    def retain_entry(self, key: Key) -> bool:
        """Marks `key` as recently used. Returns whether it has an entry, without verifying it."""
        path = self.get_path(key)
        _mark_used(path)
        return os.access(path, os.R_OK)

    def write_entry(self, key: Key, content: bytes) -> None:
        """Stores `content` atomically. Skips it if the cache is full, read-only or too small."""
        path, entry_bytes = self.get_path(key), compute_disk_bytes(len(content))
        if entry_bytes > self.limit_bytes:
            return
        with contextlib.suppress(OSError):  # Includes `filelock.Timeout`.
            path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.directory / ".relnet-lock", _LOCK_TIMEOUT_SECONDS):
                self._reserve_bytes(entry_bytes)
                # With one name, a killed writer's leftover is reused by the next write.
                partial_path = self.directory / ".relnet-partial"
                try:
                    partial_path.write_bytes(_compute_checksum(path, content) + content)
                    _mark_used(partial_path)
                    partial_path.replace(path)
                finally:
                    partial_path.unlink(missing_ok=True)

    def compute_capacity(self, stored_bytes: int, reserved_bytes: int = 0) -> int:
        """Computes the size of the largest working set that does not evict its own entries.

        Args:
            stored_bytes: How much of the working set is in the cache already.
            reserved_bytes: The size of other entries that are in use at the same time.

        Returns:
            A byte count that leaves half of the disk's free space for checkpoints and the rest.
        """
        free_bytes = 0
        with contextlib.suppress(OSError):
            self.directory.mkdir(parents=True, exist_ok=True)
            if os.access(self.directory, os.W_OK):
                free_bytes = shutil.disk_usage(self.directory).free
        usable_bytes = int(self.limit_bytes * _WORKING_SET_FRACTION) - reserved_bytes
        return min(usable_bytes, stored_bytes + free_bytes // 2)

    def _reserve_bytes(self, entry_bytes: int) -> None:
        """Adds to the running total. Replaced and deleted entries stay in it until a scan."""
        path = self.directory / ".relnet-usage"
        stored_total = _read_verified(path)
        used_bytes = int.from_bytes(stored_total) if stored_total else None
        if used_bytes is None or used_bytes + entry_bytes > self.limit_bytes:
            used_bytes = self._prune_entries(int(self.limit_bytes * _PRUNED_FRACTION) - entry_bytes)
        total = (used_bytes + entry_bytes).to_bytes(8)
        # Overwritten in place: ext4 flushes a file that was truncated or replaced.
        with path.open("r+b" if stored_total else "wb") as file:
            file.write(_compute_checksum(path, total) + total)

    def _prune_entries(self, target_bytes: int) -> int:
        """Evicts entries down to `target_bytes`, and returns the size of the remaining ones."""
        entries = []
        for kind in typing.get_args(Kind):
            with (
                contextlib.suppress(FileNotFoundError),
                os.scandir(self.directory / kind) as listing,
            ):
                for entry in listing:
                    if _ENTRY_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                        status = entry.stat()
                        size = compute_disk_bytes(status.st_size - _CHECKSUM_BYTES)
                        entries.append((status.st_mtime_ns, size, entry.path))
        used_bytes = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if used_bytes <= target_bytes:
                break
            Path(path).unlink(missing_ok=True)
            used_bytes -= size
        return used_bytes


def open_cache() -> Cache:
    """Returns the cache that `RELNET_CACHE` and `RELNET_CACHE_GB` describe.

    Raises:
        InputError: If `RELNET_CACHE_GB` is not a finite, non-negative number.
    """
    setting = os.environ.get("RELNET_CACHE_GB") or _DEFAULT_LIMIT_GB
    with contextlib.suppress(ValueError, OverflowError):
        if float(setting) >= 0:
            return Cache(files.get_cache_root() / "entries", round(float(setting) * 1e9))
    raise InputError(f"RELNET_CACHE_GB must be a non-negative number of gigabytes, got {setting!r}")


class _CompilationCache:
    """Implements JAX's `CacheInterface` on a `Cache`."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._path = cache, cache.directory  # JAX logs `_path`.

    def get(self, key: str) -> bytes | None:
        return self._cache.read_entry(Key("compiled", key))

    def put(self, key: str, value: bytes) -> None:
        self._cache.write_entry(Key("compiled", key), value)


def cache_compiled_programs() -> None:
    """Has JAX keep compiled programs in the cache, unless the user gave it a directory.

    JAX's own store has no checksum over the machine code that it loads, writes in place and never
    replaces a damaged entry. With `jax_compilation_cache_max_size`, it also takes a lock and writes
    on every lookup, so a read-only cache cannot be read. No public API replaces that store; a
    JAX release that renames the attribute set here only loses the caching.

    Raises:
        InputError: If `RELNET_CACHE_GB` is invalid.
    """
    has_store = getattr(compilation_cache, "_cache", None) is not None
    if not (has_store or jax.config.values["jax_compilation_cache_dir"]):
        compilation_cache._cache = typing.cast(typing.Any, _CompilationCache(open_cache()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
