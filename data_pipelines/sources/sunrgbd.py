"""SUN RGB-D: the official release, and the export that VoteNet and MMDetection3D train on."""

import functools
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from data_pipelines import fingerprints, images
from data_pipelines.annotations import NO_BOX, LabelledObject, LabelledPhoto, Source
from data_pipelines.sources import common, matlab
from data_pipelines.sources.matlab import list_elements
from relnet_jax import files, progress
from relnet_jax.errors import InputError, UnusablePhotoError, translate_read_errors
from relnet_jax.inputs.numbers import parse_array
from relnet_jax.structures import Symmetry

_DEFAULT_CLASSES = (
    *("bathtub", "bed", "bookshelf", "chair", "desk"),
    *("dresser", "night_stand", "sofa", "table", "toilet"),
)
# Cuboids are in a gravity-aligned frame. Rtilt rotates into it from the tilted frame, which is
# fixed to the camera with x right, y forward and z up.
_CAMERA_FROM_TILTED = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
_UP = np.array([0.0, 0, 1])
_TEST_FRAME_COUNT = 5050  # The export numbers the official test frames first.
_METADATA_3D, _METADATA_2D = "SUNRGBDMeta3DBB_v2.mat", "SUNRGBDMeta2DBB_v2.mat"
_SPLIT_FILE = "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat"
_LABEL_VALUE_COUNT = 12


def sunrgbd_source(root: Path) -> Source:
    """Lists SUN RGB-D's frames, which have oriented cuboids and, in the official release, depth.

    Args:
        root: The official directory or a child of it, or VoteNet's `sunrgbd_trainval` or its
            parent.

    Raises:
        InputError: `root` has another layout, or a metadata or split file is unreadable.
    """
    if (root / "sunrgbd_trainval").is_dir() and not (root / _METADATA_3D).exists():
        root /= "sunrgbd_trainval"
    if (root / "calib").is_dir():
        return _make_votenet_source(root)
    if not (root / _METADATA_3D).exists() and (root.resolve().parent / _METADATA_3D).exists():
        root = root.resolve().parent
    common.require_dataset_directory(
        root, _METADATA_3D, "SUN RGB-D (or one with calib/, of VoteNet's export)"
    )
    return _make_official_source(root)


def _make_source(
    label_paths: Iterable[Path],
    directories: Iterable[Path],
    labels: Iterable[str],
    splits: Mapping[str, Sequence[Any]],
    load_photo: Callable[[Any], LabelledPhoto],
) -> Source:
    return Source(
        {
            "source": "sunrgbd",
            "files": fingerprints.fingerprint_files(label_paths),
            "inputs": fingerprints.fingerprint_files(fingerprints.list_visible_files(directories)),
        },
        sorted({*labels, *_DEFAULT_CLASSES}),
        splits,
        load_photo,
        usual_classes=_DEFAULT_CLASSES,
    )


def _make_object(
    label: str,
    box_xywh: Any,
    centroid: Any,
    half_size: Any,
    heading: Any,
    upright_from_tilted: Float[np.ndarray, "3 3"],
) -> LabelledObject:
    """`heading` is the front direction. `half_size` is across it, along it and vertical."""
    camera_from_upright = _CAMERA_FROM_TILTED @ upright_from_tilted.T
    front = np.r_[heading[:2], 0] / max(np.hypot(*heading[:2]), 1e-9)
    box_xyxy = NO_BOX
    if np.size(box_xywh) == 4 and min(box_xywh[2:]) >= 0:
        x, y, width, height = map(float, box_xywh)
        box_xyxy = matlab.convert_boxes([x, y, x + width, y + height])
    size = 2 * np.abs(half_size)[[0, 2, 1]]
    return LabelledObject(
        label,
        box_xyxy,
        camera_from_upright @ centroid,
        size,
        camera_from_upright @ np.stack([np.cross(_UP, front), _UP, front], axis=1),
        Symmetry.NONE,
        ignored="" if size.all() and front.any() else "no valid cuboid",
    )


def _normalize_sequence_name(path: str) -> str:
    """Removes the authors' absolute prefix, and any doubled or trailing slashes."""
    return posixpath.normpath(path[path.index("SUNRGBD") :])


def _make_official_source(root: Path) -> Source:
    path_3d, path_2d, splits_path = root / _METADATA_3D, root / _METADATA_2D, root / _SPLIT_FILE
    split_members = matlab.read_mat(splits_path, "alltrain", "alltest")
    progress.print_notice("Reading SUN RGB-D's metadata")
    frames = list_elements(*matlab.read_mat(path_3d, "SUNRGBDMeta"))
    frames_2d = list_elements(*matlab.read_mat(path_2d, "SUNRGBDMeta2DBB"))
    if len(frames) != len(frames_2d):
        raise InputError(
            f"{path_2d}: has {len(frames_2d)} frames, but {_METADATA_3D} has {len(frames)}"
        )
    with translate_read_errors(path_3d, "SUN RGB-D metadata file"):
        keys_by_sequence = {
            _normalize_sequence_name(frame["sequenceName"]): (frame_number, frame, frame_2d)
            for frame_number, (frame, frame_2d) in enumerate(zip(frames, frames_2d, strict=True), 1)
        }
        labels = {
            _get_label(box) for frame in frames for box in list_elements(frame["groundtruth3DBB"])
        }
    with translate_read_errors(splits_path, "split of these frames"):
        splits = {
            split: [keys_by_sequence[_normalize_sequence_name(name)] for name in names]
            for split, names in zip(
                ("train", "test"), map(list_elements, split_members), strict=True
            )
        }
    return _make_source(
        [path_3d, path_2d, splits_path],
        (root / sequence / name for sequence in keys_by_sequence for name in ("image", "depth")),
        filter(None, labels),
        splits,
        functools.partial(_load_official_photo, root),
    )


def _get_label(box: dict[str, Any]) -> str:
    return box["classname"].strip() if isinstance(box["classname"], str) else ""


def _parse_official_object(
    box_3d: dict[str, Any], box_2d: Any, upright_from_tilted: Float[np.ndarray, "3 3"]
) -> LabelledObject:
    basis, heading = parse_array(box_3d["basis"], "basis", 3, 3), box_3d["orientation"]
    heading_axis = np.abs(basis[:2, :2] @ heading[:2]).argmax()
    has_matching_box = box_2d is not None and _get_label(box_2d) == _get_label(box_3d)
    return _make_object(
        _get_label(box_3d),
        box_2d["gtBb2D"] if has_matching_box else (),
        parse_array(box_3d["centroid"], "centroid", 3),
        parse_array(box_3d["coeffs"], "coeffs", 3)[[1 - heading_axis, heading_axis, 2]],
        heading,
        upright_from_tilted,
    )


def _read_official_depth(path: Path) -> Float[np.ndarray, "rows columns"] | None:
    """Returns metres. The file stores millimetres, rotated left by three bits."""
    if not path.is_file():
        return None
    # Half resolution suffices for training, and takes a quarter of the time to compress.
    encoded = np.asarray(images.read_label_map(path)).astype(np.uint16)[1::2, 1::2]
    return (encoded >> 3 | encoded << 13) / np.float32(1000)


def _load_official_photo(root: Path, key: tuple[int, Any, Any]) -> LabelledPhoto:
    frame_number, frame, frame_2d = key
    with translate_read_errors(f"{root / _METADATA_3D}: frame {frame_number}", "frame"):
        sequence = _normalize_sequence_name(frame["sequenceName"])
        upright_from_tilted = parse_array(frame["Rtilt"], "Rtilt", 3, 3)
        boxes_2d = dict(enumerate(list_elements(frame_2d["groundtruth2DBB"])))
        name = f"{sequence}/image/{frame['rgbname']}"
        return LabelledPhoto(
            name=name,
            group=sequence,
            image=images.read_image_file(root / name),
            intrinsics=matlab.convert_intrinsics(frame["K"]),
            objects=[
                _parse_official_object(box_3d, boxes_2d.get(index), upright_from_tilted)
                for index, box_3d in enumerate(list_elements(frame["groundtruth3DBB"]))
            ],
            depth=_read_official_depth(root / sequence / "depth" / frame["depthname"]),
            image_id=frame_number,
        )


def _make_votenet_source(root: Path) -> Source:
    split_paths = {"train": root / "train_data_idx.txt", "test": root / "val_data_idx.txt"}
    splits: dict[str, list[int]] = {"train": [], "test": []}
    if any(path.exists() for path in split_paths.values()):
        for split, path in split_paths.items():
            with translate_read_errors(path, "list of frame numbers"):
                splits[split] = [int(token) for token in files.read_text(path).split()]
    else:
        progress.print_notice(
            f"{root}: no *_data_idx.txt; frames 1 to {_TEST_FRAME_COUNT} are the test split"
        )
        image_paths = root.glob(f"image/{'[0-9]' * 6}.jpg")
        for frame_number in sorted(int(path.stem) for path in image_paths):
            splits["test" if frame_number <= _TEST_FRAME_COUNT else "train"].append(frame_number)
    label_paths = sorted(root.glob("label/[0-9]*.txt"))
    return _make_source(
        [*split_paths.values(), *label_paths],
        (root / "image", root / "calib"),
        {tokens[0] for path in label_paths for tokens in _read_token_lines(path)},
        splits,
        functools.partial(_load_votenet_photo, root),
    )


def _read_token_lines(path: Path) -> list[list[str]]:
    return [line.split() for line in files.read_text(path, files.MB).splitlines() if line.strip()]


def _load_votenet_photo(root: Path, frame_number: int) -> LabelledPhoto:
    stem = f"{frame_number:06d}"
    image_path = root / "image" / f"{stem}.jpg"
    calibration_path, label_path = root / "calib" / f"{stem}.txt", root / "label" / f"{stem}.txt"
    # The export script suppresses its errors, so real copies lack a few files.
    for path in image_path, calibration_path, label_path:
        if not path.is_file():
            raise UnusablePhotoError("the export left out a file", path)
    with translate_read_errors(calibration_path, "calibration of 18 numbers"):
        tokens = files.read_text(calibration_path, files.MB).split()
        column_major_matrices = parse_array(tokens, "it", 18).reshape(2, 3, 3)
    upright_from_tilted, intrinsics = column_major_matrices.swapaxes(1, 2)
    objects, dropped = [], []
    for line_number, (label, *tokens) in enumerate(_read_token_lines(label_path), 1):
        # The script writes a truncated line for an object without a 2D box.
        if len(tokens) < _LABEL_VALUE_COUNT:
            dropped.append("a partial label line")
            continue
        with translate_read_errors(f"{label_path}: line {line_number}", "class and 12 numbers"):
            values = parse_array(tokens, "it", _LABEL_VALUE_COUNT)
        box_xywh, centroid, half_size, heading = np.split(values, [4, 7, 10])
        objects.append(
            _make_object(label, box_xywh, centroid, half_size, heading, upright_from_tilted)
        )
    return LabelledPhoto(
        name=f"image/{image_path.name}",
        group=stem,
        image=images.read_image_file(image_path),
        intrinsics=matlab.convert_intrinsics(intrinsics),
        objects=objects,
        image_id=frame_number,
        dropped=dropped,
    )
