"""A predicted scene, its rendering and its exports.

Modules import in this order: `data` and its helpers, `rendering`, `exporters`, then `scene`.
"""

from relnet_jax.scene.exporters.png import draw_scene
from relnet_jax.scene.json_import import read_scene
from relnet_jax.scene.rendering.overlay import draw_overlay
from relnet_jax.scene.scene import EXPORT_SUFFIXES, MAP_SUFFIXES, Scene

__all__ = ["EXPORT_SUFFIXES", "MAP_SUFFIXES", "Scene", "draw_overlay", "draw_scene", "read_scene"]
