"""The disk cache: damage, eviction, foreign files, concurrent writers and compiled programs."""

import errno
import shutil
from concurrent import futures
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
from jax._src import compilation_cache

from relnet_jax import cache
from relnet_jax.errors import InputError

BLOCK_BYTES = 4096


def make_key(number):
    return cache.Key("features", str(number))


def list_stored(disk_cache, count):
    return [number for number in range(count) if disk_cache.get_path(make_key(number)).exists()]


@pytest.fixture
def disk_cache(tmp_path):
    """Holds ten one-block entries, and prunes to nine."""
    return cache.Cache(tmp_path / "entries", 10 * BLOCK_BYTES)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, _: content[:20] + bytes(1) + content[21:],
        lambda content, _: bytes(len(content)),
        lambda content, _: content[:-1],
        lambda content, _: content + bytes(1),
        lambda *_: b"",
        lambda _, other_entry: other_entry,
    ],
)
def test_a_damaged_entry_is_a_miss_until_it_is_rewritten(disk_cache, damage):
    disk_cache.write_entry(make_key(0), b"a" * 100)
    disk_cache.write_entry(make_key(1), b"b" * 100)
    path, other_path = (disk_cache.get_path(make_key(number)) for number in (0, 1))
    path.write_bytes(damage(path.read_bytes(), other_path.read_bytes()))

    assert disk_cache.read_entry(make_key(0)) is None
    disk_cache.write_entry(make_key(0), b"a" * 100)
    assert disk_cache.read_entry(make_key(0)) == b"a" * 100


@pytest.mark.parametrize("damage_total", [False, True])
def test_the_least_recently_used_entries_are_evicted(disk_cache, damage_total):
    for number in range(10):
        disk_cache.write_entry(make_key(number), b"content")
    assert disk_cache.read_entry(make_key(0)) and disk_cache.retain_entry(make_key(2))
    if damage_total:
        (disk_cache.directory / ".relnet-usage").write_bytes(bytes(12))

    disk_cache.write_entry(make_key(10), b"content")
    disk_cache.write_entry(make_key(11), bytes(10 * BLOCK_BYTES))  # Exceeds the limit alone.

    assert list_stored(disk_cache, 12) == [0, 2, 4, 5, 6, 7, 8, 9, 10]


def test_pruning_deletes_no_file_of_the_user(disk_cache, tmp_path):
    names = ["models/a/model.safetensors", "features/0.npy", "notes.txt", "entries/notes.txt"]
    names += ["entries/features/mine.relnet", f"entries/features/{'0' * 64}"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(20 * BLOCK_BYTES))

    for number in range(11):
        disk_cache.write_entry(make_key(number), b"content")

    assert list_stored(disk_cache, 11) == list(range(2, 11))
    assert all((tmp_path / name).read_bytes() == bytes(20 * BLOCK_BYTES) for name in names)


def test_concurrent_writers_keep_the_limit_and_never_expose_a_partial_entry(disk_cache):
    def write_entries(writer):
        for number in range(writer, writer + 20):
            disk_cache.write_entry(make_key(number), bytes([number]) * 4000)
            assert disk_cache.read_entry(make_key(number)) in (bytes([number]) * 4000, None)

    with futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(write_entries, range(4)))

    stored = list_stored(disk_cache, 23)
    assert 5 <= len(stored) <= 10
    assert all(disk_cache.read_entry(make_key(each)) == bytes([each]) * 4000 for each in stored)


def test_a_failed_write_keeps_the_entries_and_leaves_no_file(disk_cache, monkeypatch):
    def write_to_full_disk(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    disk_cache.write_entry(make_key(0), b"old")
    expected_paths = set(disk_cache.directory.rglob("*"))
    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    disk_cache.write_entry(make_key(0), b"new")

    assert disk_cache.read_entry(make_key(0)) == b"old"
    assert set(disk_cache.directory.rglob("*")) == expected_paths


def test_a_stalled_writer_blocks_neither_reads_nor_writes(disk_cache, monkeypatch):
    monkeypatch.setattr(cache, "_LOCK_TIMEOUT_SECONDS", 0)
    disk_cache.write_entry(make_key(0), b"old")
    with filelock.FileLock(disk_cache.directory / ".relnet-lock"):
        disk_cache.write_entry(make_key(0), b"new")
        assert disk_cache.read_entry(make_key(0)) == b"old"


def test_capacity_is_bounded_by_the_limit_and_the_disk(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=600)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    (tmp_path / "file").touch()

    assert cache.Cache(tmp_path, 1000).compute_capacity(100) == 400
    assert cache.Cache(tmp_path, 1000).compute_capacity(700, reserved_bytes=50) == 750
    assert cache.Cache(tmp_path / "file/entries", 1000).compute_capacity(100) == 100


@pytest.mark.parametrize("setting", ["10GB", "-1", "nan", "inf"])
def test_an_invalid_limit_is_refused(setting, monkeypatch):
    monkeypatch.setenv("RELNET_CACHE_GB", setting)
    with pytest.raises(InputError, match=f"RELNET_CACHE_GB .* got '{setting}'"):
        cache.open_cache()


@pytest.fixture
def set_jax_option(tmp_path, monkeypatch):
    """Detaches JAX from the session's cache, and restores the options that a test sets."""
    monkeypatch.setenv("RELNET_CACHE", str(tmp_path))
    monkeypatch.setattr(compilation_cache, "_cache", None)
    previous_values = {}

    def set_option(name, value):
        previous_values.setdefault(name, jax.config.values[name])
        jax.config.update(name, value)

    set_option("jax_compilation_cache_dir", None)
    yield set_option
    for name, value in previous_values.items():
        jax.config.update(name, value)


@pytest.mark.filterwarnings("error")
def test_a_compiled_program_is_reused_and_replaced_if_damaged(set_jax_option, tmp_path):
    def run_program():
        return float(jax.jit(lambda x: 7 * x + 1)(np.float32(2)))

    cache.cache_compiled_programs()
    set_jax_option("jax_persistent_cache_min_compile_time_secs", 0)
    assert run_program() == 15
    [path] = tmp_path.glob("entries/compiled/*")
    inode, used_at = path.stat().st_ino, path.stat().st_mtime_ns
    assert run_program() == 15
    assert path.stat().st_ino == inode and path.stat().st_mtime_ns > used_at

    damaged = path.read_bytes()[:-8] + b"modified"
    path.write_bytes(damaged)
    assert run_program() == 15 and path.read_bytes() != damaged


def test_a_compilation_directory_that_the_user_chose_is_left_to_jax(set_jax_option, tmp_path):
    set_jax_option("jax_compilation_cache_dir", str(tmp_path / "mine"))
    cache.cache_compiled_programs()
    assert compilation_cache._cache is None
    assert jax.config.values["jax_compilation_cache_max_size"] == -1
