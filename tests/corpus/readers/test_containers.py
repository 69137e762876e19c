"""Workbooks, archives, JSON documents and other writers' Arrow."""

import json
import pickle
import zipfile
from datetime import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from corpus.errors import UserError
from corpus.readers import plan_source, read_piece, read_series

DAYS = pd.date_range("2024-05-01", periods=6)
FRAME = pd.DataFrame(
    {"shop": np.repeat(["01", "a rather long name"], 6), "date": [*DAYS] * 2, "sold": np.arange(12) + 0.125}
)


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Sales of 2024", "Ask the office"]}).to_excel(
            book, sheet_name="Notes", index=False
        )
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Sales report"


def archive(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)


def zipped_workbook(path):
    workbook(path.with_suffix(".xlsx"))
    archive(path, {"book.xlsx": path.with_suffix(".xlsx").read_bytes()})


RECORDS = json.loads(FRAME.to_json(orient="records", date_format="iso"))
POLARS = pl.from_pandas(FRAME)
WRITERS = {
    "book.xlsx": workbook,
    "one.zip": lambda path: archive(
        path, {"d/x.csv": FRAME.to_csv(index=False), "README.md": "", "__MACOSX/._x.csv": "\0"}
    ),
    "two.zip": lambda path: archive(
        path, {f"{n}.parquet": FRAME[n::2].to_parquet(index=False) for n in range(2)}
    ),
    "book.zip": zipped_workbook,
    "array.json": lambda path: path.write_text(json.dumps(RECORDS)),
    "indented.json": lambda path: path.write_text(json.dumps(RECORDS, indent=2)),
    "tagged.jsonl": lambda path: path.write_text(
        "\n".join(
            json.dumps({"tags": {"shop": row["shop"]}, "date": row["date"], "sold": row["sold"]})
            for row in RECORDS
        )
    ),
    "polars.arrow": POLARS.write_ipc,
    "polars_zstd.arrow": lambda path: POLARS.cast({"shop": pl.Categorical}).write_ipc(
        path, compression="zstd"
    ),
    "polars.arrows": POLARS.cast({"shop": pl.Categorical, "date": pl.Date}).write_ipc_stream,
    "polars.parquet": POLARS.cast({"shop": pl.Enum(["a rather long name", "unused", "01"])}).write_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_container_gives_the_tables_series_in_any_process(tmp_path, name):
    WRITERS[name](tmp_path / name)
    [piece] = pickle.loads(pickle.dumps(plan_source(tmp_path / name).pieces))
    found = list(read_piece(piece))
    assert [(each.item_id, each.start, each.freq) for each in found] == [
        (shop, DAYS[0], "D") for shop in FRAME.shop.unique()
    ]
    assert_array_equal(np.concatenate([each.values for each in found]), FRAME.sold)
    assert piece.files == (str(tmp_path / name),)


def test_sheets_are_tables_of_their_own_with_their_times_of_day(tmp_path):
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        for sheet in ("north", "south"):
            rows = pd.DataFrame(
                {"Date": DAYS[0], "Time": [time(hour) for hour in range(5)], "kw": np.arange(5) + 0.5}
            )
            rows.to_excel(book, sheet_name=sheet, index=False)
    assert [(each.item_id, each.freq) for each in read_series(tmp_path / "b.xlsx")] == [
        ("b.xlsx/north:kw", "h"),
        ("b.xlsx/south:kw", "h"),
    ]


@pytest.mark.parametrize(
    "value",
    [
        {"prices": [[1714521600000, 100.5], [1714608000000, 101.5]]},
        {"status": "ok", "data": {"result": [{"values": [[1, "10"], [2, "11"]]}]}},
        [[1, 2], [3, 4]],
        {"sold": {"0": 1, "1": 2}},
    ],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_nested_json_is_refused_as_such(read_text, value, indent):
    with pytest.raises(UserError, match="nested JSON"):
        read_text(json.dumps(value, indent=indent), "x.json")


@pytest.mark.parametrize("name", ["cut.zip", "cut.xlsx"])
def test_a_cut_archive_is_named_and_costs_only_itself(tmp_path, name):
    workbook(tmp_path / "book.xlsx")
    (tmp_path / name).write_bytes((tmp_path / "book.xlsx").read_bytes()[:-99])
    plan = plan_source(tmp_path)
    assert [(error.file, error.cause[:9]) for error in plan.failures] == [(name, "truncated")]
    assert len(list(read_piece(plan.pieces[0]))) == 2


def test_a_table_is_not_passed_over_for_its_name(tmp_path):
    for name in ("license_sales.csv", "readme_views.csv", "LICENSE.txt"):
        FRAME[:6].drop(columns="shop").to_csv(tmp_path / name, index=False)
    assert [each.item_id for each in read_series(tmp_path)] == [
        "license_sales.csv:sold",
        "readme_views.csv:sold",
    ]


def test_a_corpus_is_recognised(request):
    [manifest] = (request.config.rootpath / "tests" / "golden").rglob("manifest.json")
    with pytest.raises(UserError, match="is a corpus, not a source"):
        list(read_series(manifest.parent))
