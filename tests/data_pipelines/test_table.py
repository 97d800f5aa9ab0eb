import os
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from data_pipelines import dataset, records, validation
from data_pipelines.sources.table import table_source
from relnet_jax.errors import InputError
from relnet_jax.inputs.numbers import infer_decimal_marks, parse_spreadsheet_number

HEADER = "photo,class,x,y,z,size_x,size_y,size_z,yaw_deg,fx,x0,y0,x1,y1,split"
SOFA = "küche.jpg,sofa,-0.5,0.25,4,2,0.8,1,0,50.5,14,21,39,35,train"
CHAIR = "b.jpg,café chair,0.125,0,3,0.5,1,0.6,90,50.5,,,,,test"
VALID_TABLE = f"{HEADER}\n{SOFA}\n{CHAIR}\n"


@pytest.fixture
def table(tmp_path):
    for name, color in ("küche.jpg", (0, 128, 128)), ("b.jpg", (0, 128, 140)):
        Image.new("RGB", (64, 48), color).save(tmp_path / name)

    def write_csv(text, encoding="utf-8"):
        (tmp_path / "objects.csv").write_bytes(text.encode(encoding))
        return tmp_path / "objects.csv"

    return write_csv


def load_photos(path):
    source = table_source([path])
    return {
        split: [
            validation.validate_photo(source.load(key), source.classes, 2048).photo for key in keys
        ]
        for split, keys in source.splits.items()
    }


def use_decimal_commas(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (VALID_TABLE, "utf-8"),
        (VALID_TABLE.replace("\n", "\r\n"), "utf-8-sig"),
        ("sep=;\n" + use_decimal_commas(VALID_TABLE), "cp1252"),
        (VALID_TABLE.replace(",", "\t"), "utf-16"),
        ("Our flat, measured in May\n\n" + VALID_TABLE + ",,,,\n\n", "utf-8"),
        (
            VALID_TABLE.replace(HEADER, HEADER.upper().replace("_", " ")).replace(",", " , "),
            "utf-8",
        ),
        (VALID_TABLE.replace("-0.5", "\N{MINUS SIGN}0.5").replace("sofa", "Sofa"), "utf-8"),
        (f"{HEADER}\n{SOFA}\n{HEADER}\n{CHAIR}", "utf-8"),
        (unicodedata.normalize("NFD", VALID_TABLE), "utf-8"),
    ],
)
def test_encodings_and_dialects_give_the_same_objects(table, text, encoding):
    photos = load_photos(table(text, encoding))

    [sofa], [chair] = photos["train"][0].objects, photos["test"][0].objects
    assert (sofa.label, chair.label) == ("sofa", "café chair")
    assert sofa.center_camera.tolist() == [-0.5, 0.25, 4] and chair.center_camera[0] == 0.125
    assert photos["test"][0].intrinsics.tolist() == [[50.5, 0, 32], [0, 50.5, 24], [0, 0, 1]]
    # The sofa faces the camera, and the chair the photo's right.
    np.testing.assert_allclose(sofa.camera_from_object[:, 2], [0, 0, -1], atol=1e-9)
    np.testing.assert_allclose(chair.camera_from_object[:, 2], [1, 0, 0], atol=1e-9)
    # Its near face, 2.75 m away, spans -0.175 to 0.425 m in x and a metre in y.
    expected = np.array([-0.175, -0.5, 0.425, 0.5]) * 50.5 / 2.75 + [32, 24, 32, 24]
    np.testing.assert_allclose(chair.box_xyxy, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("cell", "other_cells", "expected"),
    [
        ("1,234", ["0,5"], 1.234),
        ("1,234", ["0.5"], 1234),
        ("1.234", ["0,5"], 1234),
        ("1.234", [], 1.234),
        ("1.234,5", [], 1234.5),
        ("1 234.5", [], 1234.5),
        ("0,125", ["0.5"], 0.125),
        ("5E-01", [], 0.5),
    ],
)
def test_a_number_is_read_with_the_files_decimal_mark(cell, other_cells, expected):
    assert parse_spreadsheet_number(cell, infer_decimal_marks([cell, *other_cells])) == expected


@pytest.mark.parametrize("other_cells", [[], ["0.5", "0,5"]])
def test_ambiguous_number_is_rejected(other_cells):
    with pytest.raises(ValueError, match="decimal mark or thousands"):
        parse_spreadsheet_number("1,234", infer_decimal_marks(other_cells))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("yaw_deg", "yaw", "no column yaw_deg, yaw_rad or qw"),
        ("yaw_deg", "yaw_rad", "line 3: yaw_rad is 90"),
        (",split", ",splitt", "did you mean split"),
        ("-0.5,", "-0,5,", "line 2: has 16 cells for 15 columns"),
        ("-0.5", "50 cm", "line 2: x: '50 cm' is not a number"),
        ("0.25", "", "line 2: y must not be empty"),
        ("14,21", ",21", "line 2: x0 must not be empty"),
        ("39,35", "12,14", "line 2 (sofa) has the inverted or empty box"),
        ("2,0.8", "2,-0.8", "line 2 (sofa) has the size"),
        ("b.jpg", "", "line 3: photo is empty"),
        ("b.jpg", "küche.jpg", "line 3: split is test, but train"),
        ("b.jpg", "c.jpg", "c.jpg: No such file"),
        (",test", ",../../x", "expected train, val or test"),
        (",test", ",", "b.jpg has no split"),
        (CHAIR, SOFA, "line 3: repeats the object of line 2"),
        ("90,50.5", "90,", "b.jpg: its EXIF has no focal length"),
        ("90,50.5", "90,1.2", "the focal length is 1.2; give it in pixels"),
        ("4,2,0.8,1,", "4,200,80,100,", "sizes look like centimetres"),
        ("-0.5,0.25,4,2,0.8,1,", "-500,250,4000,2000,800,1000,", "sizes look like millimetres"),
        ("-0.5,0.25,4", "-0.5,-0.25,-4", "likely y points up and z back"),
        (CHAIR, f"{CHAIR}\n{CHAIR.replace(',3,', ',-3,')}", "line 4 (café chair) does not project"),
    ],
)
def test_invalid_table_is_reported_and_no_output_remains(
    table, tmp_path, run_failing, old, new, message
):
    path = table(VALID_TABLE.replace(old, new))
    assert message in run_failing("prepare", "table", path, "--out", tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_a_group_cannot_be_in_two_splits(table):
    text = f"{HEADER},group\n{SOFA},home\n{CHAIR},Home\n"
    with pytest.raises(InputError, match="home is in both train and test"):
        table_source([table(text)])


def test_a_photo_cannot_be_in_two_tables(table, tmp_path):
    (tmp_path / "more.csv").write_text(f"{HEADER}\n{CHAIR.replace('0.125', '-1')}")
    with pytest.raises(InputError, match=r"more\.csv: b\.jpg is also in .*objects\.csv"):
        table_source([table(VALID_TABLE), tmp_path / "more.csv"])


def test_exif_orientation_and_focal_length_survive_downscaling(table, tmp_path, relnet):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 26
    stored_image = Image.new("RGB", (400, 300), "blue")
    stored_image.paste("red", (0, 0, 200, 300))
    stored_image.save(tmp_path / "b.jpg", exif=exif)
    path = table(f"{HEADER}\nb.jpg,chair,0,0,3,1,1,1,0,,90,140,210,260,train")

    assert relnet("prepare", "table", path, "--out", tmp_path / "data", "--max-side", 200)[0] == 0

    split = dataset.open_split(tmp_path / "data", "train")
    photo = records.read_photo(split, 0)
    (tmp_path / "stored").write_bytes(photo.image)
    pixels = np.asarray(Image.open(tmp_path / "stored"))
    assert pixels.shape == (200, 150, 3) and pixels[10, 75, 0] > 200 > pixels[190, 75, 0]
    focal = 26 * 250 / np.hypot(36, 24)
    np.testing.assert_allclose(photo.intrinsics[:2], [[focal, 0, 75], [0, focal, 100]], rtol=1e-6)
    assert photo.objects[0].box_xyxy.tolist() == [45, 70, 105, 130]
    assert split.compute_source_scales(np.array([[200, 150]])).tolist() == [[2, 2, 2, 2]]


def test_changed_photo_changes_the_fingerprint(table, tmp_path, relnet, run_failing):
    argv = "prepare", "table", table(VALID_TABLE), "--out", tmp_path / "data"
    assert relnet(*argv)[0] == 0 and "already prepared" in relnet(*argv)[2]
    Image.new("RGB", (64, 48), "red").save(tmp_path / "b.jpg", quality=20)
    assert "choose a new directory" in run_failing(*argv)


PREPARE_AND_SHOW = """
import sys
from relnet_jax.cli.main import main
table, data, label = sys.argv[1:]
assert main(["prepare", "table", table, "--out", data, "--classes", "sofa", label]) == 0
assert main(["show", data, "--out", data + "-previews"]) == 0
assert "tensorflow" not in sys.modules
"""


def test_prepare_and_show_need_neither_tensorflow_nor_a_unicode_locale(table, tmp_path):
    path, data = table(VALID_TABLE).rename(tmp_path / "möbel.csv"), tmp_path / "größe"
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    process = subprocess.run(
        [sys.executable, "-c", PREPARE_AND_SHOW, path, data, "café chair"],
        env=os.environ | ascii_locale,
        capture_output=True,
        encoding="utf-8",
    )

    assert process.returncode == 0 and "(1 café chair)" in process.stdout, process.stderr
    assert records.read_photo(dataset.open_split(data, "train"), 0).name == "möbel.csv:küche.jpg"


@pytest.mark.parametrize(("symmetry", "differs"), [("none", True), ("half_turn", False)])
def test_show_distinguishes_a_180_degree_yaw_unless_symmetric(
    table, tmp_path, relnet, symmetry, differs
):
    rows = [
        f"{SOFA},{symmetry}",
        f"b.jpg,sofa,-0.5,0.25,4,2,0.8,1,180,50.5,14,21,39,35,test,{symmetry}",
    ]
    path = table("\n".join([f"{HEADER},symmetry", *rows]))

    assert relnet("prepare", "table", path, "--out", tmp_path / "data")[0] == 0
    assert relnet("show", tmp_path / "data", "--out", tmp_path / "previews")[0] == 0

    first, second = (
        np.asarray(Image.open(preview_path), int) for preview_path in tmp_path.glob("previews/*")
    )
    assert (np.mean(np.abs(first - second) > 40) > 0.002) == differs


def test_the_tutorials_table_prepares_and_shows(tmp_path, relnet):
    page = (Path(__file__).parents[2] / "docs" / "own_data.md").read_text()
    (tmp_path / "objects.csv").write_text(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "photos").mkdir()
    for name, color in ("lounge", "black"), ("study", "gray"):
        Image.new("RGB", (1280, 960), color).save(tmp_path / "photos" / f"{name}.jpg")

    status, report, _ = relnet(
        "prepare", "table", tmp_path / "objects.csv", "--out", tmp_path / "d"
    )

    assert status == 0 and report in page
    assert relnet("show", tmp_path / "d", "--out", tmp_path / "previews")[0] == 0
