import inspect
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import relnet_jax
from benchmarks import machine
from benchmarks.suite.__main__ import main
from benchmarks.suite.calls import Call, Reference, make_function_case
from benchmarks.suite.cases import IncorrectResultError
from benchmarks.suite.groups import GROUPS
from relnet_jax import combiner, geometry

TIMED_NAMES = {
    case.name.partition(",")[0]
    for group, cases in GROUPS.items()
    for case in cases
    if group != "compilations"
}


def list_commands(relnet, *argv):
    names = re.findall(r"^    (\w+)", relnet(*argv, "--help")[1], re.MULTILINE)
    assert len(names) > 5
    return {" ".join(["relnet", *argv, name]) for name in names}


def test_every_command_has_a_case(relnet):
    commands = list_commands(relnet) | list_commands(relnet, "prepare")
    assert commands - TIMED_NAMES == {"relnet prepare"}


@pytest.mark.parametrize("package", [relnet_jax, combiner, geometry])
def test_every_public_function_has_a_case(package):
    functions = {name for name in package.__all__ if not inspect.isclass(getattr(package, name))}
    assert functions - TIMED_NAMES == set()


def test_every_function_in_the_toolbox_pages_has_a_case():
    pages = (Path(__file__).parents[1] / "docs/toolbox").glob("*.md")
    text = "".join(page.read_text() for page in pages)
    assert set(re.findall(r"^\| `(?:\w+\.)*([a-z_]+)\(", text, re.MULTILINE)) - TIMED_NAMES == set()


@pytest.mark.parametrize(
    "call",
    [
        Call((np.array([1, np.nan]),), (2,)),
        Call((np.zeros(2),), (2,)),
        Call((np.ones(2),), (3,)),
        Call((np.ones(2),), (2,), reference=Reference("another", lambda: np.ones(2))),
    ],
)
def test_incorrect_result_raises_instead_of_being_timed(call, tmp_path):
    case = make_function_case(np.negative, ("values", {"usual": 2}), lambda _: call, on_host=True)
    with pytest.raises(IncorrectResultError):
        case.measure(tmp_path, 2)


def test_suite_resumes_and_writes_its_table(tmp_path, capsys, monkeypatch, request):
    # The suite disables the compilation cache for its process, which later tests need.
    request.addfinalizer(lambda: jax.config.update("jax_enable_compilation_cache", True))
    for measurement in "flops_per_second", "bytes_per_second", "dispatch_seconds":
        monkeypatch.setattr(machine, f"measure_{measurement}", lambda: 1.0)
    argv = ["--out", str(tmp_path), "--only", "icosphere", "--sizes"]
    assert main([*argv, "usual"]) == main([*argv, "usual", "large"]) == 0
    assert re.findall(r"(\w+): measured", capsys.readouterr().out) == ["usual", "large"]
    sizes = json.loads((tmp_path / "suite.json").read_text())["cases"]["icosphere"]
    assert sizes["large"]["work_amount"] / sizes["usual"]["work_amount"] == pytest.approx(
        16, rel=0.01
    )
    assert "| `icosphere` | 3 / 5 levels |" in (tmp_path / "suite.md").read_text()
