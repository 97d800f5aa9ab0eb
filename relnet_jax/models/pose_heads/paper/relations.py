"""The pairwise branch: a union encoder, a relation encoder and three linear heads."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.transforms import boxes as box_geometry
from relnet_jax.geometry.transforms import pooling
from relnet_jax.layers.blocks import Conv, DenseLayers, apply_norm_relu, apply_output_dense
from relnet_jax.models import roi_features
from relnet_jax.structures import ImageFeatures, Inputs, Relations


def _enumerate_ordered_pairs(object_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns source and target indices. The second half is the first, with the roles swapped."""
    first, second = np.triu_indices(object_count, 1)
    return np.concatenate([first, second]), np.concatenate([second, first])


def _repeat_for_both_orders(
    values: Float[Array, "batch unordered ..."],
) -> Float[Array, "batch ordered ..."]:
    return jnp.concatenate([values, values], axis=1)


class UnionEncoder(nn.Module):
    """Encodes each ordered pair's union box, with masks that mark the source and the target."""

    config: FrozenConfigDict

    @nn.compact
    def __call__(
        self,
        features: ImageFeatures,
        intrinsics: Float[Array, "batch 3 3"],
        box_pair: tuple[Float[Array, "batch pairs 4"], Float[Array, "batch pairs 4"]],
        mask: Bool[Array, "batch pairs"],
        train: bool,
    ) -> Float[Array, "batch pairs width"]:
        union_boxes = box_geometry.compute_enclosing_box(*box_pair)
        side = self.config.roi_side

        pooled = roi_features.pool_boxes(features.fine, union_boxes[:, : mask.shape[1] // 2], side)

        # One convolution of the concatenated channels, split into a sum. The larger term is
        # symmetric in the pair, so it is computed once.
        channels = (pooled.shape[-1] + self.config.mask_channels) // 2
        x = _repeat_for_both_orders(Conv(channels, name="pooled")(pooled))
        if self.config.union_masks:
            masks = jnp.stack(
                [pooling.compute_coverage(boxes, union_boxes, side, side) for boxes in box_pair],
                axis=-1,
            )
            mask_features = Conv(self.config.mask_channels, name="lift")(masks.astype(pooled.dtype))
            x += Conv(channels, name="masks")(apply_norm_relu(mask_features, train, mask))
        x = apply_norm_relu(x, train, mask)
        x = apply_norm_relu(Conv(channels // 2, name="narrow")(x), train, mask)

        positions = roi_features.compute_box_positions(union_boxes, intrinsics)
        encoder = roi_features.RegionEncoder(self.config, name="region")
        return encoder(x, positions, features.coarse, mask, train)


class RelationBranch(nn.Module):
    """Predicts offsets, log-size ratios and direction logits for every ordered pair."""

    config: FrozenConfigDict

    @nn.compact
    def __call__(
        self,
        features: ImageFeatures,
        inputs: Inputs,
        embeddings: Float[Array, "batch objects width"],
        train: bool,
    ) -> Relations:
        width, object_count = self.config.width, inputs.mask.shape[1]
        sources, targets = _enumerate_ordered_pairs(object_count)
        mask = inputs.mask[:, sources] & inputs.mask[:, targets]

        # Weighting each object by its pair count gives the BatchNorm statistics of a per-pair
        # layer.
        partner_counts = inputs.mask * (inputs.mask.sum(axis=1, keepdims=True) - 1)
        components = [
            DenseLayers(width, 2, name="source")(embeddings, train, partner_counts)[:, sources],
            DenseLayers(width, 2, name="target")(embeddings, train, partner_counts)[:, targets],
        ]
        if self.config.union_box:
            box_pair = inputs.boxes_xyxy[:, sources], inputs.boxes_xyxy[:, targets]
            encoder = UnionEncoder(self.config, name="union_encoder")
            union = encoder(features, inputs.intrinsics, box_pair, mask, train)
            components.append(DenseLayers(width, 2, name="union")(union, train, mask))
        pair_embeddings = DenseLayers(width, 2, name="joined")(
            jnp.concatenate(components, axis=-1), train, mask
        )

        def apply_head(name: str, size: int) -> Array:
            values = jnp.where(mask[..., None], apply_output_dense(pair_embeddings, size, name), 0)
            matrix = jnp.zeros((len(values), object_count, object_count, size))
            return matrix.at[:, sources, targets].set(values, unique_indices=True)

        return Relations(
            apply_head("translation", 3),
            apply_head("scale", 3),
            apply_head("direction", self.config.direction_bins),
        )
