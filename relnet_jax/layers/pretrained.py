"""Pretrained weights from Hugging Face or local files. Safetensors only: they hold no code."""

import collections
import hashlib
import mmap
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from relnet_jax import files
from relnet_jax.errors import InputError
from relnet_jax.layers import integrity

_WEIGHTS_FILENAME = "model.safetensors"
# The hub revision and SHA-256 of each default model, for copies that carry no digest themselves.
_PINNED = {
    "facebook/detr-resnet-50": (
        "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
        "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
    ),
    "facebook/dinov2-small": (
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "timm/resnet18.tv_in1k": (
        "bbd144b3e5565108aad885f145491d11bc6ce807",
        "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    ),
}


def is_on_hub(source: str) -> bool:
    """Returns whether `source` has the form `owner/model` and is not an existing path."""
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and not Path(source).exists()


def read_weights(source: str) -> dict[str, np.ndarray]:
    """Reads pretrained weights, and verifies them by their SHA-256 if it is known.

    Args:
        source: A safetensors file, a directory that holds one, or a Hugging Face model name.

    Returns:
        The tensors by name.

    Raises:
        InputError: If the file is unavailable, is not safetensors, or is damaged.
    """
    path, pinned_digest = Path(source).expanduser(), None
    remedy = "replace it with an intact copy"
    if is_on_hub(source):
        path = _download_weights(source)
        revision, digest = _PINNED.get(source, (None, None))
        if path == _get_manual_path(source) or path.parent.name == revision:
            pinned_digest = digest
        remedy = f"replace it with {_get_url(source)}"
    elif path.is_dir():
        path /= _WEIGHTS_FILENAME
    expected_digest = pinned_digest or _get_blob_digest(path)
    try:
        # Hashing releases the GIL, so it overlaps with loading.
        with ThreadPoolExecutor(1) as executor:
            hashing = executor.submit(_compute_file_digest, path) if expected_digest else None
            weights = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not a safetensors file ({error})") from error
    if hashing:
        integrity.check_digest(path, hashing.result(), expected_digest, remedy)
    else:
        integrity.check_zero_runs(path, weights)
    return weights


def _compute_file_digest(path: Path) -> str:
    # One update over a mapping: `hashlib.file_digest` would wait for the GIL after each block.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return hashlib.sha256(content).hexdigest()


def _get_blob_digest(path: Path) -> str | None:
    """Returns the SHA-256 in the hub cache's link to `blobs/SHA256`, if `path` is such a link."""
    target = path.readlink().as_posix() if path.is_symlink() else ""
    match = re.search(r"(?:^|/)blobs/([0-9a-f]{64})$", target)
    return match[1] if match else None


def _get_manual_path(name: str) -> Path:
    return files.get_cache_root() / "models" / name / _WEIGHTS_FILENAME


def _get_url(name: str) -> str:
    revision = _PINNED[name][0] if name in _PINNED else "main"
    return f"https://huggingface.co/{name}/resolve/{revision}/{_WEIGHTS_FILENAME}"


def _download_weights(name: str) -> Path:
    if (manual_path := _get_manual_path(name)).exists():
        return manual_path
    import huggingface_hub

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, _WEIGHTS_FILENAME), str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(name, _WEIGHTS_FILENAME))
    except Exception as error:  # Its HTTP client's errors share no narrower base.
        raise InputError(
            f"{name}: no such directory, and downloading it failed ({type(error).__name__}). Fetch "
            f"{_get_url(name)} and save it as {manual_path}"
        ) from error


def linen_variables(weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Converts PyTorch weights to Linen's names and layouts. Module `a.0` becomes `a_0`.

    Args:
        weights: Tensors by PyTorch name.

    Returns:
        The `params` collection, and `batch_stats` if there are BatchNorm layers.
    """
    modules = collections.defaultdict[tuple[str, ...], dict[str, np.ndarray]](dict)
    for name, value in weights.items():
        *path, leaf = re.sub(r"\.(\d+)\b", r"_\1", name).split(".")
        modules[tuple(path)][leaf] = value
    flat_variables = {}
    for module, tensors in modules.items():
        if "running_mean" in tensors:
            flat_variables["params", *module, "affine"] = np.stack(
                [tensors["weight"], tensors["bias"]]
            )
            moments = np.stack([tensors["running_mean"], tensors["running_var"]])
            flat_variables["batch_stats", *module, "moments"] = moments
        elif "weight" in tensors:
            weight = tensors["weight"]
            leaf = "scale" if weight.ndim == 1 else "kernel"
            flat_variables["params", *module, leaf] = weight.transpose(
                *range(2, weight.ndim), *[1, 0][-weight.ndim :]
            )
            if "bias" in tensors:
                flat_variables["params", *module, "bias"] = tensors["bias"]
    return traverse_util.unflatten_dict(flat_variables)


def convert_resnet_weights(template: Any, weights: dict[str, np.ndarray], source: str) -> Any:
    """Converts torchvision or timm weights to the variables of a `ResNet`.

    Args:
        template: Variables, or their shapes, with the expected structure.
        weights: Tensors by PyTorch name.
        source: The origin of `weights`, to name in errors.

    Returns:
        Float32 variables with the structure of `template`.

    Raises:
        InputError: If a tensor is missing or has an unexpected shape.
    """
    converted = traverse_util.flatten_dict(linen_variables(weights))

    def get_tensor(path: Any, expected: Any) -> np.ndarray:
        name = ".".join(path[1:-1]).replace("_", ".")
        if path not in converted:
            raise InputError(f"{source}: not this ResNet's weights; {name} is missing")
        if (value := converted[path]).shape != expected.shape:
            raise InputError(f"{source}: {name} has shape {value.shape}, expected {expected.shape}")
        return np.ascontiguousarray(value, np.float32)

    return traverse_util.path_aware_map(get_tensor, template)
