"""Seeded photos and boxes."""

import functools
import io
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import measure_best_seconds

DEFAULT_SIZE = 730, 530  # Width and height.
_ROOM_COUNT = 5


@functools.cache
def render_room(index: int) -> Image.Image:
    # Imported late, so that only the cases with rooms load a renderer.
    from data_pipelines.sources.rooms import rooms_source

    rooms = rooms_source(10 * _ROOM_COUNT)
    return Image.open(io.BytesIO(rooms.load(rooms.splits["train"][index]).image)).convert("RGB")


def write_room(path: Path, index: int, size: tuple[int, int] = DEFAULT_SIZE) -> Path:
    """Writes one of a few generated rooms, in which a detector finds furniture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    render_room(index % _ROOM_COUNT).resize(size).save(path)
    return path


def make_noise_jpeg(seed: int, size: tuple[int, int]) -> bytes:
    """Returns a JPEG of smoothed noise, which compresses about as well as a room photo."""
    coarse = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (40, 53, 3), np.uint8))
    file = io.BytesIO()
    coarse.resize(size).save(file, "JPEG")
    return file.getvalue()


def make_boxes(count: int, size: tuple[int, int] = DEFAULT_SIZE) -> np.ndarray:
    rng = np.random.default_rng(count)
    corners = rng.uniform(0, 0.7, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.1, 0.3, (count, 2))]) * np.tile(size, 2)


@functools.cache
def measure_decoding_seconds(size: tuple[int, int]) -> float:
    content = make_noise_jpeg(0, size)
    return measure_best_seconds({"decode": lambda: Image.open(io.BytesIO(content)).load()}, 3)[
        "decode"
    ]
