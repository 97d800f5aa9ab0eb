"""Quotes, encodings, photo paths and split names in CSV label files."""

import shutil
import unicodedata
from pathlib import Path

import pytest

from data_pipelines import path_encoding
from data_pipelines.sources import common
from data_pipelines.sources.table import table_source
from relnet_jax.errors import InputError
from relnet_jax.inputs.numbers import parse_spreadsheet_number

CASES = Path(__file__).parents[1] / "cases"
HEADER = "photo,class,x,y,z,size_x,size_y,size_z,yaw_deg,fx,notes"


def make_row(photo="room.jpg", label="chair", x=0, notes=""):
    return f"{photo},{label},{x},0.4,3,0.6,0.8,0.6,0,520,{notes}"


@pytest.fixture
def read_table(tmp_path):
    def read_rows(*rows, encoding="utf-8"):
        (tmp_path / "a.csv").write_bytes("\r\n".join([HEADER, *rows, ""]).encode(encoding))
        return table_source([tmp_path / "a.csv"])

    return read_rows


def count_objects(source):
    return [len(photo.objects) for photo in source.splits["train"]]


@pytest.mark.parametrize(
    "later_rows",
    [
        [make_row(x=1)],
        [make_row(x=1, notes='24"'), make_row(x=2)],
        [make_row(x=1, notes='"oak"'), make_row(x=2)],
        ["empty.jpg"],
        [make_row(x=index) for index in range(4000)],
    ],
)
def test_quote_that_swallows_rows_is_rejected_at_its_line(read_table, later_rows):
    with pytest.raises(InputError, match="line 2: a quote is not closed"):
        read_table(make_row(notes='"big one'), *later_rows)


@pytest.mark.parametrize(
    "notes", ['"oak,\nbought in 2020, 2, used"', '"big" one', '"oak" ', '24" wide', '"a ""b"""']
)
def test_quotes_that_lose_no_row_are_accepted(read_table, notes):
    rows = make_row(notes=notes), make_row(x=1, notes='"unclosed on the last line')
    assert count_objects(read_table(*rows)) == [2]


@pytest.mark.parametrize(
    ("label", "encoding"),
    [
        ("стул", "cp1251"),
        ("ёлка", "cp1251"),
        ("диван", "koi8_r"),
        ("καρέκλα", "cp1253"),
        ("כיסא", "cp1255"),
        ("krzesło", "cp1250"),
        ("stół", "cp1250"),
        ("stůl", "cp1250"),
        ("kitaplık", "cp1254"),  # noqa: RUF001
        ("床", "gbk"),
        ("의자", "cp949"),
        ("椅子", "cp932"),
        ("canapé", "cp850"),
        ("küche", "mac_roman"),
    ],
)
def test_other_code_page_is_rejected_and_unicode_is_read(read_table, label, encoding):
    with pytest.raises(InputError, match=r"Windows-1252.*save it as UTF-8"):
        read_table(make_row(label=label), encoding=encoding)
    for unicode_encoding in "utf-8", "utf-8-sig", "utf-16":
        assert read_table(make_row(label=label), encoding=unicode_encoding).classes == [label]


def test_western_european_classes_are_read_from_windows_1252(read_table):
    labels = ["größe", "étagère", "table à manger", "œuvre d\N{RIGHT SINGLE QUOTATION MARK}art"]
    labels += ["sillón baño", "criação", "fåtölj", "jääkaappi", "comò", "þvottavél", "borð"]
    labels += ["90° sofa", "poêle", "ovn på øen", "töölaud", "ikea®"]
    rows = [make_row(label=label) for label in labels]
    assert read_table(*rows, encoding="cp1252").classes == sorted(labels)


def test_code_page_of_an_unused_column_is_irrelevant(read_table):
    assert read_table(make_row(notes="новый"), encoding="cp1251").classes == ["chair"]


def test_all_paths_of_one_file_are_one_photo(read_table, tmp_path):
    (tmp_path / "Fotos").mkdir()
    path = tmp_path / "Fotos" / unicodedata.normalize("NFD", "Küche.JPG")
    shutil.copy(CASES / "labels" / "room.jpg", path)
    (tmp_path / "symbolic.jpg").symlink_to(path)
    (tmp_path / "hard.jpg").hardlink_to(path)
    names = ["fotos/küche.jpg", ".\\Fotos\\Küche.JPG", "Fotos/../symbolic.jpg", "hard.jpg", path]

    source = read_table(*(make_row(name, x=index) for index, name in enumerate(names)))

    assert count_objects(source) == [5]
    assert source.load(source.splits["train"][0]).image == path.read_bytes()


def test_files_that_differ_in_case_stay_distinct(tmp_path):
    (tmp_path / "ab").touch()
    if (tmp_path / "AB").exists():
        pytest.skip("the file system ignores case")
    (tmp_path / "AB").touch()
    for name in "ab", "AB", "Ab":
        assert path_encoding.resolve_file_name(tmp_path, name) == tmp_path / name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("objects_test - Copy (2).csv", "test"),
        ("objects_test copy 2.csv", "test"),
        ("Labels - Test.csv", "test"),
        ("test_objects.csv", "test"),
        ("ObjectsTest2.csv", "test"),
        ("objects_test_v2.csv", "test"),
        ("objects.validation.csv", "val"),
        ("test_rooms_train(1).csv", "train"),
        ("latest_contest.csv", "train"),
        ("valid_rows.csv", "train"),
    ],
)
def test_split_is_inferred_from_the_file_name(name, expected):
    assert common.infer_split(Path(name)) == expected


def test_file_name_with_two_splits_is_rejected():
    with pytest.raises(InputError, match="contains test and train"):
        common.infer_split(Path("train_and_test_objects.csv"))


@pytest.mark.parametrize(
    ("cell", "message"),
    [("1e999", "out of range"), ("-1e200", "out of range"), ("1" * 5000, "the limit is 4096")],
    ids=["infinite", "large", "long"],
)
def test_oversized_number_is_rejected(read_table, cell, message):
    with pytest.raises(InputError, match=f"line 2: x.*{message}"):
        read_table(make_row(x=cell))


def test_long_invalid_number_is_rejected_in_linear_time_with_a_short_message():
    with pytest.raises(ValueError, match=r"^.{,40} is not a number"):
        parse_spreadsheet_number("1" * 300_000 + "x", frozenset("."))
