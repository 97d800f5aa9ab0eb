"""Classifies a shape from its 32^3 voxels, by 3D convolutions.

relnet train --config voxel_classifier --data MODELNET --workdir RUN
"""

from ml_collections import ConfigDict
from relnet_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.update(
        steps=2500,
        batch_size=32,
        model={"poses": False, "classifier": {"kind": "voxels"}},
        optimizer={"learning_rate": 2e-3, "cosine_decay": True, "weight_decay": 0.1},
    )
    return config
