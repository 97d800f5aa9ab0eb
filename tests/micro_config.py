"""A config small enough for tests. Most tests share it, and so share its compiled programs."""

from relnet_jax.configs import tiny


def get_config():
    config = tiny.get_config()
    config.update(
        steps=12,
        batch_size=4,
        checkpoint_every=4,
        data={"image_size": (32, 48), "max_objects": 3},
        model={
            "backbone": {"widths": (4, 4, 4, 4), "coarse_size": (32, 32)},
            "width": 8,
            "box_width": 8,
            "roi_side": 2,
            "rotation_bins": 6,
            "direction_bins": 6,
            "mask_channels": 2,
            "shape": {"patch_side": 16, "widths": (8,), "code_size": 4},
        },
        schedule={"autoencoder": 0.25},
    )
    return config
