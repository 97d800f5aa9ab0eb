"""Maps a photo of any size to one of the few input sizes that a network is compiled for."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

_ASPECT_STEP, _MAX_STEPS = 16 / 9, 2


class ImageBuckets(NamedTuple):
    """The input sizes of one network. Training, evaluation and prediction all select from them.

    Attributes:
        default_size: The height and width whose area every bucket preserves.
        multiple: Both sides are rounded to a multiple of this. None makes `default_size` the only
            bucket, for a network that does not read the intrinsics.
    """

    default_size: tuple[int, int]
    multiple: int | None = None

    @property
    def is_fixed(self) -> bool:
        return self.multiple is None

    def select_size(self, photo_size: tuple[int, int]) -> tuple[int, int]:
        """Selects the network's input size for a photo.

        With a 4:3 default, every photo from square to 16:9 gets 4:3. Panoramas get longer sizes.

        Args:
            photo_size: The photo's height and width, in pixels.

        Returns:
            Height and width. Unless `is_fixed`, they are landscape or portrait like the photo.
        """
        if self.multiple is None:
            return self.default_size
        short, long = sorted(self.default_size)
        relative_aspect = max(photo_size) / min(photo_size) * short / long
        steps = min(max(math.floor(math.log(relative_aspect, _ASPECT_STEP) + 0.4), 0), _MAX_STEPS)
        stretch = _ASPECT_STEP ** (steps / 2)
        short, long = (
            max(round(side / self.multiple), 1) * self.multiple
            for side in (short / stretch, long * stretch)
        )
        return (short, long) if photo_size[0] <= photo_size[1] else (long, short)


def resize_photo(photo: Image.Image, size: tuple[int, int]) -> UInt8[np.ndarray, "height width 3"]:
    """Resizes a photo bilinearly.

    Args:
        photo: An RGB image.
        size: Output height and width.

    Returns:
        Pixels, uint8 `[height, width, 3]`.
    """
    return np.asarray(photo.resize(size[::-1], Image.Resampling.BILINEAR, reducing_gap=3))
