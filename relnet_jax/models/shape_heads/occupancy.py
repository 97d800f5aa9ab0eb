"""An occupancy network (Mescheder et al., 2019), or its signed-distance variant."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from relnet_jax.geometry.volumes.isosurfaces import extract_mesh
from relnet_jax.geometry.volumes.voxels import cell_centers, sample_grid
from relnet_jax.layers.blocks import apply_output_dense
from relnet_jax.layers.initializers import init_normal
from relnet_jax.losses.common import compute_mean_cross_entropy
from relnet_jax.models.shape_heads import targets
from relnet_jax.models.shape_heads.adaptive_threshold import compute_local_peaks
from relnet_jax.models.shape_heads.base import ObjectLosses, ShapeHead, Surface
from relnet_jax.structures import VOXEL_SIDE, ShapeFeatures, Targets

_KNOT_COUNT, _COARSE_KNOT_COUNT = 33, 5
_TRAINING_POINTS = 2048
_EXTRACTED_SIDE = 64
_DISTANCE_UNIT = 0.025  # In unit-cube lengths. Distances are clamped to four units.


class Field(NamedTuple):
    """One small MLP per object, from a position in the unit cube to a scalar.

    Its first layer sums one piecewise-linear curve per axis, predicted from the object's code.
    Furniture is mostly axis-aligned slabs and posts, which such curves represent well.
    """

    curves: Float[Array, "*objects knots channels"]  # Concatenated for x, y and z.
    hidden: Float[Array, "*objects channels channels"]
    output: Float[Array, "*objects channels"]


def _compute_interpolation_weights(
    coordinates: Float[Array, "*places"], knot_count: int
) -> Float[Array, "*places knots"]:
    knot_positions = (coordinates.clip(-0.5, 0.5) + 0.5) * (knot_count - 1)
    return nn.relu(
        1
        - jnp.abs(
            knot_positions[..., None]
            - jnp.arange(knot_count).reshape(*[1] * knot_positions.ndim, -1)
        )
    )


def sample_curves(
    curves: Float[Array, "knots channels"], points: Float[Array, "points 3"]
) -> Float[Array, "points channels"]:
    """Sums the three per-axis curves at points, by linear interpolation.

    Args:
        curves: The concatenated knots of x, y and z, `[knots, channels]`.
        points: Positions in the unit cube, `[points, 3]`.

    Returns:
        `[points, channels]`.
    """
    return _compute_interpolation_weights(points, _KNOT_COUNT).reshape(len(points), -1) @ curves


@jax.jit
def evaluate_field(field: Field, points: Float[Array, "points 3"]) -> Float[Array, " points"]:
    """Evaluates one object's field.

    Args:
        field: The object's curves and weights.
        points: Positions in the unit cube, `[points, 3]`.

    Returns:
        Values that increase towards the interior, `[points]`.
    """
    x = sample_curves(field.curves, points)
    return nn.relu(nn.relu(x) @ field.hidden + x / 4) @ field.output


@jax.jit
def _evaluate_normalized_field(
    field: Field, peaks: Array, points: Float[Array, "points 3"]
) -> Array:
    max_coordinate = 0.5 - 0.5 / VOXEL_SIDE
    return nn.sigmoid(evaluate_field(field, points)) / sample_grid(
        peaks, points.clip(-max_coordinate, max_coordinate)
    )


class Curves(nn.Module):
    """Predicts the per-axis curves of a `Field`, as the sum of a fine and a coarse resolution."""

    channels: int

    @nn.compact
    def __call__(
        self, code: Float[Array, "objects width"]
    ) -> Float[Array, "objects knots channels"]:
        fine, coarse = (
            apply_output_dense(code, 3 * knot_count * self.channels).reshape(
                len(code), 3, knot_count, -1
            )
            for knot_count in (_KNOT_COUNT, _COARSE_KNOT_COUNT)
        )
        curves = (
            fine / 2
            + _compute_interpolation_weights(
                jnp.linspace(-0.5, 0.5, _KNOT_COUNT), _COARSE_KNOT_COUNT
            )
            @ coarse
        )
        return curves.reshape(len(code), -1, self.channels)


class FieldLayers(nn.Module):
    """Predicts a `Field` per object. Only its curves depend on the object's code."""

    channels: int

    @nn.compact
    def __call__(self, code: Float[Array, "objects width"]) -> Field:
        hidden = 8 * self.param("hidden", init_normal, (1, self.channels, self.channels))
        output = 16 * self.param("output", init_normal, (1, self.channels))
        shared_weights = (weights.repeat(len(code), axis=0) for weights in (hidden, output))
        return Field(Curves(self.channels)(code), *shared_weights)


class OccupancyNetwork(ShapeHead):
    """Predicts an implicit field, and meshes it coarse to fine."""

    def targets(self) -> Targets:
        return targets.SAMPLES

    @nn.compact
    def predict_field(self, features: ShapeFeatures) -> Field:
        return FieldLayers(2 * self.config.channels)(features.code)

    def __call__(self, features: ShapeFeatures) -> tuple[Field, Float[Array, "objects 32 32 32"]]:
        field, cells = self.predict_field(features), cell_centers((VOXEL_SIDE,) * 3)
        values = jax.vmap(evaluate_field, (0, None))(field, cells.reshape(-1, 3))
        return field, compute_local_peaks(nn.sigmoid(values).reshape(-1, *cells.shape[:3]))

    def losses(self, features: ShapeFeatures, targets: dict[str, Array]) -> ObjectLosses:
        points, distances = (
            samples.astype(jnp.float32)
            for samples in self.sample_entries(
                _TRAINING_POINTS, targets["sample_points"], targets["signed_distances"]
            )
        )
        values = jax.vmap(evaluate_field)(self.predict_field(features), points)
        if not self.config.signed_distance:
            return {"occupancy": compute_mean_cross_entropy(values, distances < 0)}
        return {
            "distance": jnp.abs(values + (distances / _DISTANCE_UNIT).clip(-4, 4)).mean(axis=1) / 2
        }

    def surface(self, output: tuple[Field, np.ndarray]) -> Surface:
        field, peaks = jax.device_put(output)
        function = functools.partial(_evaluate_normalized_field, field, peaks)
        level = self.THRESHOLD
        if self.config.signed_distance:
            function, level = functools.partial(evaluate_field, field), 0
        # A coarser initial grid would miss thin legs, so there is only one refinement.
        mesh = extract_mesh(function, level, side=_EXTRACTED_SIDE, refinements=1)
        vertices, faces = np.asarray(mesh.vertices), np.asarray(mesh.faces)
        return Surface(vertices, faces, targets.voxelize_solid(mesh, VOXEL_SIDE))
