"""The manual's examples, parsed into executable steps."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
)
_SUFFIXES = {"python": ".py", "json": ".json", "csv": ".csv", "toml": ".toml"}


class Save(NamedTuple):
    name: str
    content: str


class Python(NamedTuple):
    code: str


class Command(NamedTuple):
    argv: list[str]


def _parse_commands(block):
    variables = {}
    for line in block.replace("\\\n", " ").splitlines():
        if assignment := re.fullmatch(r"([A-Z_]+)=(.*)", line):
            variables[assignment[1]] = assignment[2]
        elif line.strip() and not line.startswith("#"):
            line = re.sub(r"\$([A-Z_]+)", lambda match: variables[match[1]], line)
            yield Command(shlex.split(line, comments=True))


def parse_steps(page):
    """A block is a file to save if the paragraph before it names one of its kind, in order."""
    segments, names = (
        re.split(r"^```(\w*)\n(.*?)^```\n", (ROOT / page).read_text(), flags=re.S | re.M),
        [],
    )
    for prose, language, block in zip(segments[::3], segments[1::3], segments[2::3], strict=False):
        if prose.strip():
            names = re.findall(r"`([\w/]+\.\w+)`", prose.strip().split("\n\n")[-1])
        if names and Path(names[0]).suffix == _SUFFIXES.get(language):
            yield Save(names.pop(0), block)
        elif language == "python":
            yield Python(block)
        elif language in ("", "bash"):
            yield from _parse_commands(block)
