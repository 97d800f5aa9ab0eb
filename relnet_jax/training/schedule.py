"""Plans a run's stages, the modules that each phase trains and each step's learning rate."""

import math
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from relnet_jax.tasks import TrainingPhase, get_tasks, get_trained_tasks
from relnet_jax.tasks.stages import AUTOENCODER, DECODER, JOINT, PROPOSALS, SEPARATE, Stage

_WARM_UP_FRACTION = 0.05


class Controls(NamedTuple):
    """The scalars that change between steps or seeds without a new compilation."""

    learning_rate: Any
    joint: Any  # Whether the losses on combined poses count.
    step: Any  # With `seed`, it determines the dropout masks.
    seed: Any = 0


def plan_stages(
    config: ConfigDict,
    train_autoencoder: bool,
    has_proposals: bool = False,
    train_decoder: bool = False,
) -> list[Stage]:
    """Divides `config.steps` among the stages, by the fractions in `config.schedule`.

    Args:
        config: The run's config.
        train_autoencoder: Whether the run starts with the autoencoder stage.
        has_proposals: Whether it has proposals to train on.
        train_decoder: Whether, given proposals, it ends with the decoder stage.

    Returns:
        The non-empty stages, in order.
    """
    steps, fractions = config.steps, config.schedule
    autoencoder_stop = 0
    if train_autoencoder:
        max_steps = steps if fractions.autoencoder == 1 else steps - 1
        autoencoder_stop = min(max(round(steps * fractions.autoencoder), 1), max_steps)
    remaining = steps - autoencoder_stop
    decoder_start = steps - int(remaining * fractions.decoder) * (has_proposals and train_decoder)
    proposals_start = decoder_start - int(remaining * fractions.proposals) * has_proposals
    has_joint_losses = any(task.has_joint_losses(config.model) for task in get_tasks(config.model))
    joint_fraction = fractions.joint if has_joint_losses else 0
    joint_start = proposals_start - int((proposals_start - autoencoder_stop) * joint_fraction)
    stages = [
        Stage(AUTOENCODER, 0, autoencoder_stop),
        Stage(SEPARATE, autoencoder_stop, joint_start),
        Stage(JOINT, joint_start, proposals_start),
        Stage(PROPOSALS, proposals_start, decoder_start),
        Stage(DECODER, decoder_start, steps),
    ]
    return [stage for stage in stages if stage.stop > stage.start]


def get_trained_modules(
    phase_name: str, config: ConfigDict, data_has_shapes: bool = True
) -> tuple[str, ...]:
    """Returns the names of the scene model's top-level modules that a phase updates."""
    phase, model = TrainingPhase(config, phase_name, data_has_shapes), config.model
    tasks = get_trained_tasks(phase)
    modules = {name for task in tasks for name in task.get_trained_modules(phase)}
    if any(task.reads_photos for task in tasks) and not model.backbone.frozen:
        modules.add("backbone")
    if not model.neck_channels:
        modules.discard("neck")
    # The inputs of a frozen task must stay fixed too.
    if any(task.is_frozen(config) for task in get_tasks(model)):
        modules -= {"backbone", "neck"}
    return tuple(sorted(modules))


def get_controls(config: ConfigDict, stages: list[Stage], stage: Stage, step: int) -> Controls:
    """Returns the controls after `step` steps, in `stage`. The rate decays once over `stages`."""
    optimizer = config.optimizer
    rate = optimizer["autoencoder_learning_rate" if stage.name == AUTOENCODER else "learning_rate"]
    if optimizer.cosine_decay:
        progress = (step - stages[0].start + 0.5) / (stages[-1].stop - stages[0].start)
        rate *= min(progress / _WARM_UP_FRACTION, 1) * (1 + math.cos(math.pi * progress)) / 2
    is_joint = stage.name != SEPARATE and config.schedule.joint > 0
    return Controls(np.float32(rate), np.bool_(is_joint), np.int32(step), np.uint32(config.seed))
