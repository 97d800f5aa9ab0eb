"""Furniture arrangements, which produce the pairwise relations that the network learns.

Each public function is an `Arrangement`: it samples models and adds those that fit to `plan`.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from data_pipelines.sources.rooms import cabinets, clutter
from data_pipelines.sources.rooms.floor_plan import WALL_GAP_M, FloorPlan, ObjectInstance
from data_pipelines.sources.rooms.objects import ObjectModel
from data_pipelines.sources.rooms.primitives import SIDES, make_axis_rotation
from data_pipelines.sources.rooms.priors import Role, sample_choice

FurnitureSampler = Callable[[Generator, Role], ObjectModel]
Arrangement = Callable[[Generator, FloorPlan, FurnitureSampler], None]


def _add_chair_at_table(
    rng: Generator,
    plan: FloorPlan,
    table: ObjectInstance,
    chair: ObjectModel,
    side: int,
    lateral_offset_m: float,
) -> None:
    """Adds `chair` facing `side` of `table` (0 is the front), at the smallest gap that fits."""
    edge_distance = table.model.size[0 if side % 2 else 2] / 2
    if table.model.label == "desk" and table.model.support_bounds is not None:
        # An L-shaped desk's bounding box extends past the edge where the chair goes.
        edge_distance = table.model.support_bounds[1, 2]
    side_yaw = side * np.pi / 2
    yaw = side_yaw + np.pi + rng.normal(0, 0.07 if rng.random() < 0.7 else 0.45)
    for gap in rng.uniform(-0.3, 0.05) + np.array([0, 0.12, 0.24, 0.38, 0.52]):
        distance = edge_distance + chair.size[2] / 2 + gap
        origin = make_axis_rotation(1, side_yaw) @ [lateral_offset_m, 0, distance]
        if plan.add_instance(table.place_relative(chair, origin, yaw)):
            return


def _add_chairs_around_table(
    rng: Generator, plan: FloorPlan, table: ObjectInstance, chair: ObjectModel
) -> None:
    """Adds evenly spaced instances of `chair` on two or four sides of `table`."""
    spacing, occupancy = chair.size[0] + rng.uniform(0.08, 0.3), rng.uniform(0.6, 1.2)
    for side in (0, 2, 1, 3) if rng.random() < 0.65 else (0, 2):
        length = table.model.size[2 if side % 2 else 0]
        seat_count = max(1, int(length / spacing))
        for seat_position in np.arange(seat_count) - (seat_count - 1) / 2:
            if rng.random() < occupancy:
                _add_chair_at_table(
                    rng, plan, table, chair, side, seat_position * spacing + rng.normal(0, 0.02)
                )


def _add_side_table(
    rng: Generator, plan: FloorPlan, anchor: ObjectInstance, model: ObjectModel, side: int
) -> None:
    """Adds `model` on `side` (-1 or 1) of `anchor`, with aligned backs and often a lamp."""
    x = side * ((anchor.model.size[0] + model.size[0]) / 2 + rng.uniform(0.02, 0.15))
    instance = plan.add_instance(
        anchor.place_relative(model, (x, 0, (model.size[2] - anchor.model.size[2]) / 2))
    )
    if instance and rng.random() < 0.6:
        plan.add_on_support(instance, clutter.generate_table_lamp(rng), rng.random(2))


def _add_facing_television(
    rng: Generator, plan: FloorPlan, sample_furniture: FurnitureSampler, seat: ObjectInstance
) -> None:
    """Adds a television on a cabinet, at the wall opposite `seat`."""
    television = sample_furniture(rng, Role.TELEVISION)
    width, _, depth = television.size
    stand_size = rng.uniform([width + 0.08, 0.4, 0.38], [width + 0.7, 0.8, 0.5])
    stand = cabinets.generate_cabinet(rng, np.maximum(stand_size, [0, 0, depth + 0.06]))
    forward_room = seat.room_from_object[:, 2]
    wall_distance = np.abs(forward_room) @ plan.size / 2 - forward_room @ seat.origin_room
    distance = wall_distance - stand.size[2] / 2 - WALL_GAP_M
    for x in rng.normal(0, 0.3, 3):
        if instance := plan.add_instance(seat.place_relative(stand, (x, 0, distance), np.pi)):
            position_xz = rng.uniform(0.3, 0.7, 2)
            if not plan.add_on_support(instance, television, position_xz, rng.normal(0, 0.08)):
                plan.add_on_support(instance, television, position_xz)
            return


def _add_desk_accessories(
    rng: Generator,
    plan: FloorPlan,
    sample_furniture: FurnitureSampler,
    desk: ObjectInstance,
    chair: ObjectModel,
) -> None:
    """Adds `chair` at `desk` and, with probability 0.5, a monitor and a keyboard."""
    _add_chair_at_table(rng, plan, desk, chair, 0, rng.normal(0, 0.1))
    if rng.random() < 0.5:
        position_xz = rng.uniform([0.2, 0], [0.8, 0.3])
        plan.add_on_support(
            desk, sample_furniture(rng, Role.MONITOR), position_xz, rng.normal(0, 0.15)
        )
        plan.add_on_support(desk, clutter.generate_keyboard(rng), (position_xz[0], 0.95))


def add_dining_set(rng: Generator, plan: FloorPlan, sample_furniture: FurnitureSampler) -> None:
    """Adds a table with identical chairs around it."""
    if table := plan.add_freestanding(rng, sample_furniture(rng, Role.DINING_TABLE), margin_m=0.7):
        chair_role = sample_choice(rng, (Role.CHAIR,) * 6 + (Role.OFFICE_CHAIR,))
        _add_chairs_around_table(rng, plan, table, sample_furniture(rng, chair_role))


def add_lounge(rng: Generator, plan: FloorPlan, sample_furniture: FurnitureSampler) -> None:
    """Adds a sofa facing a coffee table and a television, with seats perpendicular to it."""
    sofa = plan.add_at_wall(rng, sample_furniture(rng, Role.SOFA), gap_m=rng.uniform(0.03, 0.2))
    if not sofa:
        return
    width, _, depth = sofa.model.size
    if rng.random() < 0.8:
        _add_facing_television(rng, plan, sample_furniture, sofa)
    if rng.random() < 0.8:
        table = sample_furniture(rng, Role.COFFEE_TABLE)
        z = (depth + table.size[2]) / 2 + rng.uniform(0.25, 0.5)
        plan.add_instance(
            sofa.place_relative(table, (rng.normal(0, 0.12), 0, z), rng.normal(0, 0.04))
        )
    seat = sample_furniture(rng, sample_choice(rng, (Role.ARMCHAIR, Role.ARMCHAIR, Role.SOFA)))
    end_table = sample_furniture(rng, Role.SIDE_TABLE)
    for side in SIDES:
        if rng.random() < 0.55:
            x = side * (width / 2 + seat.size[2] / 2 + rng.uniform(-0.15, 0.25))
            z = (depth + seat.size[0]) / 2 + rng.uniform(0.1, 0.5)
            yaw_offset = rng.uniform(-0.1, 0.6) * (seat.label == "chair")
            plan.add_instance(
                sofa.place_relative(seat, (x, 0, z), -side * (np.pi / 2 - yaw_offset))
            )
        if rng.random() < 0.4:
            _add_side_table(rng, plan, sofa, end_table, side)


def add_sleeping_area(rng: Generator, plan: FloorPlan, sample_furniture: FurnitureSampler) -> None:
    """Adds a bed against a wall, between nightstands or next to an identical bed."""
    bed = plan.add_at_wall(rng, sample_furniture(rng, Role.BED), gap_m=rng.uniform(0.025, 0.1))
    if not bed:
        return
    width = bed.model.size[0]
    if width < 1.5 and rng.random() < 0.35:
        x = sample_choice(rng, SIDES) * (width + rng.uniform(0.65, 0.9))
        plan.add_instance(bed.place_relative(bed.model, (x, 0, 0)))
    stand = (
        sample_furniture(rng, Role.SIDE_TABLE)
        if rng.random() < 0.3
        else cabinets.generate_nightstand(rng)
    )
    for side in SIDES:
        if rng.random() < 0.8:
            _add_side_table(rng, plan, bed, stand, side)
    if rng.random() < 0.4:
        _add_facing_television(rng, plan, sample_furniture, bed)


def add_workplace(rng: Generator, plan: FloorPlan, sample_furniture: FurnitureSampler) -> None:
    """Adds a desk with a chair, and sometimes identical ones on either side."""
    model = sample_furniture(rng, Role.DESK)
    chair = sample_furniture(
        rng, sample_choice(rng, (Role.OFFICE_CHAIR, Role.OFFICE_CHAIR, Role.CHAIR))
    )
    is_at_wall = rng.random() < 0.8
    desk = plan.add_at_wall(rng, model) if is_at_wall else plan.add_freestanding(rng, model, 0.8)
    if not desk:
        return
    _add_desk_accessories(rng, plan, sample_furniture, desk, chair)
    for side in SIDES:
        neighbor = desk.place_relative(
            model, (side * (model.size[0] + rng.uniform(0.01, 0.2)), 0, 0)
        )
        if rng.random() < 0.2 and plan.add_instance(neighbor):
            _add_desk_accessories(rng, plan, sample_furniture, neighbor, chair)


def add_table_grid(rng: Generator, plan: FloorPlan, sample_furniture: FurnitureSampler) -> None:
    """Adds a grid of identical desks or tables with chairs, as in a classroom or canteen."""
    model = sample_furniture(rng, sample_choice(rng, (Role.DESK, Role.DINING_TABLE)))
    chair = sample_furniture(rng, Role.CHAIR)
    is_desk = model.label == "desk"
    grid_spacing = (
        model.size + (rng.uniform(0.1, 0.7), 0, 1.0) + np.array([0.7, 0, 0.7]) * (not is_desk)
    )
    counts = np.clip((plan.size - 0.8) // grid_spacing, 1, 3).astype(int)
    for column, row in np.ndindex(counts[0], counts[2]):
        origin = (np.array([column, 0, row]) - (counts - 1) / 2) * grid_spacing * [1, 0, 1]
        if not (instance := plan.add_instance(ObjectInstance(model, origin, rng.normal(0, 0.03)))):
            continue
        if is_desk:
            width = model.size[0]
            for lateral_offset_m in np.array([-0.25, 0.25] if width > 1.3 else [0]) * width:
                _add_chair_at_table(rng, plan, instance, chair, 0, lateral_offset_m)
        else:
            _add_chairs_around_table(rng, plan, instance, chair)


def add_wall_chairs(rng: Generator, plan: FloorPlan, sample_furniture: FurnitureSampler) -> None:
    """Adds one to three identical chairs along a wall."""
    chair = sample_furniture(rng, sample_choice(rng, (Role.CHAIR, Role.ARMCHAIR)))
    if first_chair := plan.add_at_wall(rng, chair, gap_m=rng.uniform(0.05, 0.25)):
        spacing = chair.size[0] + rng.uniform(0.05, 0.3)
        for seat_index in range(1, rng.integers(1, 4)):
            plan.add_instance(
                first_chair.place_relative(chair, (seat_index * spacing, 0, 0), rng.normal(0, 0.06))
            )
