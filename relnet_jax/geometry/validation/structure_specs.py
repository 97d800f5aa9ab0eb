"""Specs of meshes, topologies, cameras and cuboids."""

import dataclasses
from typing import Any, Literal

import numpy as np

from relnet_jax.geometry.meshes.face_repair import orient_faces, triangulate_quads
from relnet_jax.geometry.meshes.topology import Topology
from relnet_jax.geometry.validation.array_specs import MAX_FLOAT, Floats, Indices, Mask, Positions
from relnet_jax.geometry.validation.call import Call, Spec, is_concrete, is_known_within
from relnet_jax.structures import Mesh

_MAX_CUBE_COORDINATE = 0.51  # Allows for rounding in the caller's normalisation.
_ORTHONORMALITY_TOLERANCE = 0.03  # Allows for bfloat16, and for matrices printed with 2 decimals.
_IDENTITY = np.eye(3, dtype=np.float32)


def _get_valid_face_mask(faces: Any, face_mask: Any) -> Any:
    """Returns false for masked faces and for rows of -1, which are PyTorch3D's padding."""
    is_valid = (faces != -1).any(axis=1)
    return is_valid if face_mask is None else is_valid & face_mask


def _has_valid_corners(faces: Any, face_mask: Any, is_valid_vertex: Any) -> Any:
    is_valid = (faces >= 0) & (faces < len(is_valid_vertex))
    if len(is_valid_vertex):
        is_valid &= is_valid_vertex[faces.clip(0, len(is_valid_vertex) - 1)]
    return (is_valid | ~_get_valid_face_mask(faces, face_mask)[:, None]).all()


def _has_finite_corners(vertices: Any, faces: Any, face_mask: Any) -> Any:
    return _has_valid_corners(faces, face_mask, (abs(vertices) < np.inf).all(axis=1))


def _has_corners_in_cube(vertices: Any, faces: Any, face_mask: Any) -> Any:
    return _has_valid_corners(faces, face_mask, (abs(vertices) <= _MAX_CUBE_COORDINATE).all(axis=1))


def _is_in_range(faces: Any, face_mask: Any, vertex_count: Any) -> Any:
    is_valid = (faces >= 0) & (faces < vertex_count)
    return (is_valid | ~_get_valid_face_mask(faces, face_mask)[:, None]).all()


def _has_zero_projective_terms(intrinsics: Any) -> Any:
    return (abs(intrinsics[2:3, :2]) < 1e-6).all() & (abs(intrinsics[:3, 3:]) < 1e-6).all()


def _is_orthonormal(rotations: Any) -> Any:
    """Accepts reflections, and the matrices of zeros or NaN that serve as padding."""
    gram = (rotations[..., :, :, None] * rotations[..., :, None, :]).sum(axis=-3)
    errors = abs(gram - _IDENTITY[(None,) * (gram.ndim - 2)]).max(axis=(-2, -1))
    return ~((errors > _ORTHONORMALITY_TOLERANCE) & (rotations != 0).any(axis=(-2, -1))).any()


def _has_consistent_signs(sizes: Any) -> Any:
    """Accepts rows that are entirely negative, which have no volume and serve as padding."""
    return ~((sizes < 0).any(axis=-1) & (sizes > 0).any(axis=-1)).any()


def _is_ordered_box(box: Any) -> Any:
    return (box[2:] >= box[:2]).all()


def _is_ordered_range(depth_range: Any) -> Any:
    return (depth_range[0] >= 0) & (depth_range[1] >= depth_range[0])


def _require_type(name: str, value: Any, expected_type: type) -> None:
    if not isinstance(value, expected_type):
        raise ValueError(f"{name} must be a {expected_type.__name__}, got {type(value).__name__}")


@dataclasses.dataclass(frozen=True)
class MeshSpec(Spec):
    """One `Mesh`, whose valid faces index only valid vertices.

    Attributes:
        quads: Whether faces `[F, 4]` are passed on, split into triangles, or refused.
        bounds: What is required of the corners of valid faces. A mesh in the unit cube is not
            translated.
        orient: Whether to make the winding of concrete faces consistent.
    """

    quads: Literal["keep", "triangulate", "refuse"] = "triangulate"
    bounds: Literal["any", "finite", "unit_cube"] = "any"
    orient: bool = False

    def convert(self, call: Call, name: str, value: Any) -> Mesh:
        _require_type(name, value, Mesh)
        return self.convert_fields(call, f"{name}.", value)

    def convert_fields(self, call: Call, prefix: str, mesh: Mesh) -> Mesh:
        """Converts and checks `mesh`. Error messages name its fields with `prefix`."""
        vertices, faces, vertex_mask, face_mask = mesh
        vertices = Floats("V 3").convert(call, f"{prefix}vertices", vertices)
        faces = Indices("F corners").convert(call, f"{prefix}faces", faces)
        if vertex_mask is not None:
            vertex_mask = Mask("V").convert(call, f"{prefix}vertex_mask", vertex_mask)
        if face_mask is not None:
            face_mask = Mask("F").convert(call, f"{prefix}face_mask", face_mask)
        mesh = Mesh(vertices, faces, vertex_mask, face_mask)
        self._check_faces(call, f"{prefix}faces", mesh)
        self._check_bounds(call, f"{prefix}vertices", mesh)
        if faces.shape[1] == 4 and self.quads == "triangulate":
            mesh = triangulate_quads(mesh, on_host=is_concrete(*mesh))
        if self.orient and is_concrete(mesh.faces, mesh.face_mask):
            mesh = orient_faces(mesh)
        return mesh

    def _check_faces(self, call: Call, name: str, mesh: Mesh) -> None:
        faces, vertex_count = mesh.faces, len(mesh.vertices)
        if faces.shape[1] != 3 and (faces.shape[1] != 4 or self.quads == "refuse"):
            shapes = "[F, 3]" if self.quads == "refuse" else "[F, 3] or [F, 4]"
            raise ValueError(f"{name} must have shape {shapes}, got {faces.shape}; triangulate it")
        if faces.shape[1] == 4 and len(faces) > 1 and is_concrete(faces):  # noqa: SIM102
            if (np.asarray(faces)[:, 0] == 3).all():
                raise ValueError(f"{name} starts each row with 3, as in VTK; pass faces[:, 1:]")
        if not is_known_within(faces, 0, vertex_count - 1):
            message = f"{name} must hold 0-based indices in [0, {vertex_count}), or be masked"
            call.require(_is_in_range, message, faces, mesh.face_mask, vertex_count)
        if mesh.vertex_mask is not None:
            message = f"{name} must index only vertices that are true in vertex_mask, or be masked"
            call.require(_has_valid_corners, message, faces, mesh.face_mask, mesh.vertex_mask)

    def _check_bounds(self, call: Call, name: str, mesh: Mesh) -> None:
        arrays = mesh.vertices, mesh.faces, mesh.face_mask
        if self.bounds == "finite" and not is_known_within(mesh.vertices, -MAX_FLOAT, MAX_FLOAT):
            call.require(_has_finite_corners, f"{name} must be finite", *arrays)
        if self.bounds == "unit_cube" and not is_known_within(mesh.vertices, -0.5, 0.5):
            message = f"{name} must lie in [-0.5, 0.5]³; centre and scale the mesh first"
            call.require(_has_corners_in_cube, message, *arrays)

    def get_positions(self, call: Call, value: Any) -> tuple[Any, Any] | None:
        return None if self.bounds == "unit_cube" else (value.vertices, value.vertex_mask)

    def replace_positions(self, value: Any, positions: Any) -> Mesh:
        return value._replace(vertices=positions)


class TopologySpec(Spec):
    """One `Topology`, of a mesh with V vertices and F faces."""

    def convert(self, call: Call, name: str, value: Any) -> Topology:
        _require_type(name, value, Topology)
        call.convert_array(f"{name}.degrees", value.degrees, "V")
        call.convert_array(f"{name}.face_edges", value.face_edges, "F 3")
        return value


class Vertices(Positions):
    """The vertex positions of the argument `topology`, which holds their mask."""

    def get_positions(self, call: Call, value: Any) -> tuple[Any, Any]:
        return value, call.arguments["topology"].vertex_mask


class Intrinsics(Spec):
    """A pinhole matrix `[3, 3]`, optionally embedded in a `[3, 4]` or `[4, 4]` one."""

    def convert(self, call: Call, name: str, value: Any) -> Any:
        matrix = Floats("...").convert(call, name, value)
        if matrix.shape not in ((3, 3), (3, 4), (4, 4)):
            raise ValueError(f"{name} must have shape [3, 3], got {matrix.shape}")
        message = f"{name} must be [[fx, skew, cx], [0, fy, cy], [0, 0, 1]]"
        message += ", not its transpose or a projection matrix with a pose"
        call.require(_has_zero_projective_terms, message, matrix)
        if matrix.shape == (3, 3):
            return matrix
        return (np.asarray(matrix) if is_concrete(matrix) else matrix)[:3, :3]


class Rotations(Floats):
    """Orthonormal matrices."""

    def check(self, call: Call, name: str, value: Any) -> None:
        if is_concrete(value):  # Without padding, one matrix product decides.
            matrices = np.asarray(value)
            errors = matrices.mT @ matrices - _IDENTITY
            if is_known_within(errors, -_ORTHONORMALITY_TOLERANCE, _ORTHONORMALITY_TOLERANCE):
                return
        call.require(_is_orthonormal, f"{name} must be orthonormal, with no scale or shear", value)


class Sizes(Floats):
    """The full extents of cuboids."""

    def check(self, call: Call, name: str, value: Any) -> None:
        if not is_known_within(value, 0, np.inf):
            call.require(_has_consistent_signs, f"{name} must be non-negative", value)


class PixelBox(Floats):
    """The corners of an axis-aligned box."""

    def check(self, call: Call, name: str, value: Any) -> None:
        call.require(_is_ordered_box, f"{name} must be (x_min, y_min, x_max, y_max)", value)


class DepthRange(Floats):
    """A near and a far depth."""

    def check(self, call: Call, name: str, value: Any) -> None:
        call.require(_is_ordered_range, f"{name} must be (near, far), 0 <= near <= far", value)


class Fields(Spec):
    """A named tuple of type `tuple_type`, with a spec for some or all of its fields."""

    def __init__(self, tuple_type: type, **specs: Spec) -> None:
        self._tuple_type, self._specs = tuple_type, specs

    def convert(self, call: Call, name: str, value: Any) -> Any:
        _require_type(name, value, self._tuple_type)
        fields = {}
        for field, spec in self._specs.items():
            fields[field] = spec.convert(call, f"{name}.{field}", getattr(value, field))
            spec.check(call, f"{name}.{field}", fields[field])
        return value._replace(**fields)
