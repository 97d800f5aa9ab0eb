"""Brute-force geometric oracles that share no code with the generator."""

import numpy as np
import trimesh


def cast_rays(triangles, directions):
    """Returns the distance and face index of each ray's first hit; rays start at the origin."""
    a = triangles[:, 0]
    ab = triangles[:, 1] - triangles[:, 0]
    ac = triangles[:, 2] - triangles[:, 0]
    p, q = np.cross(directions[:, None], ac), np.cross(-a, ab)
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = 1 / np.sum(p * ab, axis=-1)
        u, v = np.sum(p * -a, axis=-1) * scale, directions @ q.T * scale
        distances = np.sum(q * ac, axis=-1) * scale
        distances = np.where(
            (u >= 0) & (v >= 0) & (u + v <= 1) & (distances > 0), distances, np.inf
        )
    return distances.min(axis=1), distances.argmin(axis=1)


def compute_winding_numbers(triangles, points):
    """Returns how many outward-wound closed surfaces enclose each point."""
    a, b, c = (triangles[None, :, corner_index] - points[:, None] for corner_index in range(3))
    la, lb, lc = (np.linalg.norm(corner, axis=-1) for corner in (a, b, c))
    triple_product = np.sum(a * np.cross(b, c), axis=-1)
    denominator = la * lb * lc + (a * b).sum(-1) * lc + (b * c).sum(-1) * la + (c * a).sum(-1) * lb
    return np.arctan2(triple_product, denominator).sum(axis=1) / (2 * np.pi)


def compute_surface_distances(triangles, points):
    repeated_points = np.repeat(points, len(triangles), axis=0)
    nearest = trimesh.triangles.closest_point(
        np.tile(triangles, (len(points), 1, 1)), repeated_points
    )
    return np.linalg.norm(nearest - repeated_points, axis=1).reshape(len(points), -1).min(axis=1)


def sample_surface_points(vertices, faces, point_count):
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    return trimesh.sample.sample_surface(mesh, point_count, seed=0)[0]


def assert_labels_match_maps(photo, pixel_count=120):
    """Compares the maps with rays cast at each posed mesh, through random pixels near its box."""
    rng = np.random.default_rng(0)
    height, width = photo.instance_map.shape
    for instance_id, annotation in enumerate(photo.objects, start=1):
        vertices_camera = (
            annotation.shape.vertices * annotation.size
        ) @ annotation.camera_from_object.T + annotation.center_camera
        triangles = vertices_camera[annotation.shape.faces]
        low = np.maximum(annotation.box_xyxy[:2] - 3, 0).astype(int)
        high = np.minimum(annotation.box_xyxy[2:] + 3, [width, height]).astype(int)
        x, y = rng.integers(low, high, (pixel_count, 2)).T
        rays = (
            np.stack([x + 0.5, y + 0.5, np.ones(pixel_count)], 1)
            @ np.linalg.inv(photo.intrinsics).T
        )
        depth, face_indices = cast_rays(triangles, rays)
        normals = trimesh.triangles.normals(triangles[face_indices])[0]
        instance_mask = photo.instance_map[y, x] == instance_id
        matches_maps = np.abs(depth - photo.depth[y, x]) < 1e-3
        matches_maps &= np.sum(normals * photo.normals_camera[y, x], axis=1) > 0.999
        is_occluded_or_missed = depth > photo.depth[y, x]
        # Allow one mismatch: a ray along an edge depends on rounding.
        assert np.sum(~np.where(instance_mask, matches_maps, is_occluded_or_missed)) <= 1, (
            photo.name,
            annotation.label,
        )
