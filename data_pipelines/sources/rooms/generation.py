"""Generates a room: arrangements first, then doors, windows, cabinets and clutter."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from data_pipelines.sources.rooms import cabinets, clutter, fixtures
from data_pipelines.sources.rooms.arrangements import (
    Arrangement,
    FurnitureSampler,
    add_dining_set,
    add_lounge,
    add_sleeping_area,
    add_table_grid,
    add_wall_chairs,
    add_workplace,
)
from data_pipelines.sources.rooms.floor_plan import FloorPlan, ObjectInstance
from data_pipelines.sources.rooms.priors import sample_choice


class RoomType(NamedTuple):
    probability: float
    side_range_m: tuple[float, float]
    arrangement_probabilities: Mapping[Arrangement, float]  # Sampled in this order.
    is_home: bool


ROOM_TYPES = (
    RoomType(
        0.27, (3.2, 5.2), {add_sleeping_area: 1, add_workplace: 0.45, add_wall_chairs: 0.35}, True
    ),
    RoomType(0.27, (3.6, 6.0), {add_lounge: 1, add_dining_set: 0.2, add_workplace: 0.15}, True),
    RoomType(0.15, (3.6, 5.6), {add_dining_set: 1, add_lounge: 0.15, add_wall_chairs: 0.2}, True),
    RoomType(
        0.17, (3.0, 5.0), {add_workplace: 1, add_wall_chairs: 0.5, add_dining_set: 0.15}, False
    ),
    RoomType(
        0.07, (4.2, 6.5), {add_dining_set: 1, add_workplace: 0.4, add_wall_chairs: 0.5}, False
    ),
    RoomType(0.07, (5.0, 7.5), {add_table_grid: 1}, False),
)
SURFACE_CLUTTER = (
    *(clutter.generate_vessel, clutter.generate_papers) * 3,
    *(clutter.generate_small_carton,) * 2,
    clutter.generate_table_plant,
    clutter.generate_cloth_pile,
)
BED_CLUTTER = (clutter.generate_cloth_pile, clutter.generate_cloth_pile, clutter.generate_papers)
FLOOR_CLUTTER = (
    clutter.generate_floor_plant,
    clutter.generate_floor_lamp,
    clutter.generate_waste_bin,
    clutter.generate_large_carton,
    clutter.generate_cloth_pile,
)
WALL_FURNITURE = (
    cabinets.generate_bookcase,
    cabinets.generate_bookcase,
    cabinets.generate_dresser,
    cabinets.generate_dresser,
    cabinets.generate_wardrobe,
    fixtures.generate_radiator,
)


def _add_openings(rng: Generator, plan: FloorPlan, is_home: bool) -> None:
    for _ in range(rng.integers(1, 3)):
        window = plan.add_at_wall(
            rng, fixtures.generate_window(rng), 0, elevation_m=rng.uniform(0.75, 0.95)
        )
        if window and is_home and rng.random() < 0.6:
            width, height, _ = window.model.size
            curtain_overhang = window.origin_room[1] - sample_choice(rng, (0.03, 0.03, 0.6))
            plan.add_instance(
                window.place_relative(
                    fixtures.generate_curtains(rng, width, height + curtain_overhang + 0.05),
                    (0, -curtain_overhang, 0.06),
                )
            )
    for _ in range(rng.integers(1, 3)):
        plan.add_at_wall(rng, fixtures.generate_door(rng), gap_m=0)


def _add_clutter(rng: Generator, plan: FloorPlan, is_home: bool) -> None:
    for _ in range(rng.integers(2, 6)):
        plan.add_at_wall(rng, sample_choice(rng, WALL_FURNITURE)(rng))
    wall_generators = (
        (fixtures.generate_painting,) * 3
        + (fixtures.generate_wall_shelf,)
        + (fixtures.generate_notice_board,) * (0 if is_home else 2)
    )
    for _ in range(rng.integers(3, 9)):
        plan.add_at_wall(
            rng,
            sample_choice(rng, wall_generators)(rng),
            gap_m=0,
            elevation_m=rng.uniform(1.0, 1.5),
        )
    clutter_density = rng.uniform(0.2, 1)
    for _ in range(rng.poisson(6 * clutter_density)):
        plan.add_at_wall(
            rng, sample_choice(rng, FLOOR_CLUTTER)(rng), gap_m=0.03 + rng.exponential(0.2)
        )
    for support in list(plan.instances):
        if support.model.support_bounds is not None:
            generators = BED_CLUTTER if support.model.label == "bed" else SURFACE_CLUTTER
            for _ in range(rng.poisson(clutter_density * min(4, 3 * support.model.size[0]))):
                plan.add_on_support(
                    support, sample_choice(rng, generators)(rng), rng.random(2), rng.normal(0, 0.5)
                )
    if is_home and rng.random() < 0.55:
        plan.add_freestanding(rng, clutter.generate_rug(rng), margin_m=0.5)


def generate_floor_plan(rng: Generator, sample_furniture: FurnitureSampler) -> FloorPlan:
    """Samples a room type and size, and places objects in the room.

    Args:
        rng: The random generator.
        sample_furniture: Samples the labelled models.

    Returns:
        The furnished room, without its walls, floor and ceiling.
    """
    probabilities = [room_type.probability for room_type in ROOM_TYPES]
    room_type = ROOM_TYPES[rng.choice(len(ROOM_TYPES), p=probabilities)]
    width, depth = rng.uniform(*room_type.side_range_m, 2)
    plan = FloorPlan(np.array([width, rng.uniform(2.4, 3.0), depth]))
    for arrangement, probability in room_type.arrangement_probabilities.items():
        if rng.random() < probability:
            arrangement(rng, plan, sample_furniture)
    _add_openings(rng, plan, room_type.is_home)
    _add_clutter(rng, plan, room_type.is_home)
    return plan


def enclose_floor_plan(rng: Generator, plan: FloorPlan) -> list[ObjectInstance]:
    """Returns all instances to render: those of `plan`, then the room's shell."""
    shell_origin = np.array([0, -fixtures.SHELL_THICKNESS_M, 0])
    return [
        *plan.instances,
        ObjectInstance(fixtures.generate_shell(rng, plan.size), shell_origin, 0.0),
    ]
