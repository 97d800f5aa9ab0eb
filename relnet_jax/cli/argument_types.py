"""Argument types and parser helpers. No heavy imports, so that `--help` starts quickly."""

import argparse
import re
from typing import Any, NoReturn

from relnet_jax.terminal import escape_control_characters


class Parser(argparse.ArgumentParser):
    """Reports errors in one line, and accepts no abbreviated options."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        message = escape_control_characters(message)
        self.exit(2, f"relnet: {message} (see `{self.prog} --help`)\n")


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def parse_image_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)[x,](\d+)", text)):
        raise argparse.ArgumentTypeError(f"expected HEIGHTxWIDTH, such as 240x320, got {text!r}")
    return int(match[1]), int(match[2])


def add_command(commands: Any, name: str, summary: str, example: str) -> argparse.ArgumentParser:
    return commands.add_parser(
        name, help=summary, description=summary, epilog=f"Example: {example}"
    )
