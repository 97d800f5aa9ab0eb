"""Places objects in a room, without collisions and within its bounds.

The room frame has +y up and its origin at the centre of the floor. Lengths are in metres, and yaws
in radians about +y.
"""

import functools
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from numpy.typing import ArrayLike

from data_pipelines.sources.rooms.objects import Bounds, ObjectModel
from data_pipelines.sources.rooms.primitives import make_axis_rotation
from data_pipelines.sources.rooms.priors import Size

# Overlaps up to this depth are not collisions, so that furniture can stand on a rug.
CONTACT_TOLERANCE_M = 0.0015
WALL_GAP_M = 0.022  # Clears skirting boards and frames.
MAX_PLACEMENT_ATTEMPTS = 8


@dataclass(frozen=True, eq=False)
class ObjectInstance:
    """A model with a pose in the room frame."""

    model: ObjectModel
    origin_room: Float[np.ndarray, "3"]  # The bottom centre of its bounding box.
    yaw: float

    @functools.cached_property
    def room_from_object(self) -> Float[np.ndarray, "3 3"]:
        return make_axis_rotation(1, self.yaw)

    @functools.cached_property
    def half_extents_room(self) -> Size:
        return np.abs(self.room_from_object) @ self.model.size / 2

    @functools.cached_property
    def center_room(self) -> Float[np.ndarray, "3"]:
        return self.origin_room + self.model.size * [0, 0.5, 0]

    def transform_to_room(self, points_object: ArrayLike) -> Float[np.ndarray, "*points 3"]:
        return np.asarray(points_object) @ self.room_from_object.T + self.origin_room

    def transform_to_object(self, points_room: ArrayLike) -> Float[np.ndarray, "*points 3"]:
        return (np.asarray(points_room) - self.origin_room) @ self.room_from_object

    def place_relative(
        self, model: ObjectModel, origin_object: ArrayLike, yaw_offset: float = 0.0
    ) -> "ObjectInstance":
        """Returns an instance of `model` whose pose is specified in this object's frame."""
        return ObjectInstance(model, self.transform_to_room(origin_object), self.yaw + yaw_offset)


def _compute_overlap_mask(first: ObjectInstance, second: ObjectInstance) -> np.ndarray:
    """Returns `[first parts, second parts]`: true where no axis of `first` separates the boxes."""
    first_bounds, second_bounds = first.model.part_bounds, second.model.part_bounds
    centers = first.transform_to_object(second.transform_to_room(second_bounds.mean(axis=1)))
    first_from_second = make_axis_rotation(1, second.yaw - first.yaw)
    half_extents = (second_bounds[:, 1] - second_bounds[:, 0]) / 2 @ np.abs(first_from_second).T
    overlap_depths = np.minimum(
        first_bounds[:, None, 1] - (centers - half_extents),
        centers + half_extents - first_bounds[:, None, 0],
    )
    return np.all(overlap_depths > CONTACT_TOLERANCE_M, axis=-1)


def are_colliding(first: ObjectInstance, second: ObjectInstance) -> bool:
    """Returns whether any part boxes of two instances overlap, by the separating axis test."""
    return bool(
        np.any(_compute_overlap_mask(first, second) & _compute_overlap_mask(second, first).T)
    )


@dataclass(eq=False)
class FloorPlan:
    """A room and its objects. Each `add_*` method returns the instance, or None if it fails."""

    size: Size
    instances: list[ObjectInstance] = field(default_factory=list)
    _bounds_room: Bounds = field(default_factory=lambda: np.zeros((0, 2, 3)))

    def add_instance(self, instance: ObjectInstance) -> ObjectInstance | None:
        """Adds `instance` unless it leaves the room or collides with another object."""
        low = instance.center_room - instance.half_extents_room
        high = instance.center_room + instance.half_extents_room
        if np.any(np.maximum(high, -low) > self.size * [0.5, 1, 0.5] + 1e-9):
            return None
        overlap_mask = np.all(
            (self._bounds_room[:, 0] < high) & (self._bounds_room[:, 1] > low), axis=1
        )
        if any(
            are_colliding(instance, self.instances[index]) for index in np.flatnonzero(overlap_mask)
        ):
            return None
        self.instances.append(instance)
        self._bounds_room = np.concatenate([self._bounds_room, [[low, high]]])
        return instance

    def add_at_wall(
        self,
        rng: Generator,
        model: ObjectModel,
        gap_m: float = WALL_GAP_M,
        elevation_m: float = 0.0,
    ) -> ObjectInstance | None:
        """Adds `model` with its back `gap_m` from a random wall, `elevation_m` above the floor."""
        for wall_index in rng.integers(4, size=MAX_PLACEMENT_ATTEMPTS):
            wall_length, room_depth = self.size[[2, 0] if wall_index % 2 else [0, 2]]
            max_offset = max(0, (wall_length - model.size[0]) / 2 - WALL_GAP_M)
            origin = [
                rng.uniform(-max_offset, max_offset),
                elevation_m,
                (model.size[2] - room_depth) / 2 + gap_m,
            ]
            yaw = wall_index * np.pi / 2
            origin_room = make_axis_rotation(1, yaw) @ origin
            if instance := self.add_instance(ObjectInstance(model, origin_room, yaw)):
                return instance
        return None

    def add_freestanding(
        self, rng: Generator, model: ObjectModel, margin_m: float
    ) -> ObjectInstance | None:
        """Adds `model` about `margin_m` or more from the walls, usually aligned with them."""
        for _ in range(MAX_PLACEMENT_ATTEMPTS):
            yaw = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.03 if rng.random() < 0.75 else 0.6)
            half_extents = ObjectInstance(model, np.zeros(3), yaw).half_extents_room
            max_offset = np.maximum(self.size / 2 - half_extents - margin_m, 0) * [1, 0, 1]
            origin_room = rng.uniform(-max_offset, max_offset)
            if instance := self.add_instance(ObjectInstance(model, origin_room, yaw)):
                return instance
        return None

    def add_on_support(
        self,
        support: ObjectInstance,
        model: ObjectModel,
        position_xz: ArrayLike,
        yaw_offset: float = 0.0,
    ) -> ObjectInstance | None:
        """Adds `model` entirely on `support`. `position_xz`, in [0, 1], spans the free area."""
        if support.model.support_bounds is None:
            return None
        half_extents = ObjectInstance(model, np.zeros(3), yaw_offset).half_extents_room * [1, 0, 1]
        low = support.model.support_bounds[0] + half_extents
        high = support.model.support_bounds[1] - half_extents
        if np.any(low[::2] > high[::2]):
            return None
        origin = low + (high - low) * np.insert(np.asarray(position_xz, float), 1, 1)
        return self.add_instance(support.place_relative(model, origin, yaw_offset))
