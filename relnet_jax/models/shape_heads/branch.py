"""The shape branch: a trunk, a shape head and, optionally, Mask R-CNN's mask head."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.padding import masked_mean, zero_padding
from relnet_jax.layers.blocks import Conv, apply_dense, apply_output_dense, depth_to_space
from relnet_jax.losses.common import Losses, compute_mean_cross_entropy
from relnet_jax.models.shape_heads import make_head
from relnet_jax.models.shape_heads.trunk import PATCH_SIDE, ShapeTrunk
from relnet_jax.structures import Inputs, Labels, ShapeFeatures

MASK_SIDE = 4 * PATCH_SIDE


def flatten_objects(tree: Any) -> Any:
    """Merges the leading axes `[batch, objects]` of every array in `tree`."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


class MaskHead(nn.Module):
    """Upsamples an object's feature patch to a segmentation of its box."""

    @nn.compact
    def __call__(self, features: ShapeFeatures) -> Float[Array, "objects side side"]:
        """Returns foreground logits, `[objects, MASK_SIDE, MASK_SIDE]`."""
        channels = features.patch.shape[-1]
        x = features.patch + apply_dense(features.code, channels)[:, None, None]
        x += Conv(channels)(nn.gelu(x))
        x = depth_to_space(apply_dense(nn.gelu(x), 4 * channels), 2) * 4
        x += Conv(channels)(nn.gelu(x))
        return 4 * depth_to_space(apply_output_dense(nn.gelu(x), 4), 2)[..., 0]


@jax.vmap
def _crop_true_masks(
    instance_map: Array, instance_indices: Array, relative_boxes: Float[Array, "objects 4"]
) -> Bool[Array, "objects side side"]:
    """Samples each object's mask in its box, which is given in fractions of the image size."""
    fractions = (jnp.arange(MASK_SIDE)[None] + 0.5) / MASK_SIDE

    def compute_pixel_indices(axis: int, side: int) -> Array:
        start, stop = relative_boxes[:, [axis]], relative_boxes[:, [axis + 2]]
        positions = (start * (1 - fractions) + stop * fractions) * side
        return positions.astype(int).clip(0, side - 1)

    columns = compute_pixel_indices(0, instance_map.shape[1])
    rows = compute_pixel_indices(1, instance_map.shape[0])
    return instance_map[rows[:, :, None], columns[:, None]] == instance_indices[:, None, None]


class ShapeBranch(nn.Module):
    """The trunk, the head that `config.head` selects, and the mask head."""

    config: FrozenConfigDict

    def setup(self) -> None:
        self.trunk = ShapeTrunk(self.config)
        self.head = make_head(self.config)
        self.masks = MaskHead()

    def compute_losses(self, fine: Array, inputs: Inputs, labels: Labels) -> Losses:
        """Computes the losses on the first `config.objects` objects of each photo.

        Objects arrive shuffled, so these are a uniform sample.

        Args:
            fine: Feature maps, `[batch, rows, columns, channels]`.
            inputs: Boxes and intrinsics, in cells of `fine`.
            labels: Poses, shape targets or codes, and optionally instance maps.

        Returns:
            The head's scalar losses, prefixed by "shape_", and "mask" if there are instance maps.
        """

        def take_first_objects(tree: Any) -> Any:
            return jax.tree.map(lambda x: x[:, : self.config.objects], tree)

        boxes, mask, has_shape = take_first_objects(
            (inputs.boxes_xyxy, inputs.mask, labels.has_shape)
        )
        codes: Any = {"codes": labels.shape_codes}
        poses, targets = take_first_objects((labels.poses, labels.shape_targets or codes))
        # Padding gets a finite pose in front of the camera, so that no NaN reaches the gradients.
        poses = poses._replace(
            centers_camera=jnp.where(
                mask[..., None], poses.centers_camera, jnp.array([[[0, 0, 3.0]]])
            ),
            camera_from_object=jnp.where(
                mask[..., None, None], poses.camera_from_object, jnp.eye(3)[None, None]
            ),
        )
        targets = jax.tree.map(
            lambda x: x if x.dtype == jnp.uint8 else zero_padding(x, has_shape), targets
        )
        features = flatten_objects(
            self.trunk(fine, inputs._replace(boxes_xyxy=boxes, mask=mask), poses, True)
        )
        head_losses = _attach_default_masks(self.head.losses(features, flatten_objects(targets)))
        terms = {
            f"shape_{name}": masked_mean(values, has_shape.ravel() & loss_mask)
            for name, (values, loss_mask) in head_losses.items()
        }
        if labels.instances is not None:
            relative_boxes = boxes / jnp.array([[fine.shape[2:0:-1] * 2]])
            indices = take_first_objects(labels.instance_indices)
            true_masks = flatten_objects(
                _crop_true_masks(labels.instances, indices, relative_boxes)
            )
            terms["mask"] = masked_mean(
                compute_mean_cross_entropy(self.masks(features), true_masks),
                mask.ravel() & true_masks.any(axis=(1, 2)),
            )
        return terms


def _attach_default_masks(losses: dict[str, Any]) -> dict[str, tuple[Array, Array | bool]]:
    return {
        name: loss if isinstance(loss, tuple) else (loss, True) for name, loss in losses.items()
    }
