"""A scanline triangle rasteriser with a z-buffer, in NumPy.

Vertices stay homogeneous, `(x w, y w, w)`, without a perspective division (Olano and Greer, 1997).
Triangles that cross the camera plane therefore need no clipping, and an orthographic projection is
the case `w = 1`.

Visibility is decided by a *depth key*: a positive value that is linear in screen space and grows
towards the viewer. Under perspective it is the inverse depth.
"""

import numpy as np
from jaxtyping import Float, Int, UInt8

# A fragment packs, from the high bits down, the depth key (32), the object index plus one (24) and
# the intensity (8). The nearest fragment is therefore the maximum, and zero is the background.
_INDEX_BITS = 24
_INTENSITY_BITS = 8


class DepthBuffer:
    """Stores the depth key, object index and intensity of the nearest surface at each pixel."""

    def __init__(self, width: int, height: int) -> None:
        self._fragments = np.zeros((height, width), np.int64)

    def draw_triangles(
        self,
        triangles: Float[np.ndarray, "faces 3 3"],
        depth_keys_times_w: Float[np.ndarray, "faces 3"],
        intensities: Float[np.ndarray, "faces 3"],
        object_index: int,
    ) -> None:
        """Rasterises triangles, covering the pixels whose centres they contain.

        Args:
            triangles: Three vertices per face, each `(x w, y w, w)` with x and y in pixels.
            depth_keys_times_w: The positive depth key of each vertex, multiplied by its `w`.
            intensities: The brightness of each vertex, in [0, 1].
            object_index: The value to store at the covered pixels.
        """
        height, width = self._fragments.shape
        edges = np.cross(triangles[:, [1, 2, 0]], triangles[:, [2, 0, 1]])
        determinants = np.einsum("fk,fk->f", edges[:, 0], triangles[:, 0])
        is_drawn = (np.abs(determinants) > 1e-9) & (triangles[..., 2].T.copy().max(axis=0) > 0)
        triangles = triangles[is_drawn]
        # Each row is one vertex's barycentric weight over w, as a linear function of (x, y, 1).
        weights = edges[is_drawn] / determinants[is_drawn, None, None]

        # A span is the run of pixels that one triangle covers in one row.
        first_rows, row_counts = _compute_row_ranges(triangles, height)
        face_indices = np.repeat(np.arange(len(triangles)), row_counts)
        rows = np.repeat(first_rows, row_counts) + _concatenate_ranges(row_counts)
        first_columns, lengths = _compute_column_ranges(weights, face_indices, rows, width)
        # Many spans of a small or distant triangle contain no pixel centre.
        nonempty = np.flatnonzero(lengths)
        face_indices, rows, first_columns, lengths = (
            values[nonempty] for values in (face_indices, rows, first_columns, lengths)
        )
        offsets = _concatenate_ranges(lengths)
        float_offsets = offsets.astype(np.float32)

        def interpolate_attribute(values_times_w: Float[np.ndarray, "faces 3"]) -> np.ndarray:
            coefficients = (values_times_w[:, None] @ weights)[:, 0].T
            slope_x, slope_y, intercept = coefficients.take(face_indices, axis=1)
            span_starts = slope_x * (first_columns + 0.5) + slope_y * (rows + 0.5) + intercept
            values = np.repeat(slope_x.astype(np.float32), lengths)
            values *= float_offsets
            values += np.repeat(span_starts.astype(np.float32), lengths)
            return values

        fragments = _pack_fragments(
            interpolate_attribute(depth_keys_times_w[is_drawn]), object_index
        )
        intensities_times_w = 255 * intensities[is_drawn] * triangles[..., 2]
        fragments |= interpolate_attribute(intensities_times_w).clip(0, 255).astype(np.uint8)
        pixel_indices = np.repeat(rows * width + first_columns, lengths) + offsets
        np.maximum.at(self._fragments.reshape(-1), pixel_indices, fragments)

    def draw_points(
        self,
        points_xy: Float[np.ndarray, "points 2"],
        depth_keys: Float[np.ndarray, " points"],
        object_index: int,
    ) -> None:
        """Draws one pixel of zero intensity per point.

        Args:
            points_xy: Pixel coordinates, which are clamped to the buffer.
            depth_keys: The positive depth key of each point.
            object_index: The value to store at the covered pixels.
        """
        fragments = _pack_fragments(depth_keys.astype(np.float32), object_index)
        np.maximum.at(self._fragments.reshape(-1), self._index_pixels(points_xy), fragments)

    def get_depth_keys(self) -> Float[np.ndarray, "height width"]:
        """Returns the depth key at every pixel, which is 0 on the background."""
        return _unpack_fragments(self._fragments)[0]

    def to_rgba(
        self, colors: Float[np.ndarray, "objects 4"]
    ) -> UInt8[np.ndarray, "height width 4"]:
        """Colours the visible surfaces.

        Args:
            colors: The RGBA colour of each object index, in [0, 255].

        Returns:
            Each pixel's object colour, with RGB scaled by its intensity. The background is zero.
        """
        table = np.zeros((len(colors) + 1, 1 << _INTENSITY_BITS, 4), np.uint8)
        table[1:] = colors[:, None]
        table[..., :3] = table[..., :3] * np.linspace(0, 1, 1 << _INTENSITY_BITS)[:, None]
        # Gathering one uint32 per pixel is several times faster than gathering four bytes.
        packed_rgba = table.view(np.uint32).take(self._fragments.astype(np.int32))
        return packed_rgba[..., None].view(np.uint8)

    def read_pixels(
        self, points_xy: Float[np.ndarray, "points 2"]
    ) -> tuple[Float[np.ndarray, " points"], Int[np.ndarray, " points"]]:
        """Samples the buffer.

        Args:
            points_xy: Pixel coordinates, which are clamped to the buffer.

        Returns:
            The depth key and the object index at each point; 0 and -1 on the background.
        """
        return _unpack_fragments(self._fragments.take(self._index_pixels(points_xy)))

    def _index_pixels(self, points_xy: Float[np.ndarray, "points 2"]) -> Int[np.ndarray, " points"]:
        """Returns the flat index of the pixel that is nearest to each point."""
        height, width = self._fragments.shape
        columns, rows = points_xy.astype(int).clip(0, [width - 1, height - 1]).T
        return rows * width + columns


def _pack_fragments(
    depth_keys: Float[np.ndarray, " fragments"], object_index: int
) -> Int[np.ndarray, " fragments"]:
    """Packs float32 `depth_keys` and `object_index` into fragments of zero intensity."""
    # Positive floats have the same order as their bit patterns.
    fragments = depth_keys.view(np.int32).astype(np.int64)
    fragments <<= _INDEX_BITS + _INTENSITY_BITS
    fragments |= (object_index + 1) << _INTENSITY_BITS
    return fragments


def _unpack_fragments(
    fragments: Int[np.ndarray, "*pixels"],
) -> tuple[Float[np.ndarray, "*pixels"], Int[np.ndarray, "*pixels"]]:
    """Returns the depth keys and the object indices."""
    key_bits, stored_indices = np.divmod(fragments >> _INTENSITY_BITS, 1 << _INDEX_BITS)
    return key_bits.astype(np.int32).view(np.float32), stored_indices - 1


def _compute_row_ranges(
    triangles: Float[np.ndarray, "faces 3 3"], height: int
) -> tuple[Int[np.ndarray, " faces"], Int[np.ndarray, " faces"]]:
    """Returns the first row and the row count of each triangle."""
    # NumPy reduces over a leading axis many times faster than over a trailing axis of length 3.
    _, y_times_w, w = triangles.T.copy()
    is_in_front = w.min(axis=0) > 0
    y = y_times_w / np.where(is_in_front, w, 1)
    # A triangle that crosses the camera plane can cover any row.
    top = np.where(is_in_front, y.min(axis=0), 0)
    bottom = np.where(is_in_front, y.max(axis=0), height)
    return _compute_pixel_ranges(top, bottom, height)


def _compute_column_ranges(
    weights: Float[np.ndarray, "faces 3 3"],
    face_indices: Int[np.ndarray, " spans"],
    rows: Int[np.ndarray, " spans"],
    width: int,
) -> tuple[Int[np.ndarray, " spans"], Int[np.ndarray, " spans"]]:
    """Returns the first column and the length of each span, where all weights are positive."""
    left, right = np.zeros(len(rows)), np.full(len(rows), float(width))
    for slope_x, slope_y, intercept in weights.transpose(1, 2, 0):
        # A horizontal edge gets a very distant bound, which keeps or drops the entire row.
        slope = np.where(slope_x == 0, 1e-30, slope_x)[face_indices]
        bound = -(slope_y[face_indices] * (rows + 0.5) + intercept[face_indices]) / slope
        left = np.maximum(left, np.where(slope > 0, bound, 0))
        right = np.minimum(right, np.where(slope < 0, bound, width))
    return _compute_pixel_ranges(left, right, width)


def _compute_pixel_ranges(
    lower: np.ndarray, upper: np.ndarray, axis_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first index and the count of the pixels whose centres are in each interval."""
    # The tolerance stops rounding from dropping a pixel centre on an edge between two triangles.
    start = np.ceil(lower - 0.5 - 1e-6).clip(0, axis_length).astype(np.int32)
    stop = np.ceil(upper - 0.5 + 1e-6).clip(0, axis_length).astype(np.int32)
    return start, np.maximum(stop - start, 0)


def _concatenate_ranges(counts: Int[np.ndarray, " ranges"]) -> Int[np.ndarray, " total"]:
    """Concatenates `arange(count)` for every count."""
    starts = np.cumsum(counts, dtype=np.int32) - counts
    return np.arange(counts.sum(), dtype=np.int32) - np.repeat(starts, counts)
