"""Mesh R-CNN's shape branch (Gkioxari et al., 2019): frustum voxels, cubify, then refinement.

The frustum encloses the object's whole cuboid, so the shape is amodal and has metric depth.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from relnet_jax.geometry.meshes.topology import Topology, build_topology
from relnet_jax.geometry.transforms.cuboids import cuboid_corners
from relnet_jax.geometry.transforms.object_frames import cube_from_camera
from relnet_jax.geometry.volumes import frustums
from relnet_jax.geometry.volumes.cubify import Cubified, cubify
from relnet_jax.geometry.volumes.voxels import cell_centers
from relnet_jax.layers.blocks import Conv, apply_output_dense
from relnet_jax.losses.common import compute_mean_cross_entropy
from relnet_jax.models.shape_heads import targets
from relnet_jax.models.shape_heads.adaptive_threshold import normalize_by_local_peak
from relnet_jax.models.shape_heads.base import ObjectLosses, ShapeHead, Surface, features_at
from relnet_jax.models.shape_heads.occupancy import (
    Curves,
    FieldLayers,
    evaluate_field,
    sample_curves,
)
from relnet_jax.models.shape_heads.refinement import RefinementStage, Vertices, compute_mesh_losses
from relnet_jax.models.voxel_autoencoder import unpack_voxels
from relnet_jax.structures import Mesh, Poses, ShapeFeatures, Targets

_GRID_SHAPE = (16, 16, 16)
_MAX_DISPLACEMENTS = (0.15, 0.08)
_NEAR_PLANE_FRACTION = 0.25  # Of the centre's depth. It keeps the frustum in front of the camera.
# Training refines every third object, and skips one whose mesh has more faces than this.
_REFINEMENT_STRIDE, _TRAINING_FACES, _TRAINING_POINTS = 3, 2560, 768


def _compute_frustum(cuboid: Poses) -> frustums.Frustum:
    corners = cuboid_corners(*cuboid)
    near_depth = _NEAR_PLANE_FRACTION * cuboid.centers_camera[2].clip(1e-3)
    slopes = corners[:, :2] / corners[:, 2:].clip(near_depth)
    box = jnp.concatenate([slopes.min(axis=0), slopes.max(axis=0)])
    return frustums.Frustum(box, jnp.eye(3), frustums.cuboid_depth_range(cuboid).clip(near_depth))


@jax.vmap
def _cube_from_frustum(points: Float[Array, "points 3"], cuboid: Poses) -> Float[Array, "points 3"]:
    return cube_from_camera(frustums.camera_from_frustum(points, _compute_frustum(cuboid)), cuboid)


@jax.vmap
def _compute_frustum_targets(voxels: Float[Array, "32 32 32"], cuboid: Poses) -> Array:
    """Resamples voxels to the frustum, after max pooling: a frustum cell is wider than a leg."""
    coarse = voxels.reshape(16, 2, 16, 2, 16, 2).max(axis=(1, 3, 5))
    return frustums.resample_to_frustum(coarse, cuboid, _compute_frustum(cuboid), _GRID_SHAPE) > 0.3


class MeshRCNN(ShapeHead):
    """Predicts frustum voxels, cubifies them and refines the vertices."""

    THRESHOLD = 0.7

    def setup(self) -> None:
        channels = self.config.channels
        self.voxels = _FrustumVoxels(channels)
        self.start = Curves(channels)
        self.stages = [
            RefinementStage(channels, max_displacement, False)
            for max_displacement in _MAX_DISPLACEMENTS
        ]

    def targets(self) -> Targets:
        return targets.POINTS_AND_VOXELS

    def refine_meshes(
        self, features: ShapeFeatures, logits: Array, max_faces: int | None
    ) -> tuple[Cubified, Topology, list[Vertices]]:
        """Returns the cubified meshes, their topologies, and each stage's unit-cube vertices."""
        capacities = {"max_faces": max_faces, "max_vertices": max_faces and max_faces // 2}
        grids = normalize_by_local_peak(nn.sigmoid(jax.lax.stop_gradient(logits)))
        cubify_grid = functools.partial(cubify, threshold=self.THRESHOLD, **capacities)
        cubified = jax.vmap(cubify_grid)(grids)
        # A mesh that overflows is open, and may have more edges than a closed one.
        face_mask = cubified.mesh.face_mask & ~cubified.overflowed[:, None]
        mesh = cubified.mesh._replace(face_mask=face_mask)
        topology = jax.vmap(build_topology, (0, None))(mesh, 3 * mesh.faces.shape[1] // 2)
        stage_vertices = [_cube_from_frustum(mesh.vertices, features.cuboid)]
        x = jax.vmap(sample_curves)(self.start(features.code), stage_vertices[0])
        for stage in self.stages:
            vertices, x = stage(features, stage_vertices[-1], topology, x)
            stage_vertices.append(vertices)
        return cubified._replace(mesh=mesh), topology, stage_vertices[1:]

    def losses(self, features: ShapeFeatures, targets: dict[str, Array]) -> ObjectLosses:
        logits = self.voxels(features)
        voxel_losses = compute_mean_cross_entropy(
            logits, _compute_frustum_targets(unpack_voxels(targets["voxels"]), features.cuboid)
        )
        subset, logits, [true_points] = jax.tree.map(
            lambda x: x[::_REFINEMENT_STRIDE],
            (features, logits, self.sample_entries(_TRAINING_POINTS, targets["points"])),
        )
        cubified, topology, stages = self.refine_meshes(subset, logits, _TRAINING_FACES)
        terms = [
            compute_mesh_losses(
                self.make_rng("dropout"),
                cubified.mesh._replace(vertices=vertices),
                topology,
                true_points,
                subset.cuboid,
            )
            for vertices in stages
        ]
        chamfer, edges = (
            jnp.stack(stage_losses).mean(axis=0).repeat(_REFINEMENT_STRIDE)[: len(voxel_losses)]
            for stage_losses in zip(*terms, strict=True)
        )
        has_mesh = (cubified.face_count > 0) & ~cubified.overflowed
        is_refined = jnp.zeros(len(voxel_losses), bool).at[::_REFINEMENT_STRIDE].set(has_mesh)
        return {
            "voxels": 3 * voxel_losses,
            "chamfer": (chamfer, is_refined),
            "edges": (self.config.edge_weight * edges, is_refined),
        }

    def __call__(self, features: ShapeFeatures) -> Mesh:
        cubified, _, stages = self.refine_meshes(features, self.voxels(features), None)
        return cubified.mesh._replace(vertices=stages[-1])

    def surface(self, output: Mesh) -> Surface:
        vertices, faces, vertex_mask, face_mask = map(np.asarray, output)
        return Surface(vertices[vertex_mask], faces[face_mask])


class _FrustumVoxels(nn.Module):
    """Voxel tubes from the image features, plus an implicit field over cuboid coordinates."""

    channels: int

    @nn.compact
    def __call__(self, features: ShapeFeatures) -> Float[Array, "objects 16 16 16"]:
        count = len(features.code)
        cell_points = _cube_from_frustum(
            jnp.tile(cell_centers(_GRID_SHAPE).reshape(1, -1, 3), (count, 1, 1)), features.cuboid
        )
        ray_points = cell_points.reshape(count, -1, _GRID_SHAPE[2], 3)[:, :, _GRID_SHAPE[2] // 2]
        x = features_at(features, ray_points).reshape(count, *_GRID_SHAPE[:2], -1)
        tubes = apply_output_dense(nn.gelu(Conv(self.channels)(x)), _GRID_SHAPE[2])
        values = jax.vmap(evaluate_field)(FieldLayers(self.channels)(features.code), cell_points)
        outside_distances = nn.relu(jnp.abs(cell_points) - 0.5).sum(axis=-1)
        return tubes + (values - 100 * outside_distances).reshape(tubes.shape)
