"""Renders one mesh in greyscale by splatting surface samples into a depth buffer.

Prepared data sets store these pixels, so they must not change. That rules out `render_meshes`,
which covers only pixel centres: splatting also keeps parts that are thinner than a pixel.
"""

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from relnet_jax.geometry.volumes.voxelization_numpy import sample_triangles
from relnet_jax.scene.rendering.rasterizer import DepthBuffer

_LIGHT_DIRECTION_CAMERA = np.array([-0.36, -0.48, -0.8])  # Towards the light.
_BACKGROUND_INVERSE_DEPTH = 0.1


def splat_mesh(
    vertices_camera: Float[np.ndarray, "vertices 3"],
    faces: Int[np.ndarray, "faces 3"],
    intrinsics: Float[np.ndarray, "3 3"],
    side_px: int,
) -> tuple[UInt8[np.ndarray, "side side"], Bool[np.ndarray, "side side"]]:
    """Renders a grey mesh on white, shaded by the gradient of its depth map.

    Args:
        vertices_camera: Vertices in the camera frame, all in front of the camera.
        faces: Vertex indices of each triangle.
        intrinsics: The pinhole matrix, with square pixels.
        side_px: Width and height of the image.

    Returns:
        The greyscale image, and the mask of the pixels that the mesh covers.
    """
    projected = vertices_camera @ intrinsics.T / vertices_camera[:, 2:]
    # Inverse depth is linear in screen space, and varies by less than the sample spacing.
    projected[:, 2] = 1 / vertices_camera[:, 2]
    samples = sample_triangles(projected[faces] * 2) / 2
    depth_buffer = DepthBuffer(side_px, side_px)
    depth_buffer.draw_points(samples[:, :2], samples[:, 2], object_index=0)
    inverse_depth = depth_buffer.get_depth_keys()
    mask = inverse_depth > 0
    depth = 1 / np.where(mask, inverse_depth, _BACKGROUND_INVERSE_DEPTH)
    slope_y, slope_x = (gradient * intrinsics[0, 0] / depth for gradient in np.gradient(depth))
    normals = np.stack([slope_x, slope_y, -np.ones_like(depth)], axis=-1)
    diffuse = (normals @ _LIGHT_DIRECTION_CAMERA / np.linalg.norm(normals, axis=-1)).clip(0)
    return np.where(mask, 60 + 160 * diffuse, 255).astype(np.uint8), mask
