"""File formats that the paper's SUNCG and NYUv2 share: splits, symmetries, shapes, proposals."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from data_pipelines import fingerprints, shapes
from data_pipelines.sources import common, matlab, safe_pickle
from relnet_jax.errors import InputError, translate_read_errors
from relnet_jax.inputs.numbers import parse_array
from relnet_jax.structures import Symmetry

CLASSES = ("bed", "chair", "desk", "sofa", "table", "television")
# The other codes, xy and yz, are rotations that would put furniture upside down.
_VERTICAL_SYMMETRY_CODES = ("xz", "xyz")


class Grid(NamedTuple):
    """A voxel model, with the centre and side length of its whole grid in the model's frame."""

    model: shapes.ShapeModel
    center: Float[np.ndarray, "3"]
    side: float


def find_default_file(root: Path, names: Sequence[str], parameter: str) -> Path:
    """Returns the first of `names` that exists in `root`.

    Raises:
        InputError: None exists. The message tells the caller to set `parameter`.
    """
    for name in names:
        if (root / name).is_file():
            return root / name
    raise InputError(
        f"{root / names[0]}: no such file; the paper's metrics need it, so set `{parameter}`"
    )


def read_splits(path: Path) -> dict[str, list[str]]:
    """Reads the house or photo names of each split from a pickle.

    Raises:
        InputError: The file is unreadable, lacks train or test, or lists a name in both.
    """
    raw_splits = safe_pickle.read_pickle(path)
    with translate_read_errors(path, "split file"):
        splits = {
            split: [safe_pickle.decode_text(name) for name in raw_splits[split]]
            for split in common.get_expected_splits(raw_splits)
        }
    if overlap := set(splits["train"]) & set(splits["test"]):
        raise InputError(f"{path}: {min(overlap)} is in both train and test")
    return splits


def read_symmetries(path: Path) -> dict[str, Symmetry]:
    """Reads symmetries by model id. Models without a vertical symmetry are omitted.

    Raises:
        InputError: The file is unreadable.
    """
    with translate_read_errors(path, "symmetry file"):
        return {
            safe_pickle.decode_text(model_id): Symmetry.HALF_TURN
            for model_id, code in safe_pickle.read_pickle(path).items()
            if safe_pickle.decode_text(code) in _VERTICAL_SYMMETRY_CODES
        }


@fingerprints.cache_until_modified(4096)
def read_grid(path: Path) -> Grid:
    """Reads a voxel model from a MATLAB file. Raises `InputError` if it is unreadable."""
    voxels, side, corner = matlab.read_mat(path, "voxels", "scale", "translation")
    with translate_read_errors(path, "shape file"):
        corner = parse_array(corner, "translation", 3)
        model = shapes.make_voxel_model(voxels > 0, corner, side / len(voxels), path.name)
        return Grid(model, corner + side / 2, float(side))


def read_proposals(path: Path, *names: str) -> Float[np.ndarray, "proposals 5"] | None:
    """Reads one photo's box proposals from a MATLAB file.

    Args:
        path: The file.
        *names: One variable of boxes with a score column, or one of boxes and one of scores.

    Returns:
        Rows of a pixel `xyxy` box and a score, or None if the file does not exist.

    Raises:
        InputError: The file is unreadable.
    """
    if not path.is_file():
        return None
    boxes, *scores = matlab.read_mat(path, *names)
    with translate_read_errors(path, "proposals file"):
        rows: Any = np.atleast_2d(boxes) if np.size(boxes) else np.zeros((0, 5))
        score_column = np.ravel(scores[0] if scores else rows[:, 4])
        return np.c_[matlab.convert_boxes(rows[:, :4]), score_column]
