import jax
import numpy as np
import pytest

from relnet_jax.geometry.bucketing import pad_to_buckets


@pytest.fixture
def traced_shapes():
    return []


@pytest.fixture
def subtract_mean(traced_shapes):
    @pad_to_buckets("n", values="n", mask="n")
    @jax.jit
    def function(values, mask=None):
        traced_shapes.append(values.shape)
        where = None if mask is None else mask[..., None]
        return values - values.mean(axis=-2, where=where, keepdims=True)

    return function


def test_counts_in_one_bucket_share_a_trace_and_padding_has_no_effect(subtract_mean, traced_shapes):
    for count in 1, 5, 8, 9, 16, 65, 96:
        values = np.arange(count, dtype=np.float32)[:, None]
        for inputs in values, jax.device_put(values):
            actual = subtract_mean(inputs)
            assert isinstance(actual, jax.Array)
            np.testing.assert_allclose(actual, values - (count - 1) / 2, atol=1e-5)
    assert traced_shapes == [(8, 1), (16, 1), (96, 1)]
    actual = subtract_mean(np.float32([[1], [3], [9]]), mask=np.array([True, True, False]))
    np.testing.assert_array_equal(actual, [[-1], [1], [7]])


def test_new_count_in_a_compiled_bucket_triggers_no_compilation(subtract_mean, caplog):
    subtract_mean(np.ones((3, 11), np.float32))
    with jax.log_compiles(), caplog.at_level("WARNING"):
        subtract_mean(np.ones((7, 11), np.float32))
    assert "Compiling" not in caplog.text


def test_batches_and_traced_calls_are_not_padded(subtract_mean, traced_shapes):
    subtract_mean(np.ones((2, 3, 1)))
    jax.jit(subtract_mean)(np.ones((3, 1)))
    assert traced_shapes == [(2, 3, 1), (3, 1)]
    np.testing.assert_array_equal(jax.jit(lambda: subtract_mean(np.ones((3, 1))))(), [[0]] * 3)


def test_mask_of_wrong_length_raises(subtract_mean):
    with pytest.raises((TypeError, ValueError)):
        subtract_mean(np.ones((3, 1)), np.ones(4, bool))
