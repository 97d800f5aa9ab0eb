"""Loads a trained model from a run directory, a model file or the package data."""

import os
from importlib import resources

from relnet_jax import files, progress
from relnet_jax.errors import InputError
from relnet_jax.models.scene_model import Variables, add_empty_batch_stats
from relnet_jax.serialization import manifest, model_file
from relnet_jax.serialization.manifest import Run
from relnet_jax.tasks.stages import AUTOENCODER

SHIPPED = "shipped"
# SHA-256 of `photo.safetensors`, whose header has no checksums. New exports include them.
_SHIPPED_SHA256 = "aeb63bc4dbf6d4d46082997c45ac43b67691abccd2b787895128ff9b4f711eaf"


def resolve_source(source: files.PathLike) -> files.PathLike:
    """Returns the path of the packaged model file if `source` is "shipped", otherwise `source`."""
    if source == SHIPPED:
        return str(resources.files("relnet_jax") / f"photo{model_file.SUFFIX}")
    return source


def load_trained_model(source: files.PathLike, *required_tasks: str) -> tuple[Run, Variables]:
    """Loads the manifest and the latest variables of a trained model.

    Args:
        source: A run directory, a model file, or "shipped" for the packaged model.
        *required_tasks: Task names, such as "poses" or "detector". If any are passed, the model
            must have been trained on at least one.

    Returns:
        The run and its variables, as NumPy arrays.

    Raises:
        InputError: If `source` is missing or damaged, or has none of `required_tasks`.
    """
    source = resolve_source(source)
    if os.fspath(source).endswith(model_file.SUFFIX):
        is_shipped = os.fspath(source) == resolve_source(SHIPPED)
        run, variables = model_file.read_model(source, _SHIPPED_SHA256 if is_shipped else None)
    else:
        # Imported lazily: Orbax takes a second to import, and model files do not need it.
        from relnet_jax.serialization import checkpoints

        run = manifest.read_run(source)
        step, trees = checkpoints.restore_latest_checkpoint(source, ["variables"])
        variables = trees["variables"]
        manifest.check_variables(run, variables, source)
        if step < run.config.steps:
            progress.print_notice(f"{source}: unfinished; using step {step} of {run.config.steps}")
    has_required_task = any(task.name in required_tasks for task in run.tasks)
    if required_tasks and not (has_required_task and run.stages[-1].name != AUTOENCODER):
        raise InputError(f"{source}: this run trained no {required_tasks[0]}")
    return run, add_empty_batch_stats(variables)
