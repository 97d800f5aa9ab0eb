"""Loads a config by name or path, applies overrides and validates the values."""

import ast
import copy
import difflib
import importlib
import os
import pkgutil
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from relnet_jax.errors import InputError
from relnet_jax.structures import BACKBONE_STRIDES, MAX_OBJECTS
from relnet_jax.tasks import TASKS, TrainingPhase, get_tasks, get_trained_tasks
from relnet_jax.tasks.config_rules import (
    DROPOUT_RATE,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    Rule,
    make_choice_rule,
)

_CONFIG_PACKAGE = "relnet_jax.configs"  # The top-level `configs` directory, as installed.
_IMAGE_SIZE = Rule(lambda size: len(size) == 2 and min(size) > 0, "a height and a width")
# The rules of keys that belong to no task.
_RULES = {
    "seed": Rule(lambda seed: 0 <= seed < 2**32, "zero or more, and below 2**32"),
    "batch_size": Rule(lambda size: size >= 2, "at least 2, for BatchNorm"),
    "data.image_size": _IMAGE_SIZE,
    "data.crops": Rule(lambda counts: min(counts, default=0) >= 0, "zero or more for each set"),
    "data.box_jitter": Rule(lambda fraction: 0 <= fraction <= 0.15, "between 0 and 0.15"),
    "data.max_objects": Rule(lambda count: 2 <= count <= MAX_OBJECTS, f"from 2 to {MAX_OBJECTS}"),
    "model.backbone.dinov2.layers": Rule(
        lambda layers: min(layers, default=0) > 0, "layers from 1"
    ),
    "model.backbone.coarse_size": _IMAGE_SIZE,
    "model.backbone.widths": Rule(
        lambda widths: len(widths) == 4 and min(widths) > 0, "four widths"
    ),
    "model.dropout": DROPOUT_RATE,
    "model.dtype": make_choice_rule("float32", "bfloat16"),
    "model.neck_channels": NON_NEGATIVE,
    "schedule.autoencoder": Rule(lambda fraction: 0 < fraction <= 1, "above 0 and at most 1"),
    "schedule.proposals": FRACTION,
    "schedule.decoder": FRACTION,
    "schedule.joint": FRACTION,
    "optimizer.weight_decay": NON_NEGATIVE,
}


def load_config(name_or_path: str, overrides: Mapping[str, object] | None = None) -> ConfigDict:
    """Loads and validates a config.

    Args:
        name_or_path: A module of `relnet_jax.configs`, or a Python file with a `get_config()`.
        overrides: Values by dotted key, each of its key's type or a string as on a command line.

    Returns:
        The locked config.

    Raises:
        InputError: If the config does not exist, or a key or a value is invalid.
    """
    package = importlib.import_module(_CONFIG_PACKAGE)
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    if name_or_path in names:
        config = _import_config(name_or_path)
    elif Path(name_or_path).is_file():
        config = _run_config_file(name_or_path)
    else:
        raise InputError(f"{name_or_path}: neither a file nor a config name ({', '.join(names)})")
    return apply_overrides(config, overrides or {})


def apply_overrides(config: ConfigDict, overrides: Mapping[str, object]) -> ConfigDict:
    """Updates `config` in place, validates it and returns it. See `load_config`."""
    defaults = flatten_config(get_default_config().to_dict())
    for key, value in overrides.items():
        if key not in defaults:
            raise InputError(f"--config.{key}: no such key{_suggest_key(str(key), defaults)}")
        config.update_from_flattened_dict({key: _parse_value(key, value, defaults[key])})
    check_config(config)
    return config


def get_default_config() -> ConfigDict:
    """Returns the paper's config, which defines every key and its type."""
    return _import_config("paper")


def restore_config(stored: Mapping[str, Any]) -> ConfigDict:
    """Rebuilds a config from JSON. Keys added since it was stored take their default values."""
    config = get_default_config()
    config.update_from_flattened_dict(flatten_config(stored))
    return config


def flatten_config(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested `values` by dotted key, with lists converted to tuples."""
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat_values |= flatten_config(value, f"{prefix}{key}.")
        else:
            flat_values[prefix + key] = tuple(value) if isinstance(value, list) else value
    return flat_values


def _import_config(name: str) -> ConfigDict:
    """Returns the named config, with the default section of each task that it does not set."""
    config = importlib.import_module(f"{_CONFIG_PACKAGE}.{name}").get_config()
    with config.unlocked():
        for task in TASKS:
            if task.config_defaults and task.name not in config.model:
                config.model[task.name] = copy.deepcopy(dict(task.config_defaults))
    return config


def _run_config_file(path: str) -> ConfigDict:
    try:
        return restore_config(runpy.run_path(path)["get_config"]().to_dict())
    except Exception as error:  # The file is the user's own code, and may raise anything.
        cause = " ".join(str(error).split())
        raise InputError(
            f"{path}: get_config() failed ({type(error).__name__}: {cause})"
        ) from error


def _suggest_key(key: str, defaults: Mapping[str, Any]) -> str:
    matches = [candidate for candidate in defaults if candidate.endswith(f".{key}")]
    matches += difflib.get_close_matches(key, defaults, n=1)
    return f"; did you mean --config.{matches[0]}?" if matches else ""


def _convert_to_builtin(value: Any) -> Any:
    """Converts NumPy values to Python's, paths to strings and lists to tuples."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_convert_to_builtin, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parse_value(key: str, override: object, default: Any) -> Any:
    """Converts `override`, a Python value or its text, to the type of `default`."""
    try:
        value = _convert_to_builtin(override)
        if isinstance(value, str) and not isinstance(default, str):
            text = value.capitalize() if isinstance(default, bool) else value
            value = _convert_to_builtin(ast.literal_eval(text))
        if (type(value), type(default)) == (int, float):
            value = float(value)
    except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
        value = None  # `literal_eval` raises each of these for some malformed text.
    if isinstance(default, tuple):
        value = value if isinstance(value, tuple) else (value,)
        if all(type(item) is int for item in value):
            return value
    elif type(value) is type(default):
        return value
    descriptions = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}
    expected = descriptions.get(type(default), "integers, such as 240,320")
    raise InputError(f"--config.{key}={override}: expected {expected}")


def _has_type_of(value: Any, default: Any) -> bool:
    if isinstance(default, tuple):
        return isinstance(value, tuple) and all(isinstance(item, int) for item in value)
    return isinstance(value, (int, float) if isinstance(default, float) else type(default))


def _check_values(config: ConfigDict) -> None:
    """Checks each value's type and rule."""
    defaults = flatten_config(get_default_config().to_dict())
    # Users may register a backbone after this module is imported.
    rules = _RULES | {"model.backbone.kind": make_choice_rule(*BACKBONE_STRIDES)}
    for task in TASKS:
        rules.update(task.config_rules)
    for key, value in flatten_config(config.to_dict()).items():
        if not _has_type_of(value, default := defaults.get(key, value)):
            raise InputError(f"config.{key} is {value!r}; it must have the type of {default!r}")
        rule = rules.get(key, POSITIVE)
        if not rule.is_valid(value):
            raise InputError(f"config.{key} is {value!r}; it must be {rule.description}")


def _check_tasks(config: ConfigDict) -> None:
    """Checks each task's own keys, and that the enabled tasks can be trained together."""
    for task in TASKS:
        task.check_config(config)
    if not (tasks := get_tasks(config.model)):
        raise InputError(
            "config.model enables no task: without poses it needs a detector, maps, a shape head "
            "or a classifier"
        )
    if not get_trained_tasks(TrainingPhase(config)):
        raise InputError("config.schedule.poses is off, and the model has nothing else to train")
    for task in tasks:
        if task.is_exclusive and len(tasks) > 1:
            others = ", ".join(other.name for other in tasks if other is not task)
            raise InputError(f"config.model: the {task.name} task allows no other, got {others}")


def check_config(config: ConfigDict) -> None:
    """Validates a config.

    Raises:
        InputError: If a value has the wrong type or range, or conflicts with another.
    """
    _check_values(config)
    backbone, schedule = config.model.backbone, config.schedule
    stride = BACKBONE_STRIDES[backbone.kind]
    if any(side % stride for side in config.data.image_size):
        raise InputError(
            f"config.data.image_size is {config.data.image_size}; it must be a height and a width, "
            f"both multiples of {stride}"
        )
    if backbone.kind == "dinov2" and not backbone.frozen:
        raise InputError("config.model.backbone.frozen is False, but a DINOv2 must be frozen")
    _check_tasks(config)
    if schedule.proposals + schedule.decoder > 1:
        raise InputError(
            "config.schedule: proposals and decoder must add up to at most 1, got "
            f"{schedule.proposals} and {schedule.decoder}"
        )
