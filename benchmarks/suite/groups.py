"""Every case, grouped by the heading of its table."""

from benchmarks.suite import (
    combiner,
    commands,
    model,
    prepare,
    recompilation,
    start_up,
    surfaces,
    volumes,
)

GROUPS = {
    "start-up": start_up.CASES,
    "functions": combiner.CASES + surfaces.CASES + volumes.CASES,
    "model": model.CASES,
    "compilations": recompilation.CASES,
    "preparation": prepare.CASES,
    "commands": commands.CASES,
}
