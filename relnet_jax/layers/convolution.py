"""Channels-last convolution and pooling: XLA's on accelerators, faster algorithms on the CPU.

On the CPU, wide 3x3 layers use Winograd's F(4x4, 3x3), which needs a quarter of the
multiplications, forward and backward. Strided layers and max pooling have custom gradients, since
XLA's reach a small fraction of its matrix-product throughput.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Maps = Float[Array, "batch rows columns channels"]
Kernel = Float[Array, "side side inputs outputs"]
Spectra = Float[Array, "36 tiles channels"]

_TILE_SIDE = 4
# With fewer channels or tiles than these, Winograd's transforms cost more than they save.
_MIN_CHANNELS, _MIN_TILES = 64, 16
# Images are processed in groups whose spectra have about this many elements, to fit the CPU cache.
_GROUP_ELEMENTS = 2**21


def xla_convolve(x: Array, kernel: Array, stride: int = 1, padded: bool = True) -> Array:
    """Convolves with XLA's operation. `padded` pads by half the window; otherwise as `convolve`."""
    spatial_axes = "DHW"[-(x.ndim - 2) :]
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        window_strides=[stride] * len(spatial_axes),
        padding=[(side // 2 * padded,) * 2 for side in kernel.shape[:-2]],
        dimension_numbers=(f"N{spatial_axes}C", f"{spatial_axes}IO", f"N{spatial_axes}C"),
    )


def xla_max_pool(x: Maps) -> Maps:
    """Computes `max_pool` with XLA's operation."""
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


@functools.partial(jax.jit, static_argnames="stride")
def convolve(x: Float[Array, "..."], kernel: Float[Array, "..."], stride: int) -> Array:
    """Computes a cross-correlation, zero-padded by half the window.

    Args:
        x: Maps or volumes, `[batch, *spatial, inputs]`.
        kernel: `[*window, inputs, outputs]`. The window is square, with an odd side.
        stride: 1 or 2. Volumes require a 3x3x3 window and stride 1.

    Returns:
        `[batch, *ceil(spatial / stride), outputs]`, in the dtype of `x`.
    """
    if jax.default_backend() != "cpu":
        return xla_convolve(x, kernel, stride)
    # Winograd's transforms amplify rounding, so they are never done in bfloat16.
    y = _convolve_on_cpu(x.astype(jnp.float32), kernel.astype(jnp.float32), stride)
    return y.astype(x.dtype)


def max_pool(x: Maps) -> Maps:
    """Computes ResNet's 3x3 max pooling at stride 2.

    Args:
        x: Maps, `[batch, rows, columns, channels]`.

    Returns:
        `[batch, ceil(rows / 2), ceil(columns / 2), channels]`.
    """
    return _max_pool_on_cpu(x) if jax.default_backend() == "cpu" else xla_max_pool(x)


def _convolve_on_cpu(x: Array, kernel: Array, stride: int) -> Array:
    if x.ndim == 5:
        # Each slice of a volume, with its two neighbours as further channels, is one map.
        padded = jnp.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
        slices = jnp.concatenate(
            [padded[:, offset : offset + x.shape[1]] for offset in range(3)], axis=-1
        )
        flat_kernel = jnp.concatenate(list(kernel), axis=2)
        y = _convolve_on_cpu(slices.reshape(-1, *slices.shape[2:]), flat_kernel, 1)
        return y.reshape(*x.shape[:-1], -1)
    if len(kernel) == 1:
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    if stride == 2:
        return _convolve_strided(x, kernel)
    tile_count = len(x) * math.prod(_count_tiles(x))
    if len(kernel) == 3 and min(kernel.shape[2:]) >= _MIN_CHANNELS and tile_count >= _MIN_TILES:
        return _convolve_winograd(x, kernel)
    return xla_convolve(x, kernel)


def _pad_maps(x: Maps, before: int, rows: int, columns: int, value: float = 0) -> Maps:
    """Pads to `rows` by `columns`, with `before` pixels above and to the left."""
    after = rows - before - x.shape[1], columns - before - x.shape[2]
    widths = [(0, 0), (before, after[0]), (before, after[1]), (0, 0)]
    return jnp.pad(x, widths, constant_values=value)


# Winograd.


def _make_evaluation_matrix(coefficient_count: int) -> np.ndarray:
    """Returns Toom-Cook's matrix: a polynomial's values at five points and at infinity."""
    finite = np.vander([0, 1, -1, 2, -2], coefficient_count, increasing=True)
    return np.concatenate([finite, np.eye(coefficient_count)[-1:]])


_OUTPUT_TRANSFORM = _make_evaluation_matrix(_TILE_SIDE)
_KERNEL_TRANSFORM = _make_evaluation_matrix(3)
_INPUT_TRANSFORM = np.linalg.inv(_make_evaluation_matrix(_TILE_SIDE + 2)).T.round(12)


def _apply_sparse_transform(matrix: np.ndarray, operands: Sequence[Array], axis: int) -> Array:
    """Multiplies `operands` by a small sparse `matrix`, and stacks the results along `axis`."""
    sums = [
        functools.reduce(
            jnp.add,
            [
                float(coefficient) * operand
                for coefficient, operand in zip(row, operands, strict=True)
                if coefficient
            ],
        )
        for row in matrix
    ]
    return jax.lax.optimization_barrier(jnp.stack(sums, axis))


def _transform_planes(matrix: np.ndarray, planes: Array) -> Array:
    """Applies a transform to both axes of a square of planes at once, as one matrix product."""
    kronecker = jnp.asarray(np.kron(matrix, matrix), jnp.float32)
    transformed = kronecker @ planes.reshape(kronecker.shape[1], -1)
    return transformed.reshape(len(kronecker), *planes.shape[-2:])


def _count_tiles(x: Maps) -> tuple[int, int]:
    return -(-x.shape[1] // _TILE_SIDE), -(-x.shape[2] // _TILE_SIDE)


def _transform_input(x: Maps) -> Spectra:
    rows, columns = (count * _TILE_SIDE for count in _count_tiles(x))
    x = jax.lax.optimization_barrier(_pad_maps(x, 1, rows + 2, columns + 2))
    x = _apply_sparse_transform(
        _INPUT_TRANSFORM, [x[:, offset : offset + rows : _TILE_SIDE] for offset in range(6)], 0
    )
    x = _apply_sparse_transform(
        _INPUT_TRANSFORM,
        [x[..., offset : offset + columns : _TILE_SIDE, :] for offset in range(6)],
        1,
    )
    return x.reshape(36, -1, x.shape[-1])


def _transform_output(spectra: Spectra, reference: Maps) -> Maps:
    """Transforms `spectra` back to maps with the batch and spatial size of `reference`."""
    tile_rows, tile_columns = _count_tiles(reference)
    y = _apply_sparse_transform(
        _OUTPUT_TRANSFORM.T,
        list(spectra.reshape(6, 6, len(reference), tile_rows, tile_columns, -1)),
        3,
    )
    y = _apply_sparse_transform(_OUTPUT_TRANSFORM.T, list(y), 4)
    y = y.reshape(len(reference), tile_rows * _TILE_SIDE, tile_columns * _TILE_SIDE, -1)
    return y[:, : reference.shape[1], : reference.shape[2]]


def _scan_groups(body: Callable[..., Any], carry: Any, kernel: Kernel, *maps: Maps) -> Any:
    """Like `lax.scan` over groups of images, joining each group's maps back into a batch."""
    batch_size, channels = len(maps[0]), max(kernel.shape[2:])
    elements_per_image = 36 * math.prod(_count_tiles(maps[0])) * channels
    # Every group reads the entire kernel, so a wide layer needs enough tiles to amortise that.
    max_group_size = max(max(_GROUP_ELEMENTS, 72 * channels**2) // elements_per_image, 1)
    group_size = max(count for count in range(1, max_group_size + 1) if batch_size % count == 0)
    if group_size == batch_size:
        return body(carry, maps)
    carry, y = jax.lax.scan(
        body, carry, tuple(x.reshape(-1, group_size, *x.shape[1:]) for x in maps)
    )
    return carry, y.reshape(batch_size, *y.shape[2:])


@jax.custom_vjp
def _convolve_winograd(x: Maps, kernel: Kernel) -> Maps:
    kernel_spectra = _transform_planes(_KERNEL_TRANSFORM, kernel)

    def convolve_group(_: None, maps: tuple[Maps]) -> tuple[None, Maps]:
        return None, _transform_output(_transform_input(maps[0]) @ kernel_spectra, maps[0])

    return _scan_groups(convolve_group, None, kernel, x)[1]


def _convolve_winograd_bwd(residuals: tuple[Maps, Kernel], cotangent: Maps) -> tuple[Maps, Kernel]:
    """Convolves the cotangent with the reversed kernel; the kernel's VJP reuses its spectra."""
    x, kernel = residuals
    reversed_spectra = _transform_planes(_KERNEL_TRANSFORM[:, ::-1], kernel.swapaxes(2, 3))

    def accumulate_group(
        kernel_gradient_spectra: Array, maps: tuple[Maps, Maps]
    ) -> tuple[Array, Maps]:
        x, spectra = maps[0], _transform_input(maps[1])
        tile_rows, tile_columns = _count_tiles(x)
        padded = _pad_maps(x, 0, tile_rows * _TILE_SIDE, tile_columns * _TILE_SIDE)
        tiles = padded.reshape(-1, _TILE_SIDE, tile_columns, _TILE_SIDE, x.shape[-1])
        planes = tiles.transpose(1, 3, 4, 0, 2).reshape(_TILE_SIDE**2, x.shape[-1], -1)
        kernel_gradient_spectra += (
            _transform_planes(_OUTPUT_TRANSFORM, jax.lax.optimization_barrier(planes)) @ spectra
        )
        return kernel_gradient_spectra, _transform_output(spectra @ reversed_spectra, x)

    kernel_gradient_spectra, x_gradient = _scan_groups(
        accumulate_group, jnp.zeros((36, *kernel.shape[2:])), kernel, x, cotangent
    )
    return x_gradient, _transform_planes(
        _KERNEL_TRANSFORM.T[::-1], kernel_gradient_spectra
    ).reshape(kernel.shape)


_convolve_winograd.defvjp(
    lambda x, kernel: (_convolve_winograd(x, kernel), (x, kernel)), _convolve_winograd_bwd
)


# Stride 2.


def _extract_window_taps(x: Maps, padding: float) -> list[Maps]:
    """Returns the nine taps of every 3x3 window at stride 2, in row-major order."""
    rows, columns = (side + side % 2 for side in x.shape[1:3])
    x = _pad_maps(x, 1, rows + 1, columns + 1, padding)
    return [
        x[:, row : row + rows : 2, column : column + columns : 2]
        for row in range(3)
        for column in range(3)
    ]


@jax.custom_vjp
def _convolve_strided(x: Maps, kernel: Kernel) -> Maps:
    return xla_convolve(x, kernel, 2)


def _convolve_on_blocks(x: Maps, kernel: Kernel) -> Maps:
    """Computes the same convolution at stride 1 on 2x2 blocks. Its VJP multiplies fewer zeros."""
    tap_count = len(kernel) // 2 + 1
    block_rows, block_columns = (-(-side // 2) + tap_count - 1 for side in x.shape[1:3])
    padded = _pad_maps(x, tap_count - 1, 2 * block_rows, 2 * block_columns)
    blocks = padded.reshape(len(x), block_rows, 2, block_columns, -1)
    kernel = jnp.pad(kernel, [(0, 1), (0, 1), (0, 0), (0, 0)])
    kernel = kernel.reshape(tap_count, 2, tap_count, -1, kernel.shape[-1])
    return xla_convolve(
        blocks.swapaxes(2, 3).reshape(len(x), block_rows, block_columns, -1),
        kernel.swapaxes(1, 2).reshape(tap_count, tap_count, -1, kernel.shape[-1]),
        padded=False,
    )


def _convolve_strided_bwd(residuals: tuple[Maps, Kernel], cotangent: Maps) -> tuple[Maps, Kernel]:
    x, kernel = residuals
    if len(kernel) != 3:
        return jax.vjp(_convolve_on_blocks, x, kernel)[1](cotangent)
    batch, rows, columns, outputs = cotangent.shape

    # An even pixel is the middle tap of one window. An odd pixel is the last tap of one window and
    # the first tap of the next.
    def compute_phase(row_parity: int, column_parity: int) -> Maps:
        taps = [slice(1, 2), slice(2, None, -2)]
        padded_cotangent = _pad_maps(cotangent, 0, rows + row_parity, columns + column_parity)
        return xla_convolve(
            padded_cotangent,
            kernel[taps[row_parity], taps[column_parity]].swapaxes(2, 3),
            padded=False,
        )

    phases = jnp.stack(
        [
            jnp.stack([compute_phase(row_parity, 0), compute_phase(row_parity, 1)], 3)
            for row_parity in range(2)
        ],
        2,
    )
    x_gradient = jax.lax.optimization_barrier(phases).reshape(batch, 2 * rows, 2 * columns, -1)

    flat_cotangent = cotangent.reshape(-1, outputs)
    windows = jax.lax.optimization_barrier(_extract_window_taps(x, 0))
    kernel_gradient = jnp.stack(
        [tap.reshape(len(flat_cotangent), -1).T @ flat_cotangent for tap in windows]
    )
    return x_gradient[:, : x.shape[1], : x.shape[2]], kernel_gradient.reshape(kernel.shape)


_convolve_strided.defvjp(
    lambda x, kernel: (_convolve_strided(x, kernel), (x, kernel)), _convolve_strided_bwd
)


# Max pooling.


@jax.custom_vjp
def _max_pool_on_cpu(x: Maps) -> Maps:
    return functools.reduce(jnp.maximum, _extract_window_taps(x, -jnp.inf))


def _max_pool_fwd(x: Maps) -> tuple[Maps, tuple[Array, Array]]:
    y, *remaining_taps = _extract_window_taps(x, -jnp.inf)
    argmax = jnp.zeros(y.shape, jnp.int8)
    # Ties select the first tap, as in XLA and PyTorch.
    for tap_index, values in enumerate(remaining_taps, start=1):
        y, argmax = jnp.maximum(y, values), jnp.where(values > y, tap_index, argmax)
    return y, (jax.lax.optimization_barrier(argmax), x[..., :0])


def _max_pool_bwd(residuals: tuple[Array, Array], cotangent: Maps) -> tuple[Maps]:
    argmax, reference = residuals
    batch, rows, columns, channels = cotangent.shape
    argmax, cotangent = jax.lax.optimization_barrier(
        [_pad_maps(array, 0, rows + 1, columns + 1) for array in (argmax, cotangent)]
    )
    # A pixel of a 2x2 block lies in that block's window, and possibly in the next along each axis.
    _, _, row, _, column, _ = np.indices((1, 1, 2, 1, 2, 1))
    gradient = jnp.zeros((), cotangent.dtype)
    for row_shift, column_shift in itertools.product(range(2), repeat=2):
        is_inside = (row >= row_shift) & (column >= column_shift)
        tap_index = np.where(
            is_inside, 3 * (row + 1 - 2 * row_shift) + column + 1 - 2 * column_shift, -1
        )
        window = np.s_[
            :, row_shift : row_shift + rows, None, column_shift : column_shift + columns, None
        ]
        gradient += jnp.where(argmax[window] == np.int8(tap_index), cotangent[window], 0)
    gradient = jax.lax.optimization_barrier(gradient)
    gradient = gradient.reshape(batch, 2 * rows, 2 * columns, channels)
    return (gradient[:, : reference.shape[1], : reference.shape[2]],)


_max_pool_on_cpu.defvjp(_max_pool_fwd, _max_pool_bwd)
