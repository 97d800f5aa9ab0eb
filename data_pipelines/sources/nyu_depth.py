"""NYU Depth V2's photos and depth maps: the labelled `.mat` file, or TFDS's `nyu_depth_v2`."""

import functools
import itertools
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow_datasets as tfds

from data_pipelines import fingerprints, records, tfrecords
from data_pipelines.annotations import LabelledPhoto, Source
from data_pipelines.sources import matlab
from relnet_jax import files
from relnet_jax.errors import InputError, translate_read_errors

# The toolbox's colour camera, to which the depth maps are registered.
INTRINSICS = matlab.convert_intrinsics(
    [[518.8579, 0, 325.5824], [0, 519.4696, 253.7362], [0, 0, 1]]
)
_IMAGE_SIZE = 640, 480
_MAT_FILE = "nyu_depth_v2_labeled.mat"
_TFDS_SPLITS = {"train": "train", "test": "validation"}  # Its validation is the official test set.
# Relative to the directory of one version, of the data set, or of all TFDS data.
_INFO_PATTERNS = (
    "dataset_info.json",
    "[0-9]*/dataset_info.json",
    "nyu_depth_v2/*/dataset_info.json",
)


def nyu_depth_source(path: Path, splits: Path | None = None) -> Source:
    """Lists NYU Depth V2's frames, which have metric depth and no objects.

    Args:
        path: `nyu_depth_v2_labeled.mat`, its directory, or a TFDS directory.
        splits: The official `splits.mat`. Defaults to the one beside the `.mat` file.

    Raises:
        InputError: A file is missing or unreadable, or `splits` lists a nonexistent frame.
    """
    if (path / _MAT_FILE).is_file():
        path /= _MAT_FILE
    return _make_tfds_source(path) if path.is_dir() else _make_mat_source(path, splits)


def _make_photo(name: str, image: bytes, depth: np.ndarray) -> LabelledPhoto:
    depth = np.nan_to_num(depth.astype(np.float32), posinf=0).clip(0)
    return LabelledPhoto(name, name, image, INTRINSICS, [], depth=depth, stated_size=_IMAGE_SIZE)


def _make_mat_source(path: Path, splits_path: Path | None) -> Source:
    with translate_read_errors(path, "NYU Depth V2 labelled file"), h5py.File(path) as file:
        frame_count = len(file["depths"])
    splits_path = splits_path or path.with_name("splits.mat")
    if not splits_path.is_file():
        raise InputError(f"{splits_path}: no such file; set `splits` to the official splits.mat")
    variables = matlab.read_mat(splits_path, "trainNdxs", "testNdxs")
    with translate_read_errors(splits_path, "list of frame numbers"):
        train_frames, test_frames = (np.array(value, np.float64).ravel() for value in variables)
    for frame_number in (*train_frames, *test_frames):
        if not 1 <= frame_number <= frame_count or frame_number % 1:
            raise InputError(
                f"{splits_path}: lists frame {frame_number:g}, but {path} has 1 to {frame_count}"
            )
    return Source(
        {"source": "nyu_depth", "files": fingerprints.fingerprint_files([path, splits_path])},
        [],
        {"train": train_frames.astype(int).tolist(), "test": test_frames.astype(int).tolist()},
        functools.partial(_load_mat_photo, path),
    )


def _load_mat_photo(path: Path, frame_number: int) -> LabelledPhoto:
    with translate_read_errors(f"{path}: frame {frame_number}", "frame"), h5py.File(path) as file:
        image_shape, depth_shape = file["images"].shape[1:], file["depths"].shape[1:]
        if image_shape != (3, *_IMAGE_SIZE) or depth_shape != _IMAGE_SIZE:
            raise ValueError(f"its images have the shape {image_shape}, its depths {depth_shape}")
        # HDF5 stores MATLAB's axes in reverse order.
        pixels, depth = (file[key][frame_number - 1].T for key in ("images", "depths"))
        return _make_photo(f"{path.name}:{frame_number}", files.encode_png(pixels), depth)


def _find_dataset_info(root: Path) -> Path:
    for pattern in _INFO_PATTERNS:
        if paths := list(root.glob(pattern)):
            return max(paths)
    raise InputError(f"{root}: contains neither {_MAT_FILE} nor a TFDS data set")


def _make_tfds_source(root: Path) -> Source:
    from data_pipelines import tensorflow_setup  # noqa: F401  # TFDS parses this set with TensorFlow.

    info_path = _find_dataset_info(root)
    with translate_read_errors(info_path, "description of nyu_depth_v2"):
        info = tfds.builder_from_directory(info_path.parent).info
        if info.file_format.value != "tfrecord":
            raise ValueError(f"it is stored as {info.file_format.value}; build it as tfrecord")
        shards = {
            split: [Path(path) for path in info.splits[tfds_split].filepaths]
            for split, tfds_split in _TFDS_SPLITS.items()
            if tfds_split in info.splits
        }
    input_paths = [info_path, *itertools.chain(*shards.values())]
    return Source(
        {"source": "nyu_depth", "files": fingerprints.fingerprint_files(input_paths)},
        [],
        {
            split: [(path, offset) for path in paths for offset in tfrecords.read_offsets(path)]
            for split, paths in shards.items()
        },
        functools.partial(_load_tfds_photo, info.features),
    )


def _load_tfds_photo(features: Any, key: tuple[Path, int]) -> LabelledPhoto:
    path, offset = key
    with translate_read_errors(f"{path} at byte {offset}", "record"):
        record = tfrecords.read_record(path, offset)
        example = records.parse_record(record, features, ["image", "depth"])
        name = f"{path.name}:{offset + tfrecords.HEADER_BYTES}"
        return _make_photo(name, example["image"].numpy(), example["depth"].numpy())
