"""Validates, simplifies and scales the user's 3D models for use as furniture."""

import collections
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from data_pipelines.shapes import normalize_vertices
from data_pipelines.sources.rooms.model_files import (
    QUARTER_TURNS_TO_FRONT,
    ModelFile,
    find_models,
    read_parts,
)
from data_pipelines.sources.rooms.objects import ObjectModel, assemble_model
from data_pipelines.sources.rooms.primitives import (
    MeshPart,
    compute_area_normals,
    make_axis_rotation,
    make_box,
    merge_parts,
    rotate_parts,
    scale_parts,
    translate_parts,
)
from data_pipelines.sources.rooms.priors import Role, sample_size
from data_pipelines.sources.rooms.shapes import compute_digest, simplify_parts
from relnet_jax.errors import InputError
from relnet_jax.geometry.volumes.voxelization_numpy import sample_triangles
from relnet_jax.structures import Symmetry

MAX_RENDERED_FACES = 12_000
SIZE_SAMPLE_COUNT = 8
# An asset fits a role if every extent is within this factor of a sampled size.
MAX_SIZE_RATIO = {
    "chair": 1.3,
    "table": 1.45,
    "bed": 1.7,
    "desk": 2.0,
    "sofa": 2.0,
    "television": 3.0,
}
SYMMETRY_TOLERANCE = 0.015  # A fraction of the model's extent.
_CLASSES_WITH_BACKS = ("bed", "chair", "sofa")
_MIN_BACK_OFFSET = 0.15  # From the centre, as a fraction of the model's extent.
_MIN_FRONT_AGREEMENT = 0.8


class Asset(NamedTuple):
    """Metadata of a validated model file. It is cheap to pickle; each worker reads the mesh."""

    file: ModelFile
    extents: tuple[float, ...]  # In metres if the file specifies a size, else in file units.
    geometry_digest: str
    content_digest: str
    inferred_front: str | None  # The axis opposite the backrest, after `file`'s rotation.

    @property
    def label(self) -> str:
        return self.file.label


class _NormalizedAsset(NamedTuple):
    unit_parts: Sequence[MeshPart]  # Scaled to the unit cube.
    unit_support_part: MeshPart | None
    symmetry: Symmetry


def _infer_front_axis(parts: Sequence[MeshPart]) -> str | None:
    """Returns the axis opposite the upper quarter's centroid, or None if that is ambiguous."""
    vertices, faces = merge_parts(parts)
    triangles = normalize_vertices(vertices)[faces]
    centers = triangles.mean(axis=1)
    weights = np.linalg.norm(compute_area_normals(triangles), axis=1) * (centers[:, 1] > 0.25)
    x, _, z = weights @ centers / max(weights.sum(), 1e-12)
    # A corner sofa has two backrests, so its front is ambiguous.
    if max(abs(x), abs(z)) < _MIN_BACK_OFFSET + 2 * min(abs(x), abs(z)):
        return None
    offset, axis = (x, "x") if abs(x) > abs(z) else (z, "z")
    return f"-{axis}" if offset > 0 else f"+{axis}"


def _scan_file(file: ModelFile) -> Asset:
    parts = read_parts(file)
    vertices = merge_parts(parts)[0]
    extents = np.array(file.size_m or np.ptp(vertices, axis=0))
    # Sorted and quantised, so that the digest ignores units, vertex order and materials.
    quantized_vertices = np.unique(
        np.rint(normalize_vertices(vertices) * 1024).astype(np.int16), axis=0
    )
    content_arrays = [vertices, extents, np.array(file.label)]
    for part in parts:
        content_arrays += [part.faces, part.material.high, part.material.texture.texels]
        content_arrays += [] if part.corner_uvs is None else [part.corner_uvs]
    front = _infer_front_axis(parts) if file.label in _CLASSES_WITH_BACKS else None
    return Asset(
        file,
        tuple(extents.tolist()),
        compute_digest(quantized_vertices),
        compute_digest(*content_arrays),
        front,
    )


def _scan_root(root: Path, front: str | None) -> list[Asset]:
    """Scans the models under `root`. If `front` is None, infers it by majority vote."""
    assets = [_scan_file(file) for file in find_models(root, front or "+z")]
    if front:
        return assets
    # Library models do not vote: the catalogue specifies their orientation.
    votes = collections.Counter(
        asset.inferred_front for asset in assets if asset.inferred_front and not asset.file.member
    )
    majority_front = max(votes, key=votes.__getitem__, default="+z")
    if votes[majority_front] < _MIN_FRONT_AGREEMENT * votes.total():
        raise InputError(
            f"{root}: its models have inconsistent front axes ({', '.join(sorted(votes))}); "
            "pass one path per orientation, or set `asset_front`"
        )
    return assets if majority_front == "+z" else _scan_root(root, majority_front)


def scan_assets(roots: Sequence[Path], front: str | None = None) -> list[Asset]:
    """Reads and validates every model, so that errors are reported before rendering.

    Args:
        roots: Model files, Sweet Home 3D libraries, or directories that contain them.
        front: The axis that models outside a library face: "+z", "-z", "+x" or "-x". If None, it is
            inferred for each root from its chairs, sofas and beds.

    Returns:
        The distinct assets, sorted by content digest.

    Raises:
        InputError: If `front` is invalid or cannot be inferred, a root has no model, or a model is
            unreadable.
    """
    if front is not None and front not in QUARTER_TURNS_TO_FRONT:
        raise InputError(
            f"asset_front must be one of {', '.join(QUARTER_TURNS_TO_FRONT)}, got {front!r}"
        )
    assets = [asset for root in roots for asset in _scan_root(Path(root), front)]
    asset_by_digest = {asset.content_digest: asset for asset in assets}
    return [asset_by_digest[key] for key in sorted(asset_by_digest)]


def _measure_table_symmetry(unit_parts: Sequence[MeshPart], is_square: bool) -> Symmetry:
    """Returns the largest symmetry about y that holds within `SYMMETRY_TOLERANCE`."""
    vertices, faces = merge_parts(unit_parts)
    samples = sample_triangles(vertices[faces] / SYMMETRY_TOLERANCE)
    tree, probes = KDTree(samples), samples[:: max(1, len(samples) // 4000)]

    def is_invariant_under(angle: float) -> bool:
        distances, _ = tree.query(probes @ make_axis_rotation(1, angle), distance_upper_bound=1.0)
        return bool(np.isfinite(distances).mean() > 0.99)

    if not is_invariant_under(np.pi):
        return Symmetry.NONE
    if not (is_square and is_invariant_under(np.pi / 2)):
        return Symmetry.HALF_TURN
    return (
        Symmetry.ROUND
        if is_invariant_under(0.7) and is_invariant_under(0.3)
        else Symmetry.QUARTER_TURN
    )


def _find_support_surface(unit_parts: Sequence[MeshPart]) -> MeshPart | None:
    """Returns a box under the central 60% of the model's top, or None if that is not flat."""
    vertices, faces = merge_parts(unit_parts)
    top_triangles = vertices[faces][np.all(vertices[faces, 1] > 0.495, axis=1)]
    if not len(top_triangles):
        return None
    cells = np.floor(sample_triangles(top_triangles * 20)[:, ::2] / 2)
    central_cells = np.unique(cells[np.all((cells >= -3) & (cells < 3), axis=1)], axis=0)
    return (
        make_box((-0.3, 0.3), (0.4, 0.5), (-0.3, 0.3), unit_parts[0].material)
        if len(central_cells) == 36
        else None
    )


@functools.lru_cache(maxsize=256)
def _normalize_asset(asset: Asset) -> _NormalizedAsset:
    """Reads `asset`, simplifies it, scales it to the unit cube and winds its faces outward."""
    parts = simplify_parts(read_parts(asset.file), MAX_RENDERED_FACES)
    vertices, faces = merge_parts(parts)
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    parts = scale_parts(translate_parts(parts, -(low + high) / 2), 1 / (high - low))
    triangles = normalize_vertices(vertices)[faces]
    if np.sum(compute_area_normals(triangles) * triangles[:, 0]) < 0:
        parts = [_reverse_winding(part) for part in parts]
    width, _, depth = asset.extents
    symmetry = Symmetry.NONE
    if asset.label == "table":
        symmetry = _measure_table_symmetry(parts, is_square=abs(np.log(width / depth)) < 0.03)
    if _needs_quarter_turn(asset):
        parts = rotate_parts(parts, 1, np.pi / 2)
    return _NormalizedAsset(
        parts, _find_support_surface(parts) if asset.label in ("table", "desk") else None, symmetry
    )


def _reverse_winding(part: MeshPart) -> MeshPart:
    uvs = None if part.corner_uvs is None else part.corner_uvs[:, ::-1]
    return part._replace(faces=part.faces[:, ::-1], corner_uvs=uvs)


def _needs_quarter_turn(asset: Asset) -> bool:
    """Returns whether `asset` is a table whose long side lies along z instead of x."""
    return asset.label == "table" and asset.extents[2] > asset.extents[0]


def fit_asset(rng: Generator, asset: Asset, role: Role) -> ObjectModel | None:
    """Scales an asset to a size sampled for a role.

    Args:
        rng: The random generator.
        asset: An asset of the role's class.
        role: The role whose size distribution to sample.

    Returns:
        The model in metres, or None if no sampled size is within `MAX_SIZE_RATIO` of the asset's.
    """
    extents = np.array(asset.extents[:: -1 if _needs_quarter_turn(asset) else 1])
    target_sizes = np.array([sample_size(rng, role) for _ in range(SIZE_SAMPLE_COUNT)])
    log_ratios = np.log(target_sizes / extents)
    if asset.file.size_m is None:
        # Units are unknown, so compare proportions. A television's depth does not set the scale.
        axes = [0, 1] if asset.label == "television" else [0, 1, 2]
        log_ratios -= log_ratios[:, axes].mean(axis=1, keepdims=True)
    best_index = np.abs(log_ratios).max(axis=1).argmin()
    if np.abs(log_ratios[best_index]).max() > np.log(MAX_SIZE_RATIO[asset.label]):
        return None
    # Move the asset's proportions halfway to the target's, by at most 0.1 in log scale.
    size = target_sizes[best_index] / np.exp(
        log_ratios[best_index] - np.clip(log_ratios[best_index] / 2, -0.1, 0.1)
    )
    parts, support_part, symmetry = _normalize_asset(asset)
    if symmetry in (Symmetry.QUARTER_TURN, Symmetry.ROUND):
        size[::2] = size[::2].mean()
    support_part = None if support_part is None else scale_parts([support_part], size)[0]
    return assemble_model(
        scale_parts(parts, size),
        asset.label,
        symmetry,
        support_part,
        asset_digest=asset.geometry_digest,
    )
