"""Shades pixels with textures, diffuse and specular light, and adaptive anti-aliasing."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from data_pipelines.sources.rooms import ray_tracing, textures
from data_pipelines.sources.rooms.cameras import PixelGrid
from data_pipelines.sources.rooms.lights import Lights
from data_pipelines.sources.rooms.shadows import (
    ShadowMap,
    build_shadow_map,
    compute_unshadowed_irradiance,
    interpolate_shadow_ratios,
)
from data_pipelines.sources.rooms.surfaces import (
    Hits,
    RoomMesh,
    SurfacePoints,
    compute_dot,
    compute_surface_points,
)

CHUNK_SIZE = 8192  # Points per chunk: small enough to fit in the CPU cache.
EDGE_CONTRAST = 1.25


class MaterialTable(NamedTuple):
    """The materials of a room, packed into arrays for vectorised lookup."""

    parameters: Float[np.ndarray, "8 materials"]  # Low colour, colour range, gloss and glow.
    texture_offsets: Int[np.ndarray, "materials"]
    texels: UInt8[np.ndarray, "3 texels"]


def _build_material_table(mesh: RoomMesh) -> MaterialTable:
    unique_textures = dict.fromkeys(material.texture for material in mesh.materials)
    offset_by_texture = {
        texture: index * texture.texels.shape[1] for index, texture in enumerate(unique_textures)
    }
    parameters = [
        (*material.low, *(material.high - material.low) / 255, material.gloss, material.glow)
        for material in mesh.materials
    ]
    return MaterialTable(
        np.array(parameters, np.float32).T.copy(),
        np.array([offset_by_texture[material.texture] for material in mesh.materials]),
        np.concatenate([texture.texels for texture in unique_textures], axis=1),
    )


def _compute_texel_offsets(
    points: SurfacePoints, texels_per_pixel: Float[np.ndarray, "points"]
) -> Int[np.ndarray, "points"]:
    """Returns each point's texel offset, at the mip level where a texel is about one pixel."""
    mip_level = np.clip(np.frexp(texels_per_pixel * 0.7)[1], 0, len(textures.MIP_SIZES) - 1)
    mip_size = textures.TEXTURE_SIZE >> mip_level
    # Some assets have UVs that overflow int32. Any texel is acceptable for those.
    with np.errstate(invalid="ignore"):
        texel_xy = np.floor(points.uvs * textures.TEXTURE_SIZE).astype(np.int32)
    column, row = (texel_xy >> mip_level) & (mip_size - 1)
    return textures.MIP_OFFSETS.take(mip_level) + row * mip_size + column


def _shade_hits(
    mesh: RoomMesh,
    material_table: MaterialTable,
    lights: Lights,
    shadows: ShadowMap,
    focal_px: float,
    hits: Hits,
) -> Float[np.ndarray, "3 points"]:
    """Returns the linear RGB colour at each of `hits`."""
    points = compute_surface_points(mesh, hits)
    positions, normals = points.positions_camera, points.shading_normals_camera
    view_directions = positions / np.sqrt(compute_dot(positions, positions))
    view_cosines = compute_dot(view_directions, normals)
    pixel_m = positions[2] / np.float32(focal_px) / np.sqrt(np.abs(view_cosines) + 0.02)
    material_indices = mesh.material_indices.take(hits.faces)
    parameters = material_table.parameters.take(material_indices, axis=1)
    offsets = _compute_texel_offsets(points, pixel_m * mesh.texels_per_m.take(hits.faces))
    texels = material_table.texels.take(
        material_table.texture_offsets.take(material_indices) + offsets, axis=1
    )
    albedo = np.square(parameters[:3] + parameters[3:6] * texels)  # Squaring undoes sRGB's gamma.

    irradiance, light_directions = compute_unshadowed_irradiance(points, lights)
    irradiance *= interpolate_shadow_ratios(shadows, points) / shadows.median_irradiance
    highlight = np.maximum(
        compute_dot(light_directions, (view_directions - 2 * view_cosines * normals)[:, None]), 0.2
    )
    for _ in range(4):
        highlight *= highlight
    fresnel = np.square(np.square(1 - np.abs(view_cosines)))
    specular_weights = parameters[6] * (highlight * (0.25 + fresnel) + 0.01 + 0.15 * fresnel)
    tints = lights.tints.T.astype(np.float32)
    # einsum is single-threaded; a matrix product would start threads in every worker.
    diffuse, specular = (
        np.einsum("cl,lp->cp", tints, light)
        for light in (irradiance, irradiance * specular_weights)
    )
    return albedo * (diffuse + parameters[7]) + specular


def _slice_quad_corners(image: np.ndarray) -> list[np.ndarray]:
    """Returns four views of `image`: the corners of every 2x2 block in its last two axes."""
    return [image[..., :-1, :-1], image[..., :-1, 1:], image[..., 1:, :-1], image[..., 1:, 1:]]


def compute_radiance(
    scene: ray_tracing.MitsubaScene,
    mesh: RoomMesh,
    lights: Lights,
    grid: PixelGrid,
    center_hits: Hits,
) -> Float[np.ndarray, "3 rows columns"]:
    """Returns the linear RGB image. Each pixel blends its centre with its four corners."""
    material_table = _build_material_table(mesh)
    shadows = build_shadow_map(scene, mesh, lights, grid)

    def shade_in_chunks(hits: Hits) -> Float[np.ndarray, "3 points"]:
        chunks = (
            slice(start, start + CHUNK_SIZE) for start in range(0, len(hits.faces) + 1, CHUNK_SIZE)
        )
        colors = [
            _shade_hits(mesh, material_table, lights, shadows, grid.focal_px, hits.select(chunk))
            for chunk in chunks
        ]
        return np.concatenate(colors, axis=1)

    center_colors = shade_in_chunks(center_hits).reshape(3, grid.rows, grid.columns)
    top_left, top_right, bottom_left, bottom_right = _slice_quad_corners(
        np.pad(center_colors, ((0, 0), (1, 1), (1, 1)), mode="edge")
    )
    corner_colors = (top_left + top_right + bottom_left + bottom_right) / 4
    # Where its four pixels are similar, a corner is their mean and needs no shading.
    brightest = np.maximum(np.maximum(top_left, top_right), np.maximum(bottom_left, bottom_right))
    darkest = np.minimum(np.minimum(top_left, top_right), np.minimum(bottom_left, bottom_right))
    edge_mask = np.any(brightest > EDGE_CONTRAST * darkest, axis=0)
    corner_hits = ray_tracing.trace_hits(
        scene, PixelGrid(grid.rows + 1, grid.columns + 1, grid.focal_px)
    )
    corner_colors[:, edge_mask] = shade_in_chunks(corner_hits.select(edge_mask.ravel()))
    return center_colors / 2 + sum(_slice_quad_corners(corner_colors)) / 8
