"""Classifies a shape from surface points, by PointNet without its alignment networks.

relnet train --config pointnet --data MODELNET --workdir RUN
"""

from ml_collections import ConfigDict
from relnet_jax.configs import voxel_classifier


def get_config() -> ConfigDict:
    config = voxel_classifier.get_config()
    config.update(
        model={"classifier": {"kind": "points", "widths": (64, 128, 512), "jitter": 0.05}}
    )
    return config
