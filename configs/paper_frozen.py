"""The paper's network for a CPU: ImageNet trunks frozen and cached, at half the resolution.

relnet train --config paper_frozen --data DATA --workdir RUN
"""

from ml_collections import ConfigDict
from relnet_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.update(
        steps=2000,
        checkpoint_every=500,
        data={"image_size": (240, 320), "flip": True},
        model={
            "backbone": {"frozen": True},
            "dropout": 0.5,
            "shape": {"patch_side": 8, "widths": (64,)},
        },
        loss={"shape_code": 2.0},
        schedule={"autoencoder": 0.3},
        optimizer={
            "learning_rate": 1e-3,
            "autoencoder_learning_rate": 1e-2,
            "cosine_decay": True,
            "weight_decay": 0.1,
        },
    )
    return config
