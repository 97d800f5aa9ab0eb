"""Mesh R-CNN: a detector with box, class and mask heads, and a mesh for each detection.

relnet train --config mesh_rcnn --init-from shipped --data DATA --workdir RUN

The pose heads are frozen, and give each mesh its metric depth. To train them too, pass
--config.schedule.poses=true.
"""

from ml_collections import ConfigDict
from relnet_jax.configs import shapes


def get_config() -> ConfigDict:
    config = shapes.get_config()
    config.update(
        model={
            "poses": True,
            "detector": {"channels": 48, "width": 128, "roi_side": 3, "proposals": 32},
            "shape": {"head": "mesh_rcnn", "masks": True},
        },
        schedule={"poses": False},
    )
    return config
