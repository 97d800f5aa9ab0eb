"""One shape head by itself, on the photo model's frozen features. It takes ground-truth cuboids.

relnet train --config shapes --config.model.shape.head=octree --data DATA --workdir RUN
"""

from ml_collections import ConfigDict
from relnet_jax.configs import photo


def get_config() -> ConfigDict:
    config = photo.get_config()
    config.update(
        steps=1200,
        data={"max_objects": 3},
        model={
            "poses": False,
            "dropout": 0.0,
            "shape": {"head": "occupancy", "own_trunk": True, "pose_noise": 0.0, "supports": False},
        },
        optimizer={"learning_rate": 2e-3, "weight_decay": 0.1},
    )
    return config
