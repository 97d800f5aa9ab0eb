"""Times a `relnet` command through its real command line."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import machine
from benchmarks.suite import photos
from benchmarks.suite.cases import Case, Measurement, check_condition
from benchmarks.suite.processes import (
    RELNET_EXECUTABLE,
    ProcessResult,
    measure_import_seconds,
    run_process,
)

IMAGE_IMPORTS = "numpy, PIL.Image"
INFERENCE_IMPORTS = f"{IMAGE_IMPORTS}, jax, flax.linen"
TRAINING_IMPORTS = f"{INFERENCE_IMPORTS}, optax, orbax.checkpoint"


class Job(NamedTuple):
    """A command at one size, and the minimum work that it must do."""

    argv: Sequence[object]
    output_path: Path | None  # Removed before each run, or the command would resume.
    check_output: Callable[[str], object]  # Takes the command's stdout.
    libraries: str  # The imports that the command needs, separated by commas.
    decoded_photo_count: int = 0
    photo_size: tuple[int, int] = photos.DEFAULT_SIZE
    flops: float = 0.0


def _remove_path(path: Path | None) -> None:
    if path and path.is_dir():
        shutil.rmtree(path)
    elif path:
        path.unlink(missing_ok=True)


def _run_job(job: Job, cache_directory: Path) -> tuple[ProcessResult, int]:
    """Runs `job`, and returns its result and the number of programs added to the cache."""
    _remove_path(job.output_path)
    initial_count = len(list(cache_directory.glob("entries/compiled/*")))
    result = run_process(RELNET_EXECUTABLE, *job.argv, cache_directory=cache_directory)
    check_condition(job.check_output(result.output), f"complete output, got:\n{result.output}")
    return result, len(list(cache_directory.glob("entries/compiled/*"))) - initial_count


def ensure_output(job: Job, scratch_directory: Path) -> Path:
    """Returns the output path of `job`, running it first unless it has already completed."""
    assert job.output_path
    if not _get_marker_path(job).exists():
        _run_job(job, scratch_directory / "cache/inputs")
        _get_marker_path(job).touch()
    return job.output_path


def _get_marker_path(job: Job) -> Path:
    return Path(f"{job.output_path}.finished")


def _estimate_lower_bound(job: Job) -> tuple[float, str]:
    """Returns the minimum seconds that `job` needs, and the names of the contributing terms."""
    terms = {
        "imports": measure_import_seconds(job.libraries),
        "decoding each photo": job.decoded_photo_count
        and job.decoded_photo_count * photos.measure_decoding_seconds(job.photo_size),
        "the backbone's arithmetic": job.flops / machine.measure_flops_per_second(),
    }
    return sum(terms.values()), ", ".join(name for name, seconds in terms.items() if seconds)


def make_command_case(
    name: str, unit: str, amounts: dict[str, int], make_job: Callable[[Path, int], Job]
) -> Case:
    """Builds the case that times `relnet NAME`.

    The small size starts from an empty compilation cache, which the other sizes inherit. A run that
    compiles is reported as the first call, and repeated for the warm time.
    """

    def measure(scratch_directory: Path, amount: int) -> Measurement:
        job = make_job(scratch_directory, amount)
        cache_directory = scratch_directory / "cache" / name
        if amount == amounts["small"]:
            _remove_path(cache_directory)
        first, compile_count = _run_job(job, cache_directory)
        warm, recompile_count = _run_job(job, cache_directory) if compile_count else (first, 0)
        if job.output_path:
            _get_marker_path(job).touch()
        return Measurement(
            warm.seconds,
            max(first.peak_mb, warm.peak_mb),
            *_estimate_lower_bound(job),
            work_amount=amount,
            first_call_seconds=first.seconds if compile_count else None,
            compile_count=compile_count,
            recompile_count=recompile_count,
        )

    return Case(f"relnet {name}", unit, amounts, measure)
