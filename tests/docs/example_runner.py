"""Runs a page's examples in an empty directory. It creates the inputs that they assume, and runs
each command with a smaller network, fewer steps and fewer rooms."""

import re
import shutil
import tomllib
from pathlib import Path

import trimesh

from tests import factories
from tests.data_pipelines.dataset_writers import modelnet, omni3d, scene
from tests.docs.pages import Command, Python, Save

_PHOTO_SIZES = {"photos/lounge.jpg": (1280, 960), "photos/study.jpg": (1280, 960)}
_ON_DINOV2 = {"photo", "photo_real", "shapes", "mesh_rcnn", "depth"}
_SHORT = {"steps": 6, "batch_size": 4}
_SMALL_SHAPES = {"model.shape.channels": 16, "model.shape.width": 32, "model.maps.blocks": 1}


def _get_option(argv, name):
    return argv[argv.index(name) + 1] if name in argv else None


def _make_size_overrides(argv):
    """Returns the options to append. The last occurrence of an option takes effect."""
    command, config = argv[0], _get_option(argv, "--config") or argv[1]
    if argv[:2] == ["prepare", "rooms"]:
        return ["--scenes", 10, "--image-size", "96x128"]
    if command not in ("train", "reproduce"):
        return []
    if _get_option(argv, "--init-from") == "shipped":
        return factories.format_overrides(_SHORT)
    explicit_keys = {argument.removeprefix("--config.").partition("=")[0] for argument in argv}
    if config in _ON_DINOV2:
        small = factories.SMALL_PHOTO | _SMALL_SHAPES
        small = {key: value for key, value in small.items() if key != "model.shape.head"}
    else:
        small = factories.SMALL_PAPER
    small = {key: value for key, value in small.items() if key not in explicit_keys} | _SHORT
    rooms = [] if command == "train" or "--data" in argv else ["--scenes", 10]
    return [*factories.format_overrides(small), *rooms, *["--seeds", 1] * (command == "reproduce")]


class ExampleRunner:
    def __init__(self, relnet, monkeypatch, fixture):
        self._relnet, self._monkeypatch, self._fixture = relnet, monkeypatch, fixture
        self._names = {"__name__": "example"}

    def run_step(self, step):
        if isinstance(step, Save):
            scene.write_file(Path(step.name), step.content)
        self._create_inputs(str(step).replace("\\n", " "))
        if isinstance(step, Python):
            exec(step.code, self._names)
        elif isinstance(step, Command) and step.argv[:3] == ["pip", "install", "--editable"]:
            self._install_package(Path(step.argv[3]).resolve())
        elif isinstance(step, Command) and step.argv[0] == "relnet":
            argv = step.argv[1:]
            status, _, messages = self._relnet(*argv, *_make_size_overrides(argv))
            assert status == 0, (argv, messages)

    def _install_package(self, directory):
        """Emulates pip's editable install, without changing the test environment."""
        project = tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        lines = [
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
            for group, points in project["entry-points"].items()
        ]
        scene.write_file(directory / "example-1.dist-info/entry_points.txt", "".join(lines))
        scene.write_file(directory / "example-1.dist-info/METADATA", f"Name: {project['name']}\n")
        self._monkeypatch.syspath_prepend(directory)

    def _create_inputs(self, text):
        """Creates every input that a step names and no earlier step has written."""
        text = re.sub(r"'--(out|workdir)', '[^']*'", "", text)
        for name in re.findall(r"[\w/]+\.jpg", text) + ["photos/a.jpg"] * ("'photos'" in text):
            if not Path(name).exists():
                Path(name).parent.mkdir(exist_ok=True)
                image = scene.IMAGE_BY_SPLIT["test" if name == "photos/study.jpg" else "train"]
                image.resize(_PHOTO_SIZES.get(name, (640, 480))).save(name)
        for name in re.findall(r"'(data/rooms|data/real|runs/rooms)'", text):
            if not Path(name).exists():
                shutil.copytree(self._fixture("trained_run" if "runs" in name else "rooms"), name)
        for name in re.findall(r"'(\w+)_train\.json'", text):
            for path in omni3d.write_dataset(Path()):
                path.rename(path.name.replace("A_", f"{name}_"))
        for name in re.findall(r"'(\w+\.npz)'", text):
            modelnet.write_npz(Path())[0].rename(name)
        for name in re.findall(r"'--(?:other-)?assets', '(\w+)'", text):
            seat = trimesh.creation.box([0.5, 0.9, 0.5]).export(file_type="obj")
            scene.write_file(Path(name, "chair.obj"), seat)
