import pytest

from relnet_jax.errors import InputError
from relnet_jax.inputs import find_photos, read_photo


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_directories_expand_in_sorted_order_and_files_pass_through(tmp_path):
    create_files(tmp_path, "b.JPG", "a.png", "._a.png", "a.json", "album.jpg/notes.txt")
    photos = find_photos([tmp_path / "missing.jpg", str(tmp_path), tmp_path / "a.png"])
    assert [path.name for path in photos] == ["missing.jpg", "a.png", "b.JPG"]
    with pytest.raises(InputError, match=r"album\.jpg: the directory contains no photos"):
        find_photos([tmp_path / "album.jpg"])


def test_sidecars_thumbnails_and_outputs_are_excluded(tmp_path):
    create_files(tmp_path, "1.HEIC", "1.JPG", "1.MOV", "1.AAE", "1.DNG", ".DS_Store", "Thumbs.db")
    create_files(tmp_path, "DCIM/100/2.jpg", ".thumbnails/2.jpg", "@eaDir/2.jpg", "scenes/2.png")
    photos = find_photos([tmp_path], excluded_directory=tmp_path / "scenes")
    assert [(path.name, subdirectory.as_posix()) for path, subdirectory in photos.items()] == [
        ("1.JPG", "."),
        ("1.HEIC", "."),
        ("2.jpg", "DCIM/100"),
    ]


def test_raw_file_without_a_same_stem_photo_is_reported(tmp_path):
    create_files(tmp_path, "1.DNG")
    (path,) = find_photos([tmp_path])
    with pytest.raises(InputError, match=r"1\.DNG: a raw photo"):
        read_photo(path)


def test_directory_links_are_followed_once(tmp_path):
    create_files(tmp_path, "photos/trip/a.jpg", "archive/b.jpg", "unrelated/c.jpg", "scenes/d.png")
    links = {
        "photos/alias": "photos/trip",
        "photos/linked": "archive",
        "photos/linked_again": "archive",
        "photos/output": "scenes",
        "photos/parent": ".",
        "archive/cycle": "photos",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)

    photos = find_photos(
        [tmp_path / "photos", tmp_path / "archive"], excluded_directory=tmp_path / "scenes"
    )

    assert {path.name: subdirectory.name for path, subdirectory in photos.items()} == {
        "a.jpg": "trip",
        "b.jpg": "linked",
    }
    assert len(photos) == 2
