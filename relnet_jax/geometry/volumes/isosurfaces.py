"""Conversion of scalar fields to meshes, by marching cubes on the host."""

import functools
import itertools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from relnet_jax.structures import Mesh

# A value equal to the threshold would give coincident vertices and a non-manifold surface. The
# clearance is relative to the median change in value across the surface.
_THRESHOLD_CLEARANCE = 1e-3
_MAX_MAGNITUDE = 1e18  # Replaces infinity, which cannot be interpolated.
_NEIGHBOUR_OFFSETS = np.array(list(itertools.product((-1, 0, 1), repeat=3)))


def isosurface(
    values: Float[np.ndarray, "x y z"], threshold: float
) -> tuple[Float[np.ndarray, "vertices 3"], Int[np.ndarray, "faces 3"]]:
    """Extracts the closed, outward-facing isosurface of a grid. It cannot be traced.

    Args:
        values: `[X, Y, Z]`, sampled at the centres of cells that fill [-0.5, 0.5]³.
        threshold: The value on the surface. Strictly greater values are inside.

    Returns:
        NumPy vertices `[V, 3]` in those coordinates, and faces `[F, 3]`. Both are empty if no value
        is inside.
    """
    from skimage.measure import marching_cubes

    level_set = _subtract_threshold(np.asarray(values), threshold)
    occupied = level_set > 0
    if not occupied.any():
        return np.zeros((0, 3), np.float32), np.zeros((0, 3), np.int32)
    distance = np.abs(level_set) / _compute_median_step(level_set, occupied)
    distance = np.fmin(np.fmax(distance, _THRESHOLD_CLEARANCE), _MAX_MAGNITUDE, dtype=np.float32)
    # A border of negated values closes the surface exactly on the faces of the unit cube.
    field = -np.pad(distance, 1, mode="edge")
    field[1:-1, 1:-1, 1:-1] = np.where(occupied, distance, -distance)
    # Lorensen's table resolves a tied face equally from both sides, so it leaves no cracks.
    vertices, faces, _, _ = marching_cubes(field, 0, gradient_direction="ascent", method="lorensen")
    return ((vertices - 0.5) / level_set.shape - 0.5).astype(np.float32), faces


def extract_mesh(
    function: Callable[[Float[np.ndarray, "batch 3"]], Float[ArrayLike, " batch"]],
    threshold: float = 0.5,
    *,
    side: int = 128,
    refinements: int = 0,
    batch_size: int = 4096,
) -> Mesh:
    """Extracts the closed, outward-facing isosurface of a function. It cannot be traced.

    Args:
        function: Maps points `[batch_size, 3]` in [-0.5, 0.5]³ to values `[batch_size]`, such as
            occupancies, logits or negated signed distances.
        threshold: The value on the surface. Strictly greater values are inside.
        side: The number of cells per axis of the final grid, whose centres are sampled.
        refinements: The number of coarse-to-fine steps. Sampling starts `2**refinements` cells
            apart and is refined only near the surface. This saves calls, but misses a disconnected
            component or cavity between the initial samples.
        batch_size: The number of points in every call, so that a jitted function compiles once.

    Returns:
        An unpadded mesh in [-0.5, 0.5]³, with no vertices if no sample is inside.

    Raises:
        ValueError: If `side` or `batch_size` is less than 1, `refinements` is negative, or
            `function` returns NaN or the wrong shape.
    """
    if side < 1 or refinements < 0 or batch_size < 1:
        raise ValueError(
            "side and batch_size must be positive and refinements non-negative, got "
            f"{side=}, {batch_size=}, {refinements=}"
        )

    def evaluate_level_set(indices: Int[np.ndarray, "points 3"], stride: int) -> np.ndarray:
        # The coarse lattice may extend past the last cell; clipping keeps points in the cube.
        cells = np.arange(0, side + 2**refinements, stride).clip(max=side - 1)
        points = ((cells + 0.5) / side - 0.5).astype(np.float32)[indices]
        return _subtract_threshold(_evaluate_in_batches(function, points, batch_size), threshold)

    stride = 2**refinements
    shape = (-(-(side - 1) // stride) + 1,) * 3
    coarse_indices = np.indices(shape, np.int32).reshape(3, -1).T
    level_set = evaluate_level_set(coarse_indices, stride).reshape(shape)
    is_evaluated = np.ones(shape, bool)
    while stride > 1:
        stride //= 2
        level_set, coarse_is_evaluated = _interpolate_midpoints(level_set), is_evaluated
        is_evaluated = np.zeros(level_set.shape, bool)
        is_evaluated[::2, ::2, ::2] = coarse_is_evaluated
        _refine_near_surface(
            level_set, is_evaluated, functools.partial(evaluate_level_set, stride=stride)
        )

    vertices, faces = isosurface(level_set[:side, :side, :side], 0)
    return Mesh(jax.device_put(vertices), jax.device_put(np.ascontiguousarray(faces)))


def _evaluate_in_batches(
    function: Callable[[np.ndarray], ArrayLike],
    points: Float[np.ndarray, "points 3"],
    batch_size: int,
) -> Float[np.ndarray, " points"]:
    padded = np.pad(points, ((0, -len(points) % batch_size), (0, 0)), mode="edge")
    results = [function(batch) for batch in padded.reshape(-1, batch_size, 3)]
    values = np.stack([np.asarray(result) for result in results])
    if values.shape[1:] != (batch_size,):
        raise ValueError(f"function must return shape ({batch_size},), got {values.shape[1:]}")
    if np.isnan(values).any():
        raise ValueError("function must not return NaN")
    return values.ravel()[: len(points)]


def _subtract_threshold(values: np.ndarray, threshold: float) -> np.ndarray:
    """Subtracts in float32, or in float64 if `values` need it, and makes infinities finite."""
    level_set = np.subtract(values, threshold, dtype=np.promote_types(values.dtype, np.float32))
    return level_set.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=level_set)


def _interpolate_midpoints(values: Float[np.ndarray, "x y z"]) -> Float[np.ndarray, "_ _ _"]:
    upsampled = np.empty([2 * points - 1 for points in values.shape], values.dtype)
    upsampled[::2, ::2, ::2] = values
    for lines in upsampled[::2, ::2].swapaxes(0, 2), upsampled[::2].swapaxes(0, 1), upsampled:
        lines[1::2] = (lines[:-1:2] + lines[2::2]) / 2
    return upsampled


def _refine_near_surface(
    level_set: Float[np.ndarray, "x y z"],
    is_evaluated: Bool[np.ndarray, "x y z"],
    evaluate_level_set: Callable[[np.ndarray], np.ndarray],
) -> None:
    """Evaluates interpolated points in place, until all cells on the surface have exact corners."""
    inside = level_set > 0
    pending = np.flatnonzero(_dilate(inside) & _dilate(~inside) & ~is_evaluated)
    while len(pending):
        indices = np.stack(np.unravel_index(pending, level_set.shape), axis=1)
        was_inside, values = level_set.flat[pending] > 0, evaluate_level_set(indices)
        level_set.flat[pending], is_evaluated.flat[pending] = values, True
        # The surface moves only where the interpolated value had the wrong sign.
        sign_changes = indices[was_inside != (values > 0)]
        neighbours = (sign_changes[:, None] + _NEIGHBOUR_OFFSETS).reshape(-1, 3)
        pending = np.ravel_multi_index(tuple(neighbours.T), level_set.shape, mode="clip")
        pending = np.unique(pending[~is_evaluated.flat[pending]])


def _dilate(mask: Bool[np.ndarray, "x y z"]) -> Bool[np.ndarray, "x y z"]:
    dilated = mask.copy()
    for axis in range(3):
        lines = dilated.swapaxes(0, axis)
        lines[1:] |= lines[:-1]
        lines[:-1] |= lines[1:]
    return dilated


def _compute_median_step(
    level_set: Float[np.ndarray, "x y z"], occupied: Bool[np.ndarray, "x y z"]
) -> float:
    """Returns the median change in value between adjacent cells on either side of the surface."""
    axis_steps = []
    for axis in range(3):
        low, high = ((slice(None),) * axis + (cells,) for cells in (np.s_[:-1], np.s_[1:]))
        has_crossing = occupied[low] != occupied[high]
        axis_steps.append(np.abs(level_set[high][has_crossing] - level_set[low][has_crossing]))
    steps = np.concatenate(axis_steps)
    steps = steps[steps < _MAX_MAGNITUDE / 2]  # Excludes NaN and former infinities.
    return float(np.median(steps)) if len(steps) else 1.0
