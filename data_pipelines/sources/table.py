"""The user's own photos, annotated in a CSV file with one row per object."""

import collections
import difflib
import functools
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from data_pipelines import fingerprints, images, shapes
from data_pipelines.annotations import NO_BOX, LabelledObject, LabelledPhoto, Source
from data_pipelines.path_encoding import get_file_identity, resolve_file_name
from data_pipelines.sources import common, csv_parsing
from data_pipelines.sources.csv_parsing import Row
from data_pipelines.validation import validate_object_count
from relnet_jax import inputs, progress
from relnet_jax.errors import InputError
from relnet_jax.inputs.numbers import infer_decimal_marks, parse_spreadsheet_number
from relnet_jax.structures import Symmetry

_CENTER, _SIZE = ("x", "y", "z"), ("size_x", "size_y", "size_z")
_QUATERNION, _BOX = ("qw", "qx", "qy", "qz"), ("x0", "y0", "x1", "y1")
_YAWS, _TILT = ("yaw_deg", "yaw_rad"), ("camera_pitch_deg", "camera_roll_deg")
_INTRINSICS = ("fx", "fy", "cx", "cy")
_OBJECT_COLUMNS = (*_CENTER, *_SIZE, *_YAWS, *_QUATERNION, *_BOX)
_CAMERA_COLUMNS = (*_INTRINSICS, *_TILT)
_NUMERIC_COLUMNS = (*_OBJECT_COLUMNS, *_CAMERA_COLUMNS)
COLUMNS = ("photo", "class", *_NUMERIC_COLUMNS, "mesh", "symmetry", "split", "group")
_THUMBNAIL_PIXELS = 64 * 64
# Yaws refer to a gravity-aligned frame with y up and z towards the camera.
_LEVEL_CAMERA_FROM_UPRIGHT = np.diag([1.0, -1, -1])


class _ObjectRow(NamedTuple):
    line_number: int
    label: str
    mesh_name: str
    symmetry: Symmetry
    values: np.ndarray  # In the order of `_OBJECT_COLUMNS`, with NaN for empty cells.


@dataclass
class _PhotoRows:
    """One photo's objects, and the attributes on which all of its rows must agree."""

    table_path: Path
    name: str
    path: Path
    attributes: dict[str, float | str] = field(default_factory=dict)
    objects: list[_ObjectRow] = field(default_factory=list)


def table_source(paths: Sequence[Path]) -> Source:
    """Lists the photos of CSV annotation files.

    Args:
        paths: CSV files with the columns in `COLUMNS`, which `docs/own_data.md` describes.

    Raises:
        InputError: A header or row is invalid, a photo is in two tables, a photo or group is in
            two splits, or there is no object.
    """
    table_paths = list({get_file_identity(path): path for path in paths}.values())
    splits = _assign_splits(photo for path in table_paths for photo in _read_photos(path))
    photos = [photo for split_photos in splits.values() for photo in split_photos]
    if not (classes := sorted({row.label for photo in photos for row in photo.objects})):
        raise InputError(f"{table_paths[0]}: contains no object")
    mesh_paths = {
        resolve_file_name(photo.table_path.parent, row.mesh_name)
        for photo in photos
        for row in photo.objects
        if row.mesh_name
    }
    input_paths = [*table_paths, *(photo.path for photo in photos), *sorted(mesh_paths)]
    settings = {"source": "table", "files": fingerprints.fingerprint_files(input_paths)}
    return Source(settings, classes, splits, _load_photo, strict=True, is_custom=True)


def _assign_splits(photos: Iterator[_PhotoRows]) -> dict[str, list[_PhotoRows]]:
    """Groups photos by split, rejecting any photo or group that would leak between splits."""
    splits: dict[str, list[_PhotoRows]] = collections.defaultdict(list)
    splits_by_member: dict[Hashable, str] = {}
    tables_by_photo: dict[Hashable, Path] = {}
    for photo in photos:
        table_path, identity = photo.table_path, get_file_identity(photo.path)
        split = str(photo.attributes.get("split") or common.infer_split(table_path))
        splits[split].append(photo)
        group = photo.attributes.get("group")
        for member, name in (identity, photo.path), (group, group):
            if member and (other_split := splits_by_member.setdefault(member, split)) != split:
                raise InputError(f"{table_path}: {name} is in both {other_split} and {split}")
        # It would become two records, each with only some of the objects labelled.
        if (other_table := tables_by_photo.setdefault(identity, table_path)) != table_path:
            raise InputError(f"{table_path}: {photo.name} is also in {other_table}; merge its rows")
    return splits


def _check_columns(table_path: Path, columns: list[str]) -> None:
    unknown = [name for name in columns if name and name not in COLUMNS]
    absent = [name for name in COLUMNS if name not in columns]
    missing = [name for name in ("photo", "class", *_CENTER, *_SIZE) if name in absent]
    if not {*_YAWS, *_QUATERNION} & {*columns}:
        missing.append("yaw_deg, yaw_rad or qw, qx, qy, qz")
    if missing:
        hint = f"; unknown columns: {', '.join(unknown)}" if unknown else ""
        raise InputError(f"{table_path}: no column {', '.join(missing)}{hint}")
    for name in unknown:
        if suggestions := difflib.get_close_matches(name, absent, n=1, cutoff=0.85):
            raise InputError(f"{table_path}: unknown column {name}; did you mean {suggestions[0]}?")
    if unknown:
        progress.print_notice(f"{table_path}: not using the columns {', '.join(unknown)}")


def _read_photos(table_path: Path) -> Iterator[_PhotoRows]:
    columns, rows = csv_parsing.read_rows(table_path, COLUMNS)
    _check_columns(table_path, columns)
    decimal_marks = infer_decimal_marks(
        cell for row in rows for name, cell in row.cells.items() if name in _NUMERIC_COLUMNS
    )
    photos: dict[Hashable, _PhotoRows] = {}

    @functools.cache
    def get_photo(name: str) -> _PhotoRows:
        path = resolve_file_name(table_path.parent, name)
        return photos.setdefault(get_file_identity(path), _PhotoRows(table_path, name, path))

    for row in csv_parsing.read_rows(table_path, COLUMNS)[1]:
        try:
            if "photo" not in row.cells:
                raise ValueError("photo is empty; repeat the name on each of its rows")
            name = unicodedata.normalize("NFC", row.cells["photo"]).replace("\\", "/")
            if "\0" in name + row.cells.get("mesh", ""):
                raise ValueError("a file name contains a null byte")
            photo = get_photo(name)
            values = _parse_numeric_cells(row, decimal_marks)
            _merge_attributes(photo, row, values)
            _add_object(photo, row, values)
        except ValueError as error:
            raise InputError(f"{table_path}: line {row.line_number}: {error}") from error
    for photo in photos.values():
        if "split" in columns and "split" not in photo.attributes:
            raise InputError(f"{table_path}: {photo.name} has no split")
        yield photo


def _normalize_text_cell(row: Row, column: str) -> str:
    """Normalises case, whitespace and a final full stop, so that "Chair" equals "chair"."""
    text = unicodedata.normalize("NFKC", row.cells.get(column, ""))
    return " ".join(text.lower().split()).removesuffix(".")


def _parse_numeric_cells(row: Row, decimal_marks: frozenset[str]) -> dict[str, float]:
    values = {}
    for column in filter(row.cells.__contains__, _NUMERIC_COLUMNS):
        try:
            if (value := parse_spreadsheet_number(row.cells[column], decimal_marks)) is not None:
                values[column] = value
        except ValueError as error:
            raise ValueError(f"{column}: {error}") from error
    return values


def _merge_attributes(photo: _PhotoRows, row: Row, values: dict[str, float]) -> None:
    split = _normalize_text_cell(row, "split")
    split = common.SPLIT_ALIASES.get(split, split)
    if split not in ("", *common.SPLITS):
        raise ValueError(f"split is {split!r}; expected train, val or test")
    camera = {column: values[column] for column in _CAMERA_COLUMNS if column in values}
    attributes = camera | {"split": split, "group": _normalize_text_cell(row, "group")}
    for column, value in attributes.items():
        if value != "" and (previous := photo.attributes.setdefault(column, value)) != value:
            raise ValueError(f"{column} is {value}, but {previous} on this photo's earlier row")


def _add_object(photo: _PhotoRows, row: Row, values: dict[str, float]) -> None:
    label = _normalize_text_cell(row, "class")
    if not (label or values.keys() & _OBJECT_COLUMNS):
        return  # The row lists a photo without an object.
    _check_object(label, values)
    validate_object_count(len(photo.objects) + 1, photo.name)
    symmetry_cell = _normalize_text_cell(row, "symmetry") or "none"
    symmetry = symmetry_cell.replace(" ", "_").replace("-", "_").upper()
    if symmetry not in Symmetry.__members__:
        choices = ", ".join(Symmetry.__members__).lower()
        raise ValueError(f"symmetry is {row.cells['symmetry']!r}; expected one of {choices}")
    vector = np.array([values.get(column, np.nan) for column in _OBJECT_COLUMNS])
    mesh_name = row.cells.get("mesh", "").replace("\\", "/")
    photo.objects.append(_ObjectRow(row.line_number, label, mesh_name, Symmetry[symmetry], vector))


def _check_object(label: str, values: dict[str, float]) -> None:
    # An optional group of columns must be complete or absent.
    groups = [_CENTER, _SIZE, *(group for group in (_QUATERNION, _BOX) if values.keys() & group)]
    missing = [column for group in groups for column in group if column not in values]
    if missing or not label:
        raise ValueError(f"{', '.join(missing) or 'class'} must not be empty")
    if sum(column in values for column in (*_YAWS, "qw")) != 1:
        raise ValueError("set exactly one of yaw_deg, yaw_rad and the quaternion")
    if "qw" in values:
        norm = np.linalg.norm([values[column] for column in _QUATERNION])
        if abs(norm - 1) > 0.02:
            raise ValueError(f"the quaternion must have length 1, got {norm:g}")
    if abs(values.get("yaw_rad", 0)) > 2.1 * np.pi:
        raise ValueError(f"yaw_rad is {values['yaw_rad']:g}; for degrees, name the column yaw_deg")


def _get_exif_focal_px(photo: _PhotoRows, thumbnail: inputs.Photo) -> float:
    if thumbnail.lens.focal_px:
        K, source = inputs.resolve_intrinsics(thumbnail)
        if source == "exif":
            return K[0, 0]
    raise InputError(f"{photo.path}: its EXIF has no focal length, so {photo.table_path} needs fx")


def _resolve_intrinsics(photo: _PhotoRows) -> Float[np.ndarray, "3 3"]:
    """Defaults `fx` to EXIF's, `fy` to `fx`, and the principal point to the photo's centre."""
    fx, fy, cx, cy = (photo.attributes.get(column) for column in _INTRINSICS)
    if None in (fx, cx, cy):
        # Only the size and the EXIF tags are needed, so the smallest decode suffices.
        thumbnail = inputs.read_photo(photo.path, min_pixel_count=_THUMBNAIL_PIXELS)
        fx = _get_exif_focal_px(photo, thumbnail) if fx is None else fx
        cx = thumbnail.size[0] / 2 if cx is None else cx
        cy = thumbnail.size[1] / 2 if cy is None else cy
    return np.array([[fx, 0, cx], [0, fx if fy is None else fy, cy], [0, 0, 1]], float)


@functools.lru_cache(maxsize=1024)
def _compute_camera_from_upright(pitch_deg: float, roll_deg: float) -> Float[np.ndarray, "3 3"]:
    tilt = Rotation.from_euler("xz", [pitch_deg, -roll_deg], degrees=True)
    return tilt.as_matrix() @ _LEVEL_CAMERA_FROM_UPRIGHT


def _load_photo(photo: _PhotoRows) -> LabelledPhoto:
    tilt_deg = (photo.attributes.get(column, 0) for column in _TILT)
    camera_from_upright = _compute_camera_from_upright(*tilt_deg)
    objects = []
    first_lines: dict[tuple[str, bytes], int] = {}
    for line_number, label, mesh_name, symmetry, values in photo.objects:
        origin = f"{photo.table_path}: line {line_number}"
        first_line = first_lines.setdefault((label, values.tobytes()), line_number)
        if first_line != line_number:
            raise InputError(f"{origin}: repeats the object of line {first_line}")
        center, size, (yaw_deg, yaw_rad), quaternion_wxyz, box = np.split(values, [3, 6, 8, 12])
        if np.isnan(quaternion_wxyz[0]):
            yaw = np.radians(yaw_deg) if np.isnan(yaw_rad) else yaw_rad
            rotation = camera_from_upright @ Rotation.from_rotvec([0, yaw, 0]).as_matrix()
        else:
            rotation = Rotation.from_quat(quaternion_wxyz, scalar_first=True).as_matrix()
        shape = None
        if mesh_name:
            mesh_path = resolve_file_name(photo.table_path.parent, mesh_name)
            shape = shapes.read_model(mesh_path, mesh_name).shape
        box = NO_BOX if np.isnan(box[0]) else box
        objects.append(
            LabelledObject(label, box, center, size, rotation, symmetry, shape, origin=origin)
        )
    return LabelledPhoto(
        name=f"{photo.table_path.name}:{photo.name}",
        group=str(photo.attributes.get("group", photo.name)),
        image=images.read_image_file(photo.path),
        intrinsics=_resolve_intrinsics(photo),
        objects=objects,
        turn_upright=True,
        image_id=photo.name,
    )
