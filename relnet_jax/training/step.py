"""One optimiser step, as a pure function of the state and a batch."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from relnet_jax.losses.common import Losses
from relnet_jax.models.scene_model import SceneModel, Variables, add_empty_batch_stats
from relnet_jax.structures import Example
from relnet_jax.tasks import TrainingPhase
from relnet_jax.training import objectives
from relnet_jax.training.schedule import Controls, get_trained_modules


class TrainState(NamedTuple):
    variables: Variables
    # Adam's state per top-level module, so that bias correction starts with a module's first stage.
    optimizer: dict[str, dict[str, Any]]


class StepReport(NamedTuple):
    losses: Losses  # Their sum is under "loss".
    gradient_norm: Float[Array, ""]
    applied: Bool[Array, ""]  # False if any value was not finite; the state is then unchanged.


Step = Callable[[TrainState, Example, Controls], tuple[TrainState, StepReport]]
# Maps variables, an example, the joint flag and a key to gradients, losses and batch statistics.
_GradientFunction = Callable[[Variables, Example, Array, Array], tuple[Any, Losses, Any]]


def create_train_state(variables: Variables, modules: Iterable[str]) -> TrainState:
    """Returns `variables` with a zero Adam state for each of the top-level `modules`."""

    def create_adam_state(params: Any) -> dict[str, Any]:
        moments = {name: jax.tree.map(np.zeros_like, params) for name in ("mu", "nu")}
        return {"count": np.zeros((), np.int32), **moments}

    optimizer = {name: create_adam_state(variables["params"][name]) for name in modules}
    return TrainState(variables, optimizer)


def make_step(
    model: SceneModel, config: ConfigDict, phase_name: str, data_has_shapes: bool = True
) -> Step:
    """Builds the step function of one phase.

    Args:
        model: The model to train.
        config: The run's config.
        phase_name: `SCENE`, `AUTOENCODER` or `DECODER`, from `relnet_jax.tasks.stages`.
        data_has_shapes: Whether the training data has shapes.

    Returns:
        An uncompiled function from a state, a batch and controls to the next state and a report.
    """
    phase = TrainingPhase(config, phase_name, data_has_shapes)
    modules = get_trained_modules(phase_name, config, data_has_shapes)
    compute_gradients: _GradientFunction = functools.partial(
        _compute_gradients, model, phase, modules
    )
    if config.optimizer.accumulate > 1:
        compute_gradients = functools.partial(
            _accumulate_gradients, compute_gradients, config.optimizer.accumulate
        )

    def run_step(
        state: TrainState, example: Example, controls: Controls
    ) -> tuple[TrainState, StepReport]:
        variables, optimizer = state
        key = jax.random.fold_in(jax.random.key(controls.seed), controls.step)
        gradients, losses, new_stats = compute_gradients(variables, example, controls.joint, key)
        new_stats = _select_modules(new_stats, modules)
        gradient_norm = jnp.sqrt(_sum_squares(gradients))
        is_finite = jnp.isfinite(losses["loss"] + gradient_norm + _sum_squares(new_stats))

        def apply_update(params: Any, _: Any, adam: Any) -> tuple[Any, Any, Any]:
            params, adam = dict(params), dict(adam)
            rates = controls.learning_rate, config.optimizer.weight_decay
            for name in modules:
                params[name], adam[name] = _apply_adam(
                    params[name], gradients[name], adam[name], *rates
                )
            return params, new_stats, adam

        trees = variables["params"], variables["batch_stats"], optimizer
        trained_trees = (_select_modules(tree, modules) for tree in trees)
        updates = jax.lax.cond(is_finite, apply_update, lambda *trees: trees, *trained_trees)
        params, stats, optimizer = (
            tree | update for tree, update in zip(trees, updates, strict=True)
        )
        state = TrainState({"params": params, "batch_stats": stats}, optimizer)
        return state, StepReport(losses, gradient_norm, is_finite)

    return run_step


def _select_modules(tree: dict[str, Any], modules: Sequence[str]) -> dict[str, Any]:
    return {name: tree[name] for name in modules if name in tree}


def _compute_gradients(
    model: SceneModel,
    phase: TrainingPhase,
    modules: Sequence[str],
    variables: Variables,
    example: Example,
    is_joint: Array,
    key: Array,
) -> tuple[Any, Losses, Any]:
    """Returns the gradients of `modules`, the losses and the updated batch statistics."""

    def compute_total_loss(params: Any) -> tuple[Array, tuple[Losses, Any]]:
        losses, updates = model.apply(
            variables | {"params": variables["params"] | params},
            example,
            phase,
            method=objectives.compute_losses,
            mutable="batch_stats",
            rngs={"dropout": key},
        )
        total = objectives.sum_losses(cast(Losses, losses), is_joint)
        stats = add_empty_batch_stats(dict(updates))["batch_stats"]
        return total, ({"loss": total, **losses}, stats)

    trained_params = _select_modules(variables["params"], modules)
    gradients, (losses, stats) = jax.grad(compute_total_loss, has_aux=True)(trained_params)
    return gradients, losses, stats


def _accumulate_gradients(
    compute_gradients: _GradientFunction,
    microbatch_count: int,
    variables: Variables,
    example: Example,
    is_joint: Array,
    key: Array,
) -> tuple[Any, Losses, Any]:
    """Averages gradients and losses over microbatches, updating the statistics in sequence."""

    def add_microbatch(
        carry: tuple[Any, Any], indexed_microbatch: tuple[Array, Example]
    ) -> tuple[tuple[Any, Any], Losses]:
        (total, stats), (index, microbatch) = carry, indexed_microbatch
        gradients, losses, stats = compute_gradients(
            variables | {"batch_stats": stats}, microbatch, is_joint, jax.random.fold_in(key, index)
        )
        return (optax.tree.add_scale(total, 1 / microbatch_count, gradients), stats), losses

    # A strided split keeps every microbatch sharded over all devices.
    microbatches = jax.tree.map(
        lambda array: array.reshape(-1, microbatch_count, *array.shape[1:]).swapaxes(0, 1), example
    )
    gradient_shapes = jax.eval_shape(compute_gradients, variables, example, is_joint, key)[0]
    (gradients, stats), losses = jax.lax.scan(
        add_microbatch,
        (optax.tree.zeros_like(gradient_shapes), variables["batch_stats"]),
        (jnp.arange(microbatch_count), microbatches),
    )
    return gradients, jax.tree.map(jnp.mean, losses), stats


def _sum_squares(tree: Any) -> Float[Array, ""]:
    return jnp.array([jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(tree)]).sum()


def _apply_adam(
    params: Any, gradients: Any, state: dict[str, Any], learning_rate: Array, weight_decay: float
) -> tuple[Any, dict[str, Any]]:
    """Returns the parameters and the Adam state after one AdamW step that decays only kernels."""
    updates, adam = optax.scale_by_adam().update(gradients, optax.ScaleByAdamState(**state))
    is_kernel = traverse_util.path_aware_map(lambda path, _: path[-1] == "kernel", params)
    decay = optax.add_decayed_weights(weight_decay, is_kernel)
    updates, _ = decay.update(updates, decay.init(params), params)
    return optax.tree.add_scale(params, -learning_rate, updates), cast(Any, adam)._asdict()
