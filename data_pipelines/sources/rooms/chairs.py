"""Procedural dining chairs and office chairs."""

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
    make_rounded_box,
    make_span,
    revolve_profile,
    rotate_parts,
    scale_parts,
    tilt_parts,
    translate_parts,
)
from data_pipelines.sources.rooms.priors import Size, sample_choice


def _generate_backrest(
    rng: Generator,
    width: float,
    height: float,
    radius: float,
    frame_material: Material,
    cover_material: Material,
) -> list[MeshPart]:
    """Returns a vertical backrest whose bottom centre is the origin."""
    style = sample_choice(
        rng, ("ladder", "spindles", "splat", "cross", "pad", "pad", "full", "shell")
    )
    if style == "full":
        return [
            make_rounded_box(
                make_span(width), (-0.03, height), make_span(0.07), 0.03, cover_material
            )
        ]
    if style == "shell":
        panel = make_rounded_box(
            make_span(width * 0.48), (-0.02, height), make_span(0.025), 0.06, cover_material
        )
        wings = [
            rotate_parts(translate_parts([panel], (sign * width * 0.22, 0, 0)), 1, -sign * 0.3)
            for sign in SIDES
        ]
        return [
            make_rounded_box(
                make_span(0.2), (-0.03, height), make_span(0.03), 0.02, cover_material
            ),
            *wings[0],
            *wings[1],
        ]
    post_x = width / 2 - radius
    x_span, z_span = make_span(2 * post_x), make_span(0.018)
    parts = [
        make_rod(
            (sign * post_x, -0.02, 0), (sign * post_x, height - 0.01, 0), radius, frame_material
        )
        for sign in SIDES
    ]
    if style == "pad":
        y_span = (height * rng.uniform(0.2, 0.6), height)
        return [
            *parts,
            make_rounded_box(
                make_span(width), y_span, (0, rng.uniform(0.03, 0.06)), 0.04, cover_material
            ),
        ]
    parts.append(
        make_box(x_span, (height - rng.uniform(0.04, 0.11), height), z_span, frame_material)
    )
    if style == "ladder":
        rung_ys = np.linspace(0, height - 0.03, rng.integers(3, 6))[1:-1]
        return parts + [
            make_box(x_span, make_span(0.045, y), z_span, frame_material) for y in rung_ys
        ]
    bottom_y, top_y = rng.uniform(0, 0.1), height - 0.03
    parts.append(make_box(x_span, make_span(0.03, bottom_y), z_span, frame_material))
    if style == "spindles":
        spindle_xs = np.linspace(-post_x, post_x, rng.integers(5, 9))[1:-1]
        half_width = rng.uniform(0.007, 0.016)
        return parts + [
            make_box(
                make_span(2 * half_width, x), (bottom_y, top_y), make_span(0.012), frame_material
            )
            for x in spindle_xs
        ]
    if style == "splat":
        splat_x_span = make_span(width * rng.uniform(0.2, 0.5))
        return [*parts, make_box(splat_x_span, (bottom_y, top_y), make_span(0.012), frame_material)]
    return parts + [
        make_rod((sign * post_x, bottom_y, 0), (-sign * post_x, top_y, 0), 0.012, frame_material)
        for sign in SIDES
    ]


def _generate_legs(
    rng: Generator,
    half_x: float,
    half_z: float,
    height: float,
    radius: float,
    frame_material: Material,
) -> list[MeshPart]:
    """Returns a base of `height` for a seat with half extents `half_x` and `half_z`."""
    style = sample_choice(
        rng, ("straight", "straight", "braced", "splayed", "splayed", "sled", "folding")
    )
    x, z = half_x - radius, half_z - radius
    if style == "folding":
        leg_positions = [
            (sign_x * (x - radius * (sign_z + 1)), sign_z * z) for sign_x, sign_z in CORNERS
        ]
        return [
            make_rod((leg_x, height, -leg_z * 0.85), (leg_x, 0, leg_z), 0.012, frame_material)
            for leg_x, leg_z in leg_positions
        ]
    if style == "sled":
        runners = [
            make_rod((sign * x, 0.012, -z), (sign * x, 0.012, z), 0.012, frame_material)
            for sign in SIDES
        ]
        uprights = [
            make_rod((sign * x, 0, z), (sign * x, height, z), 0.012, frame_material)
            for sign in SIDES
        ]
        return [
            *runners,
            *uprights,
            make_rod((-x, 0.012, -z), (x, 0.012, -z), 0.011, frame_material),
        ]
    top_scale = rng.uniform(0.65, 0.9) if style == "splayed" else 1.0
    side_count = sample_choice(rng, (4, 8))
    taper = rng.uniform(0.6, 1)
    rear_offset = rng.uniform(0, 0.06)
    parts = [
        make_rod(
            (sign_x * x * top_scale, height, sign_z * z * top_scale),
            (sign_x * x, 0, sign_z * z - rear_offset * (sign_z < 0)),
            radius,
            frame_material,
            side_count,
            taper,
        )
        for sign_x, sign_z in CORNERS
    ]
    if style == "braced":
        y = height * rng.uniform(0.3, 0.55)
        parts += [
            make_rod((sign * x, y, -z - rear_offset / 2), (sign * x, y, z), 0.009, frame_material)
            for sign in SIDES
        ]
        parts.append(make_rod((-x, y, 0), (x, y, 0), 0.008, frame_material))
    if style != "splayed" and radius > 0.016:
        parts.append(
            make_box(make_span(2 * x), (height - 0.05, height), make_span(2 * z), frame_material)
        )
    return parts


def _generate_armrests(
    rng: Generator, half_x: float, rear_z: float, front_z: float, seat_y: float, material: Material
) -> list[MeshPart]:
    y, half_width = seat_y + rng.uniform(0.16, 0.22), rng.uniform(0.015, 0.028)
    parts = []
    for x in (-half_x, half_x):
        parts.append(
            make_box(make_span(2 * half_width, x), (y, y + 0.025), (rear_z, front_z), material)
        )
        parts.append(
            make_rod((x, seat_y - 0.04, front_z - 0.03), (x, y, front_z - 0.03), 0.013, material)
        )
    return parts


def generate_chair(rng: Generator, size: Size) -> ObjectModel:
    """Returns a wooden or metal chair of about `size`."""
    width, height, depth = size
    is_wooden = rng.random() < 0.6
    frame_material = materials.sample_hard_finish(rng) if is_wooden else materials.sample_metal(rng)
    cover_material = sample_choice(
        rng,
        (
            materials.sample_fabric(rng),
            frame_material if is_wooden else materials.sample_colored_paint(rng),
        ),
    )
    radius = rng.uniform(0.016, 0.025) if is_wooden else rng.uniform(0.011, 0.015)
    seat_y, tilt_angle = rng.uniform(0.42, 0.48), rng.uniform(0.04, 0.22)
    thickness = rng.uniform(0.025, 0.04 if cover_material is frame_material else 0.08)
    half_x, half_z = width / 2, (depth - (height - seat_y) * tilt_angle) / 2
    seat = make_rounded_box(
        make_span(width), (seat_y - thickness, seat_y), make_span(2 * half_z), 0.03, cover_material
    )
    backrest_parts = _generate_backrest(
        rng, width, height - seat_y, radius, frame_material, cover_material
    )
    parts = [
        seat,
        *_generate_legs(
            rng, half_x - 0.005, half_z - 0.005, seat_y - thickness / 2, radius, frame_material
        ),
        *tilt_parts(backrest_parts, tilt_angle, (0, seat_y - 0.01, radius - half_z)),
    ]
    if rng.random() < 0.22:
        parts += _generate_armrests(
            rng, half_x - 0.005, -half_z - 0.02, half_z - 0.03, seat_y, frame_material
        )
    return assemble_model(parts, "chair")


def generate_office_chair(rng: Generator, size: Size) -> ObjectModel:
    """Returns a swivel chair of about `size`, on a base with four or five spokes."""
    width, height, depth = size
    frame_material = sample_choice(
        rng, (materials.sample_dark_plastic, materials.sample_dark_plastic, materials.sample_metal)
    )(rng)
    cover_material = sample_choice(
        rng, (materials.sample_dark_plastic(rng), materials.sample_fabric(rng, 0))
    )
    seat_y, base_radius = rng.uniform(0.44, 0.52), min(width, depth) / 2
    half_x, half_z = width / 2 - 0.04, depth / 2 - 0.06
    spoke_parts = [
        make_rod((0, 0.12, 0), (base_radius, 0.065, 0), 0.02, frame_material, taper=0.7),
        make_rod(
            (base_radius - 0.02, 0.03, -0.02),
            (base_radius - 0.02, 0.03, 0.02),
            0.03,
            frame_material,
            side_count=8,
        ),
    ]
    spoke_count, phase = sample_choice(rng, (4, 5, 5, 5)), rng.uniform(0, np.pi)
    parts = [
        part
        for spoke_index in range(spoke_count)
        for part in rotate_parts(spoke_parts, 1, phase + 2 * np.pi * spoke_index / spoke_count)
    ]
    backrest_height, gap = height - seat_y, rng.uniform(0, 0.13)
    back_width = 2 * half_x * rng.uniform(0.8, 1)
    backrest_parts = [
        make_box(make_span(0.07), (-0.06, backrest_height * 0.6), (-0.045, -0.02), frame_material),
        *scale_parts(
            [
                make_rounded_box(
                    make_span(back_width),
                    (gap, backrest_height),
                    make_span(0.2),
                    rng.uniform(0.05, 0.13),
                    cover_material,
                )
            ],
            (1, 1, rng.uniform(0.22, 0.45)),
        ),
    ]
    parts += [
        revolve_profile([(0.032, 0.08), (0.022, seat_y - 0.05)], frame_material, side_count=8),
        make_box(
            make_span(0.1), (seat_y - 0.085, seat_y - 0.05), (-half_z - 0.03, 0.08), frame_material
        ),
        make_rounded_box(
            make_span(2 * half_x),
            (seat_y - 0.08, seat_y),
            make_span(2 * half_z),
            0.06,
            cover_material,
        ),
        *tilt_parts(backrest_parts, rng.uniform(0.03, 0.2), (0, seat_y, -half_z)),
    ]
    if rng.random() < 0.7:
        parts += _generate_armrests(
            rng, half_x + 0.008, -half_z * 0.8, half_z * 0.45, seat_y, frame_material
        )
    return assemble_model(parts, "chair")
