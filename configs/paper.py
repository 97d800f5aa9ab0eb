"""3D-RelNet as published. Every other config starts from this one.

relnet train --config paper --data DATA --workdir RUN
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            # Eight epochs of SUNCG's 385,000 training images, after the autoencoder stage.
            "steps": 142_000,
            "batch_size": 24,
            "seed": 0,
            "checkpoint_every": 1000,  # With slow steps, also about once a minute.
            "requires_init_from": False,  # Whether a new run must start from a trained model.
            "data": {
                "image_size": (480, 640),  # Height and width that photos are resized to.
                "max_objects": 5,  # Per training photo; a random subset if there are more.
                "flip": False,
                "crops": (),  # Fixed random crops per photo of each --data set; none by default.
                "box_jitter": 0.0,  # Standard deviation of box edges, relative to box size.
                "repeats": (),  # Repetitions of each --data set per epoch; 1 by default.
                "shapeless_class": "",  # A class whose shapes are held out for testing.
                "cache_features": True,  # If the backbone is frozen and disk space allows.
            },
            "model": {
                "backbone": {
                    "kind": "resnet",  # Or "dinov2".
                    # A Hugging Face model, a directory or a safetensors file; "" initialises
                    # randomly.
                    "weights": "timm/resnet18.tv_in1k",
                    "frozen": False,
                    "widths": (64, 128, 256, 512),
                    "blocks": 2,
                    "coarse_size": (128, 256),
                    "dinov2": {"width": 384, "layers": (6, 9, 12)},
                },
                "heads": "paper",  # Or "camera", the photo model's.
                "std_scale": 1.0,  # Multiplies the camera heads' standard deviations.
                "dropout": 0.0,  # On the backbone's features.
                "neck_channels": 0,  # If positive, projects the fine map to this many channels.
                "coordinates": True,
                # Positive "channels" enable the detector, and the depth and normal head.
                "detector": {"channels": 0, "width": 300, "roi_side": 4, "proposals": 128},
                "maps": {"channels": 0, "blocks": 3},
                "poses": True,
                "width": 300,
                "box_width": 50,
                "roi_side": 4,
                "rotation_bins": 24,
                "context": "none",  # Or the implicit baselines' "interaction" or "graph".
                "relations": True,
                "combine": True,  # Combine at inference. Training follows schedule.joint.
                "union_box": True,
                "union_masks": True,
                "mask_channels": 64,
                "direction_bins": 24,
                "lam": 1.0,
                "shape": {
                    "head": "voxel_code",  # docs/shapes.md lists the others.
                    # The paper's head reads the pose branch, unless it has a trunk like the others.
                    "own_trunk": False,
                    "frame": "canonical",  # Or "view".
                    "masks": False,  # Whether the trunk also has a mask head.
                    "objects": 3,  # Per training photo.
                    "channels": 32,
                    "width": 256,
                    "dropout": 0.1,
                    "pose_noise": 0.0,  # On the trunk's cuboid features, in training.
                    "supports": False,  # For "voxel_conv" and "voxel_tubes": keep uncertain legs.
                    "signed_distance": False,  # For "occupancy".
                    "edge_weight": 5.0,  # For "pixel2mesh" and "mesh_rcnn".
                    # The autoencoder of "voxel_code".
                    "patch_side": 1,
                    "widths": (8, 16, 32, 64, 128),
                    "code_size": 20,
                },
                # "voxels" or "points" trains a classifier of shapes, which reads no photo.
                "classifier": {
                    "kind": "none",
                    "patch_side": 4,
                    "widths": (32, 64),
                    "code_size": 256,
                    "points": 512,  # Per training shape. Inference uses four times as many.
                    "jitter": 0.1,  # Of each axis's scale and offset, in training.
                    "dropout": 0.3,
                },
                "dtype": "float32",  # Or bfloat16. Weights, heads and losses stay in float32.
            },
            # Loss weights. "spread" fits the standard deviations of the camera heads.
            "loss": {"translation": 1.0, "shape_code": 10.0, "voxels": 2.0, "spread": 1.0},
            "schedule": {
                "autoencoder": 0.1,  # Fraction of all steps; skipped if the data has no shapes.
                # With --proposals, these fractions of the remaining steps come last.
                "proposals": 0.1,
                "decoder": 0.1,
                "poses": True,  # If false, the pose heads of --init-from are frozen.
                "joint": 0.5,  # Fraction of the steps on ground-truth boxes.
            },
            "optimizer": {
                "learning_rate": 1e-4,
                "autoencoder_learning_rate": 1e-4,
                "cosine_decay": False,  # With a short warm-up.
                "weight_decay": 0.0,
                "accumulate": 1,  # Microbatches per batch, to save memory.
            },
        }
    ).lock()
