"""Procedural upholstered seats: sofas, corner sofas and armchairs."""

import itertools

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
    tilt_parts,
)
from data_pipelines.sources.rooms.priors import Size, sample_choice


def generate_pillow(
    rng: Generator, size: Span, origin: tuple[float, float, float], cover_material: Material
) -> list[MeshPart]:
    """Returns a pillow of `size` (width, height), standing at `origin` and tilted towards -z."""
    cushion = make_rounded_box(
        make_span(size[0]), (0, size[1]), make_span(0.14), 0.1, cover_material
    )
    return tilt_parts([cushion], rng.uniform(0.3, 0.6), origin)


def _make_armrest(
    style: str,
    x: Span,
    y: Span,
    z: Span,
    radius: float,
    cover_material: Material,
    frame_material: Material,
) -> list[MeshPart]:
    center_x, thickness = (x[0] + x[1]) / 2, abs(x[1] - x[0])
    match style:
        case "padded":
            return [make_rounded_box(x, y, z, radius, cover_material)]
        case "rolled":
            axis_y = y[1] - thickness / 2
            return [
                make_rounded_box(
                    make_span(0.75 * thickness, center_x), (y[0], axis_y), z, 0.02, cover_material
                ),
                make_rod(
                    (center_x, axis_y, z[0]),
                    (center_x, axis_y, z[1]),
                    thickness / 2,
                    cover_material,
                    side_count=12,
                ),
            ]
        case "open":
            post_zs = (z[0] + 0.04, z[1] - 0.04)
            posts = [
                make_rod((center_x, 0, post_z), (center_x, y[1], post_z), 0.024, frame_material)
                for post_z in post_zs
            ]
            return [*posts, make_box(x, (y[1], y[1] + 0.03), z, frame_material)]
        case _:
            return []


def _generate_upholstered_parts(
    rng: Generator, size: Size, seat_count: int, chaise_length_m: float
) -> list[MeshPart]:
    """Returns the parts of a sofa. One end seat extends forward by `chaise_length_m`."""
    width, height, depth = size
    cover_material, frame_material = materials.sample_fabric(rng, 0.15), materials.sample_wood(rng)
    style = sample_choice(rng, ("padded", "padded", "padded", "rolled", "rolled", "open", "none"))
    arm_width = {"open": 0.05, "none": 0.0}.get(style, rng.uniform(0.1, min(0.26, width * 0.2)))
    floor_gap = rng.uniform(0.16, 0.24) if style == "open" else rng.uniform(0.03, 0.16)
    seat_y, radius = rng.uniform(0.4, 0.48), rng.uniform(0.025, 0.1)
    base_y, back_thickness = seat_y - rng.uniform(0.1, 0.15), rng.uniform(0.1, 0.2)
    inner_x, rear_z, front_z = width / 2 - arm_width, -depth / 2, depth / 2
    back_y = height - sample_choice(rng, (0, rng.uniform(0.03, 0.12)))
    parts = [
        make_rounded_box(
            make_span(2 * inner_x + 0.04),
            (floor_gap, base_y),
            (rear_z + 0.01, front_z - 0.02),
            0.02,
            cover_material,
        ),
        make_rounded_box(
            make_span(width - arm_width),
            (floor_gap + 0.01, back_y),
            (rear_z, rear_z + back_thickness),
            radius,
            cover_material,
        ),
    ]
    foot_positions = [
        (sign_x * (inner_x + arm_width / 2 - 0.06), sign_z * (front_z - 0.08))
        for sign_x, sign_z in CORNERS
    ]
    arm_y = rng.uniform(seat_y + 0.1, min(height, seat_y + 0.28))
    for side in SIDES:
        x_span = (side * inner_x, side * width / 2)
        parts += _make_armrest(
            style,
            x_span,
            (floor_gap, arm_y),
            (rear_z + 0.005, front_z),
            radius,
            cover_material,
            frame_material,
        )
    chaise_index, tilt_angle = sample_choice(rng, (0, seat_count - 1)), rng.uniform(0.1, 0.3)
    has_back_cushions = back_y < height or rng.random() < 0.6
    for seat_index, x_span in enumerate(
        itertools.pairwise(np.linspace(-inner_x, inner_x, seat_count + 1))
    ):
        seat_front_z = front_z + chaise_length_m * (seat_index == chaise_index)
        parts.append(
            make_rounded_box(
                x_span,
                (base_y - 0.02, seat_y),
                (rear_z + back_thickness / 2, seat_front_z),
                radius,
                cover_material,
            )
        )
        if seat_front_z > front_z:
            parts.append(
                make_rounded_box(
                    x_span, (floor_gap, base_y), (0, seat_front_z - 0.02), 0.02, cover_material
                )
            )
            foot_positions += [
                (x_span[0] + 0.06, seat_front_z - 0.08),
                (x_span[1] - 0.06, seat_front_z - 0.08),
            ]
        if has_back_cushions:
            cushion = make_rounded_box(
                x_span, (-0.03, height - seat_y), make_span(0.17), radius + 0.03, cover_material
            )
            parts += tilt_parts([cushion], tilt_angle, (0, seat_y, rear_z + back_thickness + 0.1))
    foot_radius = rng.uniform(0.018, 0.035)
    parts += [
        make_rod((x, floor_gap + 0.02, z), (x, 0, z), foot_radius, frame_material, 8, 0.7)
        for x, z in foot_positions
    ]
    accent_material = materials.sample_fabric(rng, 0.55)
    for x in (inner_x - 0.22, 0.22 - inner_x)[: min(seat_count, sample_choice(rng, (0, 1, 2)))]:
        origin = (x, seat_y - 0.01, rear_z + back_thickness + 0.17 + 0.15 * has_back_cushions)
        parts += generate_pillow(rng, (0.4, rng.uniform(0.28, 0.38)), origin, accent_material)
    return parts


def generate_sofa(rng: Generator, size: Size) -> ObjectModel:
    """Returns a sofa of about `size`. A wide one may have a chaise, which adds depth."""
    seat_count = max(2, round(size[0] / rng.uniform(0.65, 0.95)))
    chaise_length_m = rng.uniform(0.45, 0.8) if size[0] > 1.9 and rng.random() < 0.3 else 0.0
    return assemble_model(
        _generate_upholstered_parts(rng, size, seat_count, chaise_length_m), "sofa"
    )


def generate_armchair(rng: Generator, size: Size) -> ObjectModel:
    return assemble_model(
        _generate_upholstered_parts(rng, size, seat_count=1, chaise_length_m=0.0), "chair"
    )
