"""The interface that every task implements."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
from ml_collections import ConfigDict

from relnet_jax.losses.common import Losses
from relnet_jax.models.scene_model import SceneModel, Variables
from relnet_jax.structures import Inputs
from relnet_jax.tasks.config_rules import Rule
from relnet_jax.tasks.contexts import (
    DetectFunction,
    EvaluationContext,
    EvaluationOptions,
    LabelRequest,
    LossContext,
    Metrics,
    PredictionContext,
    SplitInfo,
)
from relnet_jax.tasks.stages import AUTOENCODER, TrainingPhase


class Task(abc.ABC):
    """One output of the scene model, with its config, labels, modules, losses and evaluator.

    To add a task, subclass this, set `name`, implement the four abstract methods, override what
    else applies, and append an instance to `TASKS`. Instances are stateless.

    Attributes:
        name: Identifies the task. By default it also names its module and its config section.
        config_defaults: The keys of `config.model.<name>`, for configs that do not set them.
        config_rules: Rules by dotted config key. Numbers without a rule must be positive.
        reads_photos: Whether the task uses the backbone.
        needs_objects: Whether it learns only from photos with a labelled object.
        needs_shapes: Whether it is trained only if the data has shapes.
        is_exclusive: Whether a model with this task can have no other.
        predicts_shapes: Whether it outputs each object's shape.
        predicts_objects: Whether `predict` takes boxes and returns an object for each.
        export_suffixes: The files that `relnet predict` writes for the outputs of `predict`.
    """

    name: ClassVar[str]
    config_defaults: ClassVar[Mapping[str, Any]] = {}
    config_rules: ClassVar[Mapping[str, Rule]] = {}
    reads_photos: ClassVar[bool] = True
    needs_objects: ClassVar[bool] = True
    needs_shapes: ClassVar[bool] = False
    is_exclusive: ClassVar[bool] = False
    predicts_shapes: ClassVar[bool] = False
    predicts_objects: ClassVar[bool] = False
    export_suffixes: ClassVar[tuple[str, ...]] = ()

    # Config.

    @abc.abstractmethod
    def is_enabled(self, model_config: ConfigDict) -> bool:
        """Returns whether a model with `model_config`, the `model` section, has this task."""

    def check_config(self, config: ConfigDict) -> None:  # noqa: B027
        """Raises `InputError` if keys conflict. It runs whether or not the task is enabled."""

    # Modules.

    @abc.abstractmethod
    def build_modules(self, model: SceneModel) -> dict[str, nn.Module]:
        """Returns the task's modules by name. They become attributes of `model`."""

    @abc.abstractmethod
    def initialize_modules(self, model: SceneModel, inputs: Inputs) -> None:
        """Calls each module once, on the placeholder batch `inputs`, to create its variables."""

    def get_stale_modules(self, config: ConfigDict, parent_config: ConfigDict) -> tuple[str, ...]:
        """Returns the modules that must not inherit the weights of a run with `parent_config`."""
        return ()

    # Training.

    def is_frozen(self, config: ConfigDict) -> bool:
        """Returns whether `config` fixes the task's weights, and thus the backbone and the neck."""
        return False

    def is_trained(self, phase: TrainingPhase) -> bool:
        """Returns whether `phase` loads the task's labels and minimises its losses."""
        has_labels = phase.data_has_shapes or not self.needs_shapes
        return phase.name != AUTOENCODER and has_labels and not self.is_frozen(phase.config)

    def get_trained_modules(self, phase: TrainingPhase) -> tuple[str, ...]:
        """Returns the names of the modules to update. Include `"neck"` if the losses use it."""
        return (self.name,)

    def has_joint_losses(self, model_config: ConfigDict) -> bool:
        """Returns whether any loss counts only from the joint stage on."""
        return False

    def find_missing_label(self, splits: Sequence[SplitInfo]) -> str | None:
        """Returns the kind of label that training requires and none of `splits` has, if any."""
        has_objects = any(len(split.find_records_with_objects()) for split in splits)
        return "object" if self.needs_objects and not has_objects else None

    def request_labels(self, model: SceneModel, phase: TrainingPhase) -> LabelRequest:
        """Returns the optional labels that `compute_losses` reads."""
        return LabelRequest()

    @abc.abstractmethod
    def compute_losses(self, context: LossContext) -> Losses:
        """Returns weighted scalar losses by name. The step minimises their sum and logs each."""

    # Prediction.

    @property
    def has_prediction(self) -> bool:
        return type(self).predict is not Task.predict

    def predict(self, context: PredictionContext) -> dict[str, Any]:
        """Returns the task's outputs for one photo, as keyword arguments of `Scene`."""
        return {}

    def create_detector(
        self, model: SceneModel, variables: Variables, classes: Sequence[str]
    ) -> DetectFunction | None:
        """Returns a function that detects boxes, indexing `classes`, if the task can."""
        return None

    # Evaluation.

    @property
    def has_evaluator(self) -> bool:
        return type(self).evaluate is not Task.evaluate

    def evaluate(self, context: EvaluationContext, options: EvaluationOptions) -> Metrics:
        """Returns entries of `evaluate_model`'s result; none if the split lacks the labels."""
        return {}

    def format_metrics(self, metrics: Metrics) -> list[str]:
        """Returns a text table for each entry of `metrics` that comes from this task."""
        return []
