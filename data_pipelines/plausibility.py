"""Detects labels that are physically implausible although they may project onto their 2D boxes."""

import numpy as np
from jaxtyping import Float

MAX_OBJECT_SIDE_M = 30.0  # More than a lorry in metres, and less than a chair in centimetres.

# The maximum height and longest side in metres, which exceed those of nearly all SUN RGB-D labels.
_SIZE_LIMITS = {
    ("chair", "armchair", "stool", "stuhl", "sessel", "chaise", "silla", "sedia", "стул"): (2, 4),
    ("sofa", "couch", "canapé", "sofá", "divano", "диван"): (1.9, 6),
    ("table", "tisch", "mesa", "tavolo", "стол"): (1.7, 8),
    ("desk", "schreibtisch", "bureau", "escritorio", "scrivania"): (1.9, 8),
    ("coffee table", "ottoman"): (1.1, 3),
    ("bed", "bett", "lit", "cama", "letto", "кровать"): (2.7, 3.5),
    ("nightstand", "night stand", "toilet"): (1.6, 2),
    ("bathtub", "dresser"): (2.3, 3.5),
    ("tv", "television"): (1.8, 3),
    ("bookshelf", "bookcase", "wardrobe", "cabinet", "schrank", "шкаф"): (4, 10),
    ("door", "fridge", "refrigerator", "person"): (4, 4),
    ("car",): (3.5, 8),
}
_SIZE_LIMITS_BY_CLASS = {name: limits for names, limits in _SIZE_LIMITS.items() for name in names}
# Only these nouns keep their size in a compound: an office chair is a chair, a flower bed no bed.
_HEAD_NOUNS = ("chair", "sofa", "table", "desk")
_TYPICAL_HEIGHT_FRACTION = 0.4  # Of the maximum height.
_UNITS_PER_METRE = {"feet": 3.28, "inches": 39.4, "centimetres": 100, "millimetres": 1000}


def get_size_limits(label: str) -> tuple[float, float]:
    """Returns the maximum plausible height and longest side of the class `label`, in metres."""
    name = label.lower().replace("_", " ")
    head_noun = name.rpartition(" ")[2]
    if name not in _SIZE_LIMITS_BY_CLASS and head_noun in _HEAD_NOUNS:
        name = head_noun
    return _SIZE_LIMITS_BY_CLASS.get(name, (MAX_OBJECT_SIDE_M, MAX_OBJECT_SIDE_M))


def diagnose_units(
    sizes: Float[np.ndarray, "objects 3"], size_limits: Float[np.ndarray, "objects 2"]
) -> str | None:
    """Checks that sizes are in metres.

    Args:
        sizes: The extents of at least one object.
        size_limits: The result of `get_size_limits` for each object.

    Returns:
        A message with the likely unit if most objects, or most of those with a known class, are
        too large. Otherwise None.
    """
    heights, longest_sides = sizes[:, 1], sizes.max(axis=1)
    is_known = size_limits[:, 0] < MAX_OBJECT_SIDE_M
    is_oversized = (np.c_[heights, longest_sides] > size_limits).any(axis=1)
    if 2 * is_oversized[is_known].sum() > is_known.sum():
        scale = np.median((heights / size_limits[:, 0])[is_known]) / _TYPICAL_HEIGHT_FRACTION
        unit = min(_UNITS_PER_METRE, key=lambda name: abs(np.log(_UNITS_PER_METRE[name] / scale)))
    elif np.median(longest_sides) > MAX_OBJECT_SIDE_M:
        unit = "centimetres" if np.median(longest_sides) < 10 * MAX_OBJECT_SIDE_M else "millimetres"
    else:
        return None
    return (
        f"sizes look like {unit} (the median height is {np.median(heights):.1f}, and the median "
        f"longest side {np.median(longest_sides):.1f}); give metres"
    )


def diagnose_orientation(camera_from_object: Float[np.ndarray, "objects 3 3"]) -> str | None:
    """Returns a message if most objects are upside down or have z up, and otherwise None.

    A camera that looks straight down, or is rolled by 90 degrees, gives no message.
    """
    up_axes, front_axes = camera_from_object[..., 1], camera_from_object[..., 2]
    if np.mean(up_axes[:, 1] > 0.5) > 0.5:  # A tilt of more than 120 degrees.
        return (
            "objects are upside down; likely quaternions are in the order x, y, z, w, or an "
            "object's y axis points down, where it should point up"
        )
    # From above or below, an upright object's front may point to the top of the photo.
    is_steep_view = np.abs(up_axes[:, 2]) > 0.5
    is_front_up = front_axes[:, 1] < -0.8
    # With z up, y is horizontal, and two thirds of uniform yaws resemble a steep view.
    if is_front_up.mean() > 0.5 and np.mean(is_front_up & ~is_steep_view) > 0.15:
        return "the fronts of objects point up; likely an object's z axis is up, where y should be"
    return None
