"""The scene model: a backbone and a neck, shared by the modules of the config's tasks."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, PRNGKeyArray, UInt8
from ml_collections import ConfigDict, FrozenConfigDict

from relnet_jax.inputs.image_buckets import ImageBuckets
from relnet_jax.layers import initializers
from relnet_jax.models.backbone import Backbone
from relnet_jax.models.label_space import LabelSpace
from relnet_jax.models.pose_heads import POSE_HEADS
from relnet_jax.models.pose_heads.base import PoseHeads, PoseModules
from relnet_jax.models.pose_heads.camera import focal_limit
from relnet_jax.structures import BACKBONE_STRIDES, ImageFeatures, Inputs, Prediction

Variables = dict[str, Any]


class ModuleProvider(Protocol):
    """The part of `relnet_jax.tasks.Task` that the model depends on."""

    def build_modules(self, model: "SceneModel") -> dict[str, nn.Module]: ...

    def initialize_modules(self, model: "SceneModel", inputs: Inputs) -> None: ...


class SceneModel(nn.Module):
    """The root Linen module. Create it with `relnet_jax.tasks.build_model`.

    Each module of a task is an attribute, whose name is also its top-level parameter path.

    Attributes:
        config: The `model` section of a config.
        labels: The classes and bins that the outputs refer to.
        tasks: The tasks that `config` enables.
    """

    config: FrozenConfigDict
    labels: LabelSpace
    tasks: tuple[ModuleProvider, ...]

    @property
    def pose_heads(self) -> PoseHeads:
        return POSE_HEADS[self.config.heads](self.config, self.labels)

    @property
    def stride(self) -> int:
        """The side of a cell of the fine feature map, in input pixels."""
        return BACKBONE_STRIDES[self.config.backbone.kind]

    def setup(self) -> None:
        self.backbone = Backbone(self.config.backbone, self.config.dtype)
        self.drop_channels = nn.Dropout(self.config.dropout, broadcast_dims=(1, 2))
        self.drop_values = nn.Dropout(self.config.dropout)
        self.neck = self.pose_heads.build_modules().neck
        for task in self.tasks:
            for name, module in task.build_modules(self).items():
                setattr(self, name, module)

    def __call__(self, inputs: Inputs, train: bool = False) -> Prediction:
        """Returns the unary and relative pose estimates, before they are combined."""
        features = self.apply_neck(self.compute_features(inputs, train), inputs, train)
        return self.predict_poses(features, inputs, train)

    def extract_features(self, images: UInt8[Array, "batch height width 3"]) -> ImageFeatures:
        """Runs the backbone alone, in inference mode."""
        return self.backbone(images, train=False)

    def compute_features(self, inputs: Inputs, train: bool) -> ImageFeatures:
        """Returns the backbone's features after dropout, reusing `inputs.features` if set."""
        features = inputs.features
        if features is None:
            assert inputs.images is not None
            features = self.backbone(inputs.images, train and not self.config.backbone.frozen)
        fine, coarse = (array.astype(self.config.dtype) for array in features)
        return ImageFeatures(
            self.drop_channels(fine, not train), self.drop_values(coarse, not train)
        )

    def apply_neck(self, features: ImageFeatures, inputs: Inputs, train: bool) -> ImageFeatures:
        """Maps the output of `compute_features` to the input of the pose heads and the detector."""
        inputs = self.rescale_inputs(inputs, self.pose_heads.CELL_SIZE)
        return self.pose_heads.apply_neck(
            PoseModules(self.neck, None, None), features, inputs, train
        )

    def predict_poses(
        self, neck_features: ImageFeatures, inputs: Inputs, train: bool
    ) -> Prediction:
        """Runs the object and relation branches, which the pose task provides."""
        heads, factors = self.pose_heads, None
        if heads.CAMERA_AWARE:
            image_size = np.multiply(neck_features.fine.shape[1:3], self.stride)
            inputs, factors = focal_limit.limit_focal_lengths(inputs, image_size)
        inputs = self.rescale_inputs(inputs, heads.CELL_SIZE)
        modules = PoseModules(self.neck, self.objects, self.relations)
        prediction = heads.predict_poses(modules, neck_features, inputs, train)
        return prediction if factors is None else focal_limit.restore_depths(prediction, factors)

    def rescale_inputs(self, inputs: Inputs, cell_size: int = 1) -> Inputs:
        """Scales boxes and intrinsics so that a cell of the fine map has side `cell_size`."""
        scale = cell_size / self.stride
        intrinsics = inputs.intrinsics * jnp.array([[[scale], [scale], [1]]])
        boxes = jnp.where(inputs.mask[..., None], inputs.boxes_xyxy * scale, 0)
        return inputs._replace(intrinsics=intrinsics, boxes_xyxy=boxes)


def get_image_buckets(model_config: ConfigDict, image_size: tuple[int, int]) -> ImageBuckets:
    """Returns the sizes that a model's photos are resized to.

    Args:
        model_config: The `model` section of a config.
        image_size: `config.data.image_size`, which is the only size unless the heads are
            camera-aware.
    """
    if not POSE_HEADS[model_config.heads].CAMERA_AWARE:
        return ImageBuckets(image_size)
    return ImageBuckets(image_size, BACKBONE_STRIDES[model_config.backbone.kind])


def add_empty_batch_stats(variables: Variables) -> Variables:
    """Returns `variables` with a `batch_stats` collection. Linen and storage omit an empty one."""
    return {"batch_stats": {}} | variables


def _make_init(model: SceneModel, image_size: tuple[int, int]) -> Callable[[PRNGKeyArray], Any]:
    """Returns a Linen `init` that creates the variables of every task."""

    def initialize_tasks(model: SceneModel) -> None:
        images, mask = jnp.zeros((1, *image_size, 3), jnp.uint8), jnp.ones((1, 2), bool)
        inputs = Inputs(jnp.eye(3)[None], jnp.zeros((1, 2, 4)), mask, images)
        for task in model.tasks:
            task.initialize_modules(model, inputs)

    return functools.partial(model.init, method=initialize_tasks)


def initialize_variables(model: SceneModel, seed: int, image_size: tuple[int, int]) -> Variables:
    """Draws random initial variables.

    Args:
        model: The model whose tasks' modules are initialised.
        seed: The random seed.
        image_size: The height and width of the model's input, in pixels.

    Returns:
        The `params` and `batch_stats` collections, as NumPy arrays.
    """
    init = _make_init(model, image_size)
    return add_empty_batch_stats(initializers.initialize_variables(init, seed))


def get_variable_shapes(
    model: SceneModel, image_size: tuple[int, int]
) -> dict[str, tuple[int, ...]]:
    """Returns the shapes that `initialize_variables` would give, without allocating any weight.

    Args:
        model: The model to trace.
        image_size: The height and width of the model's input, in pixels.

    Returns:
        Each variable's shape, by a path such as `params/objects/scale/kernel`.
    """
    variables = nn.meta.unbox(jax.eval_shape(_make_init(model, image_size), jax.random.key(0)))
    flat_variables = traverse_util.flatten_dict(variables, sep="/")
    return {path: value.shape for path, value in flat_variables.items()}
