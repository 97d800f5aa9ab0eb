"""Procedural tables, labelled with their exact symmetry, and desks."""

import numpy as np
from numpy.random import Generator

from data_pipelines.sources.rooms import materials
from data_pipelines.sources.rooms.cabinets import make_front_panels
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
    scale_parts,
)
from data_pipelines.sources.rooms.priors import Size, sample_choice
from relnet_jax.structures import Symmetry

CIRCLE_SIDE_COUNT = 32


def _generate_four_legs(
    rng: Generator, x: float, z: float, height: float, frame_material: Material
) -> list[MeshPart]:
    """Returns four symmetric legs within the half extents `x` and `z`."""
    radius, inset = rng.uniform(0.014, 0.04), rng.uniform(0.005, 0.06)
    x, z = x - radius - inset, z - radius - inset
    splay = sample_choice(rng, (0, 0, 0, min(x, z) * 0.25))
    side_count = sample_choice(rng, (4, 4, 8))
    taper = sample_choice(rng, (1, rng.uniform(0.55, 0.9)))
    parts = [
        make_rod(
            (sign_x * (x - splay), height, sign_z * (z - splay)),
            (sign_x * x, 0, sign_z * z),
            radius,
            frame_material,
            side_count,
            taper,
        )
        for sign_x, sign_z in CORNERS
    ]
    if rng.random() < 0.65:
        apron_y_span = (height - rng.uniform(0.03, 0.09), height)
        parts.append(
            make_box(
                make_span(2 * (x - splay)), apron_y_span, make_span(2 * (z - splay)), frame_material
            )
        )
    if height < 0.62 and not splay and rng.random() < 0.5:
        shelf_y_span = make_span(0.02, height * rng.uniform(0.25, 0.45))
        parts.append(make_box(make_span(2 * x), shelf_y_span, make_span(2 * z), frame_material))
    return parts


def _generate_pedestal(
    rng: Generator, base_radius: float, height: float, frame_material: Material, has_disc_base: bool
) -> list[MeshPart]:
    stem_radius = rng.uniform(0.03, 0.08)
    if has_disc_base:
        profile = [
            (base_radius, 0),
            (base_radius, 0.02),
            (stem_radius, rng.uniform(0.03, 0.18)),
            (stem_radius, height),
        ]
        return [revolve_profile(profile, frame_material, CIRCLE_SIDE_COUNT)]
    joint_y = min(rng.uniform(0.03, 0.2), base_radius * 0.6)
    foot_positions = [(base_radius, 0), (-base_radius, 0), (0, base_radius), (0, -base_radius)]
    feet = [
        make_rod((0, joint_y, 0), (x, 0.022, z), 0.022, frame_material) for x, z in foot_positions
    ]
    return [
        revolve_profile([(stem_radius, joint_y - 0.02), (stem_radius, height)], frame_material),
        *feet,
    ]


def _generate_end_supports(
    rng: Generator, x: float, z: float, height: float, frame_material: Material
) -> list[MeshPart]:
    """Returns supports at -`x` and `x` for a long table top."""
    style = sample_choice(rng, ("panel", "trestle", "cross", "loop"))
    parts = [make_box(make_span(2 * x), (height - 0.06, height), make_span(0.04), frame_material)]
    for end_x in (-x, x):
        x_span = make_span(0.04, end_x)
        if style == "panel":
            parts.append(make_box(x_span, (0, height), make_span(2 * z), frame_material))
        elif style == "cross":
            parts += [
                make_rod(
                    (end_x, 0, sign * z * 0.9),
                    (end_x, height, -sign * z * 0.9),
                    0.022,
                    frame_material,
                )
                for sign in SIDES
            ]
        else:
            post_zs = (0.0,) if style == "trestle" else (0.02 - z, z - 0.02)
            parts.append(
                make_box(make_span(0.05, end_x), (0, 0.035), make_span(2 * z), frame_material)
            )
            parts += [
                make_box(
                    x_span, (0.03, height), make_span(0.08 / len(post_zs), post_z), frame_material
                )
                for post_z in post_zs
            ]
    return parts


def generate_table(rng: Generator, size: Size) -> ObjectModel:
    """Returns a rectangular, oval, square or round table of about `size`."""
    width, height, depth = size
    outline = sample_choice(
        rng, ("oblong",) * 5 + ("oval",) + ("square", "round", "round") * int(width < 1.4)
    )
    if outline in ("square", "round"):
        width = depth = (width + depth) / 2
    else:
        width, depth = max(width, depth * 1.15), min(width, depth)
    body_material = materials.sample_hard_finish(rng)
    frame_material = body_material if rng.random() < 0.65 else materials.sample_metal(rng)
    underside_y = height - rng.uniform(0.02, 0.055)
    has_cloth = height > 0.62 and rng.random() < 0.14
    hem_y = height - rng.uniform(0.08, 0.22) if has_cloth else underside_y
    top_material = (
        sample_choice(rng, (materials.sample_linen(rng), materials.sample_fabric(rng, 0.6)))
        if has_cloth
        else body_material
    )
    is_curved = outline in ("round", "oval")
    if is_curved:
        disc = revolve_profile([(0.5, hem_y), (0.5, height)], top_material, CIRCLE_SIDE_COUNT)
        [slab] = scale_parts([disc], (width, 1, depth))
    elif rng.random() < 0.3:
        slab = make_rounded_box(
            make_span(width), (hem_y, height), make_span(depth), 0.015, top_material
        )
    else:
        slab = make_box(make_span(width), (hem_y, height), make_span(depth), top_material)
    x, z = np.array([width, depth]) / 2 * (0.7 if is_curved else 0.98)
    symmetry = Symmetry.QUARTER_TURN if width == depth else Symmetry.HALF_TURN
    if width == depth and rng.random() < (0.65 if is_curved else 0.3):
        has_disc_base = rng.random() < 0.6
        base_parts = _generate_pedestal(
            rng, width * rng.uniform(0.24, 0.33), underside_y, frame_material, has_disc_base
        )
        symmetry = Symmetry.ROUND if is_curved and has_disc_base else symmetry
    elif width != depth and rng.random() < 0.35:
        base_parts = _generate_end_supports(
            rng, x * rng.uniform(0.7, 0.92), z * 0.9, underside_y, frame_material
        )
    else:
        base_parts = _generate_four_legs(rng, x, z, underside_y, frame_material)
    support_part = make_box(make_span(2 * x), (hem_y, height), make_span(2 * z), top_material)
    return assemble_model([slab, *base_parts], "table", symmetry, support_part=support_part)


def generate_desk(rng: Generator, size: Size) -> ObjectModel:
    """Returns a desk with its seating side at +z. A back panel always breaks the symmetry."""
    width, height, depth = size
    body_material, metal_material = materials.sample_hard_finish(rng), materials.sample_metal(rng)
    frame_material = body_material if rng.random() < 0.65 else metal_material
    underside_y, x, z = height - rng.uniform(0.02, 0.04), width / 2 - 0.02, depth / 2 - 0.02
    slab = make_box(make_span(width), (underside_y, height), make_span(depth), body_material)
    back_panel_y_span = (underside_y * rng.uniform(0.25, 0.8), underside_y)
    parts = [
        slab,
        make_box(
            make_span(2 * x - 0.01), back_panel_y_span, (0.005 - z, 0.025 - z), frame_material
        ),
    ]
    support_style, side = sample_choice(rng, ("panel", "legs")), sample_choice(rng, SIDES)
    for sign, min_width in ((side, 1.0), (-side, 1.45)):
        if width > min_width and rng.random() < 0.6:
            drawer_x_span = (min(sign * x, sign * (x - 0.38)), max(sign * x, sign * (x - 0.38)))
            parts.append(make_box(drawer_x_span, (0, underside_y), (-z, z - 0.02), body_material))
            parts += make_front_panels(
                drawer_x_span,
                (0.05, underside_y),
                z - 0.02,
                (1, sample_choice(rng, (2, 3, 4))),
                body_material,
                metal_material,
            )
        elif support_style == "panel":
            parts.append(
                make_box(
                    (sign * x, sign * (x - 0.025)),
                    (0, underside_y),
                    make_span(2 * z),
                    frame_material,
                )
            )
        else:
            feet = [(sign * (x - 0.02), sign_z * (z - 0.02)) for sign_z in SIDES]
            parts += [
                make_rod((leg_x, 0, leg_z), (leg_x, underside_y, leg_z), 0.02, frame_material)
                for leg_x, leg_z in feet
            ]
    if rng.random() < 0.35:
        tray_y_span = (underside_y - 0.07, underside_y)
        parts.append(make_box(make_span(0.55), tray_y_span, (-z / 2, z - 0.025), body_material))
        parts += make_front_panels(
            make_span(0.55), tray_y_span, z - 0.025, (1, 1), body_material, metal_material
        )
    extension_sample = rng.random()
    if extension_sample < 0.14:
        hutch_top_y, hutch_z_span = height + rng.uniform(0.3, 0.65), (-z, 0.2 - z)
        parts += [
            make_box(make_span(0.02, sign * x), (height, hutch_top_y), hutch_z_span, body_material)
            for sign in SIDES
        ]
        parts.append(
            make_box(make_span(2 * x), (height, hutch_top_y), (-z, 0.012 - z), body_material)
        )
        parts += [
            make_box(make_span(2 * x), (y - 0.02, y), hutch_z_span, body_material)
            for y in (hutch_top_y, hutch_top_y - 0.2)
        ]
    elif extension_sample < 0.26 and width > 1.35:
        wing_x_span = (side * width / 2, side * (width / 2 - 0.45))
        wing_end_z = z + rng.uniform(0.5, 0.9)
        parts.append(
            make_box(wing_x_span, (underside_y, height), (depth / 2, wing_end_z), body_material)
        )
        parts.append(
            make_box(
                wing_x_span,
                (0, underside_y),
                (wing_end_z - 0.04, wing_end_z - 0.015),
                frame_material,
            )
        )
    return assemble_model(parts, "desk", support_part=slab)
