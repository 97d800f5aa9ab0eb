"""The paper's network shrunk for two cores: frozen and cached trunks, small images, narrow heads.

relnet train --config laptop --data DATA --workdir RUN
"""

from ml_collections import ConfigDict
from relnet_jax.configs import paper


def shrink_config(config: ConfigDict) -> ConfigDict:
    """Reduces a config for a CPU. Only sizes and training settings change, equally for every row.

    Args:
        config: A config derived from `paper`. It is modified in place.

    Returns:
        The same `config`.
    """
    config.update(
        steps=2400,
        batch_size=32,
        checkpoint_every=400,
        data={"image_size": (192, 256), "flip": True},
        model={
            "backbone": {"frozen": True, "coarse_size": (96, 128)},
            "dropout": 0.1,
            "neck_channels": 46,
            "detector": {
                "channels": min(config.model.detector.channels, 48),
                "width": 128,
                "roi_side": 3,
                "proposals": 32,
            },
            "width": 96,
            "box_width": 48,
            "roi_side": 3,
            "mask_channels": 16,
            "shape": {"patch_side": 8, "widths": (64,)},
        },
        loss={"translation": 10.0, "shape_code": 2.0},
        schedule={"autoencoder": 0.2, "decoder": 0.0},
        optimizer={
            "learning_rate": 4e-3,
            "autoencoder_learning_rate": 1e-2,
            "cosine_decay": True,
            "weight_decay": 0.1,
        },
    )
    return config


def get_config() -> ConfigDict:
    return shrink_config(paper.get_config())
