import jax
import numpy as np
import pytest

from relnet_jax.geometry.compaction import compute_output_slots, find_true_indices, pack_mask


@pytest.mark.parametrize("capacity", [35, 120])
def test_compaction_matches_numpy_by_search_and_by_scatter(capacity):
    masks = np.random.default_rng(0).random((4, 200)) < np.array([[0], [0.02], [0.5], [1]])

    def compact(mask):
        packed = pack_mask(mask)
        return (
            *find_true_indices(packed, capacity),
            compute_output_slots(packed)[:200],
            packed.true_count,
        )

    results = jax.device_get(jax.jit(jax.vmap(compact))(masks))
    for mask, indices, slot_mask, slots, true_count in zip(masks, *results, strict=True):
        np.testing.assert_array_equal(indices[slot_mask], np.flatnonzero(mask)[:capacity])
        np.testing.assert_array_equal(slots, np.cumsum(mask) * mask - 1)
        assert true_count == mask.sum() and not indices[~slot_mask].any()
