"""Loads and validates a source's photos in parallel, in order and with bounded memory.

Worker processes import this module, so it must not import TensorFlow.
"""

import collections
import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from typing import Any, NamedTuple

from data_pipelines.annotations import LabelledPhoto, Source
from data_pipelines.validation import Options, ValidatedPhoto, validate_photo
from relnet_jax.errors import InputError, UnusablePhotoError

_MAX_PENDING_PER_CORE = 8


class SkippedPhoto(NamedTuple):
    """A photo that gets no record."""

    reason: str  # The key under which the report counts it.
    example: str  # The file name or the error message.


type LoadResult = ValidatedPhoto | SkippedPhoto


def count_usable_cores() -> int:
    """Returns the number of CPU cores in this process's affinity mask, where there is one."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _initialize_worker() -> None:
    """Ignores SIGINT, which the parent handles, and exits when the parent does, even by SIGKILL."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def exit_with_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def map_in_order[Result](
    executor: futures.Executor, function: Callable[[Any], Result], items: Iterable[Any]
) -> Generator[Result, None, None]:
    """Maps `function` over `items` like `executor.map`, with a bounded number of pending tasks.

    Args:
        executor: Runs the tasks. It is shut down when the generator ends or is closed.
        function: Applied to each item.
        items: Consumed lazily.

    Yields:
        The results, in the order of `items`.
    """
    pending: collections.deque[futures.Future[Result]] = collections.deque()
    max_pending = _MAX_PENDING_PER_CORE * count_usable_cores()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def _load_and_validate(
    load: Callable[[Any], LabelledPhoto], classes: frozenset[str], options: Options, key: Any
) -> LoadResult:
    try:
        return validate_photo(load(key), classes, options.max_side)
    except UnusablePhotoError as error:
        return SkippedPhoto._make(map(str, error.args))
    except InputError as error:
        if options.skip_bad:
            return SkippedPhoto("a bad file or label", str(error))
        raise InputError(f"{error}. To skip this photo, set `skip_bad`") from error


def load_photos(
    source: Source, options: Options, keys: Iterable[Any]
) -> Generator[LoadResult, None, None]:
    """Loads and validates photos, with one thread or process per core.

    Args:
        source: Provides `load` and the classes to keep.
        options: Provides `max_side` and `skip_bad`.
        keys: The arguments of `source.load`.

    Returns:
        A generator of one result per key, in order. Unless `options.skip_bad` is set, it raises
        `InputError` at the first invalid photo.
    """
    executor: futures.Executor
    if source.needs_processes:
        context = multiprocessing.get_context("spawn")
        executor = futures.ProcessPoolExecutor(count_usable_cores(), context, _initialize_worker)
    else:
        executor = futures.ThreadPoolExecutor(count_usable_cores())
    load = functools.partial(_load_and_validate, source.load, frozenset(source.classes), options)
    return map_in_order(executor, load, keys)
