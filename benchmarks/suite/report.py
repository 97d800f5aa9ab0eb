"""Formats the results as Markdown tables, in descending order of slowdown."""

from collections.abc import Callable, Iterable
from typing import Any

from benchmarks.suite.cases import SIZES

Row = dict[str, Any]  # One case at one size.

_INTRODUCTION = """\
# Every command and function

```
python -m benchmarks.suite --out DIRECTORY
```

{machine}

Cells hold the `small`, `usual` and `large` size. A first call starts with empty compilation caches,
and *Compiled* counts the programs that it compiles. Peak memory is that of a command's process, or
the increase during a warm call. *Slowdown* is the warm time divided by the lower bound, maximised
over sizes. A function's lower bound is the longest of an empty jitted call, copying its inputs and
outputs, and its arithmetic at the rate of a matrix product. *Growth* is the ratio of the `large`
time to the `usual` time, followed by the same ratio of the necessary work.
"""


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.{2 if value < 1 else 3}g}"


def _format_table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _compute_slowdown(rows_by_size: dict[str, Row]) -> float:
    return max(row["warm_seconds"] / row["lower_bound_seconds"] for row in rows_by_size.values())


def _format_growth(rows_by_size: dict[str, Row]) -> str:
    if not {"usual", "large"} <= rows_by_size.keys():
        return ""
    return " of ".join(
        f"{rows_by_size['large'][key] / rows_by_size['usual'][key]:.1f}"
        for key in ("warm_seconds", "work_amount")
    )


def _format_timing_row(
    name: str, rows_by_size: dict[str, Row], units_per_second: float
) -> list[str]:
    rows = [rows_by_size[size] for size in SIZES if size in rows_by_size]

    def format_cell(key: str, format_value: Callable[[Any], str] = "{:,.0f}".format) -> str:
        return " / ".join(format_value(row[key]) for row in rows)

    def format_times(key: str) -> str:
        is_measured = any(row[key] for row in rows)
        return (
            format_cell(key, lambda value: _format_number(value and value * units_per_second))
            if is_measured
            else ""
        )

    largest, has_recompiled = rows[-1], any(row["recompile_count"] for row in rows)
    return [
        f"`{name}`",
        f"{format_cell('amount')} {largest['unit']}",
        format_times("first_call_seconds"),
        format_cell("compile_count")
        + (f"; {format_cell('recompile_count')} when warm" if has_recompiled else ""),
        format_times("warm_seconds"),
        format_cell("peak_mb"),
        f"{format_times('lower_bound_seconds')}: {largest['lower_bound_name']}",
        f"{format_times('reference_seconds')}: {largest['reference_name']}"
        if largest["reference_name"]
        else "",
        _format_number(_compute_slowdown(rows_by_size)),
        _format_growth(rows_by_size),
    ]


def _format_timing_table(cases: dict[str, dict[str, Row]], unit: str) -> str:
    header = (
        f"Case|Size|First, {unit}|Compiled|Warm, {unit}|Peak, MB|"
        f"Lower bound, {unit}|Reference, {unit}|Slowdown|Growth"
    )
    names = sorted(cases, key=lambda name: -_compute_slowdown(cases[name]))
    units_per_second = {"s": 1, "ms": 1e3}[unit]
    return _format_table(
        header.split("|"),
        (_format_timing_row(name, cases[name], units_per_second) for name in names),
    )


def _format_compilation_table(cases: dict[str, dict[str, Row]]) -> str:
    keys = "call_count", "compiling_call_count", "program_count", "seconds"
    return _format_table(
        ["Case", "Calls", "Calls that compile", "Programs", "Seconds"],
        (
            [f"`{name}`", *(_format_number(row[key]) for key in keys)]
            for name, rows_by_size in cases.items()
            for row in rows_by_size.values()
        ),
    )


def format_markdown(results: dict[str, Any]) -> str:
    groups: dict[str, dict[str, dict[str, Row]]] = {}
    for name, rows_by_size in results["cases"].items():
        groups.setdefault(next(iter(rows_by_size.values()))["group"], {})[name] = rows_by_size
    text = _INTRODUCTION.format(machine=results["machine"])
    for group, cases in groups.items():
        text += f"\n## {group.capitalize()}\n\n"
        if group == "compilations":
            text += _format_compilation_table(cases)
        else:
            text += _format_timing_table(cases, "ms" if group in ("functions", "model") else "s")
    return text
