"""Progress bars and notices. Both go to standard error, which leaves standard output to results."""

import contextlib
import sys
from collections.abc import Generator, Iterable

from rich import progress
from rich.console import Console

from relnet_jax.terminal import escape_control_characters, escape_stdout

_CONSOLE = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_notice(message: str) -> None:
    """Writes `message` to standard error, above any progress bar."""
    _CONSOLE.print(escape_control_characters(message))


def track_progress[Item](
    items: Iterable[Item], title: str, total: int, completed_count: int = 0
) -> Generator[Item]:
    """Yields `items` while showing a progress bar with the remaining time.

    Args:
        items: The items that remain.
        title: The bar's label.
        total: The item count, including `completed_count`.
        completed_count: The number of items that were finished before a resume.
    """
    is_terminal = sys.stdout.isatty()
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=_CONSOLE,
        refresh_per_second=2,
        # On a terminal, output that bypasses Rich would be appended to the bar's line.
        redirect_stdout=is_terminal,
    )
    # Rich's replacement for `sys.stdout` interprets escape sequences, so it is wrapped too.
    with bar, escape_stdout() if is_terminal else contextlib.nullcontext():
        task = bar.add_task(
            escape_control_characters(title), total=total, completed=completed_count
        )
        for item in items:
            bar.advance(task)
            yield item
