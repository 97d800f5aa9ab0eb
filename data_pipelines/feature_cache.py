"""A frozen backbone's features in the disk cache, one entry per photo and view."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from data_pipelines import batches, photo_sizes
from data_pipelines.dataset import Split
from data_pipelines.sampler import BatchPlan, Sample, group_by_size
from relnet_jax import cache, progress
from relnet_jax.inputs.image_buckets import ImageBuckets
from relnet_jax.structures import ImageFeatures

_VERSION = 2  # Increment it when the decoding of images or the layout of entries changes.
# A photo is always computed in the same chunk, so a recomputed entry has the same bits.
_PHOTOS_PER_CHUNK = 8

Extractor = Callable[[np.ndarray], ImageFeatures]
# Maps an input size to a key that covers the weights and the computation of an `Extractor`, and to
# the shape of each field of one photo's `ImageFeatures`.
DescribeFeatures = Callable[[tuple[int, int]], tuple[str, Sequence[tuple[int, ...]]]]
ReadFeatures = Callable[[Sequence[Sample]], ImageFeatures]


class _Bucket(NamedTuple):
    """The properties of all entries with one input size."""

    input_size: tuple[int, int]
    extractor_key: str
    row_dtype: np.dtype


class _RecordGroup(NamedTuple):
    """Up to `_PHOTOS_PER_CHUNK` records of one split and bucket. A chunk is one view of them."""

    records: tuple[int, ...]
    bucket: _Bucket


class FeatureCache:
    """Reads features as float16, and computes those whose entries are missing or damaged."""

    def __init__(
        self,
        splits: Sequence[Split],
        buckets: ImageBuckets,
        extract: Extractor,
        describe_features: DescribeFeatures,
    ) -> None:
        """Opens the cache without reading any features.

        Args:
            splits: The splits that samples index.
            buckets: The sizes of the images that `extract` takes.
            extract: Computes the features of a batch of images.
            describe_features: Returns the key and the output shapes of `extract` for a size.
        """
        self._splits, self._extract, self._default_size = splits, extract, buckets.default_size
        self._groups: list[dict[int, _RecordGroup]] = []  # By split index and record.
        for split in splits:
            groups: dict[int, _RecordGroup] = {}
            input_sizes = photo_sizes.select_input_sizes(split, buckets)
            for input_size, record_indices in group_by_size(input_sizes).items():
                extractor_key, feature_shapes = describe_features(input_size)
                fields = zip(ImageFeatures._fields, feature_shapes, strict=True)
                row_dtype = np.dtype([(name, "<f2", shape) for name, shape in fields])
                bucket = _Bucket(input_size, extractor_key, row_dtype)
                for records in itertools.batched(record_indices.tolist(), _PHOTOS_PER_CHUNK):
                    groups |= dict.fromkeys(records, _RecordGroup(records, bucket))
            self._groups.append(groups)
        self._cache = cache.open_cache()

    def find_missing_chunks(
        self, flip: bool, crops: Sequence[int]
    ) -> tuple[list[Sample], int, int]:
        """Marks the stored entries as used, so that filling the rest does not evict them.

        Args:
            flip: Whether mirrored photos are needed too.
            crops: The number of crops of each split's photos; empty for none.

        Returns:
            The chunks that lack an entry, the bytes stored and the bytes that all entries take.
        """
        missing_chunks: dict[Sample, None] = {}
        stored_bytes = total_bytes = 0
        for index, split in enumerate(self._splits):
            crop_count = crops[index] if crops else 0
            for flipped, crop_index in itertools.product({False, flip}, range(crop_count + 1)):
                for record in range(len(split)):
                    sample = Sample(index, record, flipped, crop_index=crop_index)
                    row_dtype = self._get_group(sample).bucket.row_dtype
                    entry_bytes = cache.compute_disk_bytes(row_dtype.itemsize)
                    total_bytes += entry_bytes
                    if self._cache.retain_entry(self._make_key(sample)):
                        stored_bytes += entry_bytes
                    else:
                        missing_chunks[self._get_chunk(sample)] = None
        return list(missing_chunks), stored_bytes, total_bytes

    def fill_chunks(self, chunks: Sequence[Sample]) -> None:
        """Computes and stores `chunks`, under a progress bar."""
        for index, split in enumerate(self._splits):
            if selected := [chunk for chunk in chunks if chunk.split_index == index]:
                title = f"Caching features of {split.directory.name}"
                for _ in progress.track_progress(
                    self._compute_chunks(selected), title, len(selected)
                ):
                    pass

    def read_features(self, samples: Sequence[Sample]) -> ImageFeatures:
        """Returns the features of `samples`, which share an input size, along a first axis."""
        row_dtype = self._get_group(samples[0]).bucket.row_dtype
        fields = {
            name: np.empty((len(samples), *row_dtype[name].shape), "<f2")
            for name in ImageFeatures._fields
        }

        def copy_row(index: int, row: np.void) -> None:
            for name, values in fields.items():
                values[index] = row[name]

        missing: dict[Sample, list[int]] = {}
        for index, sample in enumerate(samples):
            if (content := self._cache.read_entry(self._make_key(sample))) is None:
                missing.setdefault(self._get_chunk(sample), []).append(index)
            else:
                copy_row(index, np.frombuffer(content, row_dtype)[0])
        if missing:
            for chunk, rows in self._compute_chunks(list(missing)):
                records = self._get_group(chunk).records
                for index in missing[chunk]:
                    copy_row(index, rows[records.index(samples[index].record)])
        return ImageFeatures._make(fields.values())

    def _get_group(self, sample: Sample) -> _RecordGroup:
        return self._groups[sample.split_index][sample.record]

    def _get_chunk(self, sample: Sample) -> Sample:
        """Returns the first sample of `sample`'s chunk, with only fields that affect features."""
        record = self._get_group(sample).records[0]
        return Sample(sample.split_index, record, sample.flipped, crop_index=sample.crop_index)

    def _make_key(self, sample: Sample) -> cache.Key:
        view = int(sample.record), bool(sample.flipped), sample.compute_crop_window()
        fingerprint = self._splits[sample.split_index].fingerprint
        bucket = self._get_group(sample).bucket
        inputs = _VERSION, fingerprint, bucket.input_size, bucket.extractor_key, view
        return cache.Key("features", repr(inputs))

    def _plan_chunk(self, chunk: Sample) -> BatchPlan:
        records, bucket = self._get_group(chunk)
        # A bucket's last chunk repeats a photo, so that the backbone sees one batch size.
        records += records[-1:] * (_PHOTOS_PER_CHUNK - len(records))
        samples = [chunk._replace(record=record) for record in records]
        return BatchPlan(samples, 1, bucket.input_size)

    def _compute_chunks(self, chunks: Sequence[Sample]) -> Iterator[tuple[Sample, np.ndarray]]:
        """Yields each chunk with its rows, after storing them."""
        classes = sorted({name for split in self._splits for name in split.classes})
        options = batches.LoadOptions(classes, self._default_size, images=True)
        loaded = batches.load_batches(self._splits, map(self._plan_chunk, chunks), options)
        for chunk, batch in zip(chunks, loaded, strict=True):
            features = self._extract(np.asarray(batch.example.inputs.images))
            records, bucket = self._get_group(chunk)
            rows = np.empty(_PHOTOS_PER_CHUNK, bucket.row_dtype)
            for name, values in features._asdict().items():
                rows[name] = values
            for record, row in zip(records, rows, strict=False):
                self._cache.write_entry(
                    self._make_key(chunk._replace(record=record)), row.tobytes()
                )
            yield chunk, rows
