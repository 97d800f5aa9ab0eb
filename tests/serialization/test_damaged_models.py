"""Damaged manifests and weights are refused in one line that names the file."""

import functools
import hashlib
import json
import operator
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from relnet_jax.errors import InputError
from relnet_jax.layers import integrity, pretrained
from relnet_jax.serialization import loading, manifest, model_file
from tests import factories

STORED = Path(__file__).parents[1] / "stored" / "version_1"
MISSING = object()
DENSE_KERNEL = np.random.default_rng(0).normal(size=(64, 96)).astype(np.float32)


def zero_bytes(path, byte_count):
    content = bytearray(path.read_bytes())
    start = len(content) - len(content) // 3
    assert any(content[start : start + byte_count])
    content[start : start + byte_count] = bytes(byte_count)
    path.write_bytes(content)


def edit_manifest(stored_manifest, dotted_key, value):
    *parents, key = (
        int(component) if component.isdigit() else component for component in dotted_key.split(".")
    )
    parent = functools.reduce(operator.getitem, parents, stored_manifest)
    if value is MISSING:
        del parent[key]
    else:
        parent[key] = value
    return stored_manifest


def copy_with_edit(source, target, dotted_key, value):
    if source.is_dir():
        path = shutil.copytree(source, target) / "run.json"
        path.write_text(json.dumps(edit_manifest(json.loads(path.read_text()), dotted_key, value)))
        return target
    with safetensors.safe_open(source, "numpy") as file:
        stored_manifest = edit_manifest(json.loads(file.metadata()["run"]), dotted_key, value)
    arrays = safetensors.numpy.load_file(source)
    safetensors.numpy.save_file(arrays, target, {"run": json.dumps(stored_manifest)})
    return target


@pytest.mark.parametrize("name", ["run", "camera.safetensors"])
@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("config.model.heads", "other", "config.model.heads is 'other'"),
        ("config.model.width", "wide", "width"),
        ("config.model.width", None, "config.model.width is None"),
        ("config.data.image_size", [28.0, 42.0], "config.data.image_size"),
        ("config.model.unknown", 1, "unknown"),
        ("config", [], "config must be"),
        ("stages", [], "stages end at step 0"),
        ("stages.0.name", "other", "unknown name 'other'"),
        ("stages.0.stop", "10", "integer range"),
        ("stages.0.start", MISSING, "start"),
        ("origins", None, "origins must be"),
        ("labels", MISSING, "labels"),
        ("labels.classes", "chair", "list of strings"),
        ("labels.classes", [], "centers_camera must be"),
        ("labels.has_shapes", "no", "has_shapes"),
        ("labels.rotation_bins", [], "rotation_bins must be"),
        ("labels.direction_bins.0.0", None, "direction_bins must be finite"),
        ("labels.mean_poses.sizes.0.0", 0, "positive"),
    ],
)
def test_invalid_manifest_raises_one_line_error_with_its_path(tmp_path, name, key, value, expected):
    source = copy_with_edit(STORED / name, tmp_path / name, key, value)
    with pytest.raises(InputError, match=expected) as raised:
        loading.load_trained_model(source)
    assert str(raised.value).startswith(str(source)) and "\n" not in str(raised.value)


@pytest.mark.parametrize(("key", "value"), [("config.model.heads", "other"), ("stages", [])])
def test_every_command_refuses_an_invalid_manifest(
    trained_run, data, run_failing, tmp_path, key, value
):
    run = copy_with_edit(trained_run, tmp_path / "run", key, value)
    for arguments in (
        ("train", "--config", factories.MICRO_CONFIG, "--data", data, "--workdir", run),
        ("evaluate", run, "--data", data),
        ("predict", STORED / "room.png", "--model", run, "--out", tmp_path / "scenes"),
        ("export", run, "--out", tmp_path / "model.safetensors"),
    ):
        assert "run.json: damaged" in run_failing(*arguments)


def test_a_manifest_that_does_not_match_the_weights_is_refused(trained_run, tmp_path):
    assert manifest.read_run(trained_run).is_verified
    run = copy_with_edit(trained_run, tmp_path / "run", "config.model.box_width", MISSING)
    with pytest.raises(InputError, match="but the manifest requires"):
        loading.load_trained_model(run)


def test_an_exported_model_has_checksums_over_weights_and_manifest(trained_run, tmp_path):
    path = tmp_path / "model.safetensors"
    model_file.write_model(path, *loading.load_trained_model(trained_run))
    assert loading.load_trained_model(path)[0].config.steps == 12
    edited = copy_with_edit(path, tmp_path / "edited.safetensors", "config.model.lam", 7.0)
    zero_bytes(path, 4)
    for source in path, edited:
        with pytest.raises(InputError, match="checksum mismatch"):
            loading.load_trained_model(source)


def test_zeroed_bytes_in_the_shipped_model_are_detected(tmp_path, monkeypatch):
    path = Path(shutil.copy(loading.resolve_source("shipped"), tmp_path))
    zero_bytes(path, 4096)
    with pytest.raises(InputError, match="consecutive zeros"):  # A copy has no known checksum.
        loading.load_trained_model(path)
    monkeypatch.setattr(loading.resources, "files", lambda _: tmp_path)
    with pytest.raises(InputError, match="checksum mismatch"):
        loading.load_trained_model("shipped")


@pytest.mark.parametrize("location", ["hub", "models"])
def test_published_weights_are_verified_by_sha256(tmp_path, monkeypatch, location):
    content = safetensors.numpy.save({"weight": DENSE_KERNEL})
    digest = hashlib.sha256(content).hexdigest()
    monkeypatch.setenv("RELNET_CACHE", str(tmp_path))
    path = tmp_path / location / "our" / "model" / "model.safetensors"
    path.parent.mkdir(parents=True)
    if location == "hub":
        (tmp_path / "blobs").mkdir()
        path.symlink_to(f"../../../blobs/{digest}")
        monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: str(path))
    else:
        monkeypatch.setitem(pretrained._PINNED, "our/model", ("revision", digest))
    path.write_bytes(content)
    np.testing.assert_array_equal(pretrained.read_weights("our/model")["weight"], DENSE_KERNEL)

    zero_bytes(path, 4)
    with pytest.raises(InputError, match=r"model\.safetensors: damaged \(SHA-256"):
        pretrained.read_weights("our/model")


def test_a_zeroed_sector_in_weights_without_a_checksum_is_detected(tmp_path):
    safetensors.numpy.save_file({"weight": DENSE_KERNEL}, tmp_path / "model.safetensors")
    zero_bytes(tmp_path / "model.safetensors", 512)
    with pytest.raises(InputError, match=r"weight has 12[78] consecutive zeros"):
        pretrained.read_weights(str(tmp_path))


def test_valid_zero_patterns_are_not_reported_as_damage():
    rows, columns = np.indices(DENSE_KERNEL.shape)
    arrays = {
        "zero_initialised": np.zeros((64, 96)),
        "identity": np.eye(64),
        "triangular": np.tril(DENSE_KERNEL),
        "bias": DENSE_KERNEL[0] * (columns[0] > 40),
        "pruned_channels": DENSE_KERNEL * (rows % 7 > 1) * (columns > 30),
        "pruned_by_magnitude": DENSE_KERNEL * (np.abs(DENSE_KERNEL) > 1.5),
        "scalar": np.zeros(()),
    }
    assert {name: integrity._measure_zero_run(array) for name, array in arrays.items()} == (
        dict.fromkeys(arrays, 0)
    )
