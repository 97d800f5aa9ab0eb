"""Model files: the variables in safetensors format, with the run manifest in the header.

An unmodified DINOv2 backbone from Hugging Face is omitted, and read from there on load.
"""

import dataclasses
import hashlib
import json

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from relnet_jax import files
from relnet_jax.errors import InputError
from relnet_jax.layers import integrity, pretrained
from relnet_jax.models.backbone import load_pretrained_backbone
from relnet_jax.models.scene_model import Variables
from relnet_jax.serialization import manifest
from relnet_jax.serialization.manifest import Run

SUFFIX = ".safetensors"
_REMEDY = "replace it with an intact copy"


def _has_published_backbone(run: Run, variables: Variables) -> bool:
    """Returns whether the backbone equals the Hugging Face weights; a parent run's may differ."""
    config = run.config.model.backbone
    if config.kind != "dinov2" or not config.weights or not pretrained.is_on_hub(config.weights):
        return False
    published_variables = load_pretrained_backbone(variables, config)
    return jax.tree.all(jax.tree.map(np.array_equal, published_variables, variables))


def write_model(path: files.PathLike, run: Run, variables: Variables) -> None:
    """Atomically writes a model file, with checksums of its weights and its manifest.

    Args:
        path: The output file.
        run: The manifest to store in the header.
        variables: The model's variables.
    """
    omitted_module = "backbone" if _has_published_backbone(run, variables) else None
    arrays = {
        "/".join(key): np.ascontiguousarray(value)
        for key, value in traverse_util.flatten_dict(variables).items()
        if key[1] != omitted_module
    }
    stored_manifest = manifest.build_manifest(
        run, weights_sha256=integrity.compute_weights_digest(arrays)
    )
    files.write_atomically(
        path, safetensors.numpy.save(arrays, {"run": json.dumps(stored_manifest)})
    )


def read_model(path: files.PathLike, file_digest: str | None = None) -> tuple[Run, Variables]:
    """Reads and verifies a model file.

    Args:
        path: A file that `write_model` wrote.
        file_digest: The SHA-256 of the complete file, used if its header has no checksums.

    Returns:
        The run and its variables, including a backbone that the file omits.

    Raises:
        InputError: If the file is not a model file, or is damaged.
    """
    content = files.read_bytes(path)
    try:
        arrays = safetensors.numpy.load(content)
        variables = {"params": {}} | traverse_util.unflatten_dict(arrays, sep="/")
        # safetensors exposes header metadata only for local files, so parse it from the bytes.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        stored_manifest = json.loads(header["__metadata__"]["run"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a model written by `relnet export` ({error})") from error
    files.check_version(stored_manifest, path, "model", manifest.FORMAT_VERSION, [])
    run = manifest.parse_manifest(stored_manifest, path)
    if stored_manifest.keys() & {"sha256", "weights_sha256"}:
        for key, digest in (
            ("sha256", manifest.compute_manifest_digest(stored_manifest)),
            ("weights_sha256", integrity.compute_weights_digest(arrays)),
        ):
            integrity.check_digest(path, digest, stored_manifest.get(key), _REMEDY)
    elif file_digest:
        integrity.check_digest(path, hashlib.sha256(content).hexdigest(), file_digest, _REMEDY)
        run = dataclasses.replace(run, is_verified=True)
    else:
        # BatchNorm stacks scales with offsets, which may be zero for any range of channels.
        kernels = {name: array for name, array in arrays.items() if name.endswith("kernel")}
        integrity.check_zero_runs(path, kernels)
    backbone = run.config.model.backbone
    has_backbone = any(task.reads_photos for task in run.tasks)
    is_omitted = has_backbone and "backbone" not in variables["params"]
    if is_omitted and backbone.kind == "dinov2" and backbone.weights:
        variables = load_pretrained_backbone(variables, backbone)
    manifest.check_variables(run, variables, path)
    return run, variables
