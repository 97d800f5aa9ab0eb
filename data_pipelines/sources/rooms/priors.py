"""Prior distributions of furniture sizes and camera parameters.

The quantiles summarise 13,887 boxes in 3,258 photos of SUN RGB-D (Song, Lichtenberg and Xiao,
2015). Its boxes have no front, so they specify a long side and a short side.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

Size = Float[np.ndarray, "3"]  # Metres: width, height and depth.
Quantiles = tuple[float, float, float, float, float, float, float]

QUANTILE_LEVELS: Quantiles = (0.02, 0.10, 0.25, 0.50, 0.75, 0.90, 0.98)

CAMERA_HEIGHT_M: Quantiles = (0.83, 1.04, 1.20, 1.31, 1.41, 1.50, 1.62)
PITCH_DOWN_DEGREES: Quantiles = (-0.7, 6.4, 14.2, 22.5, 28.0, 34.9, 43.0)
ROLL_DEGREES: Quantiles = (-8.7, -6.4, -3.8, -0.1, 2.7, 6.4, 11.5)
OBJECT_DEPTH_M: Quantiles = (1.10, 1.49, 1.87, 2.43, 3.19, 4.01, 4.87)


class SizeQuantiles(NamedTuple):
    long: Quantiles
    height: Quantiles
    short: Quantiles


BED = SizeQuantiles(
    (1.26, 1.55, 1.94, 2.15, 2.31, 2.42, 2.55),
    (0.38, 0.61, 0.82, 1.15, 1.44, 1.62, 2.06),
    (0.74, 0.92, 1.06, 1.55, 1.74, 2.00, 2.24),
)
CHAIR = SizeQuantiles(
    (0.43, 0.49, 0.54, 0.59, 0.66, 0.73, 0.84),
    (0.63, 0.72, 0.77, 0.83, 0.90, 0.99, 1.12),
    (0.36, 0.43, 0.47, 0.52, 0.58, 0.63, 0.72),
)
DESK = SizeQuantiles(
    (0.59, 0.71, 1.00, 1.27, 1.61, 2.25, 3.56),
    (0.58, 0.66, 0.72, 0.77, 0.84, 1.10, 1.34),
    (0.37, 0.44, 0.49, 0.60, 0.78, 0.94, 1.71),
)
SOFA = SizeQuantiles(
    (0.85, 1.06, 1.38, 1.76, 2.09, 2.38, 2.94),
    (0.58, 0.69, 0.75, 0.83, 0.91, 1.01, 1.14),
    (0.57, 0.69, 0.77, 0.88, 0.98, 1.14, 2.19),
)
TABLE = SizeQuantiles(
    (0.59, 0.84, 1.04, 1.34, 1.75, 2.44, 3.78),
    (0.40, 0.58, 0.69, 0.74, 0.79, 0.85, 1.00),
    (0.40, 0.48, 0.61, 0.78, 0.95, 1.18, 1.55),
)


class Role(enum.Enum):
    """An object's function in a room. The last token of each value is its class name."""

    BED = "bed"
    CHAIR = "chair"
    OFFICE_CHAIR = "office chair"
    ARMCHAIR = "easy chair"
    DESK = "desk"
    SOFA = "sofa"
    DINING_TABLE = "dining table"
    COFFEE_TABLE = "coffee table"
    SIDE_TABLE = "side table"
    TELEVISION = "television"
    MONITOR = "small television"

    @property
    def label(self) -> str:
        return self.value.split()[-1]


def sample_from_quantiles(
    rng: Generator, quantiles: Quantiles, low: float = -np.inf, high: float = np.inf
) -> float:
    """Samples the distribution with `quantiles` at `QUANTILE_LEVELS`, within `[low, high]`."""
    level = rng.uniform(*np.interp([low, high], quantiles, QUANTILE_LEVELS))
    return float(np.interp(level, QUANTILE_LEVELS, quantiles))


def sample_choice[Option](rng: Generator, options: Sequence[Option]) -> Option:
    """Samples uniformly from `options`, preserving the type. Repeat an option to weight it."""
    return options[int(rng.integers(len(options)))]


def sample_size(rng: Generator, role: Role) -> Size:
    """Samples width, height and depth from the class's prior, truncated for `role`."""

    def sample_extents(size_quantiles: SizeQuantiles, *limits: tuple[float, float]) -> Size:
        return np.array(
            [
                sample_from_quantiles(rng, quantiles, *bounds)
                for quantiles, bounds in zip(size_quantiles, limits, strict=True)
            ]
        )

    match role:
        case Role.BED:
            return sample_extents(BED, (1.85, 2.45), (0.55, 1.7), (0.85, 2.1))[::-1]
        case Role.CHAIR:
            return sample_extents(CHAIR, (0.44, 0.65), (0.72, 1.08), (0.40, 0.58))[::-1]
        case Role.OFFICE_CHAIR:
            return sample_extents(CHAIR, (0.54, 0.74), (0.80, 1.12), (0.50, 0.68))[::-1]
        case Role.ARMCHAIR:
            return sample_extents(SOFA, (0, 0.95), (0.70, 1.05), (0.62, 0.92)) * [
                rng.uniform(0.75, 1),
                1,
                1,
            ]
        case Role.DESK:
            return sample_extents(DESK, (0.75, 2.2), (0.68, 0.84), (0.44, 0.92))
        case Role.SOFA:
            return sample_extents(SOFA, (1.2, 2.9), (0.66, 1.05), (0.70, 1.12))
        case Role.DINING_TABLE:
            return sample_extents(TABLE, (0.85, 3.0), (0.68, 0.85), (0.62, 1.3))
        # The source boxes include few low tables and no televisions, so these are nominal.
        case Role.COFFEE_TABLE:
            return rng.uniform([0.7, 0.36, 0.45], [1.35, 0.55, 0.8])
        case Role.SIDE_TABLE:
            return rng.uniform([0.42, 0.48, 0.4], [0.75, 0.72, 0.6])
        case Role.TELEVISION | Role.MONITOR:
            width = rng.uniform(0.6, 1.4) if role is Role.TELEVISION else rng.uniform(0.4, 0.65)
            return np.array([width, width * rng.uniform(0.64, 0.78), rng.uniform(0.16, 0.28)])
