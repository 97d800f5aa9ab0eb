"""The cases of the pretrained model in Python: loading, predicting, drawing and exporting."""

import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import relnet_jax
from benchmarks import machine
from benchmarks.suite import flops, photos
from benchmarks.suite.calls import Reference, time_call
from benchmarks.suite.cases import Case, Measurement, check_condition, make_amounts
from benchmarks.timing import measure_mean_seconds
from relnet_jax.scene import EXPORT_SUFFIXES, Scene, draw_overlay, draw_scene

_OBJECTS, _KILOPIXELS = make_amounts(3, 13), make_amounts(77, 1230)

load_pretrained = functools.cache(relnet_jax.load)


def _estimate_copy_seconds(size_bytes: float) -> float:
    return 2 * size_bytes / machine.measure_bytes_per_second()


def _measure_load(*_: object) -> Measurement:
    model, fields = time_call(relnet_jax.load)
    check_condition(model.classes, "a model with classes")
    bound = _estimate_copy_seconds(4 * flops.count_pretrained_weights())
    return Measurement(
        lower_bound_seconds=bound,
        lower_bound_name="copying the backbone's weights",
        work_amount=1,
        **fields,
    )


def _compute_image_size(kilopixels: int) -> tuple[int, int]:
    height = round((750 * kilopixels) ** 0.5)
    return round(4 / 3 * height), height


def _measure_predict(
    scratch_directory: Path, size: tuple[int, int], object_count: int | None, is_cold: bool
) -> Measurement:
    """Times `predict` on `object_count` boxes, or with detection if that is None."""
    path = photos.write_room(scratch_directory / "room.jpg", 0, size)
    if is_cold:
        load_pretrained.cache_clear()
    boxes, model = object_count and photos.make_boxes(object_count, size), load_pretrained()
    scene, fields = time_call(lambda: model.predict(path, boxes), is_cold=is_cold)
    check_condition(
        len(scene.labels) == object_count if object_count else scene.labels, "every object"
    )
    check_condition(np.isfinite(scene.centers).all(), "finite centres")
    flop_count = flops.count_pretrained_flops(with_detector=not object_count)
    bound = photos.measure_decoding_seconds(size) + flop_count / machine.measure_flops_per_second()
    bound_name = "decoding, the backbone's arithmetic"
    return Measurement(
        lower_bound_seconds=bound,
        lower_bound_name=bound_name,
        work_amount=object_count or 1,
        **fields,
    )


def _measure_predict_by_pixels(
    scratch_directory: Path, kilopixels: int, object_count: int | None
) -> Measurement:
    is_cold = kilopixels == _KILOPIXELS["small"]
    measurement = _measure_predict(
        scratch_directory, _compute_image_size(kilopixels), object_count, is_cold
    )
    return measurement._replace(work_amount=measurement.lower_bound_seconds)


@functools.cache
def _predict_scene(scratch_directory: Path, object_count: int) -> Scene:
    return load_pretrained().predict(
        photos.write_room(scratch_directory / "room.jpg", 0), photos.make_boxes(object_count)
    )


def _measure_export(suffix: str, scratch_directory: Path, object_count: int) -> Measurement:
    scene = _predict_scene(scratch_directory, object_count)
    path = scratch_directory / f"scene{suffix}"
    reference = None
    scene.export(path)
    content = path.read_bytes()
    check_condition(len(content) > 100 * object_count, "a file with every object")
    if suffix == ".png":
        image = Image.open(io.BytesIO(content)).copy()
        reference = Reference("Pillow saving the rendered image", lambda: image.save(path))
    _, fields = time_call(lambda: scene.export(path), reference, is_cold=False)
    bound = measure_mean_seconds(lambda: path.write_bytes(content), 0.02)
    return Measurement(
        lower_bound_seconds=bound,
        lower_bound_name="writing the file",
        work_amount=object_count,
        **fields,
    )


def _measure_draw(
    draw: Callable[[Scene], Any], scratch_directory: Path, object_count: int
) -> Measurement:
    scene = _predict_scene(scratch_directory, object_count)
    image, fields = time_call(lambda: draw(scene), is_cold=False)
    check_condition(np.ptp(image), "an image that is not blank")
    bound = _estimate_copy_seconds(np.asarray(image).nbytes)
    return Measurement(
        lower_bound_seconds=bound,
        lower_bound_name="copying the image",
        work_amount=object_count,
        **fields,
    )


CASES = [
    Case("load", "model", {"usual": 1}, _measure_load),
    Case(
        "Model.predict, by objects",
        "boxes",
        _OBJECTS,
        lambda scratch_directory, n: _measure_predict(
            scratch_directory, photos.DEFAULT_SIZE, n, n == _OBJECTS["small"]
        ),
    ),
    *[
        Case(
            f"Scene.export, {suffix}",
            "objects",
            _OBJECTS,
            functools.partial(_measure_export, suffix),
        )
        for suffix in EXPORT_SUFFIXES
    ],
    *[
        Case(draw.__name__, "objects", _OBJECTS, functools.partial(_measure_draw, draw))
        for draw in (draw_scene, draw_overlay)
    ],
    *[
        Case(
            name,
            "kilopixels",
            _KILOPIXELS,
            functools.partial(_measure_predict_by_pixels, object_count=object_count),
        )
        for name, object_count in {
            "Model.predict, 3 boxes": 3,
            "Model.predict, detecting": None,
        }.items()
    ],
]
