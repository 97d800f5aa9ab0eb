"""The paper's design, small enough to train from scratch in two minutes on two cores.

relnet demo
"""

from ml_collections import ConfigDict
from relnet_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.update(
        steps=1000,
        batch_size=16,
        checkpoint_every=250,
        data={"image_size": (96, 128), "flip": True},
        model={
            "backbone": {
                "weights": "",
                "widths": (16, 16, 32, 32),
                "blocks": 1,
                "coarse_size": (32, 64),
            },
            "width": 96,
            "box_width": 48,
            "roi_side": 3,
            "mask_channels": 8,
            "shape": {"patch_side": 8, "widths": (32,)},
        },
        loss={"shape_code": 2.0},
        schedule={"autoencoder": 0.3},
        optimizer={
            "learning_rate": 4e-3,
            "autoencoder_learning_rate": 1e-2,
            "cosine_decay": True,
            "weight_decay": 0.05,
        },
    )
    return config
