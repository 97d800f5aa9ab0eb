"""The public functions of the toolbox, each with the specs of its arguments.

Models and data pipelines import the unchecked functions from their own modules.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from relnet_jax.geometry.meshes import implicit, subdivision, surfaces, topology, vertex_features
from relnet_jax.geometry.points import depth, distances
from relnet_jax.geometry.transforms import cuboids
from relnet_jax.geometry.transforms.distant_cuboids import (
    compute_iou_with_pair_origins,
    has_distant_centers,
)
from relnet_jax.geometry.validation.array_specs import (
    Count,
    DepthMaps,
    Distances,
    Features,
    Floats,
    Grid,
    Indices,
    Mask,
    Normals,
    Positions,
    Probabilities,
    Reals,
    StaticShape,
    Threshold,
    require_unbatched,
)
from relnet_jax.geometry.validation.call import Call, Spec, is_concrete, is_known_within
from relnet_jax.geometry.validation.decorator import validate_arguments
from relnet_jax.geometry.validation.structure_specs import (
    DepthRange,
    Fields,
    Intrinsics,
    MeshSpec,
    PixelBox,
    Rotations,
    Sizes,
    TopologySpec,
)
from relnet_jax.geometry.volumes import cubify as cubification
from relnet_jax.geometry.volumes import (
    frustums,
    isosurfaces,
    octrees,
    shape_layers,
    voxelization,
    voxelization_numpy,
    voxels,
)
from relnet_jax.structures import Mesh, Poses


def _export[F: Callable[..., Any]](function: F, *checks: Callable[[Call], None], **specs: Any) -> F:
    """Applies `validate_arguments` to `function`."""
    validated = validate_arguments(*checks, **specs)(function)
    validated.__module__ = __name__  # Pickle finds a function by its module and name.
    return validated


def _export_point_function[F: Callable[..., Any]](
    function: F,
    names: tuple[str, str] = ("a", "b"),
    masks: tuple[str, str] = ("a_mask", "b_mask"),
    require_finite: bool = False,
    **specs: Spec,
) -> F:
    """Exports a function of the point sets `names`, `[P, D]` and `[Q, D]`, and their `masks`."""

    def check_layout(call: Call) -> None:
        first, second = (call.arguments[name].shape for name in names)
        if first == second and first[0] in (2, 3) and first[1] > 4:
            raise ValueError(
                f"{' and '.join(names)} must have one point per row, got shape {first}; "
                "transpose them"
            )

    set_specs: dict[str, Spec] = {}
    for name, mask, axis in zip(names, masks, "PQ", strict=True):
        set_specs |= {name: Positions(f"{axis} D", mask, require_finite), mask: Mask(axis)}
    return _export(function, check_layout, **set_specs, **specs)


def _export_cuboid_iou[F: Callable[..., Any]](function: F, is_paired: bool) -> F:
    """Exports an IoU of two cuboid sets, which have equal lengths if `is_paired`."""
    specs: dict[str, Spec] = {}
    for side, axis in zip("ab", "NN" if is_paired else "AB", strict=True):
        specs[f"centers_{side}"] = Positions(f"{axis} 3")
        specs[f"sizes_{side}"] = Sizes(f"{axis} 3")
        specs[f"rotations_{side}"] = Rotations(f"{axis} 3 3")

    @functools.wraps(function)
    def compute_iou(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(specs, args, strict=False)) | kwargs
        if arguments.keys() == specs.keys() and is_concrete(*arguments.values()):
            fields = [arguments[name] for name in specs]
            if has_distant_centers(*fields[:2]) or has_distant_centers(*fields[3:5]):
                return compute_iou_with_pair_origins(fields[:3], fields[3:], is_paired)
        return function(*args, **kwargs)

    return _export(compute_iou, **specs)  # type: ignore[return-value]


def _check_pixel_units(call: Call) -> None:
    """Refuses intrinsics that are normalised by the image size."""
    intrinsics, shape = call.arguments["intrinsics"], call.arguments["depth"].shape
    if is_concrete(intrinsics) and min(shape) > 16:
        (fx, _, cx), (_, _, cy), _ = np.asarray(intrinsics).tolist()
        if 0 < cx < 1 and 0 < cy < 1 and fx < 10:
            raise ValueError(
                f"intrinsics must be in pixels of depth {shape}, got {fx=:.3g} and {cx=:.3g}"
            )


def _convert_host_mesh(call: Call) -> None:
    mesh = Mesh(call.arguments["vertices"], call.arguments["faces"])
    vertices, faces, _, _ = _CUBE_MESH.convert_fields(call, "", mesh)
    call.arguments.update(vertices=np.asarray(vertices), faces=np.asarray(faces))


def _check_parent_range(call: Call) -> None:
    parents, side = call.arguments["parents"], len(call.arguments["finer_states"]) // 2
    if is_concrete(parents) and not is_known_within(parents, 0, side - 1):
        raise ValueError(f"parents must be in [0, {side}), half the side of finer_states")


def _check_single_grid(call: Call) -> None:
    require_unbatched("a", call.arguments["a"], 3)


_SEARCH_PARAMETERS = ("queries", "targets"), ("query_mask", "target_mask")
nearest_neighbours = _export_point_function(distances.nearest_neighbours, *_SEARCH_PARAMETERS)
k_nearest_neighbours = _export_point_function(
    distances.k_nearest_neighbours, *_SEARCH_PARAMETERS, k=Count()
)
chamfer_distance = _export_point_function(distances.chamfer_distance)
unsquared_chamfer_distance = _export_point_function(distances.unsquared_chamfer_distance)
f_scores = _export_point_function(
    distances.f_scores,
    ("predicted", "truth"),
    ("predicted_mask", "truth_mask"),
    require_finite=True,
    thresholds=Distances("..."),
)
normal_consistency = _export_point_function(
    distances.normal_consistency,
    require_finite=True,
    a_normals=Normals("P D"),
    b_normals=Normals("Q D"),
)

_DEPTH_SPECS = {"depth": DepthMaps("rows columns"), "intrinsics": Intrinsics()}
unproject = _export(depth.unproject, _check_pixel_units, **_DEPTH_SPECS)
normals_from_depth = _export(depth.normals_from_depth, _check_pixel_units, **_DEPTH_SPECS)

_POLYGON_MESH, _TRIANGLE_MESH = MeshSpec(quads="keep"), MeshSpec(quads="refuse")
face_areas = _export(surfaces.face_areas, mesh=_POLYGON_MESH)
face_normals = _export(surfaces.face_normals, mesh=_POLYGON_MESH)
face_areas_and_normals = _export(surfaces.face_areas_and_normals, mesh=_POLYGON_MESH)
vertex_normals = _export(surfaces.vertex_normals, mesh=_POLYGON_MESH)
sample_surface = _export(
    surfaces.sample_surface, mesh=MeshSpec(), count=Count(0), output_positions="points"
)
build_topology = _export(topology.build_topology, mesh=_TRIANGLE_MESH, edge_capacity=Count(0))
unique_edges = _export(topology.unique_edges, mesh=_TRIANGLE_MESH)
subdivide = _export(
    subdivision.subdivide, mesh=_TRIANGLE_MESH, topology=TopologySpec(), output_positions="vertices"
)
subdivide_features = _export(
    subdivision.subdivide_features, features=Features("V C"), topology=TopologySpec()
)
icosphere = _export(subdivision.icosphere, level=Count(0))
graph_convolution = _export(
    vertex_features.graph_convolution,
    features=Features("V inputs"),
    topology=TopologySpec(),
    own_kernel=Features("inputs outputs"),
    neighbour_kernel=Features("inputs outputs"),
)
project_points = _export(
    vertex_features.project_points,
    points_camera=Floats("P 3"),
    intrinsics=Intrinsics(),
    mask=Mask("P"),
)
aligned_features = _export(
    vertex_features.aligned_features,
    feature_map=Reals("rows columns C"),
    pixels=Floats("P 2"),
    mask=Mask("P"),
    image_size=StaticShape(2),
)

_QUERIES, _SOLID_MESH = Positions("P 3", "point_mask"), MeshSpec(bounds="finite", orient=True)
winding_numbers = _export(implicit.winding_numbers, points=_QUERIES, mesh=MeshSpec())
mesh_occupancy = _export(implicit.mesh_occupancy, points=_QUERIES, mesh=_SOLID_MESH)
squared_distances_to_mesh = _export(
    implicit.squared_distances_to_mesh, points=_QUERIES, mesh=MeshSpec(), point_mask=Mask("P")
)
signed_distances = _export(
    implicit.signed_distances, points=_QUERIES, mesh=MeshSpec(orient=True), point_mask=Mask("P")
)
sample_implicit = _export(
    implicit.sample_implicit,
    mesh=MeshSpec(bounds="unit_cube", orient=True),
    uniform=Count(0),
    near=Count(0),
)

_CUBE_MESH = MeshSpec(bounds="unit_cube")
voxelize_mesh = _export(voxelization.voxelize_mesh, mesh=_CUBE_MESH, side=Count())
voxelize = _export(voxelization_numpy.voxelize, _convert_host_mesh, side=Count())
cell_centers = voxels.cell_centers
voxel_iou = _export(
    voxels.voxel_iou, _check_single_grid, a=Probabilities("..."), b=Probabilities("...")
)
sample_grid = _export(voxels.sample_grid, grid=Grid(), points=Floats("... 3"))
cubify = _export(cubification.cubify, grid=Grid(), threshold=Threshold())
isosurface = _export(isosurfaces.isosurface, values=Grid(allow_nan=False), threshold=Threshold())
extract_mesh = _export(isosurfaces.extract_mesh, threshold=Threshold(), side=Count())

octree_states = _export(octrees.octree_states, grid=Mask("side side side"))
encode_octree = _export(octrees.encode_octree, grid=Mask("side side side"))
decode_octree = _export(
    octrees.decode_octree, octree=Fields(octrees.Octree, root=Reals("side side side"))
)
child_cells = _export(octrees.child_cells, parents=Indices("N 3"))
child_states = _export(
    octrees.child_states,
    _check_parent_range,
    finer_states=Reals("side side side"),
    parents=Indices("N 3"),
)
encode_shape_layers = _export(shape_layers.encode_shape_layers, grid=Mask("side side side"))
decode_shape_layers = _export(shape_layers.decode_shape_layers, depths=Reals("layers 6 side side"))


def _make_pose_spec(batch: str) -> Spec:
    return Fields(
        Poses,
        centers_camera=Floats(f"{batch} 3"),
        sizes=Sizes(f"{batch} 3"),
        camera_from_object=Rotations(f"{batch} 3 3"),
    )


_FRUSTUM = Fields(
    frustums.Frustum, box_xyxy=PixelBox("4"), intrinsics=Intrinsics(), depth_range=DepthRange("2")
)
_RESAMPLING_SPECS = {"pose": _make_pose_spec(""), "frustum": _FRUSTUM, "shape": StaticShape(3)}
cuboid_depth_range = _export(frustums.cuboid_depth_range, pose=_make_pose_spec("..."))
camera_from_frustum = _export(
    frustums.camera_from_frustum, points_frustum=Floats("... 3"), frustum=_FRUSTUM
)
frustum_from_camera = _export(
    frustums.frustum_from_camera, points_camera=Floats("... 3"), frustum=_FRUSTUM
)
resample_to_frustum = _export(frustums.resample_to_frustum, grid_object=Grid(), **_RESAMPLING_SPECS)
resample_to_object = _export(frustums.resample_to_object, grid_frustum=Grid(), **_RESAMPLING_SPECS)

cuboid_corners = _export(
    cuboids.cuboid_corners,
    centers=Positions("... 3"),
    sizes=Floats("... 3"),
    rotations=Floats("... 3 3"),
    output_positions="",
)
cuboid_iou = _export_cuboid_iou(cuboids.cuboid_iou, is_paired=False)
paired_cuboid_iou = _export_cuboid_iou(cuboids.paired_cuboid_iou, is_paired=True)
