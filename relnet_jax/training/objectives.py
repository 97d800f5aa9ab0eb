"""The objective of a training step: the sum of the trained tasks' losses."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from relnet_jax.losses.common import Losses
from relnet_jax.losses.scene import clear_padding
from relnet_jax.models.pose_heads.base import COMBINED_PREFIX
from relnet_jax.models.scene_model import SceneModel
from relnet_jax.structures import Example
from relnet_jax.tasks import LossContext, TrainingPhase, get_trained_tasks


def compute_losses(model: SceneModel, example: Example, phase: TrainingPhase) -> Losses:
    """Returns the weighted losses of the tasks that `phase` trains. Runs inside `model.apply`."""
    labels = clear_padding(example.labels, example.inputs.mask)
    context = LossContext(model, phase, example.inputs, labels)
    losses: Losses = {}
    for task in reversed(get_trained_tasks(phase)):
        losses |= task.compute_losses(context)
    return losses


def sum_losses(losses: Losses, is_joint: Bool[Array, ""]) -> Float[Array, ""]:
    """Sums `losses`, counting those on combined poses only if `is_joint`.

    `is_joint` is traced, so that the separate and joint stages share one compiled program.
    """
    terms = [
        loss * is_joint if name.startswith(COMBINED_PREFIX) else loss
        for name, loss in losses.items()
    ]
    return jnp.stack(terms).sum()
