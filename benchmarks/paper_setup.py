"""The paper's network with random weights, and random batches for it. Needs no TensorFlow."""

import numpy as np
from ml_collections import ConfigDict
from scipy.spatial.transform import Rotation

from relnet_jax import configuration
from relnet_jax.models.label_space import fit_label_space
from relnet_jax.models.scene_model import SceneModel, Variables, initialize_variables
from relnet_jax.structures import Example, Inputs, Labels, Poses
from relnet_jax.tasks import build_model

CLASSES = ("bed", "chair", "desk", "sofa", "table", "television")
PAPER_INTRINSICS = np.float32([[517.97, 0, 320], [0, 517.97, 240], [0, 0, 1]])


def make_random_example(photo_count: int, object_count: int, seed: int = 0) -> Example:
    rng = np.random.default_rng(seed)
    batch_shape = photo_count, object_count

    def sample_uniform(low: object, high: object, size: int) -> np.ndarray:
        return rng.uniform(low, high, (*batch_shape, size)).astype(np.float32)

    corners = sample_uniform(0, [400, 280], 2)
    boxes = np.concatenate([corners, corners + sample_uniform(30, 200, 2)], axis=-1)
    images = rng.integers(0, 256, (photo_count, 480, 640, 3), np.uint8)
    mask = np.ones(batch_shape, bool)
    rotations = (
        Rotation.random(photo_count * object_count, rng=rng).as_matrix().reshape(*batch_shape, 3, 3)
    )
    labels = Labels(
        classes=rng.integers(len(CLASSES), size=batch_shape, dtype=np.int32),
        poses=Poses(
            sample_uniform([-2, 0, 1], [2, 1, 5], 3),
            sample_uniform(0.4, 2, 3),
            np.float32(rotations),
        ),
        symmetries=np.zeros(batch_shape, np.int32),
        has_shape=mask,
        shape_codes=sample_uniform(0, 1, 20),
    )
    return Example(
        Inputs(np.tile(PAPER_INTRINSICS, (photo_count, 1, 1)), boxes, mask, images), labels
    )


def build_paper_model(**overrides: str) -> tuple[ConfigDict, SceneModel, Variables]:
    """Returns the `paper` config with `overrides`, its model, and random variables."""
    config = configuration.load_config("paper", overrides)
    labels = fit_label_space([make_random_example(8, 20)], CLASSES, True, 24, 24)
    model = build_model(config.model, labels)
    return config, model, initialize_variables(model, 0, config.data.image_size)
