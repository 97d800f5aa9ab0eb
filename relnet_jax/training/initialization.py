"""Initialises a new run: its label space, stages and initial weights."""

import dataclasses
from typing import Any

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from relnet_jax import files, progress
from relnet_jax.errors import InputError
from relnet_jax.layers import integrity
from relnet_jax.models.backbone import load_pretrained_backbone
from relnet_jax.models.label_space import LabelSpace
from relnet_jax.models.scene_model import Variables, initialize_variables
from relnet_jax.serialization.loading import load_trained_model
from relnet_jax.serialization.manifest import PARENT_DIGEST, Run
from relnet_jax.tasks import get_tasks
from relnet_jax.tasks.shapes.task import has_same_shape_head
from relnet_jax.tasks.stages import AUTOENCODER, DECODER, SCENE
from relnet_jax.training.schedule import get_trained_modules, plan_stages


def _compute_digest(variables: Variables) -> str:
    return integrity.compute_weights_digest(traverse_util.flatten_dict(variables, sep="/"))


def identify_parent(parent: files.PathLike | None) -> dict[str, str]:
    """Returns the `Run.origins` entry for the weights of `parent`, or none if loading fails."""
    if not parent:
        return {}
    try:
        return {PARENT_DIGEST: _compute_digest(load_trained_model(parent)[1])}
    except InputError as error:
        progress.print_notice(f"{error}; comparing init_from by name only")
        return {}


def start_run(
    config: ConfigDict, labels: LabelSpace, origins: dict[str, Any], parent: files.PathLike | None
) -> tuple[Run, Variables]:
    """Creates the manifest and the initial weights of a run.

    Args:
        config: The run's config.
        labels: The label space of its training data.
        origins: The value of `Run.origins`.
        parent: A trained model to inherit weights from. Otherwise they are random or pretrained.

    Returns:
        The manifest and the variables.

    Raises:
        InputError: If `parent` is required but not given, or its weights do not fit `config`.
    """
    if config.requires_init_from and not parent:
        raise InputError(
            "this config fine-tunes a trained model; set `init_from` to shipped, a run or a file"
        )
    if not (parent or config.schedule.poses):
        raise InputError("config.schedule.poses is off, so `init_from` must give the pose heads")
    tasks = get_tasks(config.model)
    predicts_shapes = any(task.predicts_shapes for task in tasks)
    learns_shapes = predicts_shapes and labels.has_shapes
    labels = dataclasses.replace(labels, has_shapes=learns_shapes)
    autoencoder_modules = get_trained_modules(AUTOENCODER, config)
    untrained_modules = set(autoencoder_modules)
    if parent:
        parent_run, parent_variables = load_trained_model(parent)
        origins = origins | {PARENT_DIGEST: _compute_digest(parent_variables)}
        untrained_modules -= set(parent_variables["params"])
        for task in tasks:
            for name in task.get_stale_modules(config, parent_run.config):
                parent_variables["params"].pop(name, None)
        inherits_shapes = (
            predicts_shapes
            and parent_run.labels.has_shapes
            and has_same_shape_head(config, parent_run.config)
        )
        # The inherited heads are valid only with the bins that they were trained on.
        labels = dataclasses.replace(
            labels,
            rotation_bins=parent_run.labels.rotation_bins,
            direction_bins=parent_run.labels.direction_bins,
            has_shapes=learns_shapes or inherits_shapes,
        )
    has_decoder = get_trained_modules(DECODER, config) != get_trained_modules(SCENE, config)
    stages = plan_stages(
        config,
        train_autoencoder=learns_shapes and bool(untrained_modules),
        has_proposals=bool(origins.get("--proposals")),
        train_decoder=learns_shapes and has_decoder,
    )
    run = Run(config, labels, stages, origins)
    variables = initialize_variables(run.build_model(), config.seed, config.data.image_size)
    if parent and parent_run.stages[-1].name != AUTOENCODER:
        return run, _inherit_weights(variables, labels, parent_variables, parent_run.labels, parent)
    if config.model.backbone.weights and any(task.reads_photos for task in tasks):
        variables = load_pretrained_backbone(variables, config.model.backbone)
    if parent:
        # The parent trained only its autoencoder, so all other modules follow this run's seed.
        trained_variables = {
            collection: variables[collection] | {name: tree[name] for name in autoencoder_modules}
            for collection, tree in parent_variables.items()
        }
        variables = _inherit_weights(variables, labels, trained_variables, labels, parent)
    return run, variables


def _inherit_weights(
    variables: Variables,
    labels: LabelSpace,
    parent_variables: Variables,
    parent_labels: LabelSpace,
    parent: files.PathLike,
) -> Variables:
    """Replaces each of `variables` that the parent has. Class outputs are matched by class name."""
    parent_values = traverse_util.flatten_dict(parent_variables)
    shared_classes = [name for name in labels.classes if name in parent_labels.classes]
    columns = [labels.classes.index(name) for name in shared_classes]
    parent_columns = [parent_labels.classes.index(name) for name in shared_classes]

    def select_value(path: Any, value: np.ndarray) -> np.ndarray:
        if path not in parent_values:
            return value
        parent_value = parent_values[path]
        if path[2] == "classes" and parent_value.shape[:-1] == value.shape[:-1]:
            value = np.array(value)
            value[..., columns] = np.asarray(parent_value)[..., parent_columns]
            return value
        if parent_value.shape != value.shape:
            raise InputError(
                f"{parent}: its {'/'.join(path[1:])} is {parent_value.shape}, but this config "
                f"needs {value.shape}; use the same config.model as that run"
            )
        return parent_value

    new_paths = traverse_util.flatten_dict(variables).keys() - parent_values.keys()
    if new_layers := sorted({"/".join(path[1:3]) for path in new_paths}):
        progress.print_notice(f"{parent} lacks {', '.join(new_layers)}; these start at random")
    return dict(traverse_util.path_aware_map(select_value, variables))
