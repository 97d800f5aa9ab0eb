"""Compiles a scene model for prediction, and computes its final per-object estimates."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Float

from relnet_jax.layers.compilation import jit_network
from relnet_jax.layers.export_cache import jit_with_disk_cache, register_output_types
from relnet_jax.models.scene_model import SceneModel, Variables
from relnet_jax.structures import ImageFeatures, Inputs, Maps, Poses, ShapeFeatures, has_shape_trunk


class Estimates(NamedTuple):
    """The model's final outputs for each box, in the camera frame and in metres."""

    poses: Poses
    unary: Poses  # Before they are combined with the relations.
    center_stds: Float[Array, "batch objects 3"] | None
    class_logits: Float[Array, "batch objects classes"]
    shapes: ShapeFeatures | None


register_output_types(Estimates, ImageFeatures, Maps, Poses, ShapeFeatures)


def compute_trunk_features(
    model: SceneModel, features: ImageFeatures, inputs: Inputs, poses: Poses
) -> ShapeFeatures:
    """Runs the shape trunk on the boxes of `inputs`, whose cuboids are `poses`."""
    return model.shapes.trunk(features.fine, model.rescale_inputs(inputs), poses, False)


def _compute_shape_features(
    model: SceneModel, features: ImageFeatures, inputs: Inputs, poses: Poses, codes: Array | None
) -> ShapeFeatures | None:
    """Returns the shape trunk's features, else the pose branch's `codes`, else None."""
    if model.labels.has_shapes and has_shape_trunk(model.config.shape):
        return compute_trunk_features(model, features, inputs, poses)
    return None if codes is None else ShapeFeatures(codes)


def estimate_objects(model: SceneModel, inputs: Inputs) -> Estimates:
    """Computes the `Estimates` of the boxes of `inputs`. Pass it as `method` to `model.apply`."""
    features = model.compute_features(inputs, train=False)
    prediction = model.predict_poses(model.apply_neck(features, inputs, False), inputs, False)
    heads = model.pose_heads
    estimates = heads.compute_final_estimates(prediction, inputs)
    poses = heads.decode_poses(estimates)
    return Estimates(
        poses,
        heads.decode_poses(prediction.unary),
        heads.calibrate_stds(estimates),
        prediction.class_logits,
        _compute_shape_features(model, features, inputs, poses, prediction.shape_codes),
    )


def estimate_shapes(
    model: SceneModel, inputs_and_poses: tuple[Inputs, Poses]
) -> ShapeFeatures | None:
    """Computes the shape features of objects with known poses. Pass it to `model.apply`."""
    inputs, poses = inputs_and_poses
    codes = None if has_shape_trunk(model.config.shape) else model(inputs).shape_codes
    features = model.compute_features(inputs, train=False)
    return _compute_shape_features(model, features, inputs, poses, codes)


class Predictor:
    """Applies functions of one model to its weights, compiling each on first use.

    The backbone is compiled separately, so a new object capacity recompiles only the heads.
    """

    def __init__(self, model: SceneModel, variables: Variables) -> None:
        self._model, self._variables = model, jax.device_put(variables)
        self._compile = functools.cache(self._compile_method)

    def _compile_method(self, method: Callable[..., Any]) -> Callable[..., Any]:
        apply = functools.partial(self._model.apply, method=method)
        # The disk cache's keys cover only this package's source, so other code could go stale.
        if not method.__module__.startswith("relnet_jax."):
            return jit_network(apply)
        settings = self._model.config.to_dict(), self._model.labels.to_json()
        return jit_with_disk_cache(apply, f"{method.__module__}.{method.__name__} {settings!r}")

    def add_features(self, inputs: Inputs) -> Inputs:
        """Returns `inputs` with the backbone's features instead of the images."""
        if inputs.features is not None:
            return inputs
        features = self._compile(SceneModel.extract_features)(self._variables, inputs.images)
        return inputs._replace(images=None, features=features)

    def apply_method[Output](
        self, method: Callable[[SceneModel, Inputs], Output], inputs: Inputs
    ) -> Output:
        """Returns `method(model, inputs)`, for a module-level function like `estimate_objects`."""
        return self._compile(method)(self._variables, self.add_features(inputs))
