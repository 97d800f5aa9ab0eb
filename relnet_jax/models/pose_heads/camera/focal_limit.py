"""Keeps the camera heads finite for a near-orthographic camera.

Their features grow with the depth, and would overflow. Such a camera's image is unchanged if its
focal length and all depths are divided by one factor, so the heads run on that shorter lens.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from relnet_jax.geometry.transforms import orthographic
from relnet_jax.structures import Inputs, Prediction


def limit_focal_lengths(
    inputs: Inputs, image_size: Int[np.ndarray, "2"]
) -> tuple[Inputs, Float[Array, " batch"]]:
    """Shortens each focal length that exceeds `MAX_FOCAL_RATIO` to that limit.

    Args:
        inputs: A batch.
        image_size: The height and width of its images, in the pixels of its intrinsics.

    Returns:
        The batch, and the factor that each focal length was divided by; 1 for ordinary cameras.
    """
    focal_ratios = orthographic.compute_focal_ratio(inputs.intrinsics, image_size)
    factors = jnp.maximum(focal_ratios / orthographic.MAX_FOCAL_RATIO, 1)
    intrinsics = jnp.asarray(inputs.intrinsics).at[:, :2, :2].divide(factors[:, None, None])
    return inputs._replace(intrinsics=intrinsics), factors


def restore_depths(prediction: Prediction, factors: Float[Array, " batch"]) -> Prediction:
    """Converts a prediction on the output of `limit_focal_lengths` to the original cameras."""
    unary, uncertainty = prediction.unary, prediction.uncertainty
    assert uncertainty and prediction.log_depths is not None
    centers = unary.centers_camera.at[..., 2].multiply(factors[:, None], unique_indices=True)
    return prediction._replace(
        unary=unary._replace(centers_camera=centers),
        uncertainty=uncertainty._replace(ray=uncertainty.ray / factors[:, None, None]),
        log_depths=prediction.log_depths + jnp.log(factors)[:, None, None],
    )
