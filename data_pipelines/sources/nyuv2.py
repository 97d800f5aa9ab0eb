"""NYUv2 with CAD models aligned to its furniture, in the layout of the paper's code."""

import functools
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from data_pipelines import fingerprints, images, shapes
from data_pipelines.annotations import LabelledObject, LabelledPhoto, Source
from data_pipelines.sources import common, matlab, relative3d, safe_pickle
from data_pipelines.sources.nyu_depth import INTRINSICS
from data_pipelines.sources.safe_pickle import decode_text
from relnet_jax.errors import InputError, translate_read_errors
from relnet_jax.inputs.numbers import parse_array
from relnet_jax.structures import Symmetry

_AXIS_INFERENCE_PHOTO_COUNT = 50


def nyuv2_source(root: Path, splits: Path | None = None, symmetries: Path | None = None) -> Source:
    """Lists NYUv2's photos, which have poses, shapes and optional proposals.

    Args:
        root: The directory of `images`, `img_data` and `object_obj`.
        splits: The split pickle. Defaults to `splits/nyu_split.pkl` in `root`.
        symmetries: The symmetry pickle. Defaults to `symmetry_nyu.pkl` in `root`.

    Raises:
        InputError: `root` has another layout, or a pickle is missing or unreadable.
    """
    common.require_dataset_directory(root, "img_data", "the paper's NYUv2")
    splits = splits or relative3d.find_default_file(root, ["splits/nyu_split.pkl"], "splits")
    symmetries = symmetries or relative3d.find_default_file(
        root, ["symmetry_nyu.pkl", "cachedir/symmetry_nyu.pkl"], "symmetries"
    )
    photo_names = {
        split: [file_name.removesuffix(".png") for file_name in file_names]
        for split, file_names in relative3d.read_splits(splits).items()
    }
    label_paths = [
        path
        for name in itertools.chain(*photo_names.values())
        if (path := _find_label_file(root, name))
    ]
    axis_signs = _infer_axis_signs(label_paths[:_AXIS_INFERENCE_PHOTO_COUNT])
    directories = [root / name for name in ("images", "object_obj", "fast_rcnn_proposals")]
    return Source(
        {
            "source": "nyuv2",
            "files": fingerprints.fingerprint_files([splits, symmetries, *label_paths]),
            "inputs": fingerprints.fingerprint_files(fingerprints.list_visible_files(directories)),
        },
        relative3d.CLASSES,
        photo_names,
        functools.partial(_load_photo, root, relative3d.read_symmetries(symmetries), axis_signs),
    )


def _find_label_file(root: Path, name: str) -> Path | None:
    """Returns None for a photo without objects, which has no label file."""
    path = root / "img_data" / f"{name}.pkl"
    return path if path.is_file() else None


def _parse_intrinsics(labels: dict[str, Any]) -> Float[np.ndarray, "3 3"]:
    # The matrix of a camera that looks along -z has negated columns.
    return matlab.convert_intrinsics(np.abs(labels["cameraK"]))


def _infer_axis_signs(label_paths: Iterable[Path]) -> Float[np.ndarray, "3"]:
    """Returns the undocumented camera axis signs that align objects with their 2D boxes' rays."""
    correlations = np.zeros(3)
    for path in label_paths:
        try:
            with translate_read_errors(path, "label file"):
                labels = safe_pickle.read_pickle(path)
                for annotation in labels["objects"]:
                    corners = parse_array(annotation["bbox"], "bbox", 4).reshape(2, 2)
                    ray = np.linalg.solve(_parse_intrinsics(labels), [*corners.mean(axis=0), 1])
                    translation = parse_array(annotation["trans"], "trans", 3)
                    correlations += np.nan_to_num(ray * translation)
        except InputError:
            continue  # `_load_photo` raises the same error for this photo.
    return np.where(correlations < 0, -1.0, 1.0)


def _load_object(
    annotation: dict[str, Any], root: Path, symmetries: dict[str, Symmetry], axis_signs: np.ndarray
) -> LabelledObject:
    model_id = decode_text(annotation["basemodel"]).removesuffix(".mat")
    grid = relative3d.read_grid(root / "object_obj" / f"{model_id}.mat")
    rotation = axis_signs[:, None] * parse_array(annotation["pose_full"], "pose_full", 3, 3)
    translation = axis_signs * parse_array(annotation["trans"], "trans", 3)
    # As in the paper's code, `scale` is the size of the grid's cube, applied about its centre.
    linear = rotation * np.ravel(np.array(annotation["scale"], float)) / grid.side
    offset = (rotation - linear) @ grid.center + translation
    return shapes.transform_model(grid.model, linear, offset).to_labelled_object(
        decode_text(annotation["cls"]),
        matlab.convert_boxes(parse_array(annotation["bbox"], "bbox", 4)),
        symmetries.get(model_id, Symmetry.NONE),
    )


def _load_photo(
    root: Path, symmetries: dict[str, Symmetry], axis_signs: np.ndarray, name: str
) -> LabelledPhoto:
    intrinsics, objects, dropped_count = INTRINSICS, [], 0
    if label_path := _find_label_file(root, name):
        with translate_read_errors(label_path, "label file"):
            labels = safe_pickle.read_pickle(label_path)
            objects = [
                _load_object(annotation, root, symmetries, axis_signs)
                for annotation in labels["objects"]
                if decode_text(annotation["cls"]) in relative3d.CLASSES
            ]
            intrinsics = _parse_intrinsics(labels)
            dropped_count = len(labels["objects"]) - len(objects)
    # The data set's file names are misspelled.
    proposals_path = root / "fast_rcnn_proposals" / f"{name}_propsals.mat"
    return LabelledPhoto(
        name=f"images/{name}.png",
        group=name,
        image=images.read_image_file(root / "images" / f"{name}.png"),
        intrinsics=intrinsics,
        objects=objects,
        proposals=relative3d.read_proposals(proposals_path, "boxes", "score"),
        dropped=["of another class"] * dropped_count,
    )
