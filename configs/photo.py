"""Our best model for real photos: camera-aware heads on a frozen DINOv2.

relnet train --config photo --data DATA --workdir RUN
"""

from ml_collections import ConfigDict
from relnet_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.update(
        steps=2000,
        batch_size=16,
        checkpoint_every=1000,
        data={"image_size": (252, 336), "max_objects": 8, "flip": True, "box_jitter": 0.04},
        model={
            "backbone": {"kind": "dinov2", "weights": "facebook/dinov2-small", "frozen": True},
            "heads": "camera",
            "std_scale": 1.41,  # From `benchmarks.cross_validation`.
            "dropout": 0.15,
            "neck_channels": 128,
            "width": 192,
            "roi_side": 3,
            "rotation_bins": 36,
            # The last two size the autoencoder, should the head be changed to "voxel_code".
            "shape": {
                "head": "voxel_tubes",
                "pose_noise": 0.1,
                "supports": True,
                "patch_side": 8,
                "widths": (64,),
            },
        },
        loss={"shape_code": 1.0},
        schedule={"autoencoder": 0.35, "joint": 1.0, "decoder": 0.0},
        optimizer={
            "learning_rate": 1.5e-3,
            "autoencoder_learning_rate": 1e-2,
            "cosine_decay": True,
            "weight_decay": 0.2,
        },
    )
    return config
