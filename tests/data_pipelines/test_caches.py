"""Cached features and shape targets: reuse, damage during a run, and the size limit."""

import shutil

import jax
import numpy as np
import pytest

from data_pipelines import batches, dataset, target_cache
from data_pipelines.sampler import BatchPlan, Sample
from relnet_jax.inputs.image_buckets import ImageBuckets
from relnet_jax.models.shape_heads.targets import POINTS, convert_to_view_frame
from relnet_jax.structures import ImageFeatures
from relnet_jax.training import input_pipeline
from relnet_jax.training.feature_extraction import FrozenBackbone

BLOCK_GB = 4096e-9
BUCKETS = ImageBuckets((32, 32))


@pytest.fixture
def train_split(data, tmp_path, monkeypatch):
    monkeypatch.setenv("RELNET_CACHE", str(tmp_path))
    return dataset.open_split(data, "train")


def make_backbone(calls, key="weights"):
    def extract(images):
        calls.append(len(images))
        return ImageFeatures(images[:, :2, :2], images[:, 5, 5])

    return FrozenBackbone(extract, lambda _: (key, [(2, 2, 3), (3,)]))


def zero_entries(directory):
    for path in directory.glob("*/*.relnet"):
        path.write_bytes(path.read_bytes()[:-8] + bytes(8))


def make_unwritable(directory):
    shutil.rmtree(directory)
    directory.touch()


def test_features_are_reused_only_for_same_split_size_and_weights(data, train_split):
    def count_chunks(split=train_split, size=(32, 32), key="weights"):
        calls = []
        input_pipeline.open_feature_cache([split], ImageBuckets(size), make_backbone(calls, key))
        return len(calls)

    assert [count_chunks(), count_chunks()] == [2, 0]
    assert count_chunks(key="other weights") == 2
    assert count_chunks(size=(16, 32)) == 2
    assert count_chunks(split=dataset.open_split(data, "test")) == 1


def test_damaged_feature_entries_are_recomputed_on_read(train_split, tmp_path):
    samples = [
        Sample(0, 9, flipped=True),
        Sample(0, 3, seed=(1,)),
        Sample(0, 4),
        Sample(0, 3, crop_index=1),
    ]
    options = batches.LoadOptions(train_split.classes, (32, 32), images=True)
    [batch] = batches.load_batches([train_split], [BatchPlan(samples, 2)], options)
    expected = make_backbone([]).extract(batch.example.inputs.images)
    calls = []
    read_features = input_pipeline.open_feature_cache(
        [train_split], BUCKETS, make_backbone(calls), True, [1]
    )

    def count_recomputed_chunks():
        calls.clear()
        jax.tree.map(np.testing.assert_array_equal, read_features(samples), expected)
        return len(calls)

    assert count_recomputed_chunks() == 0
    for damage, second_count in (zero_entries, 0), (shutil.rmtree, 0), (make_unwritable, 3):
        damage(tmp_path / "entries")
        assert [count_recomputed_chunks(), count_recomputed_chunks()] == [3, second_count]


def test_features_are_cached_only_if_features_and_targets_fit_limit(
    train_split, monkeypatch, tmp_path
):
    # Ten photos take a block each, and a run may use 80% of the limit.
    calls = []
    monkeypatch.setenv("RELNET_CACHE_GB", str(12 * BLOCK_GB))
    assert input_pipeline.open_feature_cache([train_split], BUCKETS, make_backbone(calls)) is None
    monkeypatch.setenv("RELNET_CACHE_GB", str(13 * BLOCK_GB))
    assert (
        input_pipeline.open_feature_cache(
            [train_split], BUCKETS, make_backbone(calls), targets=POINTS
        )
        is None
    )
    assert not calls and not any(tmp_path.glob("entries/features/*"))

    input_pipeline.open_feature_cache([train_split], BUCKETS, make_backbone([], "older weights"))
    read_features = input_pipeline.open_feature_cache([train_split], BUCKETS, make_backbone(calls))
    read_features([Sample(0, record) for record in range(10)])
    assert len(calls) == 2 and len(list(tmp_path.glob("entries/features/*"))) <= 13


def read_all_targets(split, read_targets):
    counts = enumerate(split.index["objects"])
    return [read_targets(Sample(0, record), np.arange(count)) for record, count in counts]


@pytest.mark.parametrize("targets", [POINTS, convert_to_view_frame(POINTS)], ids=["object", "view"])
def test_damaged_target_entries_are_derived_on_read(train_split, tmp_path, targets):
    read_targets = target_cache.cache_targets([train_split], targets)
    expected = read_all_targets(train_split, read_targets)

    for damage in zero_entries, shutil.rmtree, make_unwritable:
        assert len(list(tmp_path.glob("entries/targets/*"))) == 10
        damage(tmp_path / "entries")
        np.testing.assert_equal(read_all_targets(train_split, read_targets), expected)


def test_targets_over_limit_do_not_evict_stored_entries(train_split, tmp_path, monkeypatch):
    expected = read_all_targets(train_split, target_cache.cache_targets([train_split], POINTS))
    # An object takes 6 blocks, so the first photos take 7, 13, 19 and 25: three fit in 40.
    monkeypatch.setenv("RELNET_CACHE", str(tmp_path / "small"))
    monkeypatch.setenv("RELNET_CACHE_GB", str(50 * BLOCK_GB))
    read_targets = target_cache.cache_targets([train_split], POINTS)
    stored_paths = set(tmp_path.glob("small/entries/targets/*"))

    np.testing.assert_equal(read_all_targets(train_split, read_targets), expected)
    assert len(stored_paths) == 3 and set(tmp_path.glob("small/entries/targets/*")) == stored_paths
