"""The registry of tasks, and the functions that iterate over it."""

from ml_collections import ConfigDict, FrozenConfigDict

from relnet_jax.models.label_space import LabelSpace
from relnet_jax.models.scene_model import SceneModel
from relnet_jax.tasks.base import Task
from relnet_jax.tasks.classifier import ClassifierTask
from relnet_jax.tasks.contexts import Metrics
from relnet_jax.tasks.depth.task import DepthTask
from relnet_jax.tasks.detector import DetectorTask
from relnet_jax.tasks.poses.task import PoseTask
from relnet_jax.tasks.shapes.autoencoder import VoxelAutoencoderTask
from relnet_jax.tasks.shapes.task import ShapeTask
from relnet_jax.tasks.stages import TrainingPhase

# Metrics are reported in this order, and losses are summed in its reverse. Append new tasks:
# reordering changes the rounding of the loss, so a resumed run would no longer be reproducible.
TASKS: list[Task] = [
    PoseTask(),
    DetectorTask(),
    ShapeTask(),
    VoxelAutoencoderTask(),
    DepthTask(),
    ClassifierTask(),
]


def get_tasks(model_config: ConfigDict) -> tuple[Task, ...]:
    """Returns the tasks that `model_config`, a config's `model` section, enables."""
    return tuple(task for task in TASKS if task.is_enabled(model_config))


def get_trained_tasks(phase: TrainingPhase) -> tuple[Task, ...]:
    """Returns the enabled tasks that `phase` trains."""
    return tuple(task for task in get_tasks(phase.config.model) if task.is_trained(phase))


def build_model(model_config: ConfigDict, labels: LabelSpace) -> SceneModel:
    """Creates a scene model, without weights.

    Args:
        model_config: The `model` section of a config.
        labels: The classes and bins that the outputs refer to.

    Returns:
        A Linen module with the modules of every task that `model_config` enables.
    """
    return SceneModel(FrozenConfigDict(model_config), labels, get_tasks(model_config))


def format_metrics(metrics: Metrics) -> str:
    """Returns the result of `evaluate_model` as text tables."""
    return "\n\n".join(table for task in TASKS for table in task.format_metrics(metrics))
