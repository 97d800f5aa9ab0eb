import re

import pytest

from relnet_jax import configuration
from relnet_jax.cli import arguments
from relnet_jax.models import backbone
from tests.docs import pages
from tests.docs.example_runner import ExampleRunner

# These train a dozen networks between them, so `make test` leaves them to `make test-slow`.
SLOW = (
    "README.md",
    "docs/photo_model.md",
    "docs/shapes.md",
    "docs/training.md",
    "docs/evaluation.md",
)
SLOW += (
    "docs/architecture.md",
    "docs/own_data.md",
    "docs/rooms.md",
    "docs/toolbox/classifiers.md",
    "docs/toolbox/depth.md",
)
# A cluster's commands cannot run here, and the README's `reproduce all` covers the tables.
ONLY_PARSED = (
    "docs/pods.md",
    "docs/reproducing.md",
    "docs/results/README.md",
    "docs/results/shapes_findings.md",
)
WITH_EXAMPLES = [page for page in pages.PAGES if any(pages.parse_steps(page))]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW))
        for page in WITH_EXAMPLES
        if page not in ONLY_PARSED
    ],
)
def test_a_pages_examples_run_in_order(page, relnet, tmp_path, monkeypatch, request):
    if page in ("README.md", "docs/predict.md", "docs/own_data.md", "docs/shapes.md"):
        for name in "facebook/dinov2-small", "facebook/detr-resnet-50":
            request.getfixturevalue("read_published_weights")(name)
    monkeypatch.chdir(tmp_path)
    for table in backbone.BACKBONES, backbone.BACKBONE_STRIDES:
        monkeypatch.setitem(
            table, "patches", None
        )  # So that the example's entry is removed afterwards.
    runner = ExampleRunner(relnet, monkeypatch, request.getfixturevalue)
    for step in pages.parse_steps(page):
        runner.run_step(step)


@pytest.mark.parametrize("page", ONLY_PARSED)
def test_commands_that_do_not_run_here_parse(page):
    lines = [" ".join(step.argv).split() for step in pages.parse_steps(page)]
    lines = [argv for argv in lines if "relnet" in argv]
    assert lines
    for argv in lines:
        parsed = arguments.parse_arguments(argv[argv.index("relnet") + 1 :])
        if parsed.command == "train":
            configuration.load_config(parsed.config, parsed.overrides)


@pytest.mark.parametrize("page", pages.PAGES)
def test_links_resolve_to_a_file_and_a_heading(page):
    path = pages.ROOT / page
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / name if name else path
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
