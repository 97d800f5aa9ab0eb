"""Finds and reads the user's models: OBJ, glTF and GLB files, and Sweet Home 3D libraries."""

import codecs
import contextlib
import posixpath
import re
import zipfile
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from data_pipelines.meshes.decoding import decode_mesh
from data_pipelines.meshes.parts import DecodedPart
from data_pipelines.shapes import MAX_MESH_BYTES
from data_pipelines.sources.rooms.class_names import CLASSES, classify_name, classify_path
from data_pipelines.sources.rooms.materials import Material
from data_pipelines.sources.rooms.primitives import MeshPart, make_axis_rotation
from data_pipelines.sources.rooms.textures import get_pattern_texture, make_texture
from relnet_jax import files
from relnet_jax.errors import InputError, translate_read_errors

MESH_SUFFIXES = (".obj", ".gltf", ".glb")
LIBRARY_SUFFIX = ".sh3f"
CATALOGUE_FILENAME = "PluginFurnitureCatalog.properties"
QUARTER_TURNS_TO_FRONT = {"+z": 0, "-x": 1, "-z": 2, "+x": 3}
_CATALOGUE_ENTRY = re.compile(r"^[ \t]*(\w+)#(\d+)[ \t]*[=:](.*)$", re.MULTILINE)


class ModelFile(NamedTuple):
    path: Path
    member: str | None  # The archive member, if `path` is a library.
    label: str
    upright_from_file: tuple[float, ...]  # A row-major 3x3 rotation to +y up and +z front.
    size_m: tuple[float, ...] | None  # Known only for a library's models.

    def __str__(self) -> str:
        return f"{self.path}: {self.member}" if self.member else str(self.path)


def _list_library_models(path: Path) -> list[ModelFile]:
    """Returns the catalogue entries of a Sweet Home 3D library that name one of `CLASSES`."""
    models = []
    with translate_read_errors(path, "Sweet Home 3D library"), zipfile.ZipFile(path) as library:
        entries: dict[str, dict[str, str]] = {}
        catalogue = _read_member(library, CATALOGUE_FILENAME).removeprefix(codecs.BOM_UTF8)
        for key, entry_id, value in _CATALOGUE_ENTRY.findall(catalogue.decode("latin-1")):
            entries.setdefault(entry_id, {})[key] = value.strip()
        for entry in entries.values():
            label = classify_name(entry.get("name", ""))
            if label and entry["model"].lower().endswith(MESH_SUFFIXES):
                rotation = np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float)
                size_m = tuple(float(entry[side]) / 100 for side in ("width", "height", "depth"))
                if not all(0 < side < np.inf for side in size_m):
                    raise ValueError(f"{entry['name']} has no positive size")
                member = entry["model"].lstrip("/")
                models.append(ModelFile(path, member, label, tuple(rotation.reshape(9)), size_m))
    return models


def find_models(root: Path, front: str) -> list[ModelFile]:
    """Lists the models whose names match one of `CLASSES`.

    Args:
        root: A model file, a library, or a directory to search recursively.
        front: The axis that models outside a library face: a key of `QUARTER_TURNS_TO_FRONT`.

    Returns:
        The models, ordered by path.

    Raises:
        InputError: If `root` does not exist, has no such model, or has an unreadable library.
    """
    if not root.exists():
        raise InputError(f"{root}: no such file or directory")
    rotation = make_axis_rotation(1, QUARTER_TURNS_TO_FRONT[front] * np.pi / 2).round()
    base_directory = root.resolve() if root.is_dir() else root.resolve().parent
    models = []
    for path in (
        sorted(base_directory.rglob("*"))
        if root.is_dir()
        else [base_directory / root.resolve().name]
    ):
        if path.name.startswith(".") or path.is_dir():
            continue
        if path.suffix.lower() == LIBRARY_SUFFIX:
            models += _list_library_models(path)
        elif path.suffix.lower() in MESH_SUFFIXES and (
            label := classify_path(path.relative_to(base_directory.parent))
        ):
            models.append(ModelFile(path, None, label, tuple(rotation.ravel()), None))
    if not models:
        raise InputError(
            f"{root}: no OBJ, glTF, GLB or .sh3f model is named as one of: {', '.join(CLASSES)}"
        )
    return models


def _read_member(library: zipfile.ZipFile, name: str) -> bytes:
    files.check_size(f"{library.filename}: {name}", library.getinfo(name).file_size, MAX_MESH_BYTES)
    return library.read(name)


def _list_resource_names(reference: str) -> list[str]:
    """Returns the paths to try for `reference`, which may be absolute on its author's machine."""
    path = PureWindowsPath(reference)  # Accepts both separators.
    return [path.as_posix().lstrip("/"), path.name]


def _read_sibling_file(directory: Path, reference: str) -> bytes | None:
    """Returns the content of a referenced file; None unless it is a file inside `directory`."""
    for name in _list_resource_names(reference):
        with contextlib.suppress(OSError):
            path = (directory / name).resolve()
            if path.is_relative_to(directory.resolve()) and path.is_file():
                return files.read_bytes(path, MAX_MESH_BYTES)
    return None


def _read_sibling_member(library: zipfile.ZipFile, member: str, reference: str) -> bytes | None:
    """Returns the content of the member that `member` references; None if it is absent."""
    for name in _list_resource_names(reference):
        with contextlib.suppress(KeyError):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(member), name))
            return _read_member(library, path)
    return None


def _decode_model(model: ModelFile) -> list[DecodedPart]:
    if model.member is None:
        content = files.read_bytes(model.path, MAX_MESH_BYTES)
        return decode_mesh(content, str(model), partial(_read_sibling_file, model.path.parent))
    with zipfile.ZipFile(model.path) as library:
        content = _read_member(library, model.member)
        return decode_mesh(
            content, str(model), partial(_read_sibling_member, library, model.member)
        )


def _convert_part(part: DecodedPart, upright_from_file: np.ndarray) -> MeshPart:
    """Rotates a part, and builds its material from its texture or base colour."""
    vertices, faces = part.vertices @ upright_from_file.T, part.faces
    winding = -1 if np.linalg.det(upright_from_file) < 0 else 1  # A catalogue may mirror a model.
    if part.texture is None or part.corner_uvs is None:
        color, uvs = np.array(part.color), None
        material = Material(color * 0.85, color * 0.95, get_pattern_texture("mottle", 0), gloss=0.2)
    else:
        material = Material(np.zeros(3), np.full(3, 0.95), make_texture(part.texture), gloss=0.2)
        # Texture rows run downwards, and v runs upwards.
        uvs = np.nan_to_num(part.corner_uvs[:, ::winding], posinf=0, neginf=0) * [1, -1]
    return MeshPart(vertices, faces[:, ::winding], material, smooth=True, corner_uvs=uvs)


def read_parts(model: ModelFile) -> list[MeshPart]:
    """Reads the meshes of a model.

    Args:
        model: An entry from `find_models`.

    Returns:
        The parts, with +y up and +z front, in file units.

    Raises:
        InputError: If the file is unreadable, has no triangles, is flat or is not finite.
    """
    with translate_read_errors(model, "model"):
        upright_from_file = np.reshape(model.upright_from_file, (3, 3))
        parts = [_convert_part(part, upright_from_file) for part in _decode_model(model)]
    extents = np.ptp(np.concatenate([part.vertices for part in parts]), axis=0)
    if not np.all(extents > 1e-4 * extents.max()):
        raise InputError(f"{model}: is flat, or has coordinates that are not finite")
    return parts
