"""The 3D toolbox: cameras, cuboids, points, meshes, volumes and depth maps as pure functions.

Each subpackage imports only from those before it: `transforms`, `points`, `meshes`, `volumes`. The
modules beside them hold the array utilities that all four use.
"""

from relnet_jax.geometry.meshes.implicit import (
    mesh_occupancy,
    sample_implicit,
    signed_distances,
    squared_distances_to_mesh,
    winding_numbers,
)
from relnet_jax.geometry.meshes.subdivision import icosphere, subdivide, subdivide_features
from relnet_jax.geometry.meshes.surfaces import (
    face_areas,
    face_areas_and_normals,
    face_normals,
    sample_surface,
    vertex_normals,
)
from relnet_jax.geometry.meshes.topology import Topology, build_topology, unique_edges
from relnet_jax.geometry.meshes.vertex_features import (
    aligned_features,
    graph_convolution,
    project_points,
)
from relnet_jax.geometry.points.depth import normals_from_depth, unproject
from relnet_jax.geometry.points.distances import (
    chamfer_distance,
    f_scores,
    k_nearest_neighbours,
    nearest_neighbours,
    normal_consistency,
    unsquared_chamfer_distance,
)
from relnet_jax.geometry.transforms.cuboids import cuboid_corners, cuboid_iou, paired_cuboid_iou
from relnet_jax.geometry.volumes.cubify import cubify
from relnet_jax.geometry.volumes.frustums import (
    Frustum,
    camera_from_frustum,
    cuboid_depth_range,
    frustum_from_camera,
    resample_to_frustum,
    resample_to_object,
)
from relnet_jax.geometry.volumes.isosurfaces import extract_mesh, isosurface
from relnet_jax.geometry.volumes.octrees import (
    CellState,
    Octree,
    OctreeLevel,
    child_cells,
    child_states,
    decode_octree,
    encode_octree,
    octree_states,
)
from relnet_jax.geometry.volumes.shape_layers import decode_shape_layers, encode_shape_layers
from relnet_jax.geometry.volumes.voxelization import voxelize_mesh
from relnet_jax.geometry.volumes.voxelization_numpy import voxelize
from relnet_jax.geometry.volumes.voxels import cell_centers, sample_grid, voxel_iou
from relnet_jax.structures import Mesh, Poses

__all__ = [
    "CellState",
    "Frustum",
    "Mesh",
    "Octree",
    "OctreeLevel",
    "Poses",
    "Topology",
    "aligned_features",
    "build_topology",
    "camera_from_frustum",
    "cell_centers",
    "chamfer_distance",
    "child_cells",
    "child_states",
    "cubify",
    "cuboid_corners",
    "cuboid_depth_range",
    "cuboid_iou",
    "decode_octree",
    "decode_shape_layers",
    "encode_octree",
    "encode_shape_layers",
    "extract_mesh",
    "f_scores",
    "face_areas",
    "face_areas_and_normals",
    "face_normals",
    "frustum_from_camera",
    "graph_convolution",
    "icosphere",
    "isosurface",
    "k_nearest_neighbours",
    "mesh_occupancy",
    "nearest_neighbours",
    "normal_consistency",
    "normals_from_depth",
    "octree_states",
    "paired_cuboid_iou",
    "project_points",
    "resample_to_frustum",
    "resample_to_object",
    "sample_grid",
    "sample_implicit",
    "sample_surface",
    "signed_distances",
    "squared_distances_to_mesh",
    "subdivide",
    "subdivide_features",
    "unique_edges",
    "unproject",
    "unsquared_chamfer_distance",
    "vertex_normals",
    "voxel_iou",
    "voxelize",
    "voxelize_mesh",
    "winding_numbers",
]
