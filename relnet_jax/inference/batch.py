"""Resumable prediction over many photos, with reading and writing overlapped with inference."""

import dataclasses
import errno
import itertools
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from relnet_jax import inputs
from relnet_jax.errors import InputError
from relnet_jax.inference.jobs import BatchOptions, Job, JobReader
from relnet_jax.inference.model import Model
from relnet_jax.inference.output_paths import SceneFiles, assign_output_files
from relnet_jax.models.coco_detector import DEFAULT_MIN_SCORE
from relnet_jax.scene import Scene
from relnet_jax.scene.provenance import is_tagged_png

# Write errors that would recur for every later photo.
_FATAL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EROFS
_DEFAULT_OPTIONS = BatchOptions()


class PhotoResult(NamedTuple):
    """The result for one photo. If `scene` and `error` are both None, it was up to date.

    Attributes:
        photo_path: The photo.
        scene: The scene, if one was predicted and written.
        written_paths: The files that were written.
        object_count: The number of objects in `scene`, if the model predicts objects.
        error: The reason why the photo could not be read, predicted or written.
    """

    photo_path: Path
    scene: Scene | None = None
    written_paths: Sequence[Path] = ()
    object_count: int | None = None
    error: InputError | OSError | None = None


def find_input_photos(paths: Sequence[Path], output_directory: Path) -> dict[Path, Path]:
    """Lists the photos to predict.

    Args:
        paths: Photos, and directories to search recursively.
        output_directory: Excluded from the search, as are PNG exports of scenes.

    Returns:
        Each photo's path, mapped to its subdirectory relative to the directory in `paths`.

    Raises:
        InputError: A directory contains no photos.
    """
    candidates = inputs.find_photos(paths, excluded_directory=output_directory)
    explicit_paths = set(paths)
    photos = {
        path: subdirectory
        for path, subdirectory in candidates.items()
        if path in explicit_paths or not is_tagged_png(path)
    }
    if not photos:
        raise InputError(f"{paths[0]}: the directory contains no photos, only exports of scenes")
    return photos


def predict_photos(
    photos: Mapping[Path, Path], output_directory: Path, options: BatchOptions = _DEFAULT_OPTIONS
) -> Generator[PhotoResult]:
    """Predicts and exports a scene for every photo whose outputs are missing or damaged.

    The options are validated and the model is loaded at once. Photos are processed as the returned
    generator is consumed; closing it waits for the write in progress.

    Args:
        photos: Maps each photo to its subdirectory of `output_directory`, as `find_input_photos`
            returns.
        output_directory: Receives every export that the model supports.
        options: The model, boxes, camera and overwrite policy.

    Returns:
        One result per photo, in order. An error that affects one photo is returned in its result.

    Raises:
        InputError: An option is invalid, or the model, the detector or a shared file is unreadable.
        OSError: The disk is full or read-only.
    """
    reader = JobReader(photos, options)
    model = Model.load(options.model)
    outputs = assign_output_files(photos, output_directory, model.export_suffixes)
    return _run_pipeline(model, reader, outputs, options)


def _run_pipeline(
    model: Model, reader: JobReader, outputs: Mapping[Path, SceneFiles], options: BatchOptions
) -> Generator[PhotoResult]:
    """Predicts each photo while one thread reads the next and another writes the previous."""
    needs_detector = model.predicts_objects and not options.boxes
    with ThreadPoolExecutor(1) as read_executor, ThreadPoolExecutor(1) as write_executor:
        reads = (read_executor.submit(reader.read_job, *entry) for entry in outputs.items())
        # `pairwise` submits one read ahead, and the sentinel lets it yield the last one.
        read_pairs = itertools.pairwise(itertools.chain(reads, [Future()]))
        pending_write: Future[PhotoResult] | None = None
        for photo_path, (read, _next_read) in zip(outputs, read_pairs, strict=True):
            if needs_detector and not read.exception() and read.result():
                # Loaded outside the `try`, so that a failed download ends the batch.
                _ = model.detector
            scene, error = None, None
            try:
                job = read.result()
                scene = _predict_scene(model, job, options) if job else None
            except InputError as photo_error:
                job, error = None, photo_error
            if pending_write:
                yield pending_write.result()
                pending_write = None
            if job and scene:
                pending_write = write_executor.submit(_write_outputs, model, job, scene)
            else:
                yield PhotoResult(photo_path, error=error)
        if pending_write:
            yield pending_write.result()


def _predict_scene(model: Model, job: Job, options: BatchOptions) -> Scene:
    boxes, labels, scores = job.boxes[:3] if job.boxes else (None, None, None)
    min_score = options.least_score or DEFAULT_MIN_SCORE
    try:
        scene = model.predict(
            job.photo, boxes, labels, job.K, options.focal_px, min_score, scores, K_size=job.K_size
        )
    except InputError as error:
        raise InputError(f"{job.photo_path}: {error}") from error
    intrinsics_source = job.intrinsics_source or scene.intrinsics_source
    return dataclasses.replace(scene, source=job.source, intrinsics_source=intrinsics_source)


def _write_outputs(model: Model, job: Job, scene: Scene) -> PhotoResult:
    try:
        job.outputs.write_scene(scene, job.pending_suffixes)
    except (InputError, OSError) as error:
        if isinstance(error, OSError) and error.errno in _FATAL_ERRNOS:
            raise
        return PhotoResult(job.photo_path, error=error)
    written_paths = [job.outputs.paths[suffix] for suffix in job.pending_suffixes]
    object_count = len(scene.labels) if model.predicts_objects else None
    return PhotoResult(job.photo_path, scene, written_paths, object_count)
