"""Small labelled photos, examples and models, generated from a seed."""

import io
import json
from pathlib import Path

import jax
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from data_pipelines.annotations import LabelledObject, LabelledPhoto, Shape, Source
from relnet_jax.configuration import flatten_config, get_default_config, load_config
from relnet_jax.layers.normalization import make_identity_value
from relnet_jax.models.label_space import fit_label_space
from relnet_jax.structures import Example, Inputs, Labels, Poses, Symmetry
from relnet_jax.tasks import build_model

MICRO_CONFIG = str(Path(__file__).with_name("micro_config.py"))
# Overrides that make the photo config as small as the micro one.
SMALL_PHOTO = {
    "steps": "6",
    "batch_size": "4",
    "data.image_size": "28,42",
    "data.max_objects": "3",
    "model.backbone.weights": "",
    "model.backbone.dinov2.width": "8",
    "model.backbone.dinov2.layers": "1",
    "model.dropout": "0",
    "model.neck_channels": "8",
    "model.width": "8",
    "model.rotation_bins": "8",
    "model.direction_bins": "6",
    "model.shape.head": "voxel_code",
    "model.shape.patch_side": "16",
    "model.shape.widths": "8",
    "model.shape.code_size": "4",
}
_MICRO, _PAPER = (
    flatten_config(config.to_dict()) for config in (load_config(MICRO_CONFIG), get_default_config())
)
# The same for any config on the paper's network.
SMALL_PAPER = {key: value for key, value in _MICRO.items() if value != _PAPER[key]} | {
    "model.neck_channels": 4,
    "model.detector.proposals": 4,
}
INTRINSICS = np.array([[80.0, 0, 50], [0, 80, 30], [0, 0, 1]])


def format_overrides(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def encode_png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def make_asymmetric_shape(seed):
    voxels = np.zeros((32, 32, 32), bool)
    voxels[: 8 + seed % 16, :20] = True
    corners = np.array([[-0.5, -0.5, -0.5], [0.5, 0.5, -0.5], [0.5, -0.5, 0.5], [-0.5, 0.5, 0.5]])
    faces = np.array([[0, 1, 2], [0, 3, 1], [0, 2, 3], [1, 3, 2]])
    return Shape(f"shape-{seed}", corners, faces[: 2 + seed % 3], voxels)


def make_photo(seed, objects, classes=("chair", "table"), shapes=True):
    """Returns a 64x96 photo whose boxes are centred on the projections of their objects."""
    rng = np.random.default_rng(seed)
    items = []
    for index in range(objects):
        pixel, depth = rng.uniform([15, 15], [80, 50]), rng.uniform(2, 4)
        items.append(
            LabelledObject(
                label=classes[index % len(classes)],
                box_xyxy=np.concatenate([pixel - 25 / depth, pixel + 25 / depth]),
                center_camera=np.linalg.solve(INTRINSICS, [*pixel, 1]) * depth,
                size=rng.uniform(0.4, 1.5, 3),
                camera_from_object=Rotation.random(rng=rng).as_matrix(),
                symmetry=Symmetry(index % len(Symmetry)),
                shape=make_asymmetric_shape(seed + index) if shapes else None,
            )
        )
    image = encode_png(rng.integers(0, 256, (64, 96, 3), np.uint8))
    return LabelledPhoto(f"photo-{seed}", f"room-{seed}", image, INTRINSICS, items)


def make_source(classes=("chair", "table"), **splits):
    """Returns a source of the given photos, by split."""
    settings = {name: [photo.name for photo in photos] for name, photos in splits.items()}
    return Source(settings, classes, splits, lambda photo: photo)


def make_example(config, counts, capacity, padding=0.0, seed=0):
    """Returns a batch with `counts[i]` objects in photo i, the same at any capacity."""

    def sample_padded(values, *shape):
        padded = np.full((len(counts), capacity, *shape), padding, np.float32)
        for row, count in enumerate(counts):
            padded[row, :count] = values(np.random.default_rng([seed, row]), count)
        return padded

    def sample_boxes(rng, count):
        low = rng.uniform(0, 20, (count, 2))
        return np.concatenate([low, low + rng.uniform(4, 12, (count, 2))], axis=1)

    mask = np.arange(capacity) < np.array(counts)[:, None]
    shape = (len(counts), *config.data.image_size, 3)
    images = np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
    intrinsics = np.tile(
        np.float32(INTRINSICS) * np.float32([[0.5], [0.5], [1]]), (len(counts), 1, 1)
    )
    poses = Poses(
        sample_padded(lambda rng, count: rng.normal([0, 0, 3], 1, (count, 3)), 3),
        sample_padded(lambda rng, count: rng.uniform(0.5, 2, (count, 3)), 3),
        sample_padded(lambda rng, count: Rotation.random(count, rng=rng).as_matrix(), 3, 3),
    )
    indices = np.tile(np.arange(capacity, dtype=np.int32), (len(counts), 1))
    size = config.model.shape.code_size
    codes = sample_padded(lambda rng, count: rng.normal(size=(count, size)), size)
    labels = Labels(indices % 2, poses, indices % 5, mask, shape_codes=codes)
    return Example(Inputs(intrinsics, sample_padded(sample_boxes, 4), mask, images), labels)


def make_model(config):
    bins = config.model.rotation_bins, config.model.direction_bins
    labels = fit_label_space([make_example(config, [8] * 4, 8)], ["chair", "table"], True, *bins)
    return build_model(config.model, labels)


def normalize_kernels(variables):
    """Rescales barely trained weights, so that every input visibly matters at inference."""

    def rescale_leaf(path, value):
        if path[-1].key == "kernel":
            return value / np.linalg.norm(value.reshape(-1, value.shape[-1]), axis=0)
        return (
            make_identity_value("moments", value.shape[-1]) if path[-1].key == "moments" else value
        )

    return jax.tree_util.tree_map_with_path(rescale_leaf, variables)


def read_logged_metrics(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]
