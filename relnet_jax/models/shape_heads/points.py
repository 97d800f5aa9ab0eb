"""A point-set generator (Fan et al., 2017)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from relnet_jax.geometry.points.distances import unsquared_chamfer_distance
from relnet_jax.layers.blocks import apply_dense, apply_output_dense
from relnet_jax.models.shape_heads import targets
from relnet_jax.models.shape_heads.base import ObjectLosses, ShapeHead, Surface, compute_proportions
from relnet_jax.structures import Poses, ShapeFeatures, Targets

_POINT_COUNT, _TRAINING_POINTS = 2048, 1024
_CHAMFER_WEIGHT = 10.0

Points = Float[Array, "objects points 3"]


def compute_chamfer_losses(
    points: Points, true_points: Points, cuboid: Poses
) -> Float[Array, " objects"]:
    """Computes weighted Chamfer distances, with each cuboid scaled to a longest side of 1.

    Distances are unsquared: squared ones would pull uncertain points towards their mean position.

    Args:
        points: Predictions in the unit cube, `[objects, points, 3]`.
        true_points: Ground truth in the unit cube, of the same shape.
        cuboid: The objects' cuboids, `[objects]`.

    Returns:
        Losses, `[objects]`.
    """
    proportions = compute_proportions(cuboid)
    scaled_points = points * proportions, true_points.astype(jnp.float32) * proportions
    return _CHAMFER_WEIGHT * jax.vmap(unsquared_chamfer_distance)(*scaled_points)


class PointSet(ShapeHead):
    """Predicts offsets from a fixed random point set."""

    def targets(self) -> Targets:
        return targets.POINTS

    @nn.compact
    def __call__(self, features: ShapeFeatures) -> Points:
        initial_points = (
            np.random.default_rng(0).uniform(-0.4, 0.4, (1, _POINT_COUNT, 3)).astype(np.float32)
        )
        hidden = nn.gelu(apply_dense(features.code, self.config.width))
        return (
            jnp.asarray(initial_points)
            + apply_output_dense(hidden, 3 * _POINT_COUNT).reshape(-1, _POINT_COUNT, 3) / 8
        )

    def losses(self, features: ShapeFeatures, targets: dict[str, Array]) -> ObjectLosses:
        points, true_points = (
            self.sample_entries(_TRAINING_POINTS, point_set)[0]
            for point_set in (self(features), targets["points"])
        )
        return {"chamfer": compute_chamfer_losses(points, true_points, features.cuboid)}

    def surface(self, output: np.ndarray) -> Surface:
        return Surface(output, None)
