"""Assigns records to batches.

A training batch is a function of the seed and the step only, so a run resumes without replaying
its input, on any number of hosts.
"""

import functools
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from data_pipelines.dataset import Split
from relnet_jax.structures import get_capacity

_CROP_SIDE_RANGE = (0.6, 0.92)  # As fractions of the photo's sides.


class Sample(NamedTuple):
    """A record and its augmentation.

    Attributes:
        split_index: The index of the record's split among the splits being read.
        record: The index of the record in its split.
        flipped: Whether to mirror the photo horizontally.
        seed: Seeds the object order, the proposals and the box jitter. None keeps the order.
        use_proposals: Whether a matching proposal may replace each labelled box.
        crop_index: Selects one of the record's fixed crops; 0 is the entire photo.
    """

    split_index: int
    record: int
    flipped: bool = False
    seed: tuple[int, ...] | None = None
    use_proposals: bool = False
    crop_index: int = 0

    def compute_crop_window(self) -> tuple[float, float, float, float]:
        """Returns the crop in normalized `xyxy`. It is independent of `seed`, to allow caching."""
        if not self.crop_index:
            return 0.0, 0.0, 1.0, 1.0
        rng = np.random.default_rng([self.record, self.crop_index, self.flipped])
        side = rng.uniform(*_CROP_SIDE_RANGE)
        left, top = rng.uniform(0, 1 - side, 2)
        return left, top, left + side, top + side


class BatchPlan(NamedTuple):
    """The samples of one batch."""

    samples: Sequence[Sample]
    capacity: int  # The maximum number of objects per photo. Further objects are omitted.
    input_size: tuple[int, int] | None = None  # Overrides `LoadOptions.image_size`.


def make_read_plan(record_indices: Iterable[int], capacity: int = 0) -> BatchPlan:
    """Returns a plan that reads `record_indices` of a single split, without augmentation."""
    return BatchPlan([Sample(0, int(record)) for record in record_indices], capacity)


def group_by_size(sizes: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
    """Maps each distinct row of `sizes`, `[N, 2]`, to its row indices. Both are sorted."""
    distinct_sizes, group_indices = np.unique(sizes, axis=0, return_inverse=True)
    return {
        (height, width): np.flatnonzero(group_indices == group_index)
        for group_index, (height, width) in enumerate(distinct_sizes.tolist())
    }


def _interleave_groups(row_counts: Sequence[int], batch_size: int) -> Iterator[tuple[int, int]]:
    """Yields each step's group, and the number of earlier steps of that group.

    Each group gets steps in proportion to its `row_counts` entry, evenly spaced, so all groups
    complete their epochs at the same rate. A batch of a group with fewer than `batch_size` rows
    covers several of its epochs.
    """

    def schedule_batches(group_index: int) -> Iterator[tuple[float, int, int]]:
        epochs_per_batch = batch_size / row_counts[group_index]
        # Every group starts within the first epoch, so that a short run omits none.
        first_epoch = min(epochs_per_batch, 1) / 2
        for batch_index in itertools.count():
            yield first_epoch + batch_index * epochs_per_batch, group_index, batch_index

    schedule = heapq.merge(*map(schedule_batches, range(len(row_counts))))
    return ((group_index, batch_index) for _, group_index, batch_index in schedule)


def plan_training_batches(
    splits: Sequence[Split],
    repeats: Sequence[int],
    steps: range,
    slots: range,
    batch_size: int,
    capacity: int,
    flip: bool,
    seed: int,
    proposals_from: int | None = None,
    crops: Sequence[int] = (),
    need_objects: bool = True,
    input_sizes: Sequence[np.ndarray] = (),
) -> Iterator[BatchPlan]:
    """Plans this host's part of each training batch.

    Args:
        splits: The splits to mix.
        repeats: The number of times that an epoch contains each split.
        steps: The training steps to plan.
        slots: This host's indices into the global batch.
        batch_size: The size of the global batch.
        capacity: The maximum number of objects per photo.
        flip: Whether to mirror each photo with probability 0.5.
        seed: Seeds the shuffle and the augmentation.
        proposals_from: The first step whose samples use proposals; None for no step.
        crops: The number of fixed crops of each split's photos; empty for none.
        need_objects: Whether to exclude all records without a scored object.
        input_sizes: The input size of each split's records, `[photos, 2]`. A batch has only one.
            If empty, all records share `LoadOptions.image_size`.

    Returns:
        A lazy iterator of one plan per step.
    """
    row_blocks, size_blocks = [], []
    for split_index, (split, repeat_count) in enumerate(zip(splits, repeats, strict=True)):
        record_indices = np.tile(split.find_training_records(need_objects), repeat_count)
        row_blocks.append(np.stack(np.broadcast_arrays(split_index, record_indices), axis=1))
        if input_sizes:
            size_blocks.append(input_sizes[split_index][record_indices])
    epoch_rows = np.concatenate(row_blocks)
    groups: list[tuple[tuple[int, int] | None, np.ndarray]] = [(None, np.arange(len(epoch_rows)))]
    if input_sizes:
        groups = list(group_by_size(np.concatenate(size_blocks)).items())
    row_counts = [len(row_indices) for _, row_indices in groups]
    # Offsets into the epoch, which give each group its own random streams.
    offsets = [0, *itertools.accumulate(row_counts)]

    def make_sample_source(group_index: int) -> Callable[[int, int], Sample]:
        """Returns a function of a step and an index into the group's concatenated epochs."""
        group_rows, offset = epoch_rows[groups[group_index][1]], offsets[group_index]

        @functools.lru_cache(maxsize=2)
        def shuffle_epoch(epoch: int) -> tuple[np.ndarray, ...]:
            rng = np.random.default_rng([seed, epoch, offset])
            rows = rng.permutation(group_rows)
            flips = rng.random(len(rows)) < (0.5 if flip else 0.0)
            crop_counts = np.take(crops or [0] * len(splits), rows[:, 0])
            return rows, flips, rng.integers(crop_counts + 1)

        def make_sample(step: int, sample_index: int) -> Sample:
            epoch, index = divmod(sample_index, len(group_rows))
            rows, flips, crop_indices = shuffle_epoch(epoch)
            split_index, record = rows[index].tolist()
            return Sample(
                split_index,
                record,
                flipped=bool(flips[index]),
                seed=(seed, epoch, offset + index),
                use_proposals=proposals_from is not None and step >= proposals_from,
                crop_index=int(crop_indices[index]),
            )

        return make_sample

    sample_sources = list(map(make_sample_source, range(len(groups))))

    def plan_batch(step: int, group_index: int, batch_index: int) -> BatchPlan:
        make_sample, (input_size, _) = sample_sources[group_index], groups[group_index]
        samples = [make_sample(step, batch_index * batch_size + slot) for slot in slots]
        return BatchPlan(samples, capacity, input_size)

    schedule = enumerate(_interleave_groups(row_counts, batch_size))
    return (
        plan_batch(step, *entry)
        for step, entry in itertools.islice(schedule, steps.start, steps.stop, steps.step)
    )


def plan_evaluation_batches(
    box_counts: np.ndarray,
    record_indices: Sequence[int] | np.ndarray,
    get_batch_size: Callable[[int], int],
    input_sizes: np.ndarray | None = None,
) -> list[BatchPlan]:
    """Groups records into batches by the capacity that their boxes need, and by input size.

    Args:
        box_counts: The number of boxes of every record in the split, `[photos]`.
        record_indices: The records to include, once each.
        get_batch_size: Returns the maximum number of photos per batch for a capacity.
        input_sizes: The input size of every record in the split, `[photos, 2]`. If None, all
            records share `LoadOptions.image_size`.

    Returns:
        The plans, in order of increasing capacity.
    """
    groups: dict[tuple[int, tuple[int, int] | None], list[int]] = {}
    for record in record_indices:
        input_size = None if input_sizes is None else tuple(input_sizes[record].tolist())
        groups.setdefault((get_capacity(box_counts[record]), input_size), []).append(record)
    return [
        make_read_plan(chunk, capacity)._replace(input_size=input_size)
        for (capacity, input_size), records in sorted(groups.items())
        for chunk in itertools.batched(records, get_batch_size(capacity))
    ]
