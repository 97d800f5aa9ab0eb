"""The proposals that come with a data set, stored beside its records as COCO results."""

import hashlib
import json
import os
from collections.abc import Iterable

import numpy as np
from etils import epath

from data_pipelines import dataset
from data_pipelines.validation import ValidatedPhoto
from relnet_jax import files
from relnet_jax.errors import InputError
from relnet_jax.geometry.transforms.boxes import compute_box_iou
from relnet_jax.structures import MATCHING_IOU

# Per photo. SUNCG has 1,000, and evaluation keeps at most 80 after non-maximum suppression.
_MAX_EVALUATION_PROPOSALS, _MAX_TRAINING_PROPOSALS = 300, 40


def select_proposals(validated: ValidatedPhoto, split_name: str) -> list[list[float]]:
    """Selects the highest-scoring valid proposals of one photo.

    Args:
        validated: The photo, with its proposals and its labelled boxes.
        split_name: For "train", only proposals that match a labelled box are selected.

    Returns:
        Rows of x, y, width, height and score, in the source's pixels, by decreasing score.
    """
    rows = validated.photo.proposals
    if rows is None:
        return []
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    rows = rows[np.isfinite(rows).all(axis=1) & (rows[:, 2:4] > rows[:, :2]).all(axis=1)]
    if split_name == "train":
        iou = compute_box_iou(rows[:, None, :4], validated.observations.boxes_xyxy[None])
        rows = rows[(iou >= MATCHING_IOU).any(axis=1)][:_MAX_TRAINING_PROPOSALS]
    rows = np.c_[rows[:, :2], rows[:, 2:4] - rows[:, :2], rows[:, 4].clip(0, 1)]
    return rows[:_MAX_EVALUATION_PROPOSALS].round(4).tolist()


def write_proposals(
    path: epath.Path, photos: Iterable[tuple[int | str, list[list[float]]]]
) -> None:
    """Streams proposals to a file. The manifest, which is written later, marks it as complete.

    Args:
        path: The COCO results file to write.
        photos: Pairs of an image id and the result of `select_proposals`.
    """
    with files.attribute_errors_to(path), path.open("w") as file:
        file.write("[")
        separator = ""
        for image_id, rows in photos:
            for *box, score in rows:
                result = {"image_id": image_id, "bbox": box, "score": score}
                file.write(separator + json.dumps(result))
                separator = ",\n"
        file.write("]\n")


def compute_checksum(path: files.PathLike) -> str:
    """Returns the SHA-256 of a proposals file."""
    return hashlib.sha256(files.read_bytes(path)).hexdigest()


def verify_checksum(path: files.PathLike, split: dataset.Split) -> None:
    """Raises `InputError` if `path` is the proposals file stored with `split`, and has changed."""
    stored_path = split.directory / dataset.get_proposals_name(split.name)
    is_stored = os.path.realpath(path) == os.path.realpath(stored_path)
    if is_stored and split.proposals_sha256 and split.proposals_sha256 != compute_checksum(path):
        raise InputError(f"{path}: damaged or edited; its SHA-256 differs from the manifest's")
