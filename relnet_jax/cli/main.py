"""Runs a command, and reports user errors in one line."""

import argparse
import gc
import importlib
import re
import sys
from collections.abc import Sequence

from relnet_jax.cli import arguments
from relnet_jax.errors import InputError, Interrupted
from relnet_jax.terminal import escape_control_characters, escape_stdout

_TRAIN_EXTRA_MODULES = {"drjit", "h5py", "mitsuba", "tensorflow", "tensorflow_datasets"}
# The library parameters whose options have another name.
_OPTION_BY_PARAMETER = {"focal_px": "focal", "scene_count": "scenes"}


def report_error(error: object, options: argparse.Namespace) -> None:
    """Prints `error` as one line on standard error.

    Library messages quote parameters in backticks. Those among `options` are shown as flags.
    """

    def format_flag(match: re.Match[str]) -> str:
        name = _OPTION_BY_PARAMETER.get(match[1], match[1])
        return f"--{name.replace('_', '-')}" if name in options else match[0]

    if isinstance(error, OSError) and error.filename:
        error = f"{error.filename}: {error.strerror}"
    message = re.sub(r"`(\w+)`", format_flag, str(error))
    print("relnet:", *escape_control_characters(message).splitlines(), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv`, by default the process's, and returns its exit status."""
    parsed = arguments.parse_arguments(sys.argv[1:] if argv is None else argv)
    # Importing and tracing allocate millions of long-lived objects, which every collection scans.
    gc.set_threshold(100_000)
    try:
        with escape_stdout():
            return importlib.import_module(f"relnet_jax.cli.{parsed.command}").run(parsed) or 0
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA_MODULES:
            raise
        report_error(
            f"{parsed.command} requires the train extra ({error.name} is not installed): "
            "on Python 3.14, run `pip install '.[train]'` in a clone of relnet-jax",
            parsed,
        )
        return 1
    except BrokenPipeError:  # A reader such as `head` closed the pipe.
        return 141
    except (InputError, OSError) as error:
        report_error(error, parsed)
        return 1
    except (Interrupted, KeyboardInterrupt) as interruption:
        report_error(str(interruption) or "interrupted", parsed)
        return 130
