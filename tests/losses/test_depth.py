import jax
import jax.numpy as jnp
import numpy as np
import pytest

from relnet_jax.losses.depth import scale_invariant_loss


def test_scale_invariant_loss_equals_the_pairwise_sum():
    predicted, target = np.random.default_rng(0).uniform(1, 4, (2, 3, 4)).astype(np.float32)
    errors = np.log(predicted / target).ravel()[1:]
    expected = ((errors[:, None] - errors) ** 2).sum() / (2 * len(errors) ** 2)
    predicted[0, 0], target[0, 0] = np.nan, 0

    for factor in 1, 70:
        loss, gradient = jax.value_and_grad(scale_invariant_loss)(
            np.log(predicted * factor), target
        )
        assert loss == pytest.approx(expected, rel=1e-4) and np.isfinite(gradient).all()
    unlabelled = jnp.zeros((2, 3, 4))
    assert jax.vmap(scale_invariant_loss)(unlabelled, unlabelled).tolist() == [0, 0]
