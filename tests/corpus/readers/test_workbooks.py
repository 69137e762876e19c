"""Which sheets of a workbook, and which files of an archive, are read."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from corpus.errors import UserError

DAYS = list(pd.date_range("2024-01-01", periods=8).to_pydatetime())
TABLE = [["date", "v"], *([day, at + 0.5] for at, day in enumerate(DAYS))]
TEXT = "".join(f"{day},{value}\n" for day, value in TABLE)


def workbook(change=lambda book: None, **sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(stream)
    return stream.getvalue()


def archive(**files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as zipped:
        for name, content in files.items():
            zipped.writestr(name.replace("_", "."), content)
    return stream.getvalue()


def test_a_hidden_sheet_is_read_only_when_it_is_named(read_text):
    old, notes = [TABLE[0], *([day, 0] for day in DAYS)], []
    data = workbook(lambda book: setattr(book["old"], "sheet_state", "hidden"), new=TABLE, old=old)
    assert read_text(data, "x.xlsx", notes=notes)["v"].values[-1] == 7.5
    assert "hidden sheets were not read: old" in notes[0]
    assert read_text(data, "x.xlsx", sheet="old")["v"].values[-1] == 0
    with pytest.raises(UserError, match="no sheet 'Old'; the sheets are new, old"):
        read_text(data, "x.xlsx", sheet="Old")
    with pytest.raises(UserError, match="no workbook"):
        read_text(TEXT, sheet="new")


@pytest.mark.parametrize("begins", [[DAYS[0]] * 3, [DAYS[5], DAYS[0], DAYS[1]]])
def test_a_contents_page_and_rows_about_the_series_are_passed_over(read_text, begins):
    names = ["Apples", "Pears", "Plums"]
    contents = [
        ["Topic", "Begins", "Points"],
        *([name, day, 8] for name, day in zip(names, begins, strict=True)),
    ]
    head = [[None, *names], ["Unit", "t", "kg", "l"], ["Begins", *begins], ["Points", 8, 8, 8]]
    data = workbook(Contents=contents, Data=[*head, *([day, value, 1, 2] for day, value in TABLE[1:])])
    found = read_text(data, "x.xlsx")
    assert list(found) == names
    assert_array_equal(found["Apples"].values, np.arange(8) + 0.5)


@pytest.mark.parametrize(
    "stations",
    [
        "column,meaning\nv,level\ndate,day\n",
        "name,lat,height\nA,51.5,12\nB,48.1,80\n",
        "station,opened,height\n7,1990-02-11,12\n9,2001-07-21,80\n3,1955-01-30,7\n12,2002-01-02,41\n",
    ],
)
def test_a_list_of_stations_in_an_archive_is_passed_over(read_text, stations):
    notes = []
    assert list(read_text(archive(stations_csv=stations, data_csv=TEXT), "x.zip", notes=notes)) == ["v"]
    assert "x.zip/stations.csv" in notes[0]


def test_an_archive_within_an_archive_is_read_and_a_third_is_refused(read_text):
    two = archive(inner_zip=archive(north_csv=TEXT), south_csv=TEXT)
    assert list(read_text(two, "x.zip")) == ["x.zip/inner.zip/north.csv:v", "x.zip/south.csv:v"]
    with pytest.raises(UserError, match=r"inner\.zip.*unpack"):
        read_text(archive(two_zip=two), "y.zip")


def test_values_that_begin_late_are_found(read_text):
    days = pd.date_range("2024", periods=300).to_pydatetime()
    rows = [TABLE[0], *([day, at if at >= 280 else None] for at, day in enumerate(days))]
    assert_array_equal(read_text(workbook(s=rows), "x.xlsx")["v"].values[280:], np.arange(280, 300))


def test_a_far_cell_is_refused_before_the_sheet_is_loaded_and_the_remedy_works(read_text):
    data = workbook(lambda book: book["notes"].cell(1_048_576, 16_000, "x"), s=TABLE, notes=[["x"]])
    with pytest.raises(UserError, match=r"'notes'.*row 1,048,576.*--sheet"):
        read_text(data, "x.xlsx")
    assert list(read_text(data, "x.xlsx", sheet="s")) == ["v"]


def test_an_id_that_is_merged_down_stands_for_each_row(read_text):
    def merge(book):
        for cells in ("B4:B11", "B12:B19"):
            book["s"].merge_cells(cells)

    rows = [[], [], [None, "shop", *TABLE[0]], *([None, shop, *row] for shop in "ab" for row in TABLE[1:])]
    found = read_text(workbook(merge, s=rows), "x.xlsx")
    assert {name: len(series.values) for name, series in found.items()} == {"a": 8, "b": 8}


def test_formulas_without_saved_values_are_named(read_text):
    notes = []
    read_text(
        workbook(s=[["date", "v", "w"], *([*row, "=B2*2"] for row in TABLE[1:])]), "x.xlsx", notes=notes
    )
    assert "formulas without saved values, from C2 on" in notes[0]
    with pytest.raises(UserError, match="formulas without saved values, from B2 on"):
        read_text(workbook(s=[TABLE[0], *([day, "=1+1"] for day in DAYS)]), "y.xlsx")


def test_an_encoding_that_failed_is_not_advised_again(read_text):
    data = TEXT.replace("date,v", "日付,売上、円").encode("cp932")
    with pytest.raises(UserError, match="cp932"):
        read_text(data)
    with pytest.raises(UserError, match="does not fit that encoding") as refusal:
        read_text(data, encoding="cp1252")
    assert "cp1252" not in str(refusal.value)
    assert list(read_text(data, encoding="cp932")) == ["売上、円"]
