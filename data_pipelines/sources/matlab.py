"""Reads MATLAB files, and converts from MATLAB's one-based pixel coordinates."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from jaxtyping import Float

from data_pipelines.sources.matlab_structure import validate_structure
from relnet_jax import files
from relnet_jax.errors import translate_read_errors
from relnet_jax.inputs.numbers import parse_array


def read_mat(path: Path, *names: str) -> list[Any]:
    """Returns the variables `names`, with structs as dictionaries and singleton axes removed.

    Raises:
        InputError: The file is unreadable, or lacks one of the variables.
    """
    content = files.read_bytes(path, files.MAX_LABEL_BYTES)
    with translate_read_errors(path, "MATLAB file"):
        validate_structure(content)
        variables = scipy.io.loadmat(io.BytesIO(content), variable_names=names, simplify_cells=True)
        return [variables[name] for name in names]


def list_elements(value: Any) -> list[Any]:
    """Returns a struct or cell array as a list. SciPy unwraps an array of one element."""
    return [value] if isinstance(value, dict | str) or not np.iterable(value) else list(value)


def convert_intrinsics(matrix: Any) -> Float[np.ndarray, "3 3"]:
    """Shifts a camera matrix so that the first pixel's centre is at 0.5 instead of 1."""
    return parse_array(matrix, "K", 3, 3) - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]


def convert_boxes(boxes: Any) -> Float[np.ndarray, "*boxes 4"]:
    """Converts one-based, inclusive pixel indices to continuous `xyxy` coordinates."""
    return np.array(boxes, np.float64) - np.array([1, 1, 0, 0])
