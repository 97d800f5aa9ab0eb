"""An octree decoder (Tatarchenko et al., 2017): from 8^3 to 128^3, splitting only mixed cells."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from relnet_jax.geometry.compaction import find_true_indices, pack_mask
from relnet_jax.geometry.volumes.octrees import CellState, child_cells, refine_grid
from relnet_jax.layers.blocks import apply_dense, apply_output_dense, standardize
from relnet_jax.losses.common import compute_nll
from relnet_jax.models.shape_heads import targets
from relnet_jax.models.shape_heads.adaptive_threshold import normalize_by_local_peak
from relnet_jax.models.shape_heads.base import ObjectLosses, ShapeHead, Surface, grid_surface
from relnet_jax.models.shape_heads.targets import FINE_SIDE, ROOT_SIDE
from relnet_jax.models.shape_heads.voxels import Volume
from relnet_jax.structures import ShapeFeatures, Targets

_SIDES = (*targets.OCTREE_SIDES, FINE_SIDE)
_TRAINING_SPLIT_COUNT = 128  # Cells per level, sampled from the mixed and uncertain ones.
# Capacity per level. Further cells are not split, and keep their predicted occupancy.
_INFERENCE_SPLIT_COUNTS = (512, 4096, 12288, 32768)
_LEAF_PROBABILITY = 0.75  # A cell at least this likely to be empty, or full, is not split.

Cells = Int[Array, "objects cells 3"]
Logits = Float[Array, "objects cells 3"]
# Maps a level's index, cells and logits to the indices of the cells to split, and their mask.
SplitSelector = Callable[
    [int, Cells, Logits], tuple[Int[Array, "objects split"], Bool[Array, "objects split"]]
]


def _gather_true_states(
    level: int, cells: Cells, target_arrays: dict[str, Array]
) -> Int[Array, "objects cells"]:
    rows, (x, y, z) = jnp.arange(len(cells))[:, None], jnp.unstack(cells, axis=-1)
    if _SIDES[level] == FINE_SIDE:
        return target_arrays["fine_voxels"][rows, x, y, z // 8] >> (7 - z % 8) & 1
    return target_arrays[f"states_{_SIDES[level]}"][rows, x, y, z]


def _needs_split(logits: Logits) -> Bool[Array, "objects cells"]:
    return nn.softmax(logits)[..., : CellState.MIXED].max(axis=-1) < _LEAF_PROBABILITY


class OctreeDecoder(ShapeHead):
    """Predicts whether each cell is empty, full or mixed, level by level."""

    THRESHOLD = 0.7

    def targets(self) -> Targets:
        return targets.OCTREES

    @nn.compact
    def decode_levels(
        self, features: ShapeFeatures, select_splits: SplitSelector
    ) -> list[tuple[Cells, Logits, Array]]:
        """Returns each level's cell coordinates, state logits and validity mask."""
        count, channels = len(features.code), self.config.channels
        x = Volume(channels)(features.code).reshape(count, -1, channels)
        cells = jnp.tile(jnp.indices((ROOT_SIDE,) * 3).reshape(3, -1).T[None], (count, 1, 1))
        levels = [(cells, apply_output_dense(x, len(CellState)), jnp.ones(x.shape[:2], bool))]
        for level in range(len(_SIDES) - 1):
            cells, logits, cell_mask = levels[-1]
            split_indices, split_mask = select_splits(
                level, cells, jnp.where(cell_mask[..., None], logits, jnp.nan)
            )
            x, parents = (
                jnp.take_along_axis(array, split_indices[..., None], axis=1) for array in (x, cells)
            )
            offsets = apply_dense(nn.gelu(apply_dense(x, channels) * 8), 8 * channels)
            children = x[:, :, None] + offsets.reshape(*split_indices.shape, 8, -1)
            x = standardize(children).reshape(count, -1, channels)
            cells = jax.vmap(child_cells)(parents).reshape(count, -1, 3)
            child_logits = 2 * apply_output_dense(x, len(CellState))
            levels.append((cells, child_logits, split_mask.repeat(8, axis=1)))
        return levels

    def losses(self, features: ShapeFeatures, targets: dict[str, Array]) -> ObjectLosses:
        def sample_splits(level: int, cells: Cells, logits: Logits) -> tuple[Array, Array]:
            # False-positive splits are sampled too, so that their children are supervised.
            is_mixed = _gather_true_states(level, cells, targets) == CellState.MIXED
            should_split = _needs_split(logits) | is_mixed
            should_split &= ~jnp.isnan(logits[..., 0])
            noise = jax.random.uniform(self.make_rng("dropout"), should_split.shape)
            priorities, rows = jax.lax.top_k(noise + should_split, _TRAINING_SPLIT_COUNT)
            return rows, priorities >= 1

        terms = {}
        levels = self.decode_levels(features, sample_splits)
        for level, (cells, logits, cell_mask) in enumerate(levels):
            errors = compute_nll(logits, _gather_true_states(level, cells, targets))
            total_errors = (errors * cell_mask).sum(axis=1)
            terms[f"level_{_SIDES[level]}"] = total_errors / cell_mask.sum(axis=1).clip(1)
        return terms

    def __call__(self, features: ShapeFeatures) -> Float[Array, "objects 128 128 128"]:
        def select_uncertain(level: int, _: Cells, logits: Logits) -> tuple[Array, Array]:
            capacity = _INFERENCE_SPLIT_COUNTS[level]
            find_indices = jax.vmap(lambda mask: find_true_indices(pack_mask(mask), capacity))
            return find_indices(_needs_split(logits))

        def compute_occupancy(logits: Logits) -> Float[Array, "objects cells"]:
            probabilities = nn.softmax(logits)
            return probabilities[..., CellState.FULL] + probabilities[..., CellState.MIXED] / 2

        count = len(features.code)
        root, *finer_levels = self.decode_levels(features, select_uncertain)
        grids = compute_occupancy(root[1]).reshape(count, *[ROOT_SIDE] * 3)
        for cells, logits, cell_mask in finer_levels:
            values = compute_occupancy(logits).reshape(count, -1, 8)
            grids = jax.vmap(refine_grid)(grids, cells[:, ::8] // 2, values, cell_mask[:, ::8])
        return normalize_by_local_peak(grids)

    def surface(self, output: np.ndarray) -> Surface:
        return grid_surface(output, self.THRESHOLD)
