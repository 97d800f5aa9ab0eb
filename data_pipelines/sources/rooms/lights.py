"""Samples the point lights of a room."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from data_pipelines.sources.rooms.cameras import Camera
from data_pipelines.sources.rooms.floor_plan import FloorPlan

MAX_FIXTURE_LIGHTS = 2  # Each additional light increases render time and noise.
MAX_LAMP_WIDTH_M = 0.5  # A wider emitter is a window.
WARM_TINT = np.array([1.2, 0.97, 0.68])
COOL_TINT = np.array([0.9, 1.0, 1.15])


class Lights(NamedTuple):
    positions_camera: Float[np.ndarray, "lights 3"]
    powers: Float[np.ndarray, "lights"]  # Normalised to sum to one.
    tints: Float[np.ndarray, "lights 3"]


def sample_lights(rng: Generator, plan: FloorPlan, camera: Camera) -> Lights:
    """Samples one or two ceiling lights, and up to `MAX_FIXTURE_LIGHTS` lamps and windows."""
    positions, powers, warmths = [], [], []
    ceiling_warmth = rng.uniform(0.1, 0.9)
    for _ in range(rng.integers(1, 3)):
        x, z = rng.uniform(-0.5, 0.5, 2) * (plan.size[::2] - 2)
        positions.append(np.array([x, plan.size[1] - 0.4, z]))
        powers.append(rng.uniform(0.4, 1))
        warmths.append(ceiling_warmth)
    emitters = [
        instance for instance in plan.instances if instance.model.light_position is not None
    ]
    for index in rng.permutation(len(emitters))[:MAX_FIXTURE_LIGHTS]:
        instance = emitters[index]
        is_window = instance.model.size[0] > MAX_LAMP_WIDTH_M
        positions.append(instance.transform_to_room(np.asarray(instance.model.light_position)))
        powers.append(rng.uniform(0.15, 0.6) if is_window else rng.uniform(0.05, 0.2))
        warmths.append(0.0 if is_window else 1.0)
    tints = COOL_TINT + np.array(warmths)[:, None] * (WARM_TINT - COOL_TINT)
    return Lights(
        camera.transform_to_camera(np.array(positions)), np.array(powers) / sum(powers), tints
    )
