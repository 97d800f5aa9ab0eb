"""The run manifest, `run.json`: all run metadata. It stores no paths, so a run is relocatable."""

import dataclasses
import hashlib
import json
from typing import Any

from etils import epath
from flax import traverse_util
from ml_collections import ConfigDict

from relnet_jax import cache, configuration, files, progress
from relnet_jax.errors import InputError, translate_read_errors
from relnet_jax.models.label_space import LabelSpace
from relnet_jax.models.scene_model import SceneModel, Variables, get_variable_shapes
from relnet_jax.tasks import Task, build_model, get_tasks
from relnet_jax.tasks.stages import AUTOENCODER, DECODER, JOINT, PROPOSALS, SEPARATE, Stage

FORMAT_VERSION = 1
MANIFEST_FILENAME = "run.json"
PARENT_NAME, PARENT_DIGEST = "--init-from", "--init-from sha256"  # Keys of `Run.origins`.
# These may change on resume: they do not affect a step's result, or only append steps.
_MUTABLE_CONFIG_KEYS = ("steps", "checkpoint_every", "model.std_scale", "requires_init_from")


@dataclasses.dataclass(frozen=True)
class Run:
    """The parsed manifest of a training run."""

    config: ConfigDict
    labels: LabelSpace
    stages: list[Stage]
    # Provenance: data set fingerprints, and the name and digest of the parent run.
    origins: dict[str, Any]
    # Whether a checkpoint was ever saved. None if the manifest does not record it.
    has_saved_checkpoint: bool | None = False
    # False if the manifest has no checksum or was edited, and so may not match the weights.
    is_verified: bool = True

    @property
    def tasks(self) -> tuple[Task, ...]:
        return get_tasks(self.config.model)

    def build_model(self) -> SceneModel:
        """Returns the Linen module that `config` and `labels` define, without variables."""
        return build_model(self.config.model, self.labels)


def build_manifest(run: Run, **extra_fields: str) -> dict[str, Any]:
    """Returns the manifest of `run`, with `extra_fields` and a checksum over all its fields."""
    manifest = {
        "format_version": FORMAT_VERSION,
        "config": run.config.to_dict(),
        "stages": [stage._asdict() for stage in run.stages],
        "origins": run.origins,
        "labels": run.labels.to_json(),
        "has_saved_checkpoint": run.has_saved_checkpoint,
        **extra_fields,
    }
    return manifest | {"sha256": compute_manifest_digest(manifest)}


def compute_manifest_digest(manifest: dict[str, Any]) -> str:
    """Returns the SHA-256 of every field of `manifest` except `sha256`."""
    fields = {key: value for key, value in manifest.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def write_run(directory: files.PathLike, run: Run) -> None:
    """Atomically writes the manifest of `run` to `run.json` in `directory`."""
    files.write_json(epath.Path(directory) / MANIFEST_FILENAME, build_manifest(run))


def read_run(directory: files.PathLike) -> Run:
    """Reads the manifest of a run.

    Args:
        directory: The run directory: a local path or an object-store URL.

    Returns:
        The parsed manifest.

    Raises:
        InputError: If `run.json` is missing, is invalid or has an unsupported format version.
    """
    manifest = files.read_versioned_json(
        directory, MANIFEST_FILENAME, "run directory", FORMAT_VERSION, []
    )
    return parse_manifest(manifest, epath.Path(directory) / MANIFEST_FILENAME)


def parse_manifest(manifest: dict[str, Any], path: files.PathLike) -> Run:
    """Validates and parses a manifest.

    Args:
        manifest: The decoded JSON object.
        path: The file that contained it, for error messages.

    Returns:
        The run, with `is_verified` set if the stored checksum matches.

    Raises:
        InputError: If a field is missing or invalid.
    """
    try:
        for key in "config", "labels", "origins":
            if not isinstance(manifest[key], dict):
                raise ValueError(f"{key} must be a JSON object")
        config = configuration.restore_config(manifest["config"])
        configuration.check_config(config)
        return Run(
            config,
            LabelSpace.from_json(manifest["labels"]),
            _parse_stages(manifest["stages"], config.steps),
            manifest["origins"],
            manifest.get("has_saved_checkpoint"),
            manifest.get("sha256") == compute_manifest_digest(manifest),
        )
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"missing or unknown key: {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path}: damaged ({' '.join(cause.split())[:300]})") from error


def _parse_stages(stored_stages: Any, step_count: int) -> list[Stage]:
    """Parses stages that must partition `range(step_count)`. Raises `ValueError` otherwise."""
    stages, next_start = [Stage(**fields) for fields in stored_stages], 0
    for stage in stages:
        if stage.name not in (AUTOENCODER, SEPARATE, JOINT, PROPOSALS, DECODER):
            raise ValueError(f"stages: unknown name {stage.name!r}")
        are_integers = type(stage.start) is type(stage.stop) is int
        if not (are_integers and next_start == stage.start < stage.stop):
            raise ValueError(f"stages: {stage.name} must be an integer range from {next_start}")
        next_start = stage.stop
    if next_start != step_count:
        raise ValueError(f"stages end at step {next_start}, but config.steps is {step_count}")
    return stages


def _compute_variable_shapes(run: Run) -> dict[str, list[int]]:
    """Returns each variable's shape. Tracing the model is slow, so the result is cached."""
    disk_cache = cache.open_cache()
    key = cache.Key("traces", f"variable shapes {build_manifest(run)['sha256']}")
    if content := disk_cache.read_entry(key):
        return json.loads(content)
    traced_shapes = get_variable_shapes(run.build_model(), run.config.data.image_size)
    shapes = {name: list(shape) for name, shape in traced_shapes.items()}
    disk_cache.write_entry(key, json.dumps(shapes).encode())
    return shapes


def check_variables(run: Run, variables: Variables, source: files.PathLike) -> None:
    """Checks that an unverified manifest describes `variables`, by tracing its model.

    Args:
        run: The manifest. A verified one is not checked.
        variables: The loaded variables.
        source: The path that they were loaded from, for error messages.

    Raises:
        InputError: If the model cannot be built, or a variable is missing or has another shape.
    """
    if run.is_verified:
        return
    with translate_read_errors(source, "model"):
        expected_shapes = _compute_variable_shapes(run)
    flat_variables = traverse_util.flatten_dict(variables, sep="/")
    for name, expected_shape in expected_shapes.items():
        actual_shape = list(flat_variables[name].shape) if name in flat_variables else "missing"
        if actual_shape != expected_shape:
            raise InputError(
                f"{source}: damaged ({name} is {actual_shape}, "
                f"but the manifest requires {expected_shape})"
            )


def list_changes(run: Run, config: ConfigDict, origins: dict[str, Any]) -> list[str]:
    """Returns each difference in `config` and `origins` that prevents resuming `run`."""
    old_values, new_values = (
        configuration.flatten_config(version.to_dict()) for version in (run.config, config)
    )
    changes = [
        f"{key} was {old_values[key]!r}, now {new_values[key]!r}"
        for key in old_values
        if old_values[key] != new_values[key]
        and (
            key not in _MUTABLE_CONFIG_KEYS
            or (key == "steps" and new_values[key] < old_values[key])
        )
    ]
    # The parent's name is compared only if its content is unknown on either side.
    has_digests = PARENT_DIGEST in origins and PARENT_DIGEST in run.origins
    ignored_key = PARENT_NAME if has_digests else PARENT_DIGEST
    return changes + [
        f"{key} differs"
        for key in origins
        if key != ignored_key and origins[key] != run.origins.get(key)
    ]


def resume_run(
    run: Run, directory: files.PathLike, config: ConfigDict, origins: dict[str, Any]
) -> Run:
    """Updates a stored run for resuming.

    Args:
        run: The stored run.
        directory: The run directory, for messages.
        config: The requested config.
        origins: The requested data fingerprints and parent run.

    Returns:
        `run` with `config`, and its last stage extended to `config.steps`.

    Raises:
        InputError: If `config` or `origins` differ in anything that affects the weights.
    """
    if changes := list_changes(run, config, origins):
        raise InputError(
            f"{directory}: holds a run with other settings ({'; '.join(changes)}). Restore them to "
            "resume, or choose a new directory; `train --init-from` starts from these weights"
        )
    if config.steps > run.config.steps:
        progress.print_notice(
            f"{directory}: extending from {run.config.steps} to {config.steps} steps"
        )
    stages = [*run.stages[:-1], run.stages[-1]._replace(stop=config.steps)]
    return dataclasses.replace(run, config=config, stages=stages, has_saved_checkpoint=True)
