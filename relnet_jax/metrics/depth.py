"""The standard metrics for one depth or normal map. A ground truth of zero marks no label."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from relnet_jax.geometry.order_statistics import select_by_rank
from relnet_jax.geometry.transforms.rotations import normalize_vectors
from relnet_jax.geometry.validation.array_specs import DepthMaps, Normals, require_unbatched
from relnet_jax.geometry.validation.call import Call, is_concrete
from relnet_jax.geometry.validation.decorator import validate_arguments

Metrics = dict[str, Float[Array, ""]]

_MAX_UNIT_RATIO = 50


def _compute_masked_median(
    values: Float[Array, "..."], mask: Bool[Array, "..."]
) -> Float[Array, ""]:
    ranks = (mask.sum() - 1) // 2, mask.sum() // 2
    median = sum(select_by_rank(values, mask, rank) for rank in ranks) / 2
    return jnp.where(mask.any(), median, jnp.nan)


def _propagate_nan(metrics: Metrics, errors: Float[Array, "..."]) -> Metrics:
    """Makes all metrics NaN if any error is, since medians and percentages would not show it."""
    has_nan = jnp.isnan(errors).any()
    return {name: jnp.where(has_nan, jnp.nan, value) for name, value in metrics.items()}


def _check_depth_units(call: Call) -> None:
    """Refuses an integer map in millimetres together with a floating-point map in metres."""
    maps = [call.convert_array(name, call.arguments[name]) for name in ("depth", "true_depth")]
    integers, floats = sorted(maps, key=lambda array: array.dtype.kind not in "iu")
    is_mixed = integers.dtype.kind in "iu" and floats.dtype.kind not in "iu"
    if not is_mixed or call.arguments.get("align_scale") or not is_concrete(*maps):
        return
    valid_depths = [
        array[(array > 0) & (array < np.inf)] for array in map(np.asarray, (integers, floats))
    ]
    if all(map(len, valid_depths)):
        ratio = valid_depths[0].mean() / valid_depths[1].mean(dtype=np.float64)
        if ratio > _MAX_UNIT_RATIO:
            raise ValueError(
                f"depth and true_depth must have the same unit, but the {integers.dtype} map is "
                f"{ratio:.0f} times larger; divide millimetres by 1000"
            )


def _check_single_map(call: Call) -> None:
    if call.arguments.get("align_scale"):
        require_unbatched("depth", call.arguments["depth"], 2)


@validate_arguments(_check_depth_units)  # Before the conversion to floats.
@validate_arguments(_check_single_map, depth=DepthMaps("*pixels"), true_depth=DepthMaps("*pixels"))
@functools.partial(jax.jit, static_argnames="align_scale")
def depth_errors(
    depth: Float[Array, "rows columns"],
    true_depth: Float[Array, "rows columns"],
    align_scale: bool = False,
) -> Metrics:
    """Computes the standard depth metrics over the pixels with valid ground truth.

    Args:
        depth: Predicted depths `[rows, columns]`, positive.
        true_depth: Ground truth of the same shape and unit, valid where positive and finite.
        align_scale: Whether to first subtract the median log ratio of prediction to ground truth.

    Returns:
        Scalars by name, all NaN if no pixel is valid. `rmse` and `sq_rel` are in the unit of
        `depth`; `abs_rel`, `rmse_log`, `log10` and `silog` are dimensionless. `delta1` to `delta3`
        are the percentages of pixels within a factor of 1.25, 1.25² and 1.25³. A negative or NaN
        prediction at a valid pixel makes all of them NaN.

    Raises:
        ValueError: If the shapes differ, one map is in integer millimetres and the other in metres,
            or `align_scale` is set for a batch of maps.
    """
    is_valid = (true_depth > 0) & (true_depth < jnp.inf)
    depth, true_depth = (jnp.where(is_valid, values, 1) for values in (depth, true_depth))
    log_ratios = jnp.log(depth / true_depth)
    if align_scale:
        log_ratios -= _compute_masked_median(jax.lax.stop_gradient(log_ratios), is_valid)
    errors = true_depth * jnp.expm1(log_ratios)
    mean = functools.partial(jnp.mean, where=is_valid)
    metrics = {
        "abs_rel": mean(jnp.abs(errors) / true_depth),
        "sq_rel": mean(errors**2 / true_depth),
        "rmse": jnp.sqrt(mean(errors**2)),
        "rmse_log": jnp.sqrt(mean(log_ratios**2)),
        "log10": mean(jnp.abs(log_ratios)) / jnp.log(10),
        "silog": jnp.sqrt(mean((log_ratios - mean(log_ratios)) ** 2)),
    } | {f"delta{n}": 100 * mean(jnp.abs(log_ratios) < n * jnp.log(1.25)) for n in (1, 2, 3)}
    return _propagate_nan(metrics, errors)


@validate_arguments(normals=Normals("*pixels 3"), true_normals=Normals("*pixels 3"))
@jax.jit
def normal_errors(
    normals: Float[Array, "*pixels 3"], true_normals: Float[Array, "*pixels 3"]
) -> Metrics:
    """Computes angular error metrics over the pixels with valid ground truth.

    Args:
        normals: Predicted normals `[..., 3]`, of any length. A zero vector has an error of 90
            degrees.
        true_normals: Ground truth of the same shape and frame, valid where non-zero and finite.

    Returns:
        Scalars by name, all NaN if no pixel is valid: the `mean` and `median` angle in degrees, and
        the percentages `within_11.25`, `within_22.5` and `within_30` degrees.
    """
    magnitudes = jnp.abs(true_normals).sum(axis=-1)
    is_valid = (magnitudes > 0) & (magnitudes < jnp.inf)
    predicted, target = (
        normalize_vectors(jnp.where(is_valid[..., None], x, 0)) for x in (normals, true_normals)
    )
    # Unlike `arccos`, this formula is accurate near zero. A zero normal gives 90 degrees.
    difference_norm, sum_norm = (
        jnp.sqrt((x**2).sum(axis=-1) + 1e-24) for x in (predicted - target, predicted + target)
    )
    angles = jnp.degrees(2 * jnp.arctan2(difference_norm, sum_norm))
    metrics = {
        "mean": angles.mean(where=is_valid),
        "median": _compute_masked_median(jax.lax.stop_gradient(angles), is_valid),
    } | {
        f"within_{threshold}": 100 * jnp.mean(angles < threshold, where=is_valid)
        for threshold in (11.25, 22.5, 30)
    }
    return _propagate_nan(metrics, angles)
