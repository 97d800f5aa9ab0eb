"""Samples materials with the colour distributions of real rooms."""

import colorsys
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from data_pipelines.sources.rooms.priors import sample_choice
from data_pipelines.sources.rooms.textures import VARIANT_COUNT, Texture, get_pattern_texture

Color = Float[np.ndarray, "3"]  # sRGB, from 0 to 1.


@dataclass(frozen=True, eq=False)
class Material:
    """A texture whose black maps to the colour `low` and whose white maps to `high`."""

    low: Color
    high: Color
    texture: Texture
    period_m: float = 1.0
    gloss: float = 0.0
    glow: float = 0.0  # Emission, relative to the photo's median irradiance.


def _sample_color(
    rng: Generator, hue: float, saturation: tuple[float, float], value: tuple[float, float]
) -> Color:
    return np.array(colorsys.hsv_to_rgb(hue, rng.uniform(*saturation), rng.uniform(*value)))


def _sample_neutral_color(rng: Generator, value: tuple[float, float]) -> Color:
    return _sample_color(rng, rng.uniform(0.06, 0.14), (0, 0.22), value)


def _sample_wood_color(rng: Generator) -> Color:
    lightness = rng.random()
    value = 0.17 + 0.62 * lightness
    hue = 0.03 + 0.06 * lightness + rng.uniform(0, 0.015)
    return _sample_color(rng, hue, (0.32, 0.68), (value, value))


def _sample_dye_color(rng: Generator) -> Color:
    if rng.random() < 0.45:
        return _sample_neutral_color(rng, (0.1, 0.9))
    hue = (
        sample_choice(rng, (0.0, 0.03, 0.08, 0.1, 0.6, 0.62, rng.random())) + rng.normal(0, 0.02)
    ) % 1
    return _sample_color(rng, hue, (0.2, 0.75), (0.17, 0.68))


def _sample_textured_material(
    rng: Generator,
    pattern_name: str,
    color: Color,
    contrast: float,
    period_m: float,
    gloss: float = 0.0,
) -> Material:
    """Samples a pattern variant, with colours within a relative `contrast` of `color`."""
    low, high = color * (1 - contrast), np.minimum(color * (1 + contrast), 1)
    texture = get_pattern_texture(pattern_name, int(rng.integers(VARIANT_COUNT)))
    return Material(low, high, texture, period_m * rng.uniform(0.7, 1.4), gloss * rng.random())


def sample_wood(rng: Generator) -> Material:
    return _sample_textured_material(
        rng, "grain", _sample_wood_color(rng), rng.uniform(0.1, 0.35), 0.8, gloss=0.5
    )


def sample_metal(rng: Generator) -> Material:
    return _sample_textured_material(
        rng,
        "mottle",
        _sample_neutral_color(rng, sample_choice(rng, ((0.08, 0.2), (0.4, 0.7)))),
        0.1,
        1,
        1,
    )


def sample_dark_plastic(rng: Generator) -> Material:
    return _sample_textured_material(
        rng, "mottle", _sample_neutral_color(rng, (0.07, 0.18)), 0.1, 1, gloss=0.5
    )


def sample_white_paint(rng: Generator) -> Material:
    return _sample_textured_material(
        rng, "mottle", _sample_neutral_color(rng, (0.78, 0.93)), 0.03, 1, gloss=0.3
    )


def sample_colored_paint(rng: Generator) -> Material:
    return _sample_textured_material(rng, "mottle", _sample_dye_color(rng), 0.06, 1, gloss=0.5)


def sample_foliage(rng: Generator) -> Material:
    return _sample_textured_material(
        rng, "mottle", _sample_color(rng, 0.28, (0.4, 0.8), (0.2, 0.45)), 0.5, 0.6, 0.3
    )


def sample_hard_finish(rng: Generator) -> Material:
    """Samples wood, paint or plastic, for furniture without upholstery."""
    return sample_choice(
        rng,
        (sample_wood,) * 6
        + (sample_white_paint, sample_white_paint, sample_dark_plastic, sample_colored_paint),
    )(rng)


def sample_fabric(rng: Generator, pattern_probability: float = 0.2) -> Material:
    if rng.random() < pattern_probability:
        material = _sample_textured_material(
            rng, sample_choice(rng, ("stripes", "print", "print")), _sample_dye_color(rng), 0.3, 0.7
        )
        return replace(material, high=_sample_dye_color(rng) * 0.6 + rng.uniform(0.1, 0.4))
    gloss = sample_choice(rng, (0, 0, 0, 0.6))
    return _sample_textured_material(
        rng, sample_choice(rng, ("mottle", "folds")), _sample_dye_color(rng), 0.2, 0.8, gloss
    )


def sample_linen(rng: Generator) -> Material:
    return _sample_textured_material(
        rng, "folds", _sample_neutral_color(rng, (0.7, 0.88)), 0.14, 0.9
    )


def sample_artwork(rng: Generator, pattern_name: str = "picture") -> Material:
    material = _sample_textured_material(rng, pattern_name, np.ones(3), 1, 0.9)
    return replace(material, low=rng.uniform(0, 0.2, 3), high=rng.uniform(0.65, 1, 3))


def sample_screen(rng: Generator) -> Material:
    if rng.random() < 0.25:
        return replace(sample_artwork(rng), glow=rng.uniform(0.3, 1.2), gloss=0.5)
    return replace(sample_dark_plastic(rng), gloss=1.0)


def sample_window_view(rng: Generator) -> Material:
    """Samples an emissive window pane: blinds, or an overexposed view."""
    material = _sample_textured_material(
        rng, sample_choice(rng, ("slats", "picture")), np.array([0.8, 0.85, 0.9]), 0.3, 1.5
    )
    return replace(material, glow=rng.uniform(1, 5))


def sample_wall_finish(rng: Generator) -> Material:
    hue = sample_choice(rng, (0.08, 0.11, 0.14, rng.random()))
    tinted_color = _sample_color(rng, hue, (0.1, 0.45), (0.55, 0.88))
    color = tinted_color if rng.random() < 0.4 else _sample_neutral_color(rng, (0.72, 0.9))
    if rng.random() < 0.14:
        pattern_name = sample_choice(rng, ("bricks", "stripes", "print", "planks"))
        return _sample_textured_material(rng, pattern_name, color, rng.uniform(0.05, 0.25), 1.4)
    return _sample_textured_material(rng, "mottle", color, 0.015, 2.5, gloss=0.15)


def sample_floor_finish(rng: Generator) -> Material:
    match sample_choice(rng, ("planks", "planks", "tiles", "carpet", "carpet")):
        case "planks":
            return _sample_textured_material(
                rng, "planks", _sample_wood_color(rng) + 0.06, rng.uniform(0.15, 0.4), 1.5, 0.7
            )
        case "tiles":
            color = 0.7 * _sample_neutral_color(rng, (0.4, 0.85)) + 0.3 * _sample_wood_color(rng)
            return _sample_textured_material(rng, "tiles", color, rng.uniform(0.1, 0.35), 1.5, 0.8)
        case _:
            color = 0.5 * _sample_dye_color(rng) + 0.5 * _sample_neutral_color(rng, (0.3, 0.7))
            return _sample_textured_material(
                rng, sample_choice(rng, ("mottle",) * 5 + ("print",)), color, 0.15, 0.7
            )
