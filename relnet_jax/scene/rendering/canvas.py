"""Anti-aliased lines and polygons."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from relnet_jax.scene.rendering.palette import Color

# Pillow does not anti-alias shapes, so they are drawn at this scale and then downsampled.
SUPERSAMPLING = 2


class Canvas:
    """A supersampled drawing surface. Coordinates and line widths are in output pixels."""

    def __init__(self, background: Image.Image) -> None:
        self.size = background.size
        self.supersampled_size = SUPERSAMPLING * background.width, SUPERSAMPLING * background.height
        self._image = background.resize(self.supersampled_size, Image.Resampling.NEAREST)
        self._draw = ImageDraw.Draw(self._image, "RGBA")

    def composite_layer(self, layer: Image.Image) -> None:
        """Alpha-blends an RGBA `layer` of `supersampled_size` over the canvas."""
        self._image.paste(layer, mask=layer)

    def fill_polygon(self, points: ArrayLike, color: Color, opacity: float = 1.0) -> None:
        self._draw.polygon(_supersample_points(points), (*color, round(255 * opacity)))

    def draw_outline(self, points: np.ndarray, color: Color, width: float, opacity: float) -> None:
        self.draw_line([*points, points[0]], color, width, opacity)

    def draw_line(self, points: ArrayLike, color: Color, width: float, opacity: float) -> None:
        rgba = (*color, round(255 * opacity))
        self._draw.line(_supersample_points(points), rgba, round(SUPERSAMPLING * width))

    def to_image(self) -> Image.Image:
        """Returns the drawing, downsampled to `size`."""
        return self._image.reduce(SUPERSAMPLING)

    def clip_segment(self, endpoints: Float[np.ndarray, "2 3"]) -> Float[np.ndarray, "2 3"] | None:
        """Clips a segment to the view frustum.

        Args:
            endpoints: Homogeneous pixel coordinates `(x w, y w, w)`.

        Returns:
            The endpoints of the part that is inside the canvas and has `w > 0`, or None.
        """
        width, height = self.size
        planes = np.array([[1, 0, 0], [-1, 0, width], [0, 1, 0], [0, -1, height], [0, 0, 1]])
        start, end = endpoints @ planes.T - [0, 0, 0, 0, 1e-6]  # Signed distances to the planes.
        if np.any((start < 0) & (end < 0)):
            return None
        crossings = start / np.where(start == end, 1, start - end)
        t_enter, t_exit = crossings[start < 0].max(initial=0), crossings[end < 0].min(initial=1)
        if t_enter > t_exit:
            return None
        return endpoints[0] + np.array([[t_enter], [t_exit]]) * (endpoints[1] - endpoints[0])


def _supersample_points(points: ArrayLike) -> list[float]:
    return np.floor(SUPERSAMPLING * np.asarray(points)).ravel().tolist()
