"""Unlabelled cabinets and shelves. Unlike desks and tables, all are closed down to the floor."""

import itertools

import numpy as np
from numpy.random import Generator

from data_pipelines.sources.rooms import materials
from data_pipelines.sources.rooms.materials import Material
from data_pipelines.sources.rooms.objects import ObjectModel, assemble_model
from data_pipelines.sources.rooms.primitives import SIDES, MeshPart, Span, make_box, make_span
from data_pipelines.sources.rooms.priors import Size


def make_front_panels(
    x: Span,
    y: Span,
    z: float,
    grid_shape: tuple[int, int],
    material: Material,
    handle_material: Material,
) -> list[MeshPart]:
    """Returns a grid (columns, rows) of doors or drawers with handles, on the plane at `z`."""
    x_spans = itertools.pairwise(np.linspace(*x, grid_shape[0] + 1))
    y_spans = itertools.pairwise(np.linspace(*y, grid_shape[1] + 1))
    parts = []
    for (left, right), (low, high) in itertools.product(x_spans, y_spans):
        panel_spans = (left + 0.009, right - 0.009), (low + 0.009, high - 0.009)
        is_door = high - low > right - left
        handle_x_span = (
            make_span(0.018, left + 0.05) if is_door else make_span(0.1, (left + right) / 2)
        )
        handle_y_span = make_span(0.12 if is_door else 0.018, (low + high) / 2)
        parts.append(make_box(*panel_spans, (z, z + 0.018), material))
        parts.append(
            make_box(handle_x_span, handle_y_span, (z + 0.018, z + 0.036), handle_material)
        )
    return parts


def generate_cabinet(rng: Generator, size: Size) -> ObjectModel:
    """Returns a cabinet of about `size`, with doors or drawers and a supporting top."""
    width, height, depth = size
    material, has_drawers = materials.sample_hard_finish(rng), height < 1.4 and rng.random() < 0.6
    column_count = max(1, round(width / (0.75 if has_drawers else 0.45)))
    grid_shape = column_count, max(1, round(height / 0.23)) if has_drawers else 1
    lid = make_box(make_span(width), (height - 0.025, height), make_span(depth), material)
    x_span, front_z = make_span(width - 0.03), depth / 2 - 0.03
    parts = [
        lid,
        make_box(x_span, (0, height - 0.025), (-depth / 2, front_z), material),
        *make_front_panels(
            x_span,
            (0.05, height - 0.03),
            front_z,
            grid_shape,
            material,
            materials.sample_metal(rng),
        ),
    ]
    return assemble_model(parts, support_part=lid)


def generate_nightstand(rng: Generator) -> ObjectModel:
    return generate_cabinet(rng, rng.uniform([0.38, 0.45, 0.35], [0.6, 0.7, 0.48]))


def generate_dresser(rng: Generator) -> ObjectModel:
    return generate_cabinet(rng, rng.uniform([0.45, 0.7, 0.4], [1.6, 1.35, 0.6]))


def generate_wardrobe(rng: Generator) -> ObjectModel:
    return generate_cabinet(rng, rng.uniform([0.7, 1.7, 0.45], [1.7, 2.15, 0.62]))


def generate_bookcase(rng: Generator) -> ObjectModel:
    """Returns an open bookcase, with up to four groups of books per shelf."""
    width, height, depth = rng.uniform([0.55, 0.85, 0.26], [1.4, 2.1, 0.38])
    material = materials.sample_hard_finish(rng)
    book_material = materials.sample_artwork(rng, "spines")
    x, z_span = width / 2 - 0.02, make_span(depth)
    shelf_ys = np.linspace(0.06, height, round(height / rng.uniform(0.3, 0.4)) + 1)
    shelves = [make_box(make_span(2 * x), (y - 0.025, y), z_span, material) for y in shelf_ys]
    parts = [
        *shelves,
        *(make_box((sign * x, sign * width / 2), (0, height), z_span, material) for sign in SIDES),
        make_box(make_span(2 * x), (0, height - 0.03), (-depth / 2, 0.01 - depth / 2), material),
    ]
    for y in shelf_ys[:-1]:
        for book_x_span in itertools.pairwise([-x, *np.sort(rng.uniform(-x, x, 3)), x]):
            if rng.random() < 0.7 and book_x_span[1] - book_x_span[0] > 0.02:
                book_y_span = (y, y + rng.uniform(0.13, 0.24))
                front_z = depth / 2 - rng.uniform(0.02, 0.08)
                parts.append(
                    make_box(book_x_span, book_y_span, (0.02 - depth / 2, front_z), book_material)
                )
    return assemble_model(parts, support_part=shelves[-1])
