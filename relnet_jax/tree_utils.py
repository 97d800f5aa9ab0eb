"""Trees of host arrays with a common first axis, and compiled functions over any row count."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np


def concatenate_rows(trees: Sequence[Any]) -> Any:
    """Concatenates trees of one structure along every leaf's first axis."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def select_rows(tree: Any, rows: Any) -> Any:
    """Indexes every leaf with `rows`, which may be any NumPy index."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def pad_rows(tree: Any, row_count: int) -> Any:
    """Pads every leaf to `row_count` with copies of its first row, or zeros if it has none."""

    def pad_leaf(leaf: np.ndarray) -> np.ndarray:
        filler = leaf[:1] if len(leaf) else np.zeros((1, *leaf.shape[1:]), leaf.dtype)
        return np.concatenate([leaf, np.repeat(filler, row_count - len(leaf), axis=0)])

    return jax.tree.map(pad_leaf, tree)


def iterate_chunks(
    function: Callable[..., Any], arguments: tuple[Any, ...], chunk_size: int
) -> Iterator[Any]:
    """Yields `function(*arguments)` in chunks of rows, so that one compiled program serves all.

    Args:
        function: Maps rows to rows, independently of each other.
        arguments: Trees whose leaves have a common first axis.
        chunk_size: The row count of every call. The last chunk is padded.

    Yields:
        The host outputs of every chunk, without padding. Zero rows give one empty chunk.
    """
    row_count = len(jax.tree.leaves(arguments)[0])
    for start in range(0, max(row_count, 1), chunk_size):
        chunk = pad_rows(select_rows(arguments, slice(start, start + chunk_size)), chunk_size)
        yield select_rows(jax.device_get(function(*chunk)), slice(row_count - start))


def map_rows(function: Callable[..., Any], arguments: tuple[Any, ...], chunk_size: int) -> Any:
    """Returns the concatenated outputs of `iterate_chunks`."""
    return concatenate_rows(list(iterate_chunks(function, arguments, chunk_size)))
