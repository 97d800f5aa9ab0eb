"""Damage to a prepared data set is detected, and `prepare` deletes only its own files."""

import dataclasses
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from data_pipelines import (
    coco_results,
    dataset,
    ground_truth,
    records,
    shards,
    verification,
    writer,
)
from data_pipelines.validation import Options
from relnet_jax.errors import InputError
from tests import factories

STORED = Path(__file__).parents[1] / "stored/version_1/prepared"
SHARD = "relnet-train.tfrecord-00001-of-00003"
PROPOSALS = np.array([[10.0, 10, 40, 40, 0.5]])
SOURCE = factories.make_source(
    train=[factories.make_photo(index, 1 + index % 3) for index in range(5)],
    test=[dataclasses.replace(factories.make_photo(9, 1), proposals=PROPOSALS)],
)


def read_tree(directory):
    return {
        str(path.relative_to(directory)): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
        if path.name != ".lock"
    }


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def flip_bit(content, bit_index):
    changed = bytearray(content)
    changed[bit_index // 8] ^= 1 << bit_index % 8
    return bytes(changed)


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "RECORDS_PER_SHARD", 2)
        writer.prepare(SOURCE, directory)
    return directory


@pytest.fixture
def directory(reference_directory, tmp_path):
    return shutil.copytree(reference_directory, tmp_path / "data")


def remove_index_checksum(directory):
    edit_json(
        directory / dataset.MANIFEST_NAME,
        lambda manifest: manifest["splits"]["train"].pop("index_sha256"),
    )


@pytest.fixture
def interrupted_directory(tmp_path, monkeypatch):
    """An output directory with the first two of four shards finished."""
    monkeypatch.setattr(shards, "RECORDS_PER_SHARD", 2)

    def interrupt(photo, *args, serialize=records.serialize_photo):
        if photo.name == "photo-4":
            raise KeyboardInterrupt
        return serialize(photo, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(records, "serialize_photo", interrupt)
        writer.prepare(SOURCE, tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", [None, "thesis.tex", "settings.json", "a.summary.json", "refused"])
def test_user_directory_named_unfinished_is_unmodified(tmp_path, name):
    (tmp_path / "unfinished").mkdir()
    if name:
        (tmp_path / "unfinished" / name).write_text('{"source": "table"}')
    expected = read_tree(tmp_path)

    with pytest.raises(InputError, match="already holds something else"):
        writer.prepare(SOURCE, tmp_path)

    assert read_tree(tmp_path) == expected and not (tmp_path / ".lock").exists()


@pytest.mark.parametrize("has_invalid_photo", [False, True])
def test_files_added_to_interrupted_run_are_not_deleted(interrupted_directory, has_invalid_photo):
    paths = [
        interrupted_directory / name for name in ("unfinished/a.summary.json", "unfinished/notes~")
    ]
    for path in paths + [interrupted_directory / f"{SHARD}.bak"] * has_invalid_photo:
        path.write_text("user data")

    if has_invalid_photo:
        unreadable = dataclasses.replace(SOURCE.splits["train"][0], image=b"text")
        with pytest.raises(InputError, match="not a readable image"):
            writer.prepare(
                dataclasses.replace(SOURCE, load=lambda _: unreadable), interrupted_directory
            )
        assert [path.name for path in interrupted_directory.glob("relnet-*")] == [f"{SHARD}.bak"]
    else:
        writer.prepare(SOURCE, interrupted_directory)

    assert {path: path.read_text() for path in paths[0].parent.iterdir()} == dict.fromkeys(
        paths, "user data"
    )


@pytest.mark.parametrize("finished_count", [0, 2])
def test_run_interrupted_under_0_3_0_resumes(
    interrupted_directory, reference_directory, finished_count
):
    (interrupted_directory / ".relnet-unfinished").unlink()
    for path in list(interrupted_directory.glob("unfinished/*.summary.json")):
        edit_json(path, lambda summary: summary.pop("is_redacted"))
        if not finished_count:
            path.unlink()
    loaded = []
    source = dataclasses.replace(SOURCE, load=lambda photo: loaded.append(photo) or photo)

    writer.prepare(source, interrupted_directory)

    assert len(loaded) == 6 - 2 * finished_count
    assert read_tree(interrupted_directory) == read_tree(reference_directory)


DAMAGE = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "zeroed": lambda path: path.write_bytes(path.read_bytes()[:-9] + bytes(9)),
}


@pytest.mark.parametrize("name", [SHARD, f"unfinished/{SHARD}.summary.json"])
@pytest.mark.parametrize("damage", ["deleted", "zeroed"])
def test_resuming_rewrites_a_damaged_shard(
    interrupted_directory, reference_directory, name, damage
):
    DAMAGE[damage](interrupted_directory / name)
    writer.prepare(SOURCE, interrupted_directory)
    assert read_tree(interrupted_directory) == read_tree(reference_directory)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "name",
    [
        SHARD,
        "index_train.npy",
        "photo_sizes_train.npy",
        "proposals_test.json",
        "dataset_info.json",
        "features.json",
        "objects-label.labels.txt",
    ],
)
def test_damaged_set_is_not_reported_as_prepared(directory, name, damage):
    DAMAGE[damage](directory / name)
    with pytest.raises(InputError, match=name):
        writer.prepare(SOURCE, directory)


@pytest.mark.parametrize("classes", [[], ["stol", "стул"]])
def test_undamaged_set_with_empty_shards_is_verified(tmp_path, monkeypatch, classes):
    monkeypatch.setattr(shards, "RECORDS_PER_SHARD", 1)
    photo = factories.make_photo(0, 0)
    unreadable = dataclasses.replace(photo, image=b"text")
    source = factories.make_source(
        classes, train=[unreadable, photo, unreadable], test=[unreadable]
    )
    expected = writer.prepare(source, tmp_path, Options(skip_bad=True))

    assert writer.prepare(source, tmp_path) == expected


def test_wrong_fingerprint_is_detected(directory):
    fingerprint = hashlib.sha256().hexdigest()
    edit_json(
        directory / dataset.MANIFEST_NAME,
        lambda manifest: manifest["splits"]["test"].update(fingerprint=fingerprint),
    )
    with pytest.raises(InputError, match="the test shards differ"):
        writer.prepare(SOURCE, directory)


def test_stored_set_without_checksums_is_verified(tmp_path):
    directory = shutil.copytree(STORED, tmp_path / "data")
    verification.verify_data_set(directory)
    DAMAGE["zeroed"](directory / "relnet-val.tfrecord-00000-of-00001")
    with pytest.raises(InputError, match=r"relnet-val.*byte 0 is corrupt"):
        verification.verify_data_set(directory)


@pytest.mark.parametrize("has_checksum", [True, False])
def test_index_corruption_is_detected(directory, has_checksum):
    if not has_checksum:
        remove_index_checksum(directory)
    path = directory / "index_train.npy"
    content, index = path.read_bytes(), dataset.open_split(directory, "train").index
    header = content[: -index.nbytes]
    variants = [
        *(flip_bit(content, bit) for bit in range(8 * len(header), 8 * len(content), 3)),
        *(content[:length] for length in range(0, len(content), 16)),
        *(content[:-length] + bytes(length) for length in range(16, len(content), 16)),
        *(header + index[rows].tobytes() for rows in ([1, 0, 2, 3, 4], [2, 3, 0, 1, 4])),
        header + index[[0, 1, 2, 0, 4]].tobytes(),  # Records 0 and 3 both have one object.
        content.replace(b"(5,)", b"(2,)"),
        content.replace(b"<i8", b">i8"),
        content.replace(b"(5,)", b"(5,("),
    ]
    for variant in variants:
        path.write_bytes(variant)
        with pytest.raises(InputError, match=r"index_train\.npy"):
            dataset.open_split(directory, "train")


def test_permuted_object_counts_are_detected_without_a_checksum(directory):
    remove_index_checksum(directory)
    index = np.load(directory / "index_train.npy")
    index["objects"][:2] = 2, 1
    np.save(directory / "index_train.npy", index)
    with pytest.raises(InputError, match="counts 2 objects in record 0, which has 1"):
        ground_truth.read_labels(dataset.open_split(directory, "train"))


@pytest.mark.parametrize("byte_index", [0, 9, 5000, -1])
def test_both_readers_detect_a_flipped_bit(directory, byte_index):
    path = directory / "relnet-test.tfrecord-00000-of-00001"
    path.write_bytes(flip_bit(path.read_bytes(), 8 * byte_index))
    split = dataset.open_split(directory, "test")
    for read in ground_truth.read_labels, lambda split: records.read_photo(split, 0):
        with pytest.raises(InputError, match=r"relnet-test.*byte 0 is corrupt"):
            read(split)


def test_changed_digit_in_stored_proposals_is_detected(directory):
    path, split = directory / "proposals_test.json", dataset.open_split(directory, "test")
    photo_sizes = np.array([[64, 96]])
    assert coco_results.read_detections(path, split, photo_sizes).scores == [0.5]
    path.write_text(path.read_text().replace("30.0", "31.0"))
    with pytest.raises(InputError, match=r"proposals_test\.json: damaged"):
        coco_results.read_detections(path, split, photo_sizes)


def test_error_names_missing_or_mistyped_manifest_key(directory):
    path = directory / dataset.MANIFEST_NAME
    text = path.read_text()
    top_keys = ["classes", "splits", "settings"]
    required = [*top_keys, "photos", "objects", "shapes", "ignored", "shard_bytes", "fingerprint"]
    optional = ["depths", "skipped", "examples", "image_ids", "shrunk", "index_sha256"]
    for key in required + optional:
        values = [None, 1.5, [[]], *[{"0": None}] * (key != "settings")]
        for value in values + ["absent"] * (key in required):
            manifest = json.loads(text)
            parent = manifest if key in top_keys else manifest["splits"]["train"]
            parent[key] = value
            if value == "absent":
                del parent[key]
            path.write_text(json.dumps(manifest))
            with pytest.raises(InputError, match=rf"relnet_data\.json: damaged; .*{key} "):
                dataset.open_split(directory, "train")
