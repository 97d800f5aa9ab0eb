"""Inputs that fuzzing found to crash a parser, exhaust memory or raise another exception."""

import io
import json
import struct

import numpy as np
import pytest
import scipy.io

from data_pipelines.sources import matlab, safe_pickle
from data_pipelines.sources.nyu_depth import nyu_depth_source
from data_pipelines.sources.pix3d import pix3d_source
from data_pipelines.sources.sunrgbd import sunrgbd_source
from relnet_jax import configuration, files
from relnet_jax.errors import InputError
from tests.data_pipelines.dataset_writers import nyu_depth, pix3d, sunrgbd


@pytest.mark.parametrize(
    ("valid_words", "invalid_words", "cause"),
    [
        ((9, 24), (99, 24), "unknown type"),  # The tag of three doubles.
        ((9, 24), (14, 24), "unknown type"),
        ((9, 24), (9, 2**31 - 1), "wrong length"),
        ((6, 8, 6), (6, 8, 0x806), "missing values"),  # The flags, now claiming an imaginary part.
        ((5, 8, 1, 1), (5, 8, 1, 2**31 - 1), "has only"),  # The struct's dimensions.
    ],
)
def test_matlab_file_with_a_corrupt_tag_is_refused(tmp_path, valid_words, invalid_words, cause):
    stream = io.BytesIO()
    scipy.io.savemat(stream, {"a": {"b": np.ones(3)}})
    valid, invalid = (struct.pack(f"{len(w)}I", *w) for w in (valid_words, invalid_words))
    (tmp_path / "a.mat").write_bytes(stream.getvalue().replace(valid, invalid))

    with pytest.raises(InputError, match=f"a.mat: .*{cause}"):
        matlab.read_mat(tmp_path / "a.mat", "a")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x80\x02]r" + struct.pack("<I", 10**8) + b".", "LONG_BINPUT 100000000 exceeds"),
        (b"\x80\x05\x96" + struct.pack("<Q", 10**8) + b".", "expected 100000000 bytes"),
    ],
)
def test_pickle_with_an_oversized_index_or_length_is_refused(tmp_path, content, cause):
    (tmp_path / "a.pkl").write_bytes(content)
    with pytest.raises(InputError, match=f"a.pkl: .*{cause}"):
        safe_pickle.read_pickle(tmp_path / "a.pkl")


@pytest.mark.parametrize("key", ["img", "mask", "model", "category"])
def test_pix3d_name_that_is_not_a_string_is_refused(tmp_path, key):
    paths = pix3d.write_list(tmp_path)
    [path] = tmp_path.rglob("pix3d.json")
    path.write_text(json.dumps([entry | {key: 0.5} for entry in json.loads(path.read_text())]))

    with pytest.raises(InputError, match=r"pix3d.json: .*must be a string, got 0.5"):
        pix3d_source(paths)


def test_sunrgbd_metadata_that_is_a_number_is_refused(tmp_path):
    paths = sunrgbd.write_official(tmp_path)
    scipy.io.savemat(next(tmp_path.rglob("SUNRGBDMeta3DBB_v2.mat")), {"SUNRGBDMeta": -1})

    with pytest.raises(InputError, match="SUNRGBDMeta3DBB_v2"):
        sunrgbd_source(*paths)


def test_nyu_split_that_is_not_a_list_of_integers_is_refused(tmp_path):
    [path] = nyu_depth.write_mat(tmp_path)
    for frame_numbers in {"a": 1}, "one", [1.5]:
        scipy.io.savemat(path.with_name("splits.mat"), {"trainNdxs": frame_numbers, "testNdxs": 2})
        with pytest.raises(InputError, match=r"splits\.mat: "):
            nyu_depth_source(path)


@pytest.mark.parametrize("name", ["\0", "\ud800"], ids=["nul", "surrogate"])
def test_path_that_the_system_cannot_encode_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="not a valid path"):
        files.read_bytes(tmp_path / name, files.MB)


@pytest.mark.parametrize(
    "text", ["{[]:1}", "9" * 400, "-" * 9000 + "1"], ids=["unhashable", "overflow", "nested"]
)
def test_override_that_cannot_be_evaluated_is_refused(text):
    with pytest.raises(InputError, match="expected a number"):
        configuration.load_config("tiny", {"loss.translation": text})
