"""Counts the stored and the omitted photos and objects, and formats the counts as a report."""

import collections
from collections.abc import Iterable
from typing import Any

from data_pipelines.parallel_loading import LoadResult, SkippedPhoto

# The manifest keys that hold one count per reason, and their titles in the report.
_REASON_TITLES = {
    "ignored_because": "ignored",
    "dropped": "dropped",
    "doubtful": "kept, but doubtful",
    "skipped": "photos skipped",
}
_COUNTER_KEYS = ("objects", *_REASON_TITLES)
_TOTAL_KEYS = ("photos", "shapes", "ignored", "depths")

# An integer per total key, a counter per counter key, and in "examples" each reason's first case.
type Counts = dict[str, Any]


def make_counts() -> Counts:
    """Returns the counts of an empty shard."""
    counters: Counts = {key: collections.Counter() for key in _COUNTER_KEYS}
    return dict.fromkeys(_TOTAL_KEYS, 0) | counters | {"examples": {}}


def update_counts(counts: Counts, result: LoadResult) -> None:
    """Adds one photo to `counts`, in place."""
    if isinstance(result, SkippedPhoto):
        counts["skipped"][result.reason] += 1
        counts["examples"].setdefault(result.reason, result.example)
        return
    photo = result.photo
    scored_objects = [item for item in photo.objects if not item.ignored]
    counts["photos"] += 1
    counts["shapes"] += sum(item.shape is not None for item in scored_objects)
    counts["ignored"] += len(photo.objects) - len(scored_objects)
    counts["depths"] += photo.depth is not None
    counts["objects"].update(item.label for item in scored_objects)
    counts["ignored_because"].update(item.ignored for item in photo.objects if item.ignored)
    counts["dropped"].update(photo.dropped)
    for warning, object_name in result.warnings:
        counts["doubtful"][warning] += 1
        counts["examples"].setdefault(warning, object_name)


def sum_counts(shard_counts: Iterable[Counts]) -> Counts:
    """Returns the sum of `shard_counts`, with sorted counters and each reason's first example."""
    total = make_counts()
    for counts in shard_counts:
        for key in _TOTAL_KEYS:
            total[key] += counts[key]
        for key in _COUNTER_KEYS:
            total[key].update(counts[key])
        total["examples"] = counts["examples"] | total["examples"]
    return total | {key: dict(sorted(total[key].items())) for key in _COUNTER_KEYS}


def format_report(manifest: dict[str, Any]) -> str:
    """Formats the report of a prepared data set.

    Args:
        manifest: The result of `writer.prepare` or `dataset.read_manifest`.

    Returns:
        For each split, a line of totals, then one indented line per optional label type and per
        reason for an omission.
    """
    return "\n".join(_format_split(name, counts) for name, counts in manifest["splits"].items())


def _format_split(name: str, counts: Counts) -> str:
    classes = ", ".join(f"{count} {label}" for label, count in counts["objects"].items())
    objects = f"{sum(counts['objects'].values())} objects" + (f" ({classes})" if classes else "")
    lines = [f"{name}: {counts['photos']} photos, {objects}, {counts['ignored']} more ignored"]
    for key, label_type in ("shapes", "shape"), ("depths", "depth"):
        if counts.get(key):
            lines.append(f"  {counts[key]} {label_type} labels")
    for key, title in _REASON_TITLES.items():
        for reason, count in counts.get(key, {}).items():
            example = counts.get("examples", {}).get(reason)
            lines.append(f"  {count} {title}: {reason}" + (f"; first {example}" if example else ""))
    return "\n".join(lines)
