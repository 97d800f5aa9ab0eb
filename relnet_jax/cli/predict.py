"""`relnet predict`."""

import argparse
import contextlib
from collections.abc import Iterable

from relnet_jax import progress
from relnet_jax.cli import runtime
from relnet_jax.cli.main import report_error
from relnet_jax.inference.batch import PhotoResult, find_input_photos, predict_photos
from relnet_jax.inference.jobs import BatchOptions


def run(arguments: argparse.Namespace) -> int:
    options = BatchOptions(
        model=arguments.model,
        boxes=arguments.boxes,
        coco_names=arguments.coco_names,
        least_score=arguments.least_score,
        intrinsics=arguments.intrinsics,
        focal_px=arguments.focal,
        K_size=arguments.K_size and tuple(arguments.K_size),
        overwrite=arguments.overwrite,
    )
    photos = find_input_photos(arguments.photos, arguments.out)
    runtime.set_up_process()
    with contextlib.closing(predict_photos(photos, arguments.out, options)) as results:
        if len(photos) > 1:
            results = progress.track_progress(results, "Predicting", len(photos))
        skipped_count, failed_count = _print_results(results, arguments)
    if skipped_count:
        print(f"Kept {_format_count(skipped_count, 'finished scene')} in {arguments.out}")
    return int(failed_count > 0)


def _print_results(
    results: Iterable[PhotoResult], arguments: argparse.Namespace
) -> tuple[int, int]:
    """Prints a line per written or failed photo; returns the skipped and the failed counts."""
    skipped_count = failed_count = 0
    for photo_path, scene, written_paths, object_count, error in results:
        if error:
            report_error(error, arguments)
            failed_count += 1
        elif scene:
            summary = (
                "depth and normals"
                if object_count is None
                else _format_count(object_count, "object")
            )
            camera = f"{scene.intrinsics_source} camera"
            print(f"{photo_path}: {summary}, {camera} -> {written_paths[-1]}")
        else:
            skipped_count += 1
    return skipped_count, failed_count


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
