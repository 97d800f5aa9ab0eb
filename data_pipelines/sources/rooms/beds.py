"""Procedural beds, with headboards and bedding, and bunk beds."""

import numpy as np
from numpy.random import Generator

from data_pipelines.sources.rooms import materials
from data_pipelines.sources.rooms.materials import Material
from data_pipelines.sources.rooms.objects import ObjectModel, assemble_model
from data_pipelines.sources.rooms.primitives import (
    CORNERS,
    SIDES,
    MeshPart,
    Span,
    make_box,
    make_rod,
    make_rounded_box,
    make_span,
)
from data_pipelines.sources.rooms.priors import Size, sample_choice
from data_pipelines.sources.rooms.sofas import generate_pillow

QUILT_THICKNESS_M = 0.035


def _make_end_board(
    style: str, width: float, height: float, z: float, frame_material: Material
) -> list[MeshPart]:
    """Returns a headboard or footboard of `style`, centred on the plane at `z`."""
    if style == "padded":
        return [
            make_rounded_box(
                make_span(width), (0, height), make_span(0.09, z), 0.045, frame_material
            )
        ]
    if style == "slab":
        return [make_box(make_span(width), (0, height), make_span(0.05, z), frame_material)]
    post_x = width / 2 - 0.03
    x_span, z_span = make_span(2 * post_x), make_span(0.03, z)
    parts = [
        make_rod(
            (sign * post_x, 0, z), (sign * post_x, height, z), 0.03, frame_material, side_count=8
        )
        for sign in SIDES
    ]
    parts += [
        make_box(x_span, make_span(0.07, y), z_span, frame_material) for y in (0.28, height - 0.07)
    ]
    if style == "panel":
        return [
            *parts,
            make_box(x_span, (0.28, height - 0.07), make_span(0.015, z), frame_material),
        ]
    if style == "rails":
        rail_ys = np.arange(0.28, height - 0.16, 0.16)[1:]
        return parts + [
            make_box(x_span, make_span(0.08, y), z_span, frame_material) for y in rail_ys
        ]
    bar_xs = np.linspace(-post_x, post_x, round(width / 0.12))[1:-1]
    return parts + [
        make_rod((x, 0.28, z), (x, height - 0.07, z), 0.012, frame_material) for x in bar_xs
    ]


def _generate_quilt(
    rng: Generator, x: Span, y: Span, z: Span, cover_material: Material
) -> list[MeshPart]:
    """Returns a quilt that fills the three spans, with up to three bumps."""
    parts = [make_rounded_box(x, y, z, rng.uniform(0.05, 0.13), cover_material)]
    for _ in range(rng.integers(4)):
        x_span, z_span = (
            make_span(rng.uniform(0.3, 0.6), rng.uniform(start + 0.35, stop - 0.35))
            for start, stop in (x, z)
        )
        parts.append(
            make_rounded_box(
                x_span, make_span(rng.uniform(0.08, 0.16), y[1] - 0.01), z_span, 0.3, cover_material
            )
        )
    return parts


def _generate_bedding(
    rng: Generator, width: float, length: float, y_span: Span, hem_y: float
) -> list[MeshPart]:
    """Returns a mattress within `y_span`, pillows, and covers that hang down to `hem_y`."""
    sheet_material = (
        materials.sample_linen(rng) if rng.random() < 0.6 else materials.sample_fabric(rng)
    )
    quilt_material = (
        materials.sample_linen(rng) if rng.random() < 0.2 else materials.sample_fabric(rng, 0.5)
    )
    head_z, foot_z, top_y = -length / 2, length / 2, y_span[1]
    quilt_start_z = head_z + rng.uniform(0.1, 0.75)
    parts = [
        make_rounded_box(
            make_span(width - 0.06), y_span, (head_z, foot_z - 0.03), 0.06, sheet_material
        ),
        *_generate_quilt(
            rng,
            make_span(width),
            (hem_y, top_y + QUILT_THICKNESS_M),
            (quilt_start_z, foot_z),
            quilt_material,
        ),
    ]
    if rng.random() < 0.45:
        throw_z_span = make_span(
            rng.uniform(0.25, 0.5), sample_choice(rng, (quilt_start_z + 0.2, foot_z - 0.4))
        )
        throw_material = sample_choice(rng, (sheet_material, materials.sample_fabric(rng, 0.4)))
        parts.append(
            make_rounded_box(
                make_span(width + 0.02),
                (top_y - 0.15, top_y + 0.055),
                throw_z_span,
                0.06,
                throw_material,
            )
        )
    pillow_material = sample_choice(rng, (sheet_material, quilt_material))
    is_propped = rng.random() < 0.5
    accent_material = materials.sample_fabric(rng, 0.5) if rng.random() < 0.4 else None
    for x in (0.0,) if width < 1.25 else (-width * 0.23, width * 0.23):
        pillow_width = min(0.7, width * 0.42) if x else 0.62
        if is_propped:
            parts += generate_pillow(
                rng, (pillow_width, 0.38), (x, top_y, head_z + 0.24), pillow_material
            )
        else:
            pillow_z_span = (head_z + 0.03, head_z + 0.46)
            parts.append(
                make_rounded_box(
                    make_span(pillow_width, x),
                    (top_y - 0.02, top_y + 0.16),
                    pillow_z_span,
                    0.14,
                    pillow_material,
                )
            )
        if accent_material:
            parts += generate_pillow(
                rng, (0.38, 0.32), (x * 0.8, top_y + 0.02, head_z + 0.5), accent_material
            )
    return parts


def _generate_bunk_bed(rng: Generator, width: float, length: float) -> list[MeshPart]:
    frame_material, upper_y = materials.sample_hard_finish(rng), rng.uniform(1.15, 1.35)
    x, z, height = width / 2, length / 2, upper_y + 0.42
    parts = [
        make_rod(
            (sign_x * x, 0, sign_z * z), (sign_x * x, height, sign_z * z), 0.03, frame_material
        )
        for sign_x, sign_z in CORNERS
    ]
    for y in (0.28, upper_y):
        parts.append(make_box(make_span(width), (y - 0.1, y), make_span(length), frame_material))
        parts += _generate_bedding(rng, width - 0.04, length - 0.06, (y - 0.02, y + 0.15), y - 0.01)
        parts += [
            make_rod((-x, y + 0.35, sign * z), (x, y + 0.35, sign * z), 0.025, frame_material)
            for sign in SIDES
        ]
    guard_y = upper_y + 0.3
    parts += [
        make_rod((sign * x, guard_y, -z), (sign * x, guard_y, z), 0.022, frame_material)
        for sign in SIDES
    ]
    ladder_x = sample_choice(rng, SIDES) * x
    parts.append(
        make_rod((ladder_x, 0, z - 0.42), (ladder_x, guard_y, z - 0.42), 0.02, frame_material)
    )
    rung_ys = np.arange(0.5, upper_y, 0.26)
    return parts + [
        make_rod((ladder_x, y, z - 0.42), (ladder_x, y, z), 0.016, frame_material) for y in rung_ys
    ]


def generate_bed(rng: Generator, size: Size) -> ObjectModel:
    """Returns a bed of about `size`, with its head towards -z. A narrow one may be a bunk bed."""
    width, height, length = size
    if width < 1.15 and rng.random() < 0.2:
        return assemble_model(_generate_bunk_bed(rng, width, length), "bed")
    style = sample_choice(rng, ("padded", "slab", "slab", "panel", "rails", "bars"))
    frame_material = (
        materials.sample_fabric(rng, 0) if style == "padded" else materials.sample_hard_finish(rng)
    )
    top_y = min(rng.uniform(0.45, 0.7), height - 0.1)
    deck_y = top_y - rng.uniform(0.18, 0.26)
    floor_gap = sample_choice(rng, (0.02, rng.uniform(0.08, 0.17)))
    inner_length = length - 0.1
    x, z = width / 2 - 0.08, inner_length / 2 - 0.08
    parts = [
        make_box(
            make_span(width - 0.05),
            (floor_gap, deck_y + 0.01),
            make_span(inner_length - 0.03),
            frame_material,
        ),
        *(
            make_rod(
                (sign_x * x, 0, sign_z * z), (sign_x * x, deck_y, sign_z * z), 0.03, frame_material
            )
            for sign_x, sign_z in CORNERS
        ),
        *_generate_bedding(
            rng, width, inner_length, (deck_y, top_y), rng.uniform(0.06, deck_y + 0.05)
        ),
    ]
    if height > top_y + 0.2:
        parts += _make_end_board(style, width, height, -inner_length / 2 - 0.005, frame_material)
        if rng.random() < 0.35:
            foot_height = min(height, top_y + rng.uniform(0, 0.25))
            parts += _make_end_board(style, width, foot_height, inner_length / 2, frame_material)
    support_part = make_box(
        make_span(width - 0.3), (0, top_y + QUILT_THICKNESS_M), (0.05, z - 0.1), frame_material
    )
    return assemble_model(parts, "bed", support_part=support_part)
