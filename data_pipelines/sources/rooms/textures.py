"""Tileable procedural textures, with mipmaps against aliasing."""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, UInt8
from numpy.random import Generator
from PIL import Image, ImageDraw

TEXTURE_SIZE = 256
MIP_SIZES = TEXTURE_SIZE >> np.arange(9, dtype=np.int32)
MIP_OFFSETS = (np.cumsum(MIP_SIZES**2) - MIP_SIZES**2).astype(np.int32)
VARIANT_COUNT = 12

Field = Float[np.ndarray, "side side *channels"]  # From 0 to 1.
_V, _U = (np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE].astype(np.float32) + 0.5) / TEXTURE_SIZE


@dataclass(frozen=True, eq=False)
class Texture:
    """The mip levels of an RGB image, flattened and concatenated from largest to smallest."""

    texels: UInt8[np.ndarray, "3 texels"]


def make_texture(image: Image.Image) -> Texture:
    resized = image.convert("RGB").resize((TEXTURE_SIZE, TEXTURE_SIZE))
    levels = [
        np.asarray(resized.reduce(int(TEXTURE_SIZE // mip_size))).reshape(-1, 3)
        for mip_size in MIP_SIZES
    ]
    return Texture(np.concatenate(levels).T.copy())


def _generate_noise(rng: Generator, rows: int, columns: int) -> Field:
    """Returns tileable value noise, interpolated from a `rows` by `columns` lattice."""
    lattice = Image.fromarray(np.pad(rng.random((rows, columns), np.float32), 2, mode="wrap"))
    crop_box = (2, 2, columns + 2, rows + 2)
    return np.asarray(
        lattice.resize((TEXTURE_SIZE, TEXTURE_SIZE), Image.Resampling.BICUBIC, crop_box)
    )


def _generate_mottle(rng: Generator) -> Field:
    return (
        0.3 * _generate_noise(rng, 4, 4)
        + 0.3 * _generate_noise(rng, 20, 20)
        + 0.4 * _generate_noise(rng, 128, 128)
    )


def _generate_grain(rng: Generator) -> Field:
    return (
        0.45 * _generate_noise(rng, 14, 2)
        + 0.35 * _generate_noise(rng, 60, 4)
        + 0.2 * _generate_noise(rng, 160, 12)
    )


def _generate_folds(rng: Generator) -> Field:
    ridges = np.abs(_generate_noise(rng, *rng.integers([3, 4], [7, 12])) - 0.5) * 2
    return 0.55 * np.sqrt(ridges) + 0.45 * _generate_mottle(rng)


def _generate_tiling(
    rng: Generator, rows: int, columns: int, stagger: float
) -> tuple[Field, Field]:
    """Returns a random tone per board or tile, and the mask of the joints between them."""
    row = (_V * rows).astype(int)
    column_coordinates = (_U * columns + stagger * rng.random(rows)[row]) % columns
    joint_mask = (_V * rows % 1 < rows / TEXTURE_SIZE) | (
        column_coordinates % 1 < columns / TEXTURE_SIZE
    )
    return rng.random((rows, columns))[row, column_coordinates.astype(int)], joint_mask


def _generate_planks(rng: Generator) -> Field:
    tones, joint_mask = _generate_tiling(rng, int(rng.choice([8, 16])), 2, stagger=1)
    return (0.15 + 0.45 * tones + 0.4 * _generate_grain(rng)) * np.where(joint_mask, 0.3, 1)


def _generate_tiles(rng: Generator) -> Field:
    tones, joint_mask = _generate_tiling(rng, 4, 4, stagger=0)
    return np.where(joint_mask, rng.integers(2), 0.2 + 0.25 * tones + 0.45 * _generate_mottle(rng))


def _generate_bricks(rng: Generator) -> Field:
    tones, joint_mask = _generate_tiling(rng, 16, 6, stagger=1)
    return np.where(joint_mask, 1, 0.4 * tones + 0.4 * _generate_mottle(rng))


def _generate_stripes(rng: Generator) -> Field:
    bands = np.tile(rng.random(8), 4)[(_U * 32).astype(int)]
    return 0.8 * (bands + bands.T * rng.integers(2)) / 1.5 + 0.2 * _generate_folds(rng)


def _generate_print(rng: Generator) -> Field:
    cell_count = int(rng.integers(10, 36))
    noise = _generate_noise(rng, cell_count, cell_count)
    if rng.random() < 0.5:
        noise = (noise + noise[::-1] + noise[:, ::-1] + noise[::-1, ::-1]) / 4
    return 0.75 * np.clip((noise - 0.52) * 14, 0, 1) + 0.25 * _generate_folds(rng)


def _generate_slats(rng: Generator) -> Field:
    return 0.8 * (_V * 32 % 1) + 0.2 * _generate_noise(rng, 3, 3)


def _generate_book_spines(rng: Generator) -> Field:
    book_indices = np.cumsum(rng.random(TEXTURE_SIZE) < 0.16)
    colors = 0.65 * rng.random((TEXTURE_SIZE, 1)) ** 1.5 + 0.35 * rng.random((TEXTURE_SIZE, 3))
    return colors[book_indices] * (0.75 + 0.35 * _generate_noise(rng, 24, 48))[..., None]


def _generate_painting(rng: Generator) -> Field:
    background = rng.integers(30, 170, (4, 4, 1)) + rng.integers(0, 85, (4, 4, 3))
    canvas = Image.fromarray(background.astype(np.uint8)).resize((TEXTURE_SIZE, TEXTURE_SIZE))
    drawing = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(6, 50)):
        corner = rng.uniform(-20, TEXTURE_SIZE, 2)
        color = rng.integers(0, 160) + rng.integers(0, 95, 3)
        draw_shape = drawing.ellipse if rng.random() < 0.6 else drawing.rectangle
        draw_shape([*corner, *corner + rng.uniform(6, 80, 2)], fill=tuple(color.tolist()))
    return np.asarray(canvas) / 255 * (0.6 + 0.6 * _generate_mottle(rng))[..., None]


# Each name also seeds its generator, so renaming one changes the photos.
_PATTERN_GENERATORS: dict[str, Callable[[Generator], Field]] = {
    "bricks": _generate_bricks,
    "folds": _generate_folds,
    "grain": _generate_grain,
    "mottle": _generate_mottle,
    "picture": _generate_painting,
    "planks": _generate_planks,
    "print": _generate_print,
    "slats": _generate_slats,
    "spines": _generate_book_spines,
    "stripes": _generate_stripes,
    "tiles": _generate_tiles,
}


@functools.cache
def get_pattern_texture(name: str, variant: int) -> Texture:
    """Returns a cached, deterministic variant of a pattern. Materials recolour and scale it."""
    field = _PATTERN_GENERATORS[name](np.random.default_rng([zlib.crc32(name.encode()), variant]))
    return make_texture(Image.fromarray((np.clip(field, 0, 1) * 255).astype(np.uint8)))
