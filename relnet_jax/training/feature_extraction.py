"""Runs the frozen backbone and voxel encoder once per input, instead of at every step."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from relnet_jax.layers.compilation import jit_network
from relnet_jax.models.scene_model import SceneModel, Variables
from relnet_jax.serialization.manifest import Run
from relnet_jax.structures import Example, ImageFeatures
from relnet_jax.tasks.shapes.autoencoder import encode_shapes
from relnet_jax.tree_utils import map_rows

_SHAPES_PER_CALL = 16


class FrozenBackbone(NamedTuple):
    """A backbone with fixed weights, whose features can be cached."""

    extract: Callable[[np.ndarray], ImageFeatures]  # Takes `[batch, height, width, 3]` uint8.
    # Maps a height and a width to a key, which differs whenever `extract` could return other
    # features for that size, and to the shapes of one photo's features.
    describe_features: Callable[[tuple[int, int]], tuple[str, list[tuple[int, ...]]]]


def _copy_module(variables: Variables, module: str) -> Variables:
    """Copies one module's variables to the host, since the step donates the device buffers."""
    return {
        collection: {module: jax.tree.map(np.array, tree.get(module, {}))}
        for collection, tree in variables.items()
    }


def make_cacheable_backbone(run: Run, variables: Variables) -> FrozenBackbone | None:
    """Returns the backbone of `run`, or None unless its features are to be cached."""
    is_cached = run.config.model.backbone.frozen and run.config.data.cache_features
    if not (is_cached and any(task.reads_photos for task in run.tasks)):
        return None
    weights = _copy_module(variables, "backbone")
    apply = functools.partial(run.build_model().apply, method=SceneModel.extract_features)
    extract = jit_network(apply)
    weights_digest = hashlib.sha256()
    for leaf in jax.tree.leaves(weights):
        weights_digest.update(leaf.tobytes())
    weights = jax.device_put(weights)

    @functools.cache
    def describe_features(input_size: tuple[int, int]) -> tuple[str, list[tuple[int, ...]]]:
        # The lowered program reflects both the config and the code, so the key cannot go stale.
        program = extract.lower(weights, np.zeros((1, *input_size, 3), np.uint8))
        digest = hashlib.sha256(program.as_text().encode() + weights_digest.digest())
        return digest.hexdigest(), [output.shape[1:] for output in program.out_info]

    return FrozenBackbone(functools.partial(extract, weights), describe_features)


def make_shape_encoder(model: SceneModel, variables: Variables) -> Callable[[Example], Example]:
    """Returns a function that replaces an example's voxels with codes, encoding each shape once."""
    weights = jax.device_put(_copy_module(variables, "voxel_encoder"))
    encode = functools.partial(
        jax.jit(functools.partial(model.apply, method=encode_shapes)), weights
    )
    code_size = model.config.shape.code_size
    code_cache: dict[bytes, np.ndarray] = {}

    def encode_example(example: Example) -> Example:
        labels = example.labels
        shapes = np.asarray(labels.packed_voxels)[labels.has_shape]
        keys = [hashlib.blake2b(shape, digest_size=16).digest() for shape in shapes]
        uncached_rows = {key: row for row, key in enumerate(keys) if key not in code_cache}
        if uncached_rows:
            new_codes = map_rows(encode, (shapes[list(uncached_rows.values())],), _SHAPES_PER_CALL)
            code_cache.update(zip(uncached_rows, new_codes, strict=True))

        codes: Any = np.zeros((*labels.has_shape.shape, code_size), np.float32)
        codes[labels.has_shape] = np.reshape([code_cache[key] for key in keys], (-1, code_size))
        return example._replace(labels=labels._replace(packed_voxels=None, shape_codes=codes))

    return encode_example
