"""Data sets: their sources, the TFRecord format, and the tf.data input pipeline.

The package exports what a new source needs. The exports are imported on first access, so importing
the package itself loads neither JAX nor TensorFlow.
"""

import importlib
import os
from typing import TYPE_CHECKING

# Set here rather than in `tensorflow_setup`, because opening a `gs://` path imports TensorFlow too.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

__all__ = [
    "NO_BOX",
    "LabelledObject",
    "LabelledPhoto",
    "Shape",
    "Source",
    "fingerprint_files",
    "read_image_file",
]

_MODULE_BY_EXPORT = dict.fromkeys(__all__, "annotations") | {
    "fingerprint_files": "fingerprints",
    "read_image_file": "images",
}

if TYPE_CHECKING:
    from data_pipelines.annotations import NO_BOX, LabelledObject, LabelledPhoto, Shape, Source
    from data_pipelines.fingerprints import fingerprint_files
    from data_pipelines.images import read_image_file
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_EXPORT:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_EXPORT[name]}"), name)
