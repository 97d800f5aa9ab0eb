"""Tests batch prediction and its resumption, with a fake model."""

import base64
import dataclasses
import errno
import io
import os
import pwd
import re
import shutil
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import ExifTags, Image

from relnet_jax import inputs
from relnet_jax.inference import batch
from relnet_jax.scene import EXPORT_SUFFIXES, MAP_SUFFIXES, Scene, read_scene
from relnet_jax.scene.exporters import gltf, png


@pytest.fixture(autouse=True)
def model(monkeypatch, tmp_path, make_scene):
    """A fake that predicts one object and records its photos in `calls`."""

    def predict_scene(photo, *_, **__):
        model.calls.append(photo)
        return make_scene([[0, 0, 3]], photo=photo.pixels, photo_size=photo.size)

    model = types.SimpleNamespace(
        export_suffixes=EXPORT_SUFFIXES,
        predicts_objects=True,
        detector=None,
        predict=predict_scene,
        calls=[],
    )
    monkeypatch.setattr(batch.Model, "load", lambda _: model)
    monkeypatch.setattr(png, "draw_scene", lambda _: Image.new("RGB", (8, 8)))
    monkeypatch.chdir(tmp_path)
    return model


def write_photo(name, width=40, height=30):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (width, height)).save(name)


def read_scene_widths(directory="out"):
    paths = Path(directory).rglob("*.html")
    return {
        path.relative_to(directory).with_suffix("").as_posix(): read_scene(
            path.with_suffix(".json")
        ).width
        for path in paths
    }


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*.*")}


def test_second_run_predicts_only_new_photos(relnet, model):
    write_photo("photos/a.png")
    write_photo("photos/trip/a.png", 41)
    assert relnet("predict", "photos", "--out", "out")[0] == 0
    before = read_files("out")
    write_photo("photos/a.jpg", 42)

    status, output, _ = relnet("predict", "photos", "--out", "out")

    assert status == 0 and len(model.calls) == 3 and "Kept 2 finished scenes" in output
    assert read_scene_widths() == {"a": 40, "trip/a": 41, "a-2": 42}
    assert before.items() <= read_files("out").items()


def test_library_yields_one_result_per_photo_in_order_and_prints_nothing(capfd):
    write_photo("photos/b.jpg")
    list(batch.predict_photos({Path("photos/b.jpg"): Path()}, Path("out")))
    write_photo("photos/a.jpg", 41)
    Path("photos/c.jpg").write_text("not an image")
    photos = batch.find_input_photos([Path("photos")], Path("out"))

    written, skipped, failed = batch.predict_photos(photos, Path("out"))

    assert (written.scene.width, written.object_count, written.error) == (41, 1, None)
    assert written.written_paths == [Path(f"out/a{suffix}") for suffix in EXPORT_SUFFIXES]
    assert skipped == batch.PhotoResult(Path("photos/b.jpg"))
    assert failed.scene is None and "c.jpg" in str(failed.error)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_an_interrupted_run_is_completed(relnet, monkeypatch, options):
    write_photo("a.jpg")
    relnet("predict", "a.jpg", "--out", "reference", "--focal", 50)
    if options:
        relnet("predict", "a.jpg", "--out", "out")
    encode = Scene.encode

    def interrupt_at_png(scene, suffix):
        if suffix == ".png":
            raise KeyboardInterrupt
        return encode(scene, suffix)

    with monkeypatch.context() as patch:
        patch.setattr(Scene, "encode", interrupt_at_png)
        assert relnet("predict", "a.jpg", "--out", "out", "--focal", 50, *options)[0] == 130

    assert relnet("predict", "a.jpg", "--out", "out", "--focal", 50, *options)[0] == 0
    assert sorted(read_files("out").values()) == sorted(read_files("reference").values())


def test_stale_outputs_are_an_error_without_overwrite(relnet, run_failing):
    write_photo("a.jpg")
    Path("boxes.json").write_text("[[1, 2, 30, 20]]")
    Path("other.safetensors").write_text("weights")
    argv = "predict", "a.jpg", "--out", "out"
    relnet(*argv)
    before = read_files("out")

    for option in "--focal=50", "--boxes=boxes.json", "--model=other.safetensors":
        assert "was predicted with a different model, boxes" in run_failing(*argv, option)
    write_photo("a.jpg", 41)
    assert "was predicted from a different a.jpg; set --overwrite" in run_failing(*argv)
    assert read_files("out") == before
    assert relnet(*argv, "--overwrite")[0] == 0 and read_scene_widths() == {"a": 41}


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES + MAP_SUFFIXES)
def test_overwrite_never_replaces_a_users_file(relnet, model, suffix):
    predict_poses = model.predict
    maps = {"depth": np.ones((3, 4)), "normals": np.zeros((3, 4, 3))}
    model.predict = lambda *arguments, **_: dataclasses.replace(predict_poses(*arguments), **maps)
    model.export_suffixes = MAP_SUFFIXES + EXPORT_SUFFIXES
    write_photo("a.jpg")
    write_photo("user.png")
    content = {
        ".json": b'{"format_version": 1, "title": "a sidecar"}',
        ".glb": trimesh.creation.box().export(file_type="glb"),
        ".html": b"<!doctype html><title>My room</title>",
    }.get(suffix, Path("user.png").read_bytes())
    # The file is alone in one directory, and is beside an earlier run's outputs in the other.
    Path("alone").mkdir()
    relnet("predict", "a.jpg", "--out", "mixed")

    for directory in "alone", "mixed":
        Path(directory, f"a{suffix}").write_bytes(content)
        assert relnet("predict", "a.jpg", "--out", directory, "--overwrite")[0] == 0
        assert Path(directory, f"a{suffix}").read_bytes() == content
        assert len(list(Path(directory).glob("a-2.*"))) == 7


def test_a_scene_exported_from_python_is_not_replaced(relnet, make_scene):
    write_photo("a.jpg")
    make_scene([]).export("out/a.json")
    make_scene([]).export("out/a.glb")
    before = read_files("out")
    assert relnet("predict", "a.jpg", "--out", "out", "--overwrite")[0] == 0
    assert before.items() <= read_files("out").items() and read_scene_widths() == {"a-2": 40}


def test_full_disk_preserves_previous_outputs(relnet, run_failing, monkeypatch):
    write_photo("a.jpg")
    relnet("predict", "a.jpg", "--out", "out")
    before, synced = read_files("out"), []

    def fail_on_last_file(descriptor):
        synced.append(descriptor)
        if len(synced) == 4:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_on_last_file)
    line = run_failing("predict", "a.jpg", "--out", "out", "--overwrite", "--focal=50")
    assert line == "relnet: out/a.png: No space left on device" and read_files("out") == before


def test_partially_replaced_outputs_are_stale(relnet, run_failing):
    write_photo("a.jpg")
    relnet("predict", "a.jpg", "--out", "out")
    relnet("predict", "a.jpg", "--out", "new", "--focal=50")
    shutil.copy("new/a.json", "out")
    for options in [], ["--focal=50"]:
        assert "set --overwrite" in run_failing("predict", "a.jpg", "--out", "out", *options)


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_later_of_two_concurrent_writers_fails(relnet, model, options):
    write_photo("x/a.jpg")
    write_photo("y/a.jpg", 41)
    predict_scene = model.predict

    def predict_during_other_command(*arguments, **_):
        model.predict = predict_scene
        assert relnet("predict", "y/a.jpg", "--out", "out", *options)[0] == 0
        return predict_scene(*arguments)

    model.predict = predict_during_other_command
    status, _, stderr = relnet("predict", "x/a.jpg", "--out", "out", *options)

    assert status == 1 and "a.json: changed during prediction" in stderr
    assert read_scene_widths() == {"a": 41} and len(read_files("out")) == 4


@pytest.mark.parametrize("suffix", EXPORT_SUFFIXES)
def test_damaged_output_is_rewritten(relnet, suffix):
    write_photo("a.jpg")
    relnet("predict", "a.jpg", "--out", "out")
    expected, path = read_files("out"), Path(f"out/a{suffix}")
    intact = expected[path]
    zeroed = intact[:-80] + bytes(60) + intact[-20:]
    truncated = [intact[:length] for length in (0, 5, len(intact) // 2, -3)]

    for damaged in *truncated, zeroed, bytes(len(intact)):
        path.write_bytes(damaged)
        status, output, _ = relnet("predict", "a.jpg", "--out", "out")
        assert status == 0 and "Kept" not in output and read_files("out") == expected


def test_a_photo_whose_owner_has_no_user_name_is_read(relnet, monkeypatch):
    write_photo("a.jpg")
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert relnet("predict", "a.jpg", "--out", "out")[0] == 0


def test_long_stems_are_truncated_consistently(relnet):
    stems = "a" * 245, "b" * 250 + "1", "b" * 250 + "2", "\u03c9" * 125 + "c"
    for width, stem in enumerate(stems, 40):
        write_photo(f"photos/{stem}.jpg", width)

    assert relnet("predict", "photos", "--out", "out")[0] == 0
    assert read_scene_widths() == {
        "a" * 245: 40,
        "b" * 250: 41,
        "b" * 248 + "-2": 42,
        "\u03c9" * 125: 43,
    }
    assert "Kept 4 finished" in relnet("predict", "photos", "--out", "out")[1]


def test_read_or_write_error_does_not_stop_other_photos(relnet):
    for name in "photos/blocked/a.jpg", "photos/trip/a.jpg":
        write_photo(name)
    Path("photos/dangling.jpg").symlink_to("missing.jpg")
    Path("photos/loop.png").symlink_to("loop.png")
    os.mkfifo("photos/pipe.png")
    Path("out").mkdir()
    Path("out/blocked").write_text("a file in place of the directory")

    status, _, stderr = relnet("predict", "photos", "--out", "out")

    assert status == 1 and stderr.count("relnet:") == 3 and read_scene_widths() == {"trip/a": 40}


def test_outputs_contain_no_directory_name_or_gps_tag(relnet, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (51.0, 30.0, 0.0)}
    Image.new("RGB", (40, 30)).save("a.jpg", exif=exif)

    assert relnet("predict", tmp_path / "a.jpg", "--out", tmp_path / "out")[0] == 0

    assert not any(tmp_path.name.encode() in content for content in read_files("out").values())
    (jpeg,) = re.findall(r'image/jpeg;base64,([^"]+)', Path("out/a.html").read_text())
    for file in "out/a.png", io.BytesIO(base64.b64decode(jpeg)):
        with Image.open(file) as image:
            assert not image.getexif()


def test_photos_with_equal_names_keep_their_stems_in_any_order(relnet):
    write_photo("x/a.jpg")
    write_photo("y/a.jpg", 41)
    relnet("predict", "x", "y", "--out", "out")
    for arguments in ["y", "x"], ["y", "--overwrite"]:
        assert relnet("predict", *arguments, "--out", "out")[0] == 0
        assert read_scene_widths() == {"a": 40, "a-2": 41}


def test_output_into_input_directory_preserves_files_and_skips_exports(relnet, model):
    for name, width in ("a.jpg", 40), ("a.png", 41), ("b.PNG", 42), ("c.jpg", 43), ("d.jpg", 44):
        write_photo(f"photos/{name}", width)
    Path("photos/c.json").write_text('{"title": "a sidecar"}')
    before = read_files("photos")

    for argv in ["photos/a.jpg", "--overwrite"], ["photos"], ["photos", "--overwrite"]:
        assert relnet("predict", *argv, "--out", "photos")[0] == 0

    assert before.items() <= read_files("photos").items()
    assert read_scene_widths("photos") == {"a-2": 40, "a-3": 41, "b-2": 42, "c-2": 43, "d": 44}
    assert len(model.calls) == 1 + 4 + 5


def test_box_files_are_never_replaced_or_shared_between_directories(relnet, run_failing):
    write_photo("x/a.jpg")
    write_photo("y/a.jpg")
    relnet("predict", "x", "--out", "out")
    line = run_failing("predict", "x", "--boxes", "out", "--out", "out", "--overwrite")
    assert "would replace this input" in line
    status, _, stderr = relnet("predict", "x", "y", "--boxes", "out", "--out", "new")
    assert status == 1 and stderr.count("also matches a photo in another directory") == 2


def test_large_photo_is_downscaled_but_exported_with_original_size(relnet, model):
    write_photo("a.jpg", 4000, 2000)
    relnet("predict", "a.jpg", "--out", "out")
    assert model.calls[0].pixels.shape == (1000, 2000, 3) and read_scene_widths() == {"a": 4000}


def test_reading_and_writing_overlap_with_inference(relnet, model, monkeypatch):
    for name, width in ("a.jpg", 40), ("b.jpg", 41), ("c.jpg", 42):
        write_photo(name, width)
    barrier = threading.Barrier(3, timeout=20)

    def wrap_with_barrier(function, should_wait):
        def wrapper(first, *rest, **options):
            if should_wait(first, *rest):
                barrier.wait()
            return function(first, *rest, **options)

        return wrapper

    encode = wrap_with_barrier(
        Scene.encode, lambda scene, suffix: (scene.width, suffix) == (40, ".json")
    )
    read = wrap_with_barrier(inputs.read_photo, lambda path, _: path.name == "c.jpg")
    model.predict = wrap_with_barrier(model.predict, lambda photo, *_: photo.size[0] == 41)
    monkeypatch.setattr(Scene, "encode", encode)
    monkeypatch.setattr(inputs, "read_photo", read)
    assert relnet("predict", ".", "--out", "out")[0] == 0


def test_outputs_without_a_mesh_checksum_are_kept_or_replaced(relnet, monkeypatch):
    write_photo("a.jpg")
    with monkeypatch.context() as patch:  # As release 0.3.0 wrote them.
        patch.setattr(gltf, "_add_checksum", lambda *_: None)
        relnet("predict", "a.jpg", "--out", "out")
    assert "Kept 1 finished" in relnet("predict", "a.jpg", "--out", "out")[1]
    assert relnet("predict", "a.jpg", "--out", "out", "--overwrite")[0] == 0
    assert read_scene_widths() == {"a": 40} and b"buffer_crc32" in Path("out/a.glb").read_bytes()
