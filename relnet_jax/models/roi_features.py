"""Region features of the paper's encoders: pooled activations and box positions.

The paper has one camera, and gives positions in its pixels. Every photo's pixels are mapped to that
camera through the intrinsics: the identity on SUNCG, and valid for any other lens.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.transforms import pooling
from relnet_jax.layers.blocks import DenseLayers
from relnet_jax.models.backbone import FINE_STRIDE

_PAPER_FOCAL_PX = 517.97
_PAPER_WIDTH_PX, _PAPER_HEIGHT_PX = 640, 480


def _convert_to_paper_pixels(pixels: Array, intrinsics: Float[Array, "3 3"], axis: int) -> Array:
    center = (_PAPER_WIDTH_PX, _PAPER_HEIGHT_PX)[axis] / 2
    return (pixels - intrinsics[axis, 2]) / intrinsics[axis, axis] * _PAPER_FOCAL_PX + center


@jax.vmap
def append_coordinates(
    fine: Float[Array, "rows columns channels"], intrinsics: Float[Array, "3 3"]
) -> Float[Array, "rows columns channels+2"]:
    """Appends x and y channels that span [-1, 1] over the paper's field of view.

    Args:
        fine: Feature maps, `[batch, rows, columns, channels]`.
        intrinsics: `[batch, 3, 3]`, with `FINE_STRIDE` pixels per cell.

    Returns:
        `[batch, rows, columns, channels + 2]`.
    """
    rows, columns = (jnp.indices(fine.shape[:2]) + 0.5) * FINE_STRIDE
    x = _convert_to_paper_pixels(columns, intrinsics, 0) / _PAPER_WIDTH_PX
    y = _convert_to_paper_pixels(rows, intrinsics, 1) / _PAPER_HEIGHT_PX
    coordinates = jnp.stack([x, y], axis=-1) * 2 - 1
    return jnp.concatenate([fine, coordinates.astype(fine.dtype)], axis=-1)


@jax.vmap
def compute_box_positions(
    boxes_xyxy: Float[Array, "boxes 4"], intrinsics: Float[Array, "3 3"]
) -> Float[Array, "boxes 4"]:
    """Maps boxes to the paper's camera.

    Args:
        boxes_xyxy: Pixel boxes, `[batch, boxes, 4]`.
        intrinsics: `[batch, 3, 3]`, in the same pixels.

    Returns:
        `xyxy` boxes in units of the paper's image height, `[batch, boxes, 4]`.
    """
    corners = [
        _convert_to_paper_pixels(boxes_xyxy[:, index], intrinsics, index % 2) for index in range(4)
    ]
    return jnp.stack(corners, axis=-1) / _PAPER_HEIGHT_PX


def pool_boxes(
    fine: Float[Array, "batch rows columns channels"],
    boxes_xyxy: Float[Array, "batch boxes 4"],
    side: int,
) -> Float[Array, "batch boxes side side channels"]:
    """Applies RoIAlign to a batch.

    Args:
        fine: Feature maps, `[batch, rows, columns, channels]`.
        boxes_xyxy: `[batch, boxes, 4]`, with `FINE_STRIDE` pixels per cell.
        side: Number of output cells along each axis.

    Returns:
        `[batch, boxes, side, side, channels]`.
    """
    return jax.vmap(pooling.roi_align, (0, 0, None))(fine, boxes_xyxy / FINE_STRIDE, side)


class RegionEncoder(nn.Module):
    """Embeds a region's pooled features, its position and the photo's global feature."""

    config: FrozenConfigDict

    @nn.compact
    def __call__(
        self,
        pooled: Float[Array, "batch regions side side channels"],
        positions: Float[Array, "batch regions 4"],
        coarse: Float[Array, "batch features"],
        mask: Shaped[Array, "batch regions"],
        train: bool,
    ) -> Float[Array, "batch regions width"]:
        width, dtype = self.config.width, pooled.dtype
        local = DenseLayers(width, 2, name="local")(pooled.reshape(*mask.shape, -1), train, mask)
        position_features = DenseLayers(self.config.box_width, 3, name="box")(
            positions, train, mask
        )
        context = DenseLayers(width, 2, name="context")(coarse, train, mask.any(axis=1))
        components = [
            local,
            jnp.broadcast_to(context[:, None], local.shape),
            position_features.astype(dtype),
        ]
        return DenseLayers(width, 2, name="joined")(
            jnp.concatenate(components, axis=-1), train, mask
        )
