"""Unlabelled clutter for floors and furniture surfaces. Each generator samples its own size."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from data_pipelines.sources.rooms import materials
from data_pipelines.sources.rooms.objects import ObjectModel, assemble_model
from data_pipelines.sources.rooms.primitives import (
    make_box,
    make_rod,
    make_rounded_box,
    make_span,
    revolve_profile,
    rotate_parts,
    scale_parts,
    translate_parts,
)
from data_pipelines.sources.rooms.priors import sample_choice

RUG_THICKNESS_M = 0.001


def _generate_lamp(rng: Generator, height: float) -> ObjectModel:
    is_lit = rng.random() < 0.5
    radius, shade_y = rng.uniform(0.1, 0.17), height - rng.uniform(0.16, 0.26)
    stem_radius = rng.uniform(0.015, 0.08) if height < 1 else 0.013
    stem_profile = [(radius * 0.7, 0), (0.02, 0.03), (stem_radius, shade_y * 0.4), (0.012, shade_y)]
    shade_material = replace(materials.sample_linen(rng), glow=rng.uniform(1.5, 4) * is_lit)
    parts = [
        revolve_profile(
            stem_profile,
            sample_choice(rng, (materials.sample_metal, materials.sample_colored_paint))(rng),
            side_count=8,
        ),
        revolve_profile(
            [(radius, shade_y), (radius * rng.uniform(0.55, 1), height)], shade_material
        ),
    ]
    return assemble_model(parts, light_position=(0, height + 0.12, 0) if is_lit else None)


def generate_table_lamp(rng: Generator) -> ObjectModel:
    return _generate_lamp(rng, rng.uniform(0.4, 0.68))


def generate_floor_lamp(rng: Generator) -> ObjectModel:
    return _generate_lamp(rng, rng.uniform(1.35, 1.75))


def _generate_plant(rng: Generator, height: float) -> ObjectModel:
    pot_height, leaf_material = height * 0.28, materials.sample_foliage(rng)
    parts = [
        revolve_profile(
            [(pot_height * 0.35, 0), (pot_height * 0.5, pot_height)],
            materials.sample_colored_paint(rng),
            side_count=8,
        )
    ]
    for _ in range(rng.integers(9, 18)):
        length = height * rng.uniform(0.4, 0.75)
        leaf = revolve_profile(
            [(0.004, 0), (length * 0.11, length * 0.7), (0.003, length)],
            leaf_material,
            side_count=4,
        )
        tilted_leaf = rotate_parts(scale_parts([leaf], (1, 1, 0.15)), 0, rng.uniform(0.05, 0.75))
        parts += translate_parts(
            rotate_parts(tilted_leaf, 1, rng.uniform(0, 2 * np.pi)), (0, pot_height - 0.01, 0)
        )
    return assemble_model(parts)


def generate_floor_plant(rng: Generator) -> ObjectModel:
    return _generate_plant(rng, rng.uniform(0.6, 1.3))


def generate_table_plant(rng: Generator) -> ObjectModel:
    return _generate_plant(rng, rng.uniform(0.2, 0.45))


def generate_vessel(rng: Generator) -> ObjectModel:
    """Returns a mug, bottle, vase or bowl."""
    radius, height, neck_ratio = sample_choice(
        rng, ((0.04, 0.1, 1.0), (0.036, 0.26, 0.35), (0.07, 0.24, 0.5), (0.1, 0.06, 1.25))
    )
    profile = [(radius * 0.7, 0), (radius, height * 0.55), (radius * neck_ratio, height)]
    material = sample_choice(rng, (materials.sample_colored_paint, materials.sample_white_paint))(
        rng
    )
    return assemble_model(
        scale_parts([revolve_profile(profile, material, side_count=8)], rng.uniform(0.8, 1.3))
    )


def generate_papers(rng: Generator) -> ObjectModel:
    """Returns loose sheets or a pile of books."""
    parts, y = [], 0.0
    for _ in range(rng.integers(1, 4)):
        material = sample_choice(
            rng,
            (
                materials.sample_white_paint,
                materials.sample_colored_paint,
                materials.sample_artwork,
            ),
        )(rng)
        width, thickness, depth = rng.uniform([0.14, 0.003, 0.2], [0.22, 0.035, 0.3])
        book = make_box(make_span(width), (y, y + thickness), make_span(depth), material)
        parts += rotate_parts([book], 1, rng.normal(0, 0.25))
        y += thickness
    return assemble_model(parts)


def _generate_carton(rng: Generator, scale: float) -> ObjectModel:
    width, height, depth = scale * rng.uniform(0.5, 1, 3)
    material = sample_choice(rng, (materials.sample_colored_paint, materials.sample_artwork))(rng)
    return assemble_model([make_box(make_span(width), (0, height), make_span(depth), material)])


def generate_small_carton(rng: Generator) -> ObjectModel:
    return _generate_carton(rng, 0.2)


def generate_large_carton(rng: Generator) -> ObjectModel:
    return _generate_carton(rng, 0.38)


def generate_cloth_pile(rng: Generator) -> ObjectModel:
    """Returns a bag or a pile of clothes."""
    material, parts = materials.sample_fabric(rng, 0.4), []
    for _ in range(rng.integers(1, 4)):
        width, height, depth = rng.uniform([0.22, 0.07, 0.15], [0.42, 0.28, 0.26])
        part = make_rounded_box(
            make_span(width, rng.normal(0, 0.04)), (0, height), make_span(depth), 0.1, material
        )
        parts += rotate_parts([part], 1, rng.uniform(0, np.pi))
    return assemble_model(parts)


def generate_waste_bin(rng: Generator) -> ObjectModel:
    radius, height = rng.uniform([0.11, 0.26], [0.18, 0.55])
    return assemble_model(
        [
            revolve_profile(
                [(radius * 0.8, 0), (radius, height)], materials.sample_colored_paint(rng)
            )
        ]
    )


def generate_keyboard(rng: Generator) -> ObjectModel:
    material = sample_choice(rng, (materials.sample_dark_plastic, materials.sample_white_paint))(
        rng
    )
    mouse = make_rod((0.3, 0.014, -0.04), (0.3, 0.014, 0.05), 0.014, material, side_count=8)
    return assemble_model([make_box(make_span(0.43), (0, 0.02), make_span(0.14), material), mouse])


def generate_rug(rng: Generator) -> ObjectModel:
    width, depth = rng.uniform([1.3, 0.9], [2.8, 2.0])
    pile_material = materials.sample_fabric(rng, 0.8)
    border_material = materials.sample_fabric(rng, 0)
    return assemble_model(
        [
            make_box(make_span(width), (0, RUG_THICKNESS_M / 2), make_span(depth), border_material),
            make_box(
                make_span(width - 0.2), (0, RUG_THICKNESS_M), make_span(depth - 0.2), pile_material
            ),
        ]
    )
