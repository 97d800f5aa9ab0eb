import os
import re
from pathlib import Path

# Tests spend their time compiling, not computing. These spare most of it, in subprocesses too.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault(
    "XLA_FLAGS", "--xla_cpu_opt_preset=FAST_COMPILE --xla_cpu_parallel_codegen_split_count=1"
)

import filelock
import numpy as np
import pytest
import trimesh

from relnet_jax.scene import Scene
from tests import factories

PROGRESS_BAR_PATTERN = r"\d+/\d+ [-\d]+:"


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A directory common to all parallel test workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def private_cache(shared_directory):
    from relnet_jax.cli import runtime

    os.environ["RELNET_CACHE"] = str(shared_directory / "cache")
    runtime.set_up_process()


@pytest.fixture(scope="session")
def real_data():
    if "RELNET_TEST_DATA" not in os.environ:
        pytest.skip("RELNET_TEST_DATA is not set")
    return Path(os.environ["RELNET_TEST_DATA"])


@pytest.fixture(scope="session")
def read_published_weights():
    """Reads pretrained weights by name. Without them a test skips, except in CI."""
    from relnet_jax.errors import InputError
    from relnet_jax.layers import pretrained

    def read(name):
        try:
            return pretrained.read_weights(name)
        except InputError:
            if "RELNET_TEST_DOWNLOADS" in os.environ:
                raise
            pytest.skip(f"{name} could not be downloaded")

    return read


@pytest.fixture(scope="session")
def data(shared_directory):
    """Ten photos to train on, and test photos with no, one, a few and fifty objects."""
    from data_pipelines import writer

    train = [factories.make_photo(number, 1 + number % 4) for number in range(10)]
    test = [
        factories.make_photo(100 + number, count)
        for number, count in enumerate([0, 1, 3, 50, 2, 2, 4])
    ]
    with filelock.FileLock(shared_directory / "data.lock"):
        writer.prepare(factories.make_source(train=train, test=test), shared_directory / "data")
    return shared_directory / "data"


@pytest.fixture(scope="session")
def rooms(shared_directory):
    """Ten generated rooms, with every kind of label."""
    from data_pipelines import writer
    from data_pipelines.sources.rooms import rooms_source

    with filelock.FileLock(shared_directory / "rooms.lock"):
        writer.prepare(rooms_source(10, image_size=(96, 128)), shared_directory / "rooms")
    return shared_directory / "rooms"


@pytest.fixture(scope="session")
def trained_run(shared_directory, data):
    """A finished run of the micro config. Copy it before changing it."""
    from relnet_jax.cli.main import main

    with filelock.FileLock(shared_directory / "run.lock"):
        argv = [
            "train",
            "--config",
            factories.MICRO_CONFIG,
            "--data",
            data,
            "--workdir",
            shared_directory / "run",
        ]
        assert main([str(argument) for argument in argv]) == 0
    return shared_directory / "run"


@pytest.fixture
def relnet(capfd):
    """Runs the command in this process; returns its exit status, output and messages."""
    from relnet_jax.cli.main import main

    def run(*argv):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in argv])
        except SystemExit as exit:
            status = exit.code
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def run_failing(relnet):
    """Runs a command that must fail with one line, and returns that line."""

    def run(*argv):
        status, output, messages = relnet(*argv)
        lines = [
            line
            for line in messages.splitlines()
            if line and not re.search(PROGRESS_BAR_PATTERN, line)
        ]
        assert status != 0 and output == "" and len(lines) == 1, messages
        return lines[0]

    return run


@pytest.fixture
def make_scene():
    """Builds metre cubes that face a level camera, over a black photo drawn at its own size."""

    def build(centers, **changes):
        count = len(centers)
        fields = {
            "photo": np.zeros((720, 960, 3), np.uint8),
            "K": np.array([[600.0, 0, 480], [0, 600, 360], [0, 0, 1]]),
            "intrinsics_source": "given",
            "labels": ["chair"] * count,
            "scores": np.ones(count, np.float32),
            "boxes": np.tile(np.float32([20, 40, 80, 90]), (count, 1)),
            "centers": np.float32(centers).reshape(-1, 3),
            "sizes": np.ones((count, 3), np.float32),
            "rotations": np.tile(np.diag(np.float32([1, -1, -1])), (count, 1, 1)),
            "meshes": [trimesh.creation.box()] * count,
        }
        return Scene(**fields | changes)

    return build
