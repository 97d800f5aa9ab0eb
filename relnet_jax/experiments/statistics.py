"""Metrics as functions of per-photo weights, and the paired bootstrap built on them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from relnet_jax.metrics.average_precision import Ranking, compute_average_precision
from relnet_jax.metrics.poses import get_metric_mask, is_within_threshold
from relnet_jax.tasks.poses.scoring import PoseResults

RESAMPLE_COUNT = 1000

# Maps each photo's multiplicity in a resample to the value of a metric.
Statistic = Callable[[Float[np.ndarray, " photos"]], float]
# `{row: [{metric: statistic} for each seed]}`.
StatisticsByRow = Mapping[str, Sequence[Mapping[str, Statistic]]]


class Difference(NamedTuple):
    """The reference row's metric minus another row's, with a 95% confidence interval."""

    value: float
    low: float
    high: float


def make_pose_statistics(results: PoseResults, estimate: str) -> dict[str, Statistic]:
    """Builds the median, the mean and the percentage within threshold of each pose error.

    Args:
        results: The per-object errors of one run.
        estimate: A key of `results.errors`, such as `"combined"`.

    Returns:
        Statistics with keys such as `translation_mean`. As in the paper, these cover the photos
        with two or more objects. Keys with the prefix `all_` cover every photo.
    """
    statistics: dict[str, Statistic] = {}
    for prefix, min_neighbors in ("", 1), ("all_", 0):
        for metric, errors in results.errors[estimate]._asdict().items():
            is_scored = get_metric_mask(metric, results.errors[estimate], results.has_translation)
            indices = np.flatnonzero(is_scored & (results.neighbor_counts >= min_neighbors))
            order = indices[np.argsort(errors[indices])]
            values, photos = errors[order].astype(np.float64), results.photos[order]
            percentages = 100.0 * is_within_threshold(metric, values)
            statistics |= {
                f"{prefix}{metric}_median": functools.partial(_compute_median, values, photos),
                f"{prefix}{metric}_mean": functools.partial(_compute_mean, values, photos),
                f"{prefix}{metric}_within": functools.partial(_compute_mean, percentages, photos),
            }
    return statistics


def make_precision_statistics(rankings: Mapping[str, Ranking]) -> dict[str, Statistic]:
    """Returns the average precision, in percent, under each criterion of `rankings`."""
    return {
        criterion: functools.partial(compute_average_precision, ranking)
        for criterion, ranking in rankings.items()
    }


def evaluate_statistics(
    statistics_by_row: StatisticsByRow, photo_count: int
) -> dict[str, dict[str, list[float]]]:
    """Returns `{row: {metric: one value per seed}}`, with every photo weighted by one."""
    weights = np.ones(photo_count)
    return {
        row: {key: [statistics[key](weights) for statistics in by_seed] for key in by_seed[0]}
        for row, by_seed in statistics_by_row.items()
    }


def bootstrap_differences(
    statistics_by_row: StatisticsByRow, keys: Sequence[str], groups: Int[np.ndarray, " photos"]
) -> dict[str, dict[str, Difference]]:
    """Compares the last row with every other, by a paired cluster bootstrap of means over seeds.

    Args:
        statistics_by_row: The rows, with equal numbers of seeds.
        keys: The metrics to compare.
        groups: Each photo's room index. Whole rooms are resampled, because errors within a room
            are correlated. Every row is evaluated on the same resamples.

    Returns:
        `{row: {metric: the last row minus this row}}`, for every row but the last.
    """

    def compute_differences(weights: np.ndarray) -> Float[np.ndarray, "rows keys"]:
        values = [
            [[statistics[key](weights) for key in keys] for statistics in by_seed]
            for by_seed in statistics_by_row.values()
        ]
        means = np.mean(values, axis=1)
        return means[-1] - means[:-1]

    rng, group_count = np.random.default_rng(0), groups.max() + 1
    resamples = (
        np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)
        for _ in range(RESAMPLE_COUNT)
    )
    resampled = [compute_differences(counts[groups].astype(np.float64)) for counts in resamples]
    low, high = np.nanpercentile(resampled, [2.5, 97.5], axis=0)
    intervals = np.stack([compute_differences(np.ones(len(groups))), low, high], axis=-1)
    return {
        row: dict(zip(keys, map(Difference._make, row_intervals.tolist()), strict=True))
        for row, row_intervals in zip(list(statistics_by_row)[:-1], intervals, strict=True)
    }


def _compute_mean(values: np.ndarray, photos: np.ndarray, weights: np.ndarray) -> float:
    counts = weights[photos]
    return float(values @ counts / counts.sum()) if counts.any() else np.nan


def _compute_median(sorted_values: np.ndarray, photos: np.ndarray, weights: np.ndarray) -> float:
    cumulative_counts = weights[photos].cumsum()
    if not cumulative_counts.any():
        return np.nan
    midpoint = cumulative_counts[-1] / 2
    lower = cumulative_counts.searchsorted(midpoint)
    upper = cumulative_counts.searchsorted(midpoint, "right")
    return float(sorted_values[lower] + sorted_values[upper]) / 2
