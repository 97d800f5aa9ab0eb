"""Omni3D JSON: photos with cuboids in the camera frame, in any number of files per split."""

import collections
import functools
import gzip
import hashlib
import io
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_pipelines import fingerprints, images
from data_pipelines.annotations import NO_BOX, LabelledObject, LabelledPhoto, Source
from data_pipelines.path_encoding import resolve_file_name
from data_pipelines.sources import common
from data_pipelines.validation import validate_object_count
from relnet_jax import files
from relnet_jax.errors import InputError, translate_read_errors
from relnet_jax.inputs.numbers import parse_array
from relnet_jax.structures import Symmetry

# Omni3D's object axes are length, down and width. The object frame's are width, up and length,
# which is also the order of `dimensions`.
OMNI3D_FROM_OBJECT = np.array([[0.0, 0, 1], [0, -1, 0], [1, 0, 0]])
_IGNORE_REGION_LABELS = ("dontcare", "ignore", "void")
# The last two are projections of the cuboid and leak its pose, so they are only fallbacks.
_BOX_KEYS = ("bbox2D_tight", "bbox2D_trunc", "bbox2D_proj")
_MAX_COMPRESSION_RATIO = 100  # Indented JSON compresses about 20:1.
_BOOLEANS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


class _IgnoreThresholds(NamedTuple):
    min_height: float  # A fraction of the photo's height.
    max_truncation: float
    min_visibility: float


# From Cube R-CNN: its Base.yaml, and the values that it sets for testing.
_TRAIN_THRESHOLDS = _IgnoreThresholds(0.05, 0.75, 0.25)
_TEST_THRESHOLDS = _IgnoreThresholds(0.0625, 0.33333333, 0.33333333)


class _Frame(NamedTuple):
    json_path: Path
    split: str
    image: dict[str, Any]
    annotations: list[dict[str, Any]]


def omni3d_source(paths: Sequence[Path], ignore_rules: bool = False) -> Source:
    """Lists the photos of Omni3D annotation files.

    Args:
        paths: JSON files, optionally gzipped. Files of the same split are concatenated.
        ignore_rules: Whether to also ignore the objects that the Omni3D benchmark ignores.

    Raises:
        InputError: A file is unreadable, names no split or has inconsistent ids, or there is no
            annotation.
    """
    splits: dict[str, list[_Frame]] = collections.defaultdict(list)
    ids_by_label: dict[str, int | None] = {}
    digests = []
    for path in {path.resolve(): path for path in paths}.values():
        content = files.read_bytes(path, files.MAX_LABEL_BYTES)
        digests.append(hashlib.sha256(content).hexdigest())
        with translate_read_errors(path, "Omni3D file"):
            document = _parse_document(content, path)
            frames = _list_frames(path, document)
            for annotation in document["annotations"]:
                ids_by_label[_get_label(annotation)] = _parse_id(annotation.get("category_id"))
        splits[frames[0].split] += frames
    if not (classes := sorted(ids_by_label)):
        raise InputError(f"{paths[0]}: contains no annotation")
    category_ids = [
        category_id for label in classes if (category_id := ids_by_label[label]) is not None
    ]
    input_paths = _iterate_input_paths(itertools.chain(*splits.values()))
    settings = {
        "source": "omni3d",
        "files": digests,
        "inputs": fingerprints.fingerprint_files(input_paths),
    }
    return Source(
        settings | ({"ignore_rules": True} if ignore_rules else {}),
        classes,
        splits,
        functools.partial(_load_photo, ignore_rules),
        category_ids=category_ids if len(set(category_ids)) == len(classes) else None,
        is_custom=True,
    )


def _drop_corners(entry: dict[str, Any]) -> dict[str, Any]:
    """Removes the cuboid's corners, which duplicate the pose and take half of the memory."""
    entry.pop("bbox3D_cam", None)
    return entry


def _parse_document(content: bytes, path: Path) -> Any:
    if path.suffix.lower() == ".gz":
        content = _decompress_gzip(content, path)
    try:
        return json.loads(content, object_hook=_drop_corners)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error})") from error


def _decompress_gzip(content: bytes, path: Path) -> bytes:
    limit = min(files.MAX_LABEL_BYTES, max(_MAX_COMPRESSION_RATIO * len(content), 50 * files.MB))
    with translate_read_errors(path, "gzip file"), gzip.open(io.BytesIO(content)) as file:
        # Seeking measures the decompressed size in constant memory.
        if file.seek(limit + 1) > limit:
            raise InputError(f"{path}: unpacks to more than {limit / files.MB:,.0f} MB")
        return gzip.decompress(content)


def _parse_id(value: Any) -> Any:
    """Converts 7.0 and "7", as tabular exports write them, to 7. Other ids are unchanged."""
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() and text == str(int(text)) else value


def _get_label(annotation: dict[str, Any]) -> str:
    return annotation["category_name"].strip()


def _resolve_split(path: Path, document: dict[str, Any]) -> str:
    info = document.get("info") or {}
    info_split = str((info[0] if isinstance(info, list) else info).get("split", "")).strip().lower()
    if (split := common.parse_split_suffix(path) or info_split) not in common.SPLITS:
        raise InputError(f"{path}: names no split; end its name in _train, _val or _test.json")
    return split


def _list_frames(path: Path, document: dict[str, Any]) -> list[_Frame]:
    entries, split = document["images"], _resolve_split(path, document)
    frames = {str(_parse_id(image["id"])): _Frame(path, split, image, []) for image in entries}
    if not frames:
        raise InputError(f"{path}: lists no image")
    if len(frames) < len(entries):
        raise InputError(f"{path}: two images have the same id")
    for annotation in document["annotations"]:
        if (frame := frames.get(str(_parse_id(annotation["image_id"])))) is None:
            raise InputError(f"{path}: no image has the id {annotation['image_id']!r}")
        frame.annotations.append(annotation)
    return list(frames.values())


def _resolve_paths(frame: _Frame) -> tuple[str, Path, Path]:
    """Returns the photo's relative name, its path, and the path of its optional depth map."""
    name = frame.image["file_path"].strip().replace("\\", "/")
    # In the official download, image paths are relative to the parent of the JSON directory.
    root = frame.json_path.parent
    if (
        not resolve_file_name(root, name).is_file()
        and resolve_file_name(root / "..", name).is_file()
    ):
        root = root.resolve().parent
    photo_path = resolve_file_name(root, name)
    return name, photo_path, root / "relative_depth" / f"{photo_path.stem}.png"


def _iterate_input_paths(frames: Iterable[_Frame]) -> Iterator[Path]:
    photos_by_depth: dict[Path, Path] = {}
    for frame in frames:
        try:
            _, photo_path, depth_path = _resolve_paths(frame)
        except (KeyError, AttributeError, OSError, ValueError):
            continue  # `_load_photo` raises the same error for this photo.
        yield photo_path
        if depth_path.is_file():
            if (other_path := photos_by_depth.setdefault(depth_path, photo_path)) != photo_path:
                raise InputError(f"{depth_path}: is named after both {other_path} and {photo_path}")
            yield depth_path


def _load_photo(ignore_rules: bool, frame: _Frame) -> LabelledPhoto:
    with translate_read_errors(f"{frame.json_path}: image {frame.image['id']}", "entry"):
        relative_name, photo_path, depth_path = _resolve_paths(frame)
        name = f"{frame.json_path.name}:{relative_name}"
        validate_object_count(len(frame.annotations), name)
        width, height = int(frame.image["width"]), int(frame.image["height"])
        thresholds = _TRAIN_THRESHOLDS if frame.split == "train" else _TEST_THRESHOLDS
        objects = [
            _parse_object(annotation, height, thresholds if ignore_rules else None)
            for annotation in frame.annotations
        ]
        depth = images.read_label_map(depth_path).convert("F") if depth_path.is_file() else None
        group = frame.image.get("group")
        return LabelledPhoto(
            name=name,
            group=relative_name if group in (None, "") else str(_parse_id(group)),
            image=images.read_image_file(photo_path),
            intrinsics=parse_array(frame.image["K"], "K", 3, 3),
            objects=list(filter(None, objects)),
            depth=None if depth is None else np.asarray(depth),
            depth_is_metric=False,
            stated_size=(width, height),
            image_id=_parse_id(frame.image["id"]),
            dropped=["no 2D box"] * objects.count(None),
        )


def _get_bool(annotation: dict[str, Any], key: str, default: bool) -> bool:
    if (value := annotation.get(key)) in (None, -1):
        return default
    if (boolean := _BOOLEANS.get(str(value).strip().lower())) is None:
        raise ValueError(f"{key} is {value!r}; expected true or false")
    return boolean


def _get_float(annotation: dict[str, Any], key: str) -> float:
    """Returns -1, Omni3D's value for unavailable, if the field is absent."""
    return -1.0 if annotation.get(key) is None else float(annotation[key])


def _get_first_box(annotation: dict[str, Any], keys: Sequence[str]) -> np.ndarray | None:
    present_keys = (key for key in keys if annotation.get(key) not in (None, -1, []))
    boxes = (parse_array(annotation[key], key, 4) for key in present_keys)
    return next((box for box in boxes if (box != -1).any()), None)


def _get_first_reason(conditions: dict[str, Any]) -> str:
    return next((reason for reason, condition in conditions.items() if condition), "")


def _apply_ignore_rules(
    annotation: dict[str, Any], photo_height: int, thresholds: _IgnoreThresholds
) -> str:
    """Returns the benchmark's reason for ignoring the object, or an empty string."""
    box: Any = _get_first_box(annotation, (*_BOX_KEYS[1:], _BOX_KEYS[0]))
    relative_height = (box[3] - box[1]) / photo_height
    return _get_first_reason(
        {
            "no lidar points": _get_float(annotation, "lidar_pts") == 0,
            "depth error over 0.5": _get_float(annotation, "depth_error") > 0.5,
            "too short or too tall": not thresholds.min_height < relative_height < 1.5,
            "truncated": _get_float(annotation, "truncation") >= thresholds.max_truncation,
            "occluded": 0 <= _get_float(annotation, "visibility") <= thresholds.min_visibility,
        }
    )


def _parse_object(
    annotation: dict[str, Any], photo_height: int, thresholds: _IgnoreThresholds | None
) -> LabelledObject | None:
    """Returns None for an object that is dropped because it has no 2D box."""
    center, size, rotation = np.zeros(3), np.zeros(3), np.eye(3)
    if _get_bool(annotation, "valid3D", True):
        size = parse_array(annotation["dimensions"], "dimensions", 3)
        center = parse_array(annotation["center_cam"], "center_cam", 3)
        rotation = parse_array(annotation["R_cam"], "R_cam", 3, 3) @ OMNI3D_FROM_OBJECT
    ignore_reason = _get_first_reason(
        {
            "no valid cuboid": size.min() <= 0,
            "behind the camera": _get_bool(annotation, "behind_camera", False),
            "no visible pixel": _get_float(annotation, "segmentation_pts") == 0,
            "named as an ignore region": _get_label(annotation) in _IGNORE_REGION_LABELS,
        }
    )
    if (box := _get_first_box(annotation, _BOX_KEYS)) is None:
        # The benchmark drops these objects, and an ignore region requires a box.
        if thresholds or ignore_reason:
            return None
        box = NO_BOX
    elif thresholds and not ignore_reason:
        ignore_reason = _apply_ignore_rules(annotation, photo_height, thresholds)
    label = _get_label(annotation)
    return LabelledObject(
        label, box, center, size, rotation, Symmetry.BOX_ONLY, ignored=ignore_reason
    )
