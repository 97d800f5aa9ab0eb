"""The stored size and the network input size of each record's photo, without decoding images."""

import functools
import itertools

import numpy as np
from jaxtyping import Int

from data_pipelines import reader
from data_pipelines.dataset import PHOTO_SIZE_DTYPE, Split
from data_pipelines.sampler import make_read_plan
from relnet_jax import cache, progress
from relnet_jax.inputs.image_buckets import ImageBuckets

_RECORDS_PER_READ = 128


def read_photo_sizes(split: Split) -> Int[np.ndarray, "photos 2"]:
    """Returns the height and width of each stored photo.

    If the data set has no file of sizes, they are read from the records and kept in the disk cache.

    Raises:
        InputError: A record or the index is damaged.
    """
    if split.photo_sizes is not None:
        return split.photo_sizes
    disk_cache, key = cache.open_cache(), cache.Key("sizes", split.fingerprint)
    if (content := disk_cache.read_entry(key)) is None:
        plans = list(map(make_read_plan, itertools.batched(range(len(split)), _RECORDS_PER_READ)))
        title = f"Reading photo sizes of {split.directory.name}"
        results = progress.track_progress(
            reader.read_batches([split], plans, None), title, len(plans)
        )
        content = b"".join(
            parsed["image_size"].astype(PHOTO_SIZE_DTYPE).tobytes() for _, parsed in results
        )
        disk_cache.write_entry(key, content)
    return np.frombuffer(content, PHOTO_SIZE_DTYPE).reshape(-1, 2)


def select_input_sizes(split: Split, buckets: ImageBuckets) -> Int[np.ndarray, "photos 2"]:
    """Selects the height and width that each record's photo is resized to.

    A crop has its photo's aspect ratio, and thus the same input size.

    Args:
        split: The split whose photos are resized.
        buckets: The network's input sizes. If it has only one, nothing is read.

    Returns:
        One row per record.

    Raises:
        InputError: A record or the index is damaged.
    """
    if buckets.is_fixed:
        return np.tile(buckets.default_size, (len(split), 1))
    select_size = functools.cache(buckets.select_size)
    sizes = [select_size(tuple(size)) for size in read_photo_sizes(split).tolist()]
    return np.array(sizes, int).reshape(-1, 2)
