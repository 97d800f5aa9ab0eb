"""Formats a table of results as Markdown and LaTeX, and writes it with its JSON and images."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from relnet_jax import files
from relnet_jax.experiments import paper_results, specs, statistics
from relnet_jax.metrics.poses import THRESHOLDS

_POSE_LABELS = {"translation": ("Trans.", " m"), "rotation": ("Rot.", "°"), "scale": ("Scale", "")}
_HEADINGS = {
    "chamfer": "Chamfer",
    "f1_0.1": "F1 0.1",
    "f1_0.3": "F1 0.3",
    "f1_0.5": "F1 0.5",
    "voxel_iou": "Voxel IoU",
    "normal_consistency": "Normals",
    "empty": "Empty",
    "other_f1_0.3": "F1 0.3, other models",
    "seen_f1_0.3": "F1 0.3, unseen shapes",
    "unseen_f1_0.3": f"F1 0.3, unseen class ({specs.UNSEEN_CLASS})",
    "parameters": "Parameters, millions",
    "memory_mb": "MB per object",
    "milliseconds": "ms per object",
    "box": "Box AP",
    "mask": "Mask AP",
    "mesh": "Mesh AP, ground-truth depth",
    "mesh_metric": "Mesh AP, predicted depth",
}
_DECIMALS = {"chamfer": 3, "empty": 0, "memory_mb": 2}
_LATEX_ESCAPES = str.maketrans(
    {"≤": r"$\leq$", "±": r"$\pm$", "°": r"$^\circ$", "|": "$|$", "_": r"\_", "%": r"\%"}
)

type _TextRows = list[list[str]]


class Table(NamedTuple):
    """One table of results.

    Escaping covers only this package's own strings, so no text may contain user input such as a
    data set's name or path.

    Attributes:
        name: The stem of the table's file names.
        title: The heading.
        caption: The paragraph below the heading.
        keys: The metrics to show, in column order.
        values: `{row: {metric: one value per seed}}`. A row may lack some metrics.
        differences: `{row: {metric: the last row minus this row}}`. Empty for the shape tables.
        images: Encoded images, by file name suffix.
    """

    name: str
    title: str
    caption: str
    keys: Sequence[str]
    values: Mapping[str, Mapping[str, Sequence[float]]]
    differences: Mapping[str, Mapping[str, statistics.Difference]] = {}
    images: Mapping[str, bytes] = {}


def format_markdown(table: Table) -> str:
    """Returns a Markdown page with the results, and any paper's results and differences."""

    def format_grid(corner: str, rows: _TextRows) -> str:
        headings = [corner, *map(_format_heading, table.keys)]
        alignments = ["---", *["--:"] * len(table.keys)]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, alignments, *rows])

    blocks = [f"# {table.title}", table.caption, format_grid("Method", _format_result_rows(table))]
    if paper_rows := _format_paper_rows(table):
        blocks += [
            f"The paper's results are on {paper_results.get_dataset_name(table.name)}. On other "
            "data, compare the order of the rows and not the values.",
            format_grid("Paper", paper_rows),
        ]
    if table.differences:
        blocks += [
            f"`{list(table.values)[-1]}` minus each other row, with a 95% interval from "
            f"{statistics.RESAMPLE_COUNT} paired resamples of the rooms. Bold intervals exclude "
            "zero. They hold the trained models fixed, so they exclude the variance between seeds.",
            format_grid("Difference", _format_difference_rows(table)),
        ]
    return "\n\n".join(blocks) + "\n"


def format_latex(table: Table) -> str:
    """Returns a LaTeX `table*` with the results and any paper's results."""

    def format_rows(rows: _TextRows) -> list[str]:
        return [" & ".join(cells).translate(_LATEX_ESCAPES) + r" \\" for cells in rows]

    paper_rows = _format_paper_rows(table)
    paper_heading = f"Paper, on {paper_results.get_dataset_name(table.name)}"
    paper_lines = format_rows([[paper_heading, *[""] * len(table.keys)], *paper_rows])
    caption = f"{table.title.partition(': ')[2]}. {table.caption}".translate(_LATEX_ESCAPES)
    lines = [
        r"% Needs the packages booktabs and graphicx.",
        r"\begin{table*}",
        r"\resizebox{\linewidth}{!}{\begin{tabular}{l" + "r" * len(table.keys) + "}",
        r"\toprule",
        *format_rows([["", *map(_format_heading, table.keys)]]),
        r"\midrule",
        *format_rows(_format_result_rows(table)),
        *([r"\midrule", *paper_lines] if paper_rows else []),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{caption}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def write_table(table: Table, directory: epath.Path) -> None:
    """Writes `NAME.md`, `NAME.json` and the images to `directory`.

    A table with differences also gets `NAME_differences.json` and `NAME.tex`.
    """
    # The Markdown file comes first: its title identifies the other files as outputs.
    files.write_atomically(directory / f"{table.name}.md", format_markdown(table).encode())
    files.write_json(directory / f"{table.name}.json", table.values)
    if table.differences:
        intervals = {
            row: {key: difference._asdict() for key, difference in differences.items()}
            for row, differences in table.differences.items()
        }
        files.write_json(directory / f"{table.name}_differences.json", intervals)
        files.write_atomically(directory / f"{table.name}.tex", format_latex(table).encode())
    for suffix, content in table.images.items():
        files.write_atomically(directory / f"{table.name}_{suffix}", content)


def _format_heading(key: str) -> str:
    metric, _, statistic = key.partition("_")
    if metric not in _POSE_LABELS:
        return _HEADINGS.get(key, key)
    label, unit = _POSE_LABELS[metric]
    if statistic == "within":
        return f"{label} % ≤ {THRESHOLDS[metric]:g}{unit}"
    return f"{label} {statistic}"


def _get_decimals(key: str) -> int:
    return 3 if re.fullmatch("(translation|scale)_(mean|median)", key) else _DECIMALS.get(key, 1)


def _format_mean_and_stddev(key: str, values_by_seed: Sequence[float]) -> str:
    values = np.divide(values_by_seed, 1e6 if key == "parameters" else 1)
    moments = [values.mean(), *([values.std(ddof=1)] if len(values) > 1 else [])]
    return " ± ".join(f"{moment:.{_get_decimals(key)}f}" for moment in moments)


def _format_difference(key: str, difference: statistics.Difference) -> str:
    text = "{1:+.{0}f} [{2:+.{0}f}, {3:+.{0}f}]".format(_get_decimals(key), *difference)
    return f"**{text}**" if difference.low > 0 or difference.high < 0 else text


def _format_result_rows(table: Table) -> _TextRows:
    return _format_rows(table.values, table.keys, _format_mean_and_stddev)


def _format_paper_rows(table: Table) -> _TextRows:
    results = paper_results.get_results(table.name)
    return _format_rows(results, table.keys, lambda _, value: f"{value:g}")


def _format_difference_rows(table: Table) -> _TextRows:
    return _format_rows(table.differences, table.keys, _format_difference)


def _format_rows[Value](
    rows: Mapping[str, Mapping[str, Value]],
    keys: Sequence[str],
    format_cell: Callable[[str, Value], str],
) -> _TextRows:
    """Returns each row's name followed by its cells, which are blank for missing keys."""
    return [
        [name, *(format_cell(key, values[key]) if key in values else "" for key in keys)]
        for name, values in rows.items()
    ]
