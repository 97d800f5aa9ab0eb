"""Reads each photo of a batch with its boxes and intrinsics, unless its outputs are up to date."""

import collections
import functools
import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from relnet_jax import files, inputs
from relnet_jax.errors import InputError, translate_read_errors
from relnet_jax.inference.output_paths import SceneFiles, compute_source
from relnet_jax.scene.exporters.html import MAX_PHOTO_PIXELS
from relnet_jax.scene.provenance import Source
from relnet_jax.serialization.loading import SHIPPED, resolve_source


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """The settings that all photos of a batch share.

    Attributes:
        model: A run directory or model file. Defaults to the shipped model.
        boxes: One box file for all photos, or a directory with a `STEM.json` per photo, in the same
            subdirectories as the photos. Without it, objects are detected.
        coco_names: The COCO annotation file that defines the ids in `boxes`.
        least_score: The score threshold for detections and COCO results, in (0, 1].
        intrinsics: A file with the camera matrix.
        focal_px: The focal length, as an alternative to `intrinsics`.
        K_size: The width and height that `intrinsics` or `focal_px` is for. It overrides a size
            in the intrinsics file.
        overwrite: Whether to predict every photo again and replace its earlier outputs.
    """

    model: files.PathLike | None = None
    boxes: Path | None = None
    coco_names: Path | None = None
    least_score: float | None = None
    intrinsics: Path | None = None
    focal_px: float | None = None
    K_size: tuple[int, int] | None = None
    overwrite: bool = False


class Job(NamedTuple):
    """One decoded photo, with the other inputs of its prediction and the outputs to write."""

    photo_path: Path
    photo: inputs.Photo
    boxes: inputs.Boxes | None
    K: Float[np.ndarray, "3 3"] | None
    K_size: tuple[int, int] | None
    intrinsics_source: str | None  # Set if `K` comes from an exported scene.
    source: Source
    outputs: SceneFiles
    pending_suffixes: list[str]


class JobReader:
    """Builds a `Job` per photo. Shared files are read up front, so an error in one occurs once.

    Args:
        photos: Maps each photo's path to its subdirectory.
        options: The batch's settings.

    Raises:
        InputError: An option is invalid, or a shared file is unreadable.
    """

    def __init__(self, photos: Mapping[Path, Path], options: BatchOptions) -> None:
        self._options = options
        self._K, self._K_size = None, options.K_size
        if options.intrinsics:
            self._K, file_size = inputs.read_intrinsics(options.intrinsics)
            self._K_size = options.K_size or file_size
        elif options.K_size and options.focal_px is None:
            raise InputError(
                "`K_size` is the size that `intrinsics` or `focal_px` is for, so set one"
            )
        self._box_paths = _resolve_box_paths(options.boxes, photos)
        self._box_source = _open_box_source(options, self._box_paths)

    def read_job(self, photo_path: Path, outputs: SceneFiles) -> Job | None:
        """Reads one photo's inputs.

        Args:
            photo_path: One of the batch's photos.
            outputs: The files assigned to it.

        Returns:
            The job, or None if every output exists, is intact and matches the inputs.

        Raises:
            InputError: An input is unreadable or is also an output, or the outputs are stale and
                `overwrite` is false.
        """
        options = self._options
        input_paths = self._box_paths.get(photo_path), options.coco_names, options.intrinsics
        for output, input_path in itertools.product(outputs.existing, filter(None, input_paths)):
            if output.resolve() == input_path.resolve():
                raise InputError(
                    f"{input_path}: an output would replace this input; "
                    "choose another output directory"
                )
        # Decoding is deferred, because an up-to-date photo without boxes does not need it.
        get_photo = functools.cache(lambda: _read_photo(photo_path))
        boxes = self._box_source(photo_path, *get_photo().size) if self._box_source else None
        K, K_size, intrinsics_source = self._K, self._K_size, None
        if boxes and boxes.K is not None and K is None and options.focal_px is None:
            K, K_size, intrinsics_source = boxes.K, get_photo().size, boxes.intrinsics_source
        # The hash is stored in the outputs, so an unset `K_size` must not change it.
        box_settings = boxes and (boxes.boxes_xyxy, boxes.labels, boxes.scores)
        settings = self._model_sha256, box_settings, K, options.focal_px, options.least_score
        settings_json = json.dumps([*settings, *(K_size or ())], default=np.ndarray.tolist)
        source = compute_source(photo_path, _compute_sha256([settings_json.encode()]))
        suffixes = [*outputs.paths] if options.overwrite else outputs.find_pending_suffixes(source)
        if not suffixes:
            return None
        return Job(
            photo_path, get_photo(), boxes, K, K_size, intrinsics_source, source, outputs, suffixes
        )

    @functools.cached_property
    def _model_sha256(self) -> str:
        path = epath.Path(resolve_source(self._options.model or SHIPPED))
        # A run is identified by its manifest and log, because its checkpoints are far larger.
        hashed_paths = sorted(path.glob("*.json*")) if path.is_dir() else [path]
        return _compute_sha256(map(files.read_bytes, hashed_paths))


def _read_photo(path: Path) -> inputs.Photo:
    with translate_read_errors(path, "photo"):
        # The HTML export embeds the highest resolution of any output.
        return inputs.read_photo(path, MAX_PHOTO_PIXELS)


def _compute_sha256(chunks: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(chunks)).hexdigest()


def _resolve_box_paths(boxes: Path | None, photos: Mapping[Path, Path]) -> dict[Path, Path]:
    """Maps each photo to its box file."""
    if boxes is None:
        return {}
    if not boxes.is_dir():
        return dict.fromkeys(photos, boxes)
    return {
        photo: boxes / subdirectory / f"{photo.stem}.json" for photo, subdirectory in photos.items()
    }


def _open_box_source(
    options: BatchOptions, box_paths: Mapping[Path, Path]
) -> inputs.BoxSource | None:
    least_score = options.least_score
    if least_score is not None and not 0 < least_score <= 1:
        raise InputError(f"`least_score` must be in (0, 1], got {least_score:g}")
    if not options.boxes:
        if options.coco_names:
            raise InputError("`coco_names` defines the ids of COCO results, so it requires `boxes`")
        return None
    coco_names = inputs.read_coco_names(options.coco_names) if options.coco_names else None
    if not options.boxes.is_dir():
        return inputs.open_boxes(options.boxes, list(box_paths), coco_names, least_score)
    photo_directories = collections.defaultdict(set)
    for photo, box_path in box_paths.items():
        photo_directories[box_path].add(photo.parent.resolve())

    def read_photo_boxes(photo: Path, width: int, height: int) -> inputs.Boxes:
        box_path = box_paths[photo]
        if len(photo_directories[box_path]) > 1:
            raise InputError(
                f"{photo}: {box_path} also matches a photo in another directory; pass the photos' "
                "common parent, and put the box files in the same subdirectories as the photos"
            )
        return inputs.open_boxes(box_path, [photo], coco_names, least_score)(photo, width, height)

    return read_photo_boxes
