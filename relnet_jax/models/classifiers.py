"""Classifiers of 3D shapes: 3D convolutions on voxels, or PointNet on surface points."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.order_statistics import select_max
from relnet_jax.layers.blocks import DenseLayers, apply_norm_relu, apply_output_dense
from relnet_jax.layers.initializers import init_normal
from relnet_jax.models.shape_heads.targets import POINTS
from relnet_jax.models.voxel_autoencoder import VoxelEncoder
from relnet_jax.structures import VOXEL_SIDE, Targets

# Mirroring x or z keeps a shape upright. Training samples one; inference averages all four.
_MIRRORS = ((1, 1, 1), (-1, 1, 1), (1, 1, -1), (-1, 1, -1))


def get_classifier_targets(config: FrozenConfigDict) -> Targets | None:
    """Returns the arrays to derive from each mesh for the classifier.

    Args:
        config: `config.model.classifier`.

    Returns:
        `POINTS` for PointNet, or None if the classifier reads the stored voxels.
    """
    return POINTS if config.kind == "points" else None


def _resample_voxels(voxels: Array, scales: Float[Array, "3"], shifts: Float[Array, "3"]) -> Array:
    """Scales and shifts a grid along each axis, by nearest-neighbour resampling."""
    centers = (jnp.arange(VOXEL_SIDE) + 0.5) / VOXEL_SIDE - 0.5
    for scale, shift in zip(scales, shifts, strict=True):
        cells = jnp.floor(((centers - shift) / scale + 0.5) * VOXEL_SIDE)
        # Each contraction moves the first axis to the end, so three restore the order.
        voxels = jnp.tensordot(voxels, jax.nn.one_hot(cells.astype(int), VOXEL_SIDE), (0, 1))
    return voxels


@jax.custom_vjp
def _project_and_max_pool(
    x: Float[Array, "shapes points inputs"], kernel: Float[Array, "inputs width"]
) -> Array:
    """Computes `(x @ kernel).max(axis=1)`. The VJP visits only each channel's argmax point."""
    return (x @ kernel).max(axis=1)


def _project_and_max_pool_fwd(x: Array, kernel: Array) -> tuple[Array, tuple[Array, ...]]:
    values = x @ kernel
    maxima, indices = values.max(axis=1), jnp.arange(x.shape[1], dtype=jnp.float32)[None, :, None]
    argmax = jnp.where(values >= maxima[:, None], indices, 0).max(axis=1).astype(jnp.int32)
    return maxima, (x, kernel, argmax)


def _project_and_max_pool_bwd(
    residuals: tuple[Array, ...], cotangent: Array
) -> tuple[Array, Array]:
    x, kernel, argmax = residuals
    rows = jnp.arange(len(x))[:, None]
    x_gradient = jnp.zeros_like(x).at[rows, argmax].add(cotangent[..., None] * kernel.T[None])
    return x_gradient, (x[rows, argmax] * cotangent[..., None]).sum(axis=0).T


_project_and_max_pool.defvjp(_project_and_max_pool_fwd, _project_and_max_pool_bwd)


class PointNet(nn.Module):
    """A per-point MLP followed by max pooling, which is invariant to the order of the points."""

    config: FrozenConfigDict

    @nn.compact
    def __call__(
        self, points: Float[Array, "shapes points 3"], train: bool, mask: Array | None
    ) -> Float[Array, "shapes code"]:
        *hidden_widths, pooled_width = self.config.widths
        x = points * 4
        for width in hidden_widths:
            x = nn.relu(nn.Dense(width, kernel_init=init_normal)(x) * (50 / x.shape[-1] ** 0.5))
        x = _project_and_max_pool(x, self.param("kernel", init_normal, (x.shape[-1], pooled_width)))
        return DenseLayers(self.config.code_size, 1)(apply_norm_relu(x, train, mask), train, mask)


class ShapeClassifier(nn.Module):
    """The classifier that `config.kind` selects, with mirroring and jitter as augmentation."""

    config: FrozenConfigDict
    classes: int

    @nn.compact
    def __call__(
        self,
        shapes: Float[Array, "shapes 32 32 32"] | Float[Array, "shapes points 3"],
        sizes: Float[Array, "shapes 3"],
        train: bool = False,
        mask: Bool[Array, " shapes"] | None = None,
    ) -> Float[Array, "shapes classes"]:
        """Computes class logits.

        Args:
            shapes: Voxels `[shapes, 32, 32, 32]` or points `[shapes, points, 3]`, in the unit cube.
            sizes: Extents of each cuboid, `[shapes, 3]`. Only their ratios matter.
            train: Whether to augment and use batch statistics. It needs a "dropout" PRNG stream.
            mask: True for real shapes, `[shapes]`. None means all.

        Returns:
            Logits, `[shapes, classes]`.
        """
        count, proportions = len(shapes), sizes / select_max(sizes, axis=1)[:, None]
        mirrors, jitter = jnp.array(_MIRRORS, jnp.float32), self.config.jitter
        if train:
            keys = jax.random.split(self.make_rng("dropout"), 2)
            log_scales, shifts = jax.random.uniform(
                keys[0], (2, count, 3), minval=-jitter, maxval=jitter
            )
            scales = jax.random.choice(keys[1], mirrors, (count,)) * jnp.exp(log_scales)
        else:
            shapes, proportions = (x.repeat(len(mirrors), axis=0) for x in (shapes, proportions))
            scales, shifts = jnp.tile(mirrors, (count, 1)), jnp.zeros_like(proportions)

        if self.config.kind == "voxels":
            voxels = jax.vmap(_resample_voxels)(shapes, scales, shifts / 2)
            code = VoxelEncoder(self.config, name="encoder")(voxels, train, mask)
        else:
            points = (shapes * scales[:, None] + shifts[:, None] / 2) * proportions[:, None]
            code = PointNet(self.config, name="encoder")(points, train, mask)
        size_features = DenseLayers(32, 2)(jnp.log(proportions * jnp.abs(scales)), train, mask)
        x = jnp.concatenate(
            [nn.Dropout(self.config.dropout)(code, not train), size_features], axis=1
        )
        x = DenseLayers(self.config.code_size, 1)(x, train, mask)
        logits = apply_output_dense(
            nn.Dropout(self.config.dropout)(x, not train), self.classes, "classes"
        )
        return logits.reshape(count, -1, self.classes).mean(axis=1)
