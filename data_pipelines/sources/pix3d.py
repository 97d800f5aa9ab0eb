"""Pix3D: photos of one object each, from its `pix3d.json` or from Mesh R-CNN's split files."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_pipelines import fingerprints, images, shapes
from data_pipelines.annotations import LabelledPhoto, Source
from data_pipelines.sources import common
from relnet_jax import files, progress
from relnet_jax.errors import UnusablePhotoError, translate_read_errors
from relnet_jax.inputs.numbers import parse_array

_SENSOR_WIDTH_MM = 32
_CAMERA_FROM_PIX3D = np.diag([-1.0, -1, 1])  # Pix3D's camera has x left and y up.
_OBJECT_FROM_MODEL = np.diag([-1.0, 1, -1])  # Its models face -z.


class _Entry(NamedTuple):
    """One annotation. File names are relative to `root`, and the pose is in Pix3D's frames."""

    root: Path
    image_name: str
    image_id: int | None
    image_size: tuple[int, int]
    intrinsics: np.ndarray
    label: str
    box_xyxy: np.ndarray
    mask_name: str
    model_name: str
    rotation: np.ndarray
    translation: np.ndarray


def pix3d_source(paths: Sequence[Path]) -> Source:
    """Lists Pix3D's photos, which have one pose, mesh and mask each.

    Args:
        paths: Annotation files, or directories that contain them. A file whose name has no split
            suffix belongs to the test split.

    Raises:
        InputError: An annotation file is missing or unreadable.
    """
    json_paths = [json_path for path in paths for json_path in _list_annotation_files(path)]
    splits: dict[str, list[_Entry]] = collections.defaultdict(list)
    category_ids: dict[str, int] = {}
    for path in dict.fromkeys(json_paths):
        document = files.read_json(path, files.MAX_LABEL_BYTES)
        if not (split := common.parse_split_suffix(path)):
            progress.print_notice(f"{path}: has no split, so all of it is the test split")
            split = "test"
        with translate_read_errors(path, "Pix3D file"):
            if isinstance(document, list):
                splits[split] += [_parse_native_entry(path.parent, entry) for entry in document]
            else:
                splits[split] += _parse_coco_entries(path.parent, document)
                category_ids |= {entry["name"]: entry["id"] for entry in document["categories"]}
            for entry in splits[split]:
                _validate_names(entry)
    entries = [entry for split_entries in splits.values() for entry in split_entries]
    classes = sorted({entry.label for entry in entries})
    has_ids = category_ids.keys() >= {*classes}
    input_paths = (
        entry.root / str(name)
        for entry in entries
        for name in (entry.image_name, entry.mask_name, entry.model_name)
    )
    return Source(
        {
            "source": "pix3d",
            "files": fingerprints.fingerprint_files(json_paths),
            "inputs": fingerprints.fingerprint_files(input_paths),
        },
        classes,
        splits,
        _load_photo,
        category_ids=[category_ids[label] for label in classes] if has_ids else None,
    )


def _validate_names(entry: _Entry) -> None:
    for name in entry.image_name, entry.mask_name, entry.model_name, entry.label:
        if not isinstance(name, str):
            raise ValueError(f"a file name or category must be a string, got {name!r}")


def _list_annotation_files(path: Path) -> list[Path]:
    """Expands a directory to Mesh R-CNN's S1 files, train first, or else to `pix3d.json`."""
    if not path.is_dir():
        return [path]
    return sorted(path.glob("pix3d_s1_t*.json"), reverse=True) or [path / "pix3d.json"]


def _make_intrinsics(focal_px: float, cx: float, cy: float) -> np.ndarray:
    return np.array([[focal_px, 0, cx], [0, focal_px, cy], [0, 0, 1]], float)


def _parse_pose(entry: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    rotation = parse_array(entry["rot_mat"], "rot_mat", 3, 3)
    return rotation, parse_array(entry["trans_mat"], "trans_mat", 3)


def _parse_native_entry(root: Path, entry: dict[str, Any]) -> _Entry:
    width, height = entry["img_size"]
    return _Entry(
        root,
        entry["img"],
        None,
        (width, height),
        _make_intrinsics(entry["focal_length"] * width / _SENSOR_WIDTH_MM, width / 2, height / 2),
        entry["category"],
        parse_array(entry["bbox"], "bbox", 4),
        entry["mask"],
        entry["model"],
        *_parse_pose(entry),
    )


def _parse_coco_entries(root: Path, document: dict[str, Any]) -> list[_Entry]:
    images_by_id = {image["id"]: image for image in document["images"]}
    labels_by_id = {category["id"]: category["name"] for category in document["categories"]}

    def parse_entry(annotation: dict[str, Any]) -> _Entry:
        image = images_by_id[annotation["image_id"]]
        x, y, width, height = annotation["bbox"]
        return _Entry(
            root,
            image["file_name"],
            image["id"],
            (image["width"], image["height"]),
            _make_intrinsics(*annotation["K"]),
            labels_by_id[annotation["category_id"]],
            np.array([x, y, x + width, y + height], float),
            annotation["segmentation"],
            annotation["model"],
            *_parse_pose(annotation),
        )

    return [parse_entry(annotation) for annotation in document["annotations"]]


def _load_photo(entry: _Entry) -> LabelledPhoto:
    mask_path = entry.root / entry.mask_name
    mask = images.read_label_map(mask_path)
    if mask.size != entry.image_size:
        raise UnusablePhotoError("the mask has another size than the photo", mask_path)
    model = shapes.read_model(entry.root / entry.model_name, entry.model_name)
    posed_shape = shapes.transform_model(
        shapes.permute_axes(model, _OBJECT_FROM_MODEL),
        _CAMERA_FROM_PIX3D @ entry.rotation @ _OBJECT_FROM_MODEL.T,
        _CAMERA_FROM_PIX3D @ entry.translation,
    )
    intensities = np.asarray(mask.convert("L"))
    return LabelledPhoto(
        name=entry.image_name,
        group=entry.model_name,
        image=images.read_image_file(entry.root / entry.image_name),
        intrinsics=entry.intrinsics,
        objects=[posed_shape.to_labelled_object(entry.label, entry.box_xyxy)],
        instance_map=(intensities > intensities.max() // 2).astype(np.uint8),
        stated_size=entry.image_size,
        image_id=entry.image_id,
    )
