"""Encodes a scene as one image: the overlay beside the top view."""

from PIL import Image

from relnet_jax.scene.data import SceneData
from relnet_jax.scene.provenance import encode_tagged_png
from relnet_jax.scene.rendering.overlay import draw_overlay
from relnet_jax.scene.rendering.palette import FOREGROUND
from relnet_jax.scene.rendering.top_view import draw_top_view

# For a panorama, a top view with the overlay's height would be illegible.
_MIN_TOP_VIEW_PX = 540


def draw_scene(scene: SceneData) -> Image.Image:
    """Draws the image that a `.png` export contains.

    Args:
        scene: The scene to draw.

    Returns:
        An RGB image with the overlay on the left and a square top view on the right.
    """
    overlay = draw_overlay(scene)
    top_view = draw_top_view(scene, max(overlay.height, _MIN_TOP_VIEW_PX))
    image = Image.new("RGB", (overlay.width + top_view.width, top_view.height), FOREGROUND)
    image.paste(overlay, (0, (top_view.height - overlay.height) // 2))
    image.paste(top_view, (overlay.width, 0))
    return image


def encode_png(scene: SceneData) -> bytes:
    """Encodes `draw_scene(scene)` as a PNG that is tagged with `scene.source`."""
    return encode_tagged_png(draw_scene(scene), scene.source)
