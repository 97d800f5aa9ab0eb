"""The walls, floor and ceiling of a room, and the unlabelled objects mounted on them."""

import numpy as np
from numpy.random import Generator

from data_pipelines.sources.rooms import materials
from data_pipelines.sources.rooms.materials import Material
from data_pipelines.sources.rooms.objects import ObjectModel, assemble_model
from data_pipelines.sources.rooms.primitives import (
    CORNERS,
    SIDES,
    MeshPart,
    make_box,
    make_rod,
    make_span,
)
from data_pipelines.sources.rooms.priors import Size, sample_choice

SHELL_THICKNESS_M = 0.1
SKIRTING_THICKNESS_M = 0.015


def generate_shell(rng: Generator, room_size: Size) -> ObjectModel:
    """Returns the floor, ceiling, walls and skirting boards that enclose `room_size`."""
    x, height, z = room_size * [0.5, 1, 0.5]
    paint_material = materials.sample_wall_finish(rng)
    skirting_material = sample_choice(
        rng, (materials.sample_white_paint, materials.sample_hard_finish)
    )(rng)
    accent_material = materials.sample_wall_finish(rng) if rng.random() < 0.2 else paint_material
    thickness = SHELL_THICKNESS_M
    skirting_thickness = SKIRTING_THICKNESS_M
    skirting_y_span = (0, rng.uniform(0.06, 0.16))
    x_span = make_span(2 * (x + thickness))
    z_span = make_span(2 * (z + thickness))
    y_span = (-thickness, height + thickness)
    parts = [
        make_box(x_span, (-thickness, 0), z_span, materials.sample_floor_finish(rng)),
        make_box(x_span, (height, height + thickness), z_span, materials.sample_white_paint(rng)),
    ]
    for sign in SIDES:
        parts += [
            make_box((sign * x, sign * (x + thickness)), y_span, z_span, paint_material),
            make_box(
                x_span,
                y_span,
                (sign * z, sign * (z + thickness)),
                accent_material if sign < 0 else paint_material,
            ),
            make_box(
                (sign * x, sign * (x - skirting_thickness)),
                skirting_y_span,
                z_span,
                skirting_material,
            ),
            make_box(
                x_span,
                skirting_y_span,
                (sign * z, sign * (z - skirting_thickness)),
                skirting_material,
            ),
        ]
    return assemble_model(parts)


def _make_framed_panel(
    width: float, height: float, border: float, frame_material: Material, panel_material: Material
) -> list[MeshPart]:
    """Returns a vertical panel inside a frame whose bars are `border` metres wide."""
    inner_x_span, z_span = make_span(width - 2 * border), (0, 0.019)
    return [
        make_box(inner_x_span, (border, height - border), (0, 0.008), panel_material),
        *(
            make_box(
                make_span(border, sign * (width - border) / 2), (0, height), z_span, frame_material
            )
            for sign in SIDES
        ),
        *(
            make_box(inner_x_span, (y, y + border), z_span, frame_material)
            for y in (0, height - border)
        ),
    ]


def generate_window(rng: Generator) -> ObjectModel:
    """Returns a window, which emits daylight with probability 0.8."""
    width, height = rng.uniform([0.7, 0.9], [2.0, 1.35])
    frame_material = sample_choice(
        rng, (materials.sample_white_paint, materials.sample_white_paint, materials.sample_wood)
    )(rng)
    is_daylight = rng.random() < 0.8
    parts = _make_framed_panel(
        width,
        height,
        0.07,
        frame_material,
        (materials.sample_window_view if is_daylight else materials.sample_linen)(rng),
    )
    for x in np.linspace(-width / 2, width / 2, rng.integers(2, 5))[1:-1]:
        parts.append(
            make_box(make_span(0.04, x), (0.01, height - 0.01), (0, 0.016), frame_material)
        )
    if rng.random() < 0.6:
        parts.append(
            make_box(
                make_span(width - 0.02), make_span(0.04, height / 2), (0, 0.014), frame_material
            )
        )
    return assemble_model(parts, light_position=(0, height * 0.65, 0.8) if is_daylight else None)


def generate_curtains(rng: Generator, window_width: float, height: float) -> ObjectModel:
    cloth_material, half_width = materials.sample_fabric(rng, 0.3), window_width / 2 + 0.15
    parts = [
        make_rod(
            (-half_width, height, 0), (half_width, height, 0), 0.012, materials.sample_metal(rng)
        )
    ]
    for side in SIDES:
        for fold_index in range(rng.integers(4, 9)):
            x = side * (half_width - 0.06 * fold_index)
            bottom_point = (x + rng.normal(0, 0.008), 0, 0)
            parts.append(
                make_rod(bottom_point, (x, height, 0), 0.034, cloth_material, side_count=6)
            )
    return assemble_model(parts)


def generate_door(rng: Generator) -> ObjectModel:
    width, height = rng.uniform([0.85, 2.0], [1.05, 2.15])
    leaf_material = sample_choice(rng, (materials.sample_white_paint, materials.sample_wood))(rng)
    parts = _make_framed_panel(
        width,
        height,
        0.07,
        sample_choice(rng, (leaf_material, materials.sample_white_paint(rng))),
        leaf_material,
    )
    if rng.random() < 0.6:
        panels = [
            (make_span(0.24, sign_x * 0.18), make_span(0.7, 1.0 + sign_y * 0.45))
            for sign_x, sign_y in CORNERS
        ]
        parts += [make_box(x, y, (0, 0.018), leaf_material) for x, y in panels]
    handle_x_span = make_span(0.1, sample_choice(rng, SIDES) * (width / 2 - 0.15))
    return assemble_model(
        [*parts, make_box(handle_x_span, (0.99, 1.02), (0, 0.05), materials.sample_metal(rng))]
    )


def generate_painting(rng: Generator) -> ObjectModel:
    width, height = rng.uniform([0.22, 0.28], [0.95, 0.8])
    border = rng.uniform(0.015, 0.07)
    return assemble_model(
        _make_framed_panel(
            width, height, border, materials.sample_hard_finish(rng), materials.sample_artwork(rng)
        )
    )


def generate_notice_board(rng: Generator) -> ObjectModel:
    width, height = rng.uniform([0.9, 0.7], [2.2, 1.1])
    parts = _make_framed_panel(
        width, height, 0.02, materials.sample_metal(rng), materials.sample_white_paint(rng)
    )
    for sheet_index in range(rng.integers(5)):
        x, y = rng.uniform([0.2 - width / 2, 0.2], [width / 2 - 0.2, height - 0.2])
        z_span = (0, 0.009 + 0.001 * sheet_index)
        parts.append(
            make_box(make_span(0.21, x), make_span(0.29, y), z_span, materials.sample_artwork(rng))
        )
    return assemble_model(parts)


def generate_wall_shelf(rng: Generator) -> ObjectModel:
    width, depth = rng.uniform([0.6, 0.18], [1.4, 0.28])
    board = make_box(
        make_span(width), (0, 0.03), make_span(depth), materials.sample_hard_finish(rng)
    )
    return assemble_model([board], support_part=board)


def generate_radiator(rng: Generator) -> ObjectModel:
    paint_material, height = materials.sample_white_paint(rng), rng.uniform(0.5, 0.75)
    fin_xs = 0.07 * np.arange(rng.integers(7, 16))
    parts = [make_box(make_span(0.045, x), (0, height), (0, 0.1), paint_material) for x in fin_xs]
    return assemble_model(
        [*parts, make_box((0, fin_xs[-1]), (0.08, height - 0.05), (0.03, 0.06), paint_material)]
    )
