"""The photo and a depth map as NYU Depth V2's labelled file, and in TFDS format.

The test photo is a metre deeper than the training photo, to distinguish the two.
"""

import h5py
import numpy as np
import tensorflow_datasets as tfds

from tests.data_pipelines.dataset_writers import scene

DEPTH_OFFSETS = {"train": 0.0, "test": 1.0}


def write_mat(directory):
    path = directory / "nyu_depth_v2_labeled.mat"
    scene.write_file(
        directory / "splits.mat", {"trainNdxs": np.uint16([[2]]), "testNdxs": np.uint16([[1]])}
    )
    # HDF5 stores MATLAB's axes in reverse order.
    depths = np.float32([scene.DEPTH.T + DEPTH_OFFSETS[split] for split in ("test", "train")])
    images = np.stack([np.asarray(scene.IMAGE).T] * 2)
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in {"images": images, "depths": depths, "rawDepths": depths}.items():
            file.create_dataset(name, data=array, compression=1)
        scenes = file.create_dataset("scenes", (1, 2), h5py.ref_dtype)
        for index, name in enumerate([b"bedroom_0001", b"bedroom_0002"]):
            character_codes = np.uint16(list(name))[:, None]
            scenes[0, index] = file.create_dataset(f"#refs#/{index}", data=character_codes).ref
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return [path]


def write_tfds(directory):
    version = directory / "nyu_depth_v2/0.0.1"
    version.mkdir(parents=True)
    features = {
        "image": tfds.features.Image(shape=(480, 640, 3)),
        "depth": tfds.features.Tensor(shape=(480, 640), dtype=np.float16),
    }
    # Unlike a builder, a bare identity makes no network request.
    identity = tfds.core.DatasetIdentity(
        "nyu_depth_v2", tfds.core.Version("0.0.1"), str(version), "nyu_depth_v2"
    )
    info = tfds.core.DatasetInfo(builder=identity, features=tfds.features.FeaturesDict(features))
    writer = tfds.core.SequentialWriter(info, max_examples_per_shard=10)
    writer.initialize_splits(["train", "validation"])
    for split, depth_offset in zip(["train", "validation"], DEPTH_OFFSETS.values(), strict=True):
        example = {
            "image": np.asarray(scene.IMAGE),
            "depth": np.float16(scene.DEPTH + depth_offset),
        }
        writer.add_examples({split: [example]})
    writer.close_all()
    return [version]
