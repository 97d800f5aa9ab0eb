"""Tasks: what a model learns, predicts and is scored on. `Task` describes how to add one."""

from relnet_jax.tasks.base import Task
from relnet_jax.tasks.contexts import (
    EvaluationContext,
    EvaluationOptions,
    LabelRequest,
    LossContext,
    Metrics,
    PredictionContext,
)
from relnet_jax.tasks.registry import (
    TASKS,
    build_model,
    format_metrics,
    get_tasks,
    get_trained_tasks,
)
from relnet_jax.tasks.stages import TrainingPhase

__all__ = [
    "TASKS",
    "EvaluationContext",
    "EvaluationOptions",
    "LabelRequest",
    "LossContext",
    "Metrics",
    "PredictionContext",
    "Task",
    "TrainingPhase",
    "build_model",
    "format_metrics",
    "get_tasks",
    "get_trained_tasks",
]
