"""The cases of `relnet prepare`, one for each source."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path

from benchmarks.suite import data_sets
from benchmarks.suite.cases import make_amounts
from benchmarks.suite.jobs import IMAGE_IMPORTS, Job, make_command_case
from data_pipelines import dataset

TABLE_PHOTOS, ROOMS = make_amounts(23, 170), make_amounts(7, 23)
ROOM_SIZE = 148, 111  # Width and height.
_OTHER_PHOTOS = make_amounts(6, 38)


def _make_count_check(output_path: Path, count: int) -> Callable[[str], bool]:
    """Returns a check for `count` records, plus up to 10 that a data set writer always adds."""

    def check_count(_: str) -> bool:
        splits = dataset.read_manifest(output_path)["splits"]
        return (
            count
            <= sum(len(dataset.open_split(output_path, name)) for name in splits)
            <= count + 10
        )

    return check_count


def make_rooms_job(scratch_directory: Path, count: int) -> Job:
    output_path, size = scratch_directory / f"rooms-{count}", "{1}x{0}".format(*ROOM_SIZE)
    argv = "prepare", "rooms", "--scenes", count, "--image-size", size, "--out", output_path
    return Job(
        argv, output_path, _make_count_check(output_path, count), f"{IMAGE_IMPORTS}, mitsuba"
    )


def make_source_job(source: str, scratch_directory: Path, count: int) -> Job:
    source_directory = scratch_directory / f"{source}-{count}-source"
    output_path = scratch_directory / f"{source}-{count}"
    shutil.rmtree(source_directory, ignore_errors=True)
    argv = (
        "prepare",
        source,
        *data_sets.WRITERS[source](source_directory, count),
        "--out",
        output_path,
    )
    # ModelNet has no photos, and ShapeNet's are tiny.
    decoded_photo_count = 0 if source in ("modelnet", "shapenet") else count
    return Job(
        argv,
        output_path,
        _make_count_check(output_path, count),
        IMAGE_IMPORTS,
        decoded_photo_count,
        data_sets.PHOTO_SIZE,
    )


CASES = [
    make_command_case("prepare rooms", "rooms of {}x{}".format(*ROOM_SIZE), ROOMS, make_rooms_job),
    *[
        make_command_case(
            f"prepare {source}",
            "shapes" if source == "modelnet" else "photos",
            TABLE_PHOTOS if source in ("table", "omni3d") else _OTHER_PHOTOS,
            functools.partial(make_source_job, source),
        )
        for source in data_sets.WRITERS
    ],
]
