import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from relnet_jax import files


def test_threads_that_write_one_path_do_not_share_a_temporary_file(tmp_path, monkeypatch):
    path, barrier = tmp_path / ("a" * 255), threading.Barrier(2, timeout=20)
    synced_sizes = []

    def wait_for_other_writer(descriptor):
        synced_sizes.append((os.fstat(descriptor).st_size, path.exists()))
        barrier.wait()

    monkeypatch.setattr(os, "fsync", wait_for_other_writer)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(files.write_atomically, [path, path], [b"one", b"three"]))

    assert sorted(synced_sizes) == [(3, False), (5, False)]
    assert path.read_bytes() in (b"one", b"three") and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("names", [[], [".lock"], [".notes", "photo.jpg"]])
def test_lock_directory_leaves_an_existing_directory_unchanged(tmp_path, names):
    for name in names:
        (tmp_path / name).write_text("mine")
    with files.lock_directory(tmp_path):
        pass
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        names, "mine"
    )


def test_lock_directory_removes_a_new_directory_only_if_it_is_empty(tmp_path):
    with files.lock_directory(tmp_path / "empty"), files.lock_directory(tmp_path / "used"):
        (tmp_path / "used/.notes").touch()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "used", tmp_path / "used/.notes"]


def test_commit_lock_serialises_writers_and_leaves_no_file(tmp_path):
    counter_path = tmp_path / "counter"
    counter_path.write_text("0")

    def increment_counter(_):
        with files.lock_commits(tmp_path):
            files.write_json(counter_path, files.read_json(counter_path) + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(20)))
    assert files.read_json(counter_path) == 20 and list(tmp_path.iterdir()) == [counter_path]
