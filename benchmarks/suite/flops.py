"""FLOP counts of the backbones on one photo, excluding the heads."""

from collections.abc import Sequence

from ml_collections import ConfigDict
from relnet_jax.configs import photo

from relnet_jax.models import coco_detector

_DINOV2_PATCH = 14


def _count_stem_flops(pixel_count: float, width: int) -> float:
    return 2 * 7**2 * 3 * width * pixel_count / 4


def _count_basic_resnet_flops(pixel_count: float, widths: Sequence[int], blocks: int) -> float:
    flops = _count_stem_flops(pixel_count, widths[0])
    for stage, width in enumerate(widths):
        input_channels = widths[max(stage - 1, 0)] + (2 * blocks - 1) * width
        flops += 2 * 3**2 * input_channels * width * pixel_count / 4 ** (stage + 2)
    return flops


def count_trunk_flops(config: ConfigDict) -> float:
    """Returns the forward FLOPs of the paper's two trunks, with direct convolution."""
    trunk, (height, width) = config.model.backbone, config.data.image_size
    fine = _count_basic_resnet_flops(height * width, trunk.widths[:3], trunk.blocks)
    rows, columns = trunk.coarse_size
    return fine + _count_basic_resnet_flops(rows * columns, trunk.widths, trunk.blocks)


def _count_resnet_50_flops(pixel_count: float) -> float:
    # A bottleneck has (4 + 9 + 4) * width**2 weights, and width doubles as the resolution halves.
    return _count_stem_flops(pixel_count, 64) + (3 + 4 + 6 + 3) * 2 * 17 * 64**2 * pixel_count / 16


def count_pretrained_weights() -> int:
    """Returns the parameter count of the weight matrices in the pretrained model's DINOv2."""
    dinov2 = photo.get_config().model.backbone.dinov2
    return max(dinov2.layers) * 12 * dinov2.width**2


def count_pretrained_flops(with_detector: bool) -> float:
    """Returns the forward FLOPs of DINOv2, plus the detector's ResNet-50 if `with_detector`."""
    config = photo.get_config()
    dinov2, (height, width) = config.model.backbone.dinov2, config.data.image_size
    token_count = height * width / _DINOV2_PATCH**2
    attention = max(dinov2.layers) * 4 * dinov2.width * token_count**2
    rows, columns = coco_detector.IMAGE_SIZE
    return (
        2 * token_count * count_pretrained_weights()
        + attention
        + with_detector * _count_resnet_50_flops(rows * columns)
    )
