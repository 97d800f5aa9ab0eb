"""Procedural flat-panel and CRT televisions, also used as computer monitors."""

from numpy.random import Generator

from data_pipelines.sources.rooms import materials
from data_pipelines.sources.rooms.materials import Material
from data_pipelines.sources.rooms.objects import ObjectModel, assemble_model
from data_pipelines.sources.rooms.primitives import (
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


def _generate_stand(
    rng: Generator, width: float, stand_height: float, depth: float, case_material: Material
) -> list[MeshPart]:
    style = sample_choice(rng, ("plate", "disc", "feet"))
    if style == "feet":
        foot_positions = [
            (sign_x * width * 0.36, sign_z * depth / 2) for sign_x in SIDES for sign_z in SIDES
        ]
        return [
            make_rod((x, stand_height + 0.01, -0.01), (x, 0.008, z), 0.008, case_material)
            for x, z in foot_positions
        ]
    base_width = width * rng.uniform(0.3, 0.55)
    neck = make_box(
        make_span(width * rng.uniform(0.06, 0.2)),
        (0.01, stand_height + 0.1),
        (-0.045, -0.015),
        case_material,
    )
    if style == "plate":
        return [neck, make_box(make_span(base_width), (0, 0.018), make_span(depth), case_material)]
    return [
        neck,
        *scale_parts(
            [revolve_profile([(0.5, 0), (0.45, 0.02)], case_material, 16)], (base_width, 1, depth)
        ),
    ]


def generate_television(rng: Generator, size: Size) -> ObjectModel:
    """Returns a television of about `size`. A narrow one may be a deeper CRT."""
    width, height, depth = size
    case_material = sample_choice(
        rng, (materials.sample_dark_plastic, materials.sample_dark_plastic, materials.sample_metal)
    )(rng)
    if width < 0.85 and rng.random() < 0.25:
        height, depth = width * rng.uniform(0.78, 0.92), width * rng.uniform(0.55, 0.7)
        bezel, screen_bottom_y = width * rng.uniform(0.05, 0.09), height * rng.uniform(0.12, 0.2)
        parts = [
            make_rounded_box(
                make_span(width), (0, height), (-depth * 0.45, 0), 0.02, case_material
            ),
            make_rounded_box(
                make_span(width * 0.72), (0, height * 0.8), (-depth, -0.05), 0.06, case_material
            ),
        ]
    else:
        stand_height, bezel = rng.uniform(0.04, 0.11), rng.uniform(0.01, 0.045)
        thickness = rng.uniform(0.02, 0.06)
        screen_bottom_y = stand_height + bezel * rng.uniform(1, 2)
        rear_y_span = make_span(
            (height - stand_height) * rng.uniform(0.4, 0.8), (height + stand_height) / 2
        )
        parts = [
            make_box(make_span(width), (stand_height, height), (-thickness, 0), case_material),
            make_box(
                make_span(width * rng.uniform(0.4, 0.8)),
                rear_y_span,
                (-thickness - 0.025, -0.01),
                case_material,
            ),
            *_generate_stand(rng, width, stand_height, depth, case_material),
        ]
    screen = make_box(
        make_span(width - 2 * bezel),
        (screen_bottom_y, height - bezel),
        (-0.005, 0.002),
        materials.sample_screen(rng),
    )
    return assemble_model([*parts, screen], "television")
