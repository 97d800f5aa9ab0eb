"""Detects damaged weights: by SHA-256 where one is known, otherwise by zero-filled ranges."""

import hashlib
from collections.abc import Mapping

import numpy as np

from relnet_jax.errors import InputError

_MIN_RUN_LENGTH = 16
# Float16 rounds a few weights to zero. More isolated zeros than this indicate a pruned tensor.
_MAX_SHORT_RUN_COUNT = 4


def compute_weights_digest(arrays: Mapping[str, np.ndarray]) -> str:
    """Hashes the names, dtypes, shapes and values of tensors.

    Args:
        arrays: Tensors by name.

    Returns:
        The SHA-256, in hexadecimal.
    """
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def check_digest(origin: object, actual: str, expected: object, remedy: str) -> None:
    """Checks that two digests are equal.

    Args:
        origin: The file to name in the error.
        actual: The computed digest.
        expected: The stored digest.
        remedy: The instruction that ends the error message.

    Raises:
        InputError: If `actual` differs from `expected`.
    """
    if actual != expected:
        raise InputError(f"{origin}: damaged (SHA-256 checksum mismatch); {remedy}")


def check_zero_runs(origin: object, arrays: Mapping[str, np.ndarray]) -> None:
    """Checks weights that have no checksum for a zero-filled range inside a dense tensor.

    Zero-initialised, identity and pruned tensors pass, and so does damage that resembles them.

    Args:
        origin: The file to name in the error.
        arrays: Tensors by name, in the memory layout of the file.

    Raises:
        InputError: If a tensor has such a range.
    """
    for name, array in arrays.items():
        if length := _measure_zero_run(array):
            raise InputError(
                f"{origin}: damaged ({name} has {length:,} consecutive zeros among dense weights); "
                "replace it with an intact copy"
            )


def _measure_zero_run(array: np.ndarray) -> int:
    """Returns the length of the longest zero run that sparsity does not explain, or 0."""
    is_zero = array == 0
    zero_count = np.count_nonzero(is_zero)
    if zero_count < _MIN_RUN_LENGTH:
        return 0
    # A pruned or untrained channel is zero over a whole slice of one axis.
    is_unexplained = is_zero.copy()
    for axis in range(array.ndim):
        other_axes = tuple(other for other in range(array.ndim) if other != axis)
        is_unexplained &= ~is_zero.all(axis=other_axes, keepdims=True)
    if not is_unexplained.any():
        return 0
    edges = np.flatnonzero(np.diff(is_zero.ravel(), prepend=False, append=False))
    starts, stops = edges.reshape(-1, 2).T
    lengths = (stops - starts)[np.logical_or.reduceat(is_unexplained.ravel(), starts)]
    is_long = lengths >= _MIN_RUN_LENGTH
    is_dense = array.size - zero_count >= _MIN_RUN_LENGTH * len(lengths)
    # A triangular or block-diagonal matrix has a run in nearly every row.
    is_structured = len(lengths) > max(array.size // array.shape[-1] // 2, 1)
    if is_structured or not is_dense or np.count_nonzero(~is_long) > _MAX_SHORT_RUN_COUNT:
        return 0
    return int(lengths[is_long].max(initial=0))
