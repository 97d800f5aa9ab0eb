"""Shadows and indirect light, traced at low resolution and filtered along surfaces.

They are stored as the ratio of traced irradiance to analytic, unshadowed irradiance. The ratio is
low-frequency and tolerates blurring; the analytic term supplies the high-frequency detail.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from data_pipelines.sources.rooms import ray_tracing
from data_pipelines.sources.rooms.cameras import PixelGrid
from data_pipelines.sources.rooms.lights import Lights
from data_pipelines.sources.rooms.surfaces import (
    RoomMesh,
    SurfacePoints,
    compute_dot,
    compute_surface_points,
)

AMBIENT_IRRADIANCE = 0.06  # Approximates one bounce, for lights whose powers sum to one.
MIN_SHADOW_RATIO = 0.1  # Approximates later bounces, which light the space under furniture.
BOUNCE_BLUR_STEPS = (2, 3, 6)  # Indirect light is noisier than direct light, and smoother.


class ShadowMap(NamedTuple):
    grid: PixelGrid
    # Position, normal and ratio are interleaved, so that one gather reads them.
    cells: Float[np.ndarray, "pixels 7"]
    median_irradiance: float


def compute_unshadowed_irradiance(
    points: SurfacePoints, lights: Lights
) -> tuple[Float[np.ndarray, "lights points"], Float[np.ndarray, "3 lights points"]]:
    """Returns the irradiance from each light, and the unit vector towards it."""
    light_positions = lights.positions_camera.T.astype(np.float32)[:, :, None]
    light_directions = light_positions - points.positions_camera[:, None]
    squared_distances = compute_dot(light_directions, light_directions) + 1e-6
    light_directions /= np.sqrt(squared_distances)
    cosines = np.maximum(compute_dot(light_directions, points.shading_normals_camera[:, None]), 0)
    powers = lights.powers.astype(np.float32)[:, None]
    return powers * (cosines / squared_distances + AMBIENT_IRRADIANCE), light_directions


def _compute_affinity(
    first: Float[np.ndarray, "6 *points"], second: Float[np.ndarray, "6 *points"]
) -> Float[np.ndarray, "*points"]:
    """Returns about 1 for coplanar (position, normal) pairs, and about 0 otherwise."""
    plane_distance = compute_dot(second[:3] - first[:3], first[3:]) / 0.03
    alignment = np.maximum(compute_dot(first[3:], second[3:]), 0.1)
    return np.square(np.square(alignment)) / (1 + np.square(plane_distance))


def _blur_along_surfaces(
    values: Float[np.ndarray, "layers rows columns"],
    guide: Float[np.ndarray, "6 rows columns"],
    step: int,
) -> Float[np.ndarray, "layers rows columns"]:
    """Averages each cell with its eight neighbours `step` cells away, weighted by affinity."""
    totals, weights = values.copy(), np.ones_like(values[0])
    skip_first, skip_last, keep_all = slice(step, None), slice(None, -step), slice(None)
    slices_by_offset = {
        -1: (skip_first, skip_last),
        0: (keep_all, keep_all),
        1: (skip_last, skip_first),
    }
    for dy, dx in ((0, 1), (1, -1), (1, 0), (1, 1)):
        first_slices, second_slices = (
            (..., *slices)
            for slices in zip(slices_by_offset[dy], slices_by_offset[dx], strict=True)
        )
        spatial_weight = 0.6 if dy and dx else 0.8
        weight = _compute_affinity(guide[first_slices], guide[second_slices]) * spatial_weight
        for target, source in ((first_slices, second_slices), (second_slices, first_slices)):
            totals[target] += weight * values[source]
            weights[target] += weight
    return totals / weights


def build_shadow_map(
    scene: ray_tracing.MitsubaScene, mesh: RoomMesh, lights: Lights, photo_grid: PixelGrid
) -> ShadowMap:
    """Traces and filters the shadow ratios, on a coarser grid that covers `photo_grid`."""
    # The number of paths grows with the photo's side, not its area.
    side = np.sqrt(photo_grid.rows * photo_grid.columns)
    downscale = max(1, side / np.interp(side, [140, 280, 560], [60, 95, 180]))
    rows, columns = (int(np.ceil(count / downscale)) + 1 for count in photo_grid[:2])
    grid = PixelGrid(rows, columns, photo_grid.focal_px / downscale)
    points = compute_surface_points(mesh, ray_tracing.trace_hits(scene, grid))
    unshadowed = compute_unshadowed_irradiance(points, lights)[0].sum(axis=0).reshape(rows, columns)
    direct, indirect = ray_tracing.trace_irradiance(scene, grid, sample_count=4)
    # Clipping removes fireflies: rare paths that bounce next to a light.
    layers = np.stack([direct, np.minimum(indirect, 4 * indirect.mean()), unshadowed])
    guide = np.concatenate(points[:2]).reshape(6, rows, columns)
    direct, indirect, unshadowed = _blur_along_surfaces(
        _blur_along_surfaces(layers, guide, 1), guide, 2 if side > 400 else 1
    )
    for step in BOUNCE_BLUR_STEPS:
        indirect = _blur_along_surfaces(indirect[None], guide, step)[0]
    ratios = (direct + indirect) / unshadowed + MIN_SHADOW_RATIO
    cells = np.concatenate([guide, ratios[None]]).reshape(7, -1).T.copy()
    return ShadowMap(grid, cells, float(np.median(ratios * unshadowed)))


def interpolate_shadow_ratios(
    shadows: ShadowMap, points: SurfacePoints
) -> Float[np.ndarray, "points"]:
    """Interpolates each point's four nearest cells, with bilinear times affinity weights."""
    rows, columns, focal_px = shadows.grid
    max_xy = np.array([[columns - 1], [rows - 1]], np.float32)
    positions_xy = (
        points.positions_camera[:2] * (np.float32(focal_px) / points.positions_camera[2])
        + max_xy / 2
    )
    corner = np.clip(np.floor(positions_xy), 0, max_xy - 1)
    fraction = np.clip(positions_xy - corner, 0.01, 0.99)
    linear_weights = (1 - fraction, fraction)
    cell_indices = (corner[1] * columns + corner[0]).astype(np.intp)
    guide = np.concatenate(points[:2])
    total, weights = np.zeros((2, len(cell_indices)), np.float32)
    for dy, dx in itertools.product((0, 1), repeat=2):
        cell = shadows.cells.take(cell_indices + dy * columns + dx, axis=0).T
        weight = linear_weights[dx][0] * linear_weights[dy][1] * _compute_affinity(guide, cell[:6])
        total += weight * cell[6]
        weights += weight
    return total / weights
