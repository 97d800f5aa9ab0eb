"""A prepared data set on disk: its file names, its manifest and its splits."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from etils import epath

from data_pipelines import record_index
from data_pipelines.manifest_schema import validate_manifest
from relnet_jax import files
from relnet_jax.errors import InputError, translate_read_errors

FORMAT_VERSION = 1
MANIFEST_NAME = "relnet_data.json"
RESUME_DIRECTORY_NAME = "unfinished"
RESUME_SETTINGS_NAME = "settings.json"  # In the resume directory.
PHOTO_SIZE_DTYPE = np.dtype("<i4")


def get_shard_name(split_name: str, shard_index: int, shard_count: int) -> str:
    return f"relnet-{split_name}.tfrecord-{shard_index:05d}-of-{shard_count:05d}"


def get_index_name(split_name: str) -> str:
    return f"index_{split_name}.npy"


def get_photo_sizes_name(split_name: str) -> str:
    return f"photo_sizes_{split_name}.npy"


def get_proposals_name(split_name: str) -> str:
    return f"proposals_{split_name}.json"


@dataclass(frozen=True, eq=False)
class Split:
    """One split of a prepared data set. Its length is its number of records.

    Attributes:
        directory: The data set's directory.
        name: The split's name, such as "train".
        classes: The class names that the records' labels index.
        has_shapes: Whether any scored object has a shape.
        fingerprint: A SHA-256 over all records.
        shards: The paths of the TFRecord files.
        index: One `record_index.ROW_DTYPE` row per record.
        image_ids: The source's id of each record's photo.
        category_ids: The source's id of each class.
        has_depths: Whether any record may have a depth map.
        labelled_sizes: The original width and height of each downscaled photo, by record index.
        proposals_sha256: The checksum of the proposals file stored with the split.
        photo_sizes: The height and width of each stored photo, `[photos, 2]`, if the data set has
            a file of them. `photo_sizes.read_photo_sizes` works without one.
    """

    directory: epath.Path
    name: str
    classes: tuple[str, ...]
    has_shapes: bool
    fingerprint: str
    shards: tuple[str, ...]
    index: np.ndarray
    image_ids: Sequence[int | str]
    category_ids: Sequence[int]
    has_depths: bool
    labelled_sizes: Mapping[int, Sequence[int]]
    proposals_sha256: str | None = None
    photo_sizes: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.index)

    def locate_record(self, record: int) -> tuple[str, int]:
        """Returns the shard path and the byte offset of the record at index `record`."""
        return self.shards[self.index["shard"][record]], int(self.index["offset"][record])

    def compute_source_scales(self, photo_sizes: np.ndarray) -> np.ndarray:
        """Computes the factors from stored pixels to the pixels of the source's photos.

        Args:
            photo_sizes: The height and width of each stored photo, `[photos, 2]`.

        Returns:
            The multipliers of `xyxy` boxes, `[photos, 4]`; 1 for a photo that was not downscaled.
        """
        scales = np.ones((len(self), 2))
        for record, size in self.labelled_sizes.items():
            scales[record] = size / photo_sizes[record, ::-1]
        return np.tile(scales, 2)

    def find_training_records(self, need_objects: bool) -> np.ndarray:
        """Returns the indices of the records to train on.

        Args:
            need_objects: Whether to exclude records without a scored object even when the split
                has depth maps to learn from.
        """
        if need_objects or not self.has_depths:
            return self.find_records_with_objects()
        return np.arange(len(self))

    def find_records_with_objects(self) -> np.ndarray:
        """Returns the indices of the records that have a scored object."""
        return np.flatnonzero(self.index["objects"])


def read_manifest(location: files.PathLike) -> dict[str, Any]:
    """Reads and validates the manifest of a prepared data set.

    Args:
        location: The data set's directory.

    Returns:
        The JSON object that `manifest_schema` describes.

    Raises:
        InputError: The manifest is missing, damaged or of a newer format version.
    """
    directory = epath.Path(location)
    path = directory / MANIFEST_NAME
    if not path.exists() and (directory / RESUME_DIRECTORY_NAME / RESUME_SETTINGS_NAME).exists():
        raise InputError(f"{directory}: only partly prepared; run the same `relnet prepare` again")
    manifest = files.read_versioned_json(
        directory, MANIFEST_NAME, "prepared data set", FORMAT_VERSION, []
    )
    validate_manifest(manifest, path)
    return manifest


def write_photo_sizes_file(path: epath.Path, sizes: Sequence[Sequence[int]]) -> str:
    """Writes the height and width of each photo of a split, and returns the file's SHA-256."""
    files.write_array(path, np.array(sizes, PHOTO_SIZE_DTYPE).reshape(-1, 2))
    return hashlib.sha256(files.read_bytes(path)).hexdigest()


def _read_photo_sizes_file(path: epath.Path, summary: Mapping[str, Any]) -> np.ndarray | None:
    """Returns the validated sizes, or None if the split's `summary` records no such file."""
    if (checksum := summary.get("photo_sizes_sha256")) is None:
        return None
    content = files.read_bytes(path)
    if checksum != hashlib.sha256(content).hexdigest():
        raise InputError(f"{path}: damaged; its SHA-256 differs from the manifest's")
    with translate_read_errors(path, "list of photo sizes"):
        sizes = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    if (
        sizes.dtype != PHOTO_SIZE_DTYPE
        or sizes.shape != (summary["photos"], 2)
        or (sizes < 1).any()
    ):
        raise InputError(f"{path}: damaged; expected {summary['photos']} rows of height and width")
    return sizes


def open_split(location: files.PathLike, name: str) -> Split:
    """Opens one split of a prepared data set, without reading its records.

    Args:
        location: The data set's directory.
        name: The split's name.

    Returns:
        The split, with a validated index.

    Raises:
        InputError: The split does not exist, the manifest or the index is damaged, or a shard is
            missing or has the wrong size.
    """
    directory = epath.Path(location)
    manifest = read_manifest(directory)
    if name not in manifest["splits"]:
        raise InputError(f"{directory}: no split {name!r}; it has {', '.join(manifest['splits'])}")
    summary = manifest["splits"][name]

    shard_paths = []
    for shard_index, expected_bytes in enumerate(summary["shard_bytes"]):
        path = directory / get_shard_name(name, shard_index, len(summary["shard_bytes"]))
        if not path.exists():
            raise InputError(f"{path}: this shard is missing")
        if (actual_bytes := files.get_size(path)) != expected_bytes:
            raise InputError(f"{path}: damaged; it has {actual_bytes} of {expected_bytes} bytes")
        shard_paths.append(str(path))

    index = record_index.read_index(directory / get_index_name(name), summary, shard_paths)
    return Split(
        directory=directory,
        name=name,
        classes=tuple(manifest["classes"]),
        has_shapes=summary["shapes"] > 0,
        fingerprint=summary["fingerprint"],
        shards=tuple(shard_paths),
        index=index,
        image_ids=summary.get("image_ids", range(len(index))),
        category_ids=manifest.get("category_ids", range(len(manifest["classes"]))),
        # Manifests written by release 0.1.0 have no "depths" count.
        has_depths=summary.get("depths") != 0,
        labelled_sizes={int(key): size for key, size in summary.get("shrunk", {}).items()},
        proposals_sha256=summary.get("proposals_sha256"),
        photo_sizes=_read_photo_sizes_file(directory / get_photo_sizes_name(name), summary),
    )
