"""Data parallelism: every device holds the weights and an equal shard of each batch."""

import queue
import threading
from collections.abc import Generator, Iterable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from relnet_jax.errors import InputError


def _make_global_sharding(*axes: str) -> NamedSharding:
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    return NamedSharding(Mesh(np.array(devices), ("batch",)), PartitionSpec(*axes))


def make_local_sharding(*axes: str) -> NamedSharding:
    """Returns a sharding over this host's devices: split along "batch", or else replicated."""
    return NamedSharding(Mesh(np.array(jax.local_devices()), ("batch",)), PartitionSpec(*axes))


def make_replicated_sharding() -> NamedSharding:
    """Returns the sharding that replicates an array on every device of every host."""
    return _make_global_sharding()


def is_primary_host() -> bool:
    """Returns whether this is host 0, the only one that writes logs and results."""
    return jax.process_index() == 0


def wait_for_hosts(name: str) -> None:
    """Blocks until every host has reached the barrier `name`."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def is_true_on_any_host(flag: bool) -> bool:
    """Returns the logical or of every host's `flag`. Every host must call it."""
    return bool(concatenate_across_hosts(np.array([flag])).any())


def concatenate_across_hosts(tree: Any) -> Any:
    """Joins every host's arrays along their first axis, whose length may differ by host."""
    if jax.process_count() == 1:
        return tree
    lengths = multihost_utils.process_allgather(np.array(len(jax.tree.leaves(tree)[0])))

    def gather_rows(rows: np.ndarray) -> np.ndarray:
        padded = np.pad(rows, [(0, lengths.max() - len(rows))] + [(0, 0)] * (rows.ndim - 1))
        parts = zip(multihost_utils.process_allgather(padded), lengths, strict=True)
        return np.concatenate([part[:length] for part, length in parts])

    return jax.tree.map(gather_rows, tree)


def get_local_batch_rows(batch_size: int, microbatch_count: int) -> range:
    """Returns the rows of the global batch that this host reads.

    Raises:
        InputError: If `batch_size` is not a multiple of the device count times `microbatch_count`.
    """
    if batch_size % (jax.device_count() * microbatch_count):
        raise InputError(
            f"config.batch_size is {batch_size}; it must be a multiple of "
            f"{jax.device_count()} devices times config.optimizer.accumulate ({microbatch_count})"
        )
    rows_per_host = batch_size // jax.process_count()
    return range(jax.process_index() * rows_per_host, (jax.process_index() + 1) * rows_per_host)


def replicate_tree(tree: Any) -> Any:
    """Copies a tree of arrays, which must be equal on all hosts, to every device."""
    sharding = make_replicated_sharding()
    # The copy keeps a donated buffer from aliasing the caller's array.
    return jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(sharding, np.array(x)), tree
    )


def shard_batch(local_rows: Any) -> Any:
    """Returns the global batch, sharded on its first axis, given this host's rows of it."""
    sharding = _make_global_sharding("batch")
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), local_rows)


def prefetch_items[Item](items: Iterable[Item], depth: int = 2) -> Generator[Item]:
    """Yields `items`, which a background thread produces up to `depth` ahead."""
    ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
    closed = threading.Event()

    def produce_items() -> None:
        try:
            for item in items:
                ready.put((item, None))
                if closed.is_set():
                    return
            ready.put((None, StopIteration()))
        except BaseException as error:
            ready.put((None, error))

    producer = threading.Thread(target=produce_items, daemon=True)
    producer.start()
    try:
        while True:
            item, error = ready.get()
            if isinstance(error, StopIteration):
                return
            if error:
                raise error
            yield item
    finally:
        # A thread still inside TensorFlow or XLA at exit would abort the process.
        closed.set()
        while not ready.empty():
            ready.get()
        producer.join()
