"""Depth and normal maps on a frozen DINOv2, with no poses.

relnet train --config depth --data ROOMS REAL --config.data.repeats=1,12 --config.data.crops=0,2 ...
"""

from ml_collections import ConfigDict
from relnet_jax.configs import photo


def get_config() -> ConfigDict:
    config = photo.get_config()
    # Without poses, "voxel_code" disables shape prediction.
    config.update(
        steps=1800,
        batch_size=8,
        model={
            "poses": False,
            "dropout": 0.2,
            "maps": {"channels": 128},
            "shape": {"head": "voxel_code"},
        },
        optimizer={"learning_rate": 1.5e-3, "weight_decay": 0.1},
    )
    return config
