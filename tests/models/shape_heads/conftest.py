import dataclasses

import filelock
import numpy as np
import pytest

from data_pipelines import writer
from data_pipelines.shapes import make_voxel_model
from relnet_jax.cli.main import main
from tests import factories


def make_shapes():
    """A seat with its back at -z, a top on a pedestal, and a step that rises towards +x."""
    seat, table, step = np.zeros((3, 16, 16, 16), bool)
    seat[:, :5], seat[:, :, :4] = True, True
    table[:, 12:], table[5:11, :, 5:11] = True, True
    step[:, :8], step[10:] = True, True
    return [
        make_voxel_model(voxels, 0, 1, str(index)).shape
        for index, voxels in enumerate([seat, table, step])
    ]


def make_furnished_photo(photo_index):
    photo = factories.make_photo(photo_index, 3, classes=("chair", "table", "sofa"))
    objects = [
        dataclasses.replace(item, shape=shape)
        for item, shape in zip(photo.objects, make_shapes(), strict=True)
    ]
    instances = np.zeros((64, 96), np.uint8)
    for instance_index, item in enumerate(objects, 1):
        left, top, right, bottom = item.box_xyxy.round().astype(int)
        instances[top:bottom, left : (left + 2 * right) // 3] = instance_index
    return dataclasses.replace(photo, objects=objects, instance_map=instances)


@pytest.fixture(scope="session")
def room_data(shared_directory):
    """One photo of three shapes, in every split."""
    photos = [make_furnished_photo(3)]
    source = factories.make_source(
        ("chair", "sofa", "table"), train=photos, val=photos, test=photos
    )
    with filelock.FileLock(shared_directory / "room.lock"):
        writer.prepare(source, shared_directory / "room")
    return shared_directory / "room"


@pytest.fixture(scope="session")
def small_overrides():
    base_overrides = {
        "batch_size": 2,
        "data.flip": False,
        "data.box_jitter": 0,
        "model.relations": False,
    }
    shape = {
        "channels": 16,
        "width": 32,
        "dropout": 0,
        "patch_side": 8,
        "widths": 32,
        "supports": False,
    }
    settings = (
        factories.SMALL_PHOTO
        | base_overrides
        | {f"model.shape.{key}": x for key, x in shape.items()}
    )
    return [f"--config.{key}={value}" for key, value in settings.items()]


@pytest.fixture(scope="session")
def pose_run(shared_directory, room_data, small_overrides):
    """A run whose pose heads are fitted to the room, with a shape head trained beside them."""
    overrides = "steps=200", "optimizer.learning_rate=0.01", "model.shape.head=voxel_tubes"
    run_directory = shared_directory / "posed"
    argv = [
        "train",
        "--config",
        "photo",
        "--data",
        room_data,
        "--workdir",
        run_directory,
        *small_overrides,
    ]
    argv += [f"--config.{override}" for override in overrides]
    with filelock.FileLock(shared_directory / "posed.lock"):
        assert main([str(argument) for argument in argv]) == 0
    return run_directory
