"""Pixel2Mesh (Wang et al., 2018): an ellipsoid, deformed and subdivided in stages."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from relnet_jax.geometry.meshes.subdivision import icosphere, subdivide_features
from relnet_jax.geometry.meshes.topology import Topology, build_topology
from relnet_jax.layers.blocks import apply_dense
from relnet_jax.models.shape_heads import targets
from relnet_jax.models.shape_heads.base import ObjectLosses, ShapeHead, Surface
from relnet_jax.models.shape_heads.refinement import RefinementStage, Vertices, compute_mesh_losses
from relnet_jax.structures import Mesh, ShapeFeatures, Targets

# Per stage: icosphere level (42, 162, 642 vertices), maximum displacement, training point count.
_STAGES = ((1, 0.6, 128), (2, 0.4, 256), (3, 0.2, 768))


@functools.cache
def _build_sphere(level: int) -> tuple[Mesh, Topology]:
    with jax.ensure_compile_time_eval():
        mesh = icosphere(level)
        return jax.device_get((mesh, build_topology(mesh, 3 * len(mesh.faces) // 2)))


class Pixel2Mesh(ShapeHead):
    """Predicts the vertices of a mesh with the topology of a sphere."""

    def targets(self) -> Targets:
        return targets.POINTS

    @nn.compact
    def deform_sphere(self, features: ShapeFeatures) -> list[Vertices]:
        """Returns each stage's vertices, in the unit cube."""
        channels, initial_vertices = self.config.channels, _build_sphere(_STAGES[0][0])[0].vertices
        vertices = jnp.tile(initial_vertices * 0.45, (len(features.code), 1, 1))
        x = apply_dense(features.code, len(initial_vertices) * channels)
        x = x.reshape(*vertices.shape[:2], -1)
        stage_vertices: list[Vertices] = []
        for level, max_displacement, _ in _STAGES:
            if stage_vertices:
                subdivide = jax.vmap(
                    functools.partial(subdivide_features, topology=_build_sphere(level - 1)[1])
                )
                vertices, x = subdivide(stage_vertices[-1]), subdivide(x)
            deformed, x = RefinementStage(channels, max_displacement, True)(
                features, vertices, _build_sphere(level)[1], x
            )
            stage_vertices.append(deformed)
        return stage_vertices

    def losses(self, features: ShapeFeatures, targets: dict[str, Array]) -> ObjectLosses:
        chamfers = edges = jnp.zeros(len(features.code))
        for vertices, (level, _, point_count) in zip(
            self.deform_sphere(features), _STAGES, strict=True
        ):
            (sphere, topology) = _build_sphere(level)
            [true_points] = self.sample_entries(point_count, targets["points"])
            mesh = Mesh(vertices, sphere.faces)
            chamfer, edge = compute_mesh_losses(
                self.make_rng("dropout"), mesh, topology, true_points, features.cuboid
            )
            # Each subdivision halves the edges, and quarters their squares.
            chamfers += chamfer * point_count / _STAGES[-1][2]
            edges += edge * 4.0 ** (level - _STAGES[-1][0])
        return {"chamfer": chamfers, "edges": self.config.edge_weight * edges}

    def __call__(self, features: ShapeFeatures) -> Vertices:
        return self.deform_sphere(features)[-1]

    def surface(self, output: np.ndarray) -> Surface:
        return Surface(output, np.asarray(_build_sphere(_STAGES[-1][0])[0].faces))
