"""Stream compaction: the indices of a mask's true entries, in a fixed-length array.

`jnp.nonzero` needs a scatter and two prefix sums over all entries, which are slow on a CPU. Packing
the mask into 32-bit words makes the prefix sum 32 times shorter.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Integer, UInt32

from relnet_jax.geometry.padding import take_rows

WORD_BITS = 32
_SEARCH_COST = 6  # The cost of searching for one slot, relative to scattering one entry.


class PackedMask(NamedTuple):
    """A bit-packed mask, the number of set bits before each word, and their total."""

    words: UInt32[Array, " words"]
    prefix_counts: Int[Array, " words"]
    true_count: Int[Array, ""]


def pack_bits(mask: Bool[Array, " entries"]) -> UInt32[Array, " words"]:
    """Packs `mask` into uint32 words, least significant bit first, padding with zeros."""
    rows = jnp.pad(mask, (0, -len(mask) % WORD_BITS)).reshape(-1, WORD_BITS).astype(jnp.uint32)
    return jnp.sum(rows << jnp.arange(WORD_BITS, dtype=jnp.uint32)[None], axis=1, dtype=jnp.uint32)


def pack_mask(mask: Bool[Array, " entries"]) -> PackedMask:
    """Packs a mask for `find_true_indices` and `compute_output_slots`.

    Args:
        mask: `[entries]`, not empty.

    Returns:
        The packed bits and their prefix counts.
    """
    return make_packed_mask(pack_bits(mask))


def make_packed_mask(words: UInt32[Array, " words"]) -> PackedMask:
    """Adds prefix counts to the output of `pack_bits`."""
    counts = jax.lax.population_count(words).astype(jnp.int32)
    cumulative_counts = jnp.cumsum(counts, dtype=jnp.int32)
    return PackedMask(words, cumulative_counts - counts, cumulative_counts[-1])


def compute_output_slots(packed: PackedMask) -> Int[Array, " entries"]:
    """Returns each true entry's rank, and -1 elsewhere. The length is a multiple of `WORD_BITS`."""
    words, bit = packed.words[:, None], jnp.arange(WORD_BITS, dtype=jnp.uint32)[None]
    slots = packed.prefix_counts[:, None] + _count_bits_below(words, bit)
    return jnp.where((words >> bit) & 1, slots, -1).ravel()


def find_true_indices(
    packed: PackedMask, capacity: int
) -> tuple[Int[Array, " capacity"], Bool[Array, " capacity"]]:
    """Finds the indices of the first `capacity` true entries.

    Args:
        packed: The output of `pack_mask`.
        capacity: The static length of the result.

    Returns:
        Ascending indices `[capacity]`, zero in unused slots, and the mask of the used slots.
    """
    slots = jnp.arange(capacity, dtype=jnp.int32)
    slot_mask = slots < packed.true_count
    if capacity * _SEARCH_COST > len(packed.words) * WORD_BITS:
        entries = jnp.arange(len(packed.words) * WORD_BITS, dtype=jnp.int32)
        targets = jnp.zeros_like(slots).at[compute_output_slots(packed)]
        return targets.set(entries, mode="drop", wrap_negative_indices=False), slot_mask
    word = jnp.searchsorted(packed.prefix_counts, slots, side="right") - 1
    bits, rank = take_rows(packed.words, word), slots - take_rows(packed.prefix_counts, word)
    bit = jnp.zeros_like(slots)
    for step in 16, 8, 4, 2, 1:
        bit = jnp.where(_count_bits_below(bits, bit + step) <= rank, bit + step, bit)
    return jnp.where(slot_mask, word * WORD_BITS + bit, 0), slot_mask


def _count_bits_below(
    words: UInt32[Array, "*#shape"], bit: Integer[Array, "*#shape"]
) -> Int[Array, "*shape"]:
    """Counts the set bits of `words` at positions less than `bit`."""
    lower_bits = (jnp.uint32(1) << bit.astype(jnp.uint32)) - 1
    return jax.lax.population_count(words & lower_bits).astype(jnp.int32)
