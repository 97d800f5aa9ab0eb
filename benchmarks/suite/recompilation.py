"""Counts compilations over sequences of calls, each with a new photo size or object count."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.suite import photos
from benchmarks.suite.calls import clear_compilation_caches, record_compilations
from benchmarks.suite.cases import Case, CompilationCounts
from benchmarks.suite.combiner import make_estimates, make_rotation_inputs
from benchmarks.suite.model import load_pretrained
from benchmarks.suite.surfaces import INTRINSICS, make_cloud_pair
from benchmarks.suite.volumes import make_cuboid_sets
from relnet_jax import combiner, geometry

_COUNTS = 1, 2, 3, 4, 6, 7, 9, 11, 14, 17, 23, 29
# Widths and heights from phones, cameras, screens and crops.
_SIZES = (
    *[(640, 480), (730, 530), (561, 427), (1008, 756), (756, 1008), (1280, 720)],
    *[(720, 1280), (900, 600), (600, 900), (777, 777), (1111, 483), (803, 611)],
)


def _make_case(
    name: str, unit: str, function: Callable[..., Any], make_arguments: Callable[[Any], tuple]
) -> Case:
    values = {"counts": _COUNTS, "sizes": _SIZES}[unit]

    def measure(*_: object) -> CompilationCounts:
        clear_compilation_caches()
        load_pretrained.cache_clear()
        durations_by_call = []
        for arguments in map(make_arguments, values):
            with record_compilations() as durations:
                jax.block_until_ready(function(*arguments))
            durations_by_call.append(durations)
        programs = [seconds for durations in durations_by_call for seconds in durations]
        return CompilationCounts(
            len(values), sum(map(bool, durations_by_call)), len(programs), sum(programs)
        )

    return Case(f"{name}, new {unit}", unit, {"usual": len(values)}, measure)


def _make_predict_case(variant: str, unit: str, get_size_and_count: Callable[[Any], tuple]) -> Case:
    """`get_size_and_count` returns an image size and a box count, which is None for detection."""

    def make_arguments(value: Any) -> tuple:
        size, object_count = get_size_and_count(value)
        return photos.render_room(0).resize(size), object_count and photos.make_boxes(
            object_count, size
        )

    return _make_case(
        f"Model.predict, {variant}", unit, lambda *x: load_pretrained().predict(*x), make_arguments
    )


def _make_count_case(function: Callable[..., Any], make_arguments: Callable[[int], tuple]) -> Case:
    return _make_case(function.__name__, "counts", function, make_arguments)


CASES = [
    _make_predict_case("with boxes", "sizes", lambda size: (size, 3)),
    _make_predict_case("detecting", "sizes", lambda size: (size, None)),
    _make_predict_case("with boxes", "counts", lambda n: (photos.DEFAULT_SIZE, n)),
    _make_count_case(combiner.combine, make_estimates),
    _make_count_case(combiner.combine_robust, make_estimates),
    _make_count_case(combiner.posterior_std, make_estimates),
    _make_count_case(combiner.combine_rotations, make_rotation_inputs),
    _make_count_case(geometry.cuboid_iou, make_cuboid_sets),
    _make_count_case(geometry.chamfer_distance, lambda n: make_cloud_pair(100 * n)[:2]),
    _make_case(
        "normals_from_depth",
        "sizes",
        geometry.normals_from_depth,
        lambda size: (np.ones(size[::-1], np.float32), INTRINSICS),
    ),
]
