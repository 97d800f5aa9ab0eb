"""Record round trips, and resuming and repeating `prepare`."""

import dataclasses
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

from data_pipelines import batches, dataset, parallel_loading, records, sampler, shards, writer
from data_pipelines.validation import Options
from relnet_jax.errors import InputError
from tests import factories

LOAD_OPTIONS = batches.LoadOptions(["chair", "table"], (32, 48), images=True, voxels=True)


def test_record_round_trip_preserves_all_labels(tmp_path):
    rng = np.random.default_rng(0)
    normals = rng.normal(size=(8, 12, 3))
    photo = factories.make_photo(0, 3)
    ignored_duplicate = dataclasses.replace(photo.objects[0], ignored="ignored")
    shapeless_object = dataclasses.replace(photo.objects[1], shape=None)
    photo = dataclasses.replace(
        photo,
        objects=[*photo.objects, ignored_duplicate, shapeless_object],
        instance_map=rng.integers(0, 6, (64, 96), np.uint8),
        depth=rng.uniform(0, 9, (16, 24)),
        normals_camera=normals / np.linalg.norm(normals, axis=-1, keepdims=True),
    )
    writer.prepare(factories.make_source(train=[photo, factories.make_photo(1, 0)]), tmp_path)
    split = dataset.open_split(tmp_path, "train")

    decoded, empty = records.read_photo(split, 0), records.read_photo(split, 1)

    assert (decoded.name, decoded.group, decoded.image) == (photo.name, photo.group, photo.image)
    np.testing.assert_array_equal(decoded.instance_map, photo.instance_map)
    np.testing.assert_allclose(decoded.depth, photo.depth, atol=1e-4)
    np.testing.assert_allclose(decoded.normals_camera, photo.normals_camera, atol=4e-3)
    for actual, expected in zip(decoded.objects, photo.objects, strict=True):
        assert (actual.label, actual.symmetry, actual.ignored) == (
            expected.label,
            expected.symmetry,
            expected.ignored,
        )
        for key in "box_xyxy", "center_camera", "size", "camera_from_object":
            np.testing.assert_allclose(getattr(actual, key), getattr(expected, key), rtol=1e-6)
        for key in ("name", "vertices", "faces", "voxels") if expected.shape else ():
            np.testing.assert_array_equal(getattr(actual.shape, key), getattr(expected.shape, key))
    assert decoded.objects[4].shape is None
    assert empty.objects == [] and empty.depth is None


def test_tfds_opens_prepared_directory(data):
    examples = tfds.builder_from_directory(data).as_dataset(split="train")
    assert sorted(example["name"].numpy() for example in examples) == [
        b"photo-%d" % index for index in range(10)
    ]


def test_resumed_run_has_same_manifest_as_uninterrupted_run(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "RECORDS_PER_SHARD", 2)
    source = factories.make_source(train=[factories.make_photo(index, 2) for index in range(5)])
    loaded = []

    def interrupt(photo, *args, serialize=records.serialize_photo):
        if photo.name == "photo-3":
            raise KeyboardInterrupt
        return serialize(photo, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(records, "serialize_photo", interrupt)
        writer.prepare(source, tmp_path / "a")
    with pytest.raises(InputError, match="only partly prepared"):
        dataset.open_split(tmp_path / "a", "train")
    with pytest.raises(InputError, match="holds a data set with other train"):
        writer.prepare(factories.make_source(train=[factories.make_photo(9, 1)]), tmp_path / "a")
    recording_source = dataclasses.replace(
        source, load=lambda photo: loaded.append(photo.name) or photo
    )

    assert writer.prepare(recording_source, tmp_path / "a") == writer.prepare(
        source, tmp_path / "b"
    )
    assert sorted(loaded) == ["photo-2", "photo-3", "photo-4"]


@pytest.fixture
def failed_source(tmp_path, monkeypatch):
    """A source whose invalid last photo has already failed `prepare` into `tmp_path`."""
    monkeypatch.setattr(shards, "RECORDS_PER_SHARD", 1)
    # One core limits the read-ahead, so most shards are finished before the error.
    monkeypatch.setattr(parallel_loading, "count_usable_cores", lambda: 1)
    photos = [factories.make_photo(index, 0) for index in range(30)]
    source = factories.make_source(
        train=[*photos, dataclasses.replace(factories.make_photo(99, 0), image=b"text")]
    )
    with pytest.raises(InputError, match="set `skip_bad`"):
        writer.prepare(source, tmp_path)
    return source


def test_retry_with_skip_bad_reuses_finished_shards(failed_source, tmp_path):
    loaded = []
    recording_source = dataclasses.replace(
        failed_source, load=lambda photo: loaded.append(photo.name) or photo
    )

    manifest = writer.prepare(recording_source, tmp_path, Options(skip_bad=True))

    assert "photo-19" not in loaded and "photo-99" in loaded
    assert manifest["splits"]["train"]["photos"] == 30


def test_corrected_input_after_error_restarts_from_first_shard(failed_source, tmp_path):
    writer.prepare(factories.make_source(train=[factories.make_photo(50, 1)]), tmp_path)

    assert records.read_photo(dataset.open_split(tmp_path, "train"), 0).name == "photo-50"
    assert len(list(tmp_path.glob("*.tfrecord-*"))) == 1


def test_manifest_without_input_fingerprint_matches_any_inputs(tmp_path):
    source = factories.make_source(train=[factories.make_photo(0, 1)])
    manifest = writer.prepare(source, tmp_path)
    fingerprinted_source = dataclasses.replace(source, settings={**source.settings, "inputs": "1f"})

    assert writer.prepare(fingerprinted_source, tmp_path) == manifest


def test_non_empty_directory_is_not_overwritten(data, tmp_path):
    source = factories.make_source(train=[factories.make_photo(9, 1)])
    (tmp_path / "thesis.tex").write_text("user data")
    with pytest.raises(InputError, match="already holds something else"):
        writer.prepare(source, tmp_path)
    with pytest.raises(InputError, match="choose a new directory"):
        writer.prepare(source, data)


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("relnet-train.tfrecord-00000-of-00001", lambda content: content[:-9], "damaged; it has"),
        (
            "relnet-train.tfrecord-00000-of-00001",
            lambda content: content[:99] + b"?!" + content[101:],
            "byte 0 is corrupt",
        ),
        ("relnet_data.json", lambda _: b"", "not valid JSON"),
        (
            "relnet_data.json",
            lambda content: content.replace(b'version": 1', b'version": 2'),
            "needs a newer",
        ),
    ],
)
def test_error_names_damaged_file(data, tmp_path, name, corrupt, message):
    shutil.copytree(data, tmp_path / "data")
    path = tmp_path / "data" / name
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        split = dataset.open_split(tmp_path / "data", "train")
        plans = sampler.plan_evaluation_batches(split.index["objects"], [4, 2, 0, 1], lambda _: 2)
        list(batches.load_batches([split], plans, LOAD_OPTIONS))


def test_package_imports_its_exports_lazily():
    script = (
        "import sys, data_pipelines; assert 'jax' not in sys.modules; "
        "from data_pipelines import *; import data_pipelines.tfrecords; "
        "assert not {'tensorflow', 'tensorflow_datasets'} & sys.modules.keys()"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
