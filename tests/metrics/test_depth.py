import jax
import numpy as np
import pytest

from relnet_jax.losses.depth import cosine_loss
from relnet_jax.metrics.depth import depth_errors, normal_errors


def test_normal_loss_and_errors_use_only_valid_pixels():
    angles = np.radians([0, 10, 20, 60, 180])
    normals = np.float32(
        [*np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1) * 3, [np.nan] * 3]
    )
    target = np.float32([[2, 0, 0]] * 5 + [[0, 0, 0]])

    loss, gradient = jax.value_and_grad(cosine_loss)(normals, target)

    assert loss == pytest.approx(1 - np.cos(angles).mean()) and np.isfinite(gradient).all()
    expected = {"mean": 54, "median": 20, "within_11.25": 40, "within_22.5": 60, "within_30": 60}
    assert jax.device_get(normal_errors(normals, target)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("valid_count", [1, 2, 101, 160])
@pytest.mark.parametrize("align_scale", [False, True])
def test_depth_errors_agree_with_numpy(valid_count, align_scale):
    predicted, target = (
        np.random.default_rng(valid_count).uniform(1, 3, (2, 160)).astype(np.float32)
    )
    valid_target = target[:valid_count].astype(float)
    ratios = predicted[:valid_count] / valid_target
    if align_scale:
        ratios /= np.exp(np.median(np.log(ratios)))
    errors = (ratios - 1) * valid_target
    target[valid_count:], predicted[valid_count:] = 0, np.nan
    expected = {
        "abs_rel": np.mean(abs(errors) / valid_target),
        "sq_rel": np.mean(errors**2 / valid_target),
        "rmse": np.mean(errors**2) ** 0.5,
        "rmse_log": np.mean(np.log(ratios) ** 2) ** 0.5,
        "log10": np.mean(abs(np.log10(ratios))),
        "silog": np.std(np.log(ratios)),
    } | {f"delta{n}": 100 * np.mean(np.maximum(ratios, 1 / ratios) < 1.25**n) for n in (1, 2, 3)}

    actual = depth_errors(
        predicted.reshape(10, 16), target.reshape(10, 16), align_scale=align_scale
    )

    assert jax.device_get(actual) == pytest.approx(expected, abs=1e-4)
