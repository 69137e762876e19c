"""Text tables as people save them."""

import gzip
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from corpus.errors import UserError

CLEAN = "date,a,b\n2024-01-13,1234.5,-2\n2024-01-14,,3\n2024-01-15,0.25,4\n"
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "clean": CLEAN,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "aligned by spaces": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "grouped, decimal commas": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "grouped by spaces": SEMICOLONS.replace("1234", "1\xa0234"),
    "accounting": CLEAN.replace("1234.5", '"$1,234.50"').replace(",-2", ",(2)"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "title rows": "Sales report\nExported,2024-02-01\n\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "comments": "# one, two, three\n" + CLEAN + "# end\n",
    "units row": CLEAN.replace("b\n", "b\n,kWh,EUR\n"),
    "empty rows": CLEAN.replace("3\n", "3\n\n,,\n") + ",,\n",
    "repeated header": CLEAN.replace("3\n", "3\ndate,a,b\n"),
    "total": CLEAN + "Total,1234.75,5\n\nSource: our own books\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "row numbers": ",date,a,b\n" + "".join(f"{n},{row}\n" for n, row in enumerate(CLEAN.split()[1:])),
    "newest first": "\n".join([CLEAN.split()[0], *CLEAN.split()[:0:-1]]),
    **{word: CLEAN.replace(",,", f",{word},") for word in ("NA", "#N/A", "null", "-", "MISSING", "inf")},
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_form_gives_the_clean_result(read_text, form):
    found = read_text(SAVED[form])
    assert list(found) == ["a", "b"]
    assert (found["a"].start, found["a"].freq) == (datetime(2024, 1, 13), "D")
    assert_array_equal(found["a"].values, [1234.5, np.nan, 0.25])
    assert_array_equal(found["b"].values, [-2, 3, 4])


def test_compressed_or_encoded_text_is_read(read_text):
    text = CLEAN.replace(",a", ",é")
    assert list(read_text(gzip.compress(text.encode()), "x.csv.gz")) == ["é", "b"]
    for encoding in ("cp1252", "utf-16"):
        assert_array_equal(
            read_text(text.encode(encoding), encoding=encoding)["é"].values, [1234.5, np.nan, 0.25]
        )
    for encoding in ("utf-16", "utf-16-le"):
        assert list(read_text(text.encode(encoding))) == ["é", "b"]
    with pytest.raises(UserError, match="--encoding"):
        read_text(text.encode("cp1252"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.125\n2.125\n3.125\n", {"#0": [1.125, 2.125, 3.125]}),
        ("y\n1,5\n2\n3,25\n", {"y": [1.5, 2, 3.25]}),
        ("a,b\n1,2\n,\n3,4\n,\n", {"a": [1, np.nan, 3], "b": [2, np.nan, 4]}),
        ("0,1\n5.5,6\n7,8\n", {"0": [5.5, 7], "1": [6, 8]}),
        ("2024-01-01,5\n2024-01-02,6\n", {"#1": [5, 6]}),
        ("date,1,2\n2024-01-01,5,6\n2024-01-02,7,8\n", {"1": [5, 7], "2": [6, 8]}),
        ("date,a,a\n2024-01-01,5,6\n2024-01-02,7\n", {"a": [5, 7], "a#2": [6, np.nan]}),
        ("T,p\n5,1\n3,2\n6,3\n2,4\n", {"T": [5, 3, 6, 2], "p": [1, 2, 3, 4]}),
        ("time;x\n0,0;1\n0,5;2\n1,5;3\n", {"x": [1, 2, np.nan, 3]}),
        ("t,store,web\n1,5,7\n2,5,9\n3,6,9\n4,6,3\n", {"store": [5, 5, 6, 6], "web": [7, 9, 9, 3]}),
        ("t,id,y,remark\n1,a\xa0b,5,\n2,a b,6,\n1,c,7,\n2,c,8,\n", {"a b": [5, 6], "c": [7, 8]}),
        (
            ",".join(f"V{n}" for n in range(1, 15)) + "\nH1,5,6" + "," * 11 + "\nH2" + ",7" * 13,
            {"H1": [5, 6], "H2": [7] * 13},
        ),
        ("id,y\na,1\na,2\nb,3\nb,4\n", {"a": [1, 2], "b": [3, 4]}),
        ("country,2001,2002,2003\nFR,1.5,2,3\nDE,4,,6\n", {"FR": [1.5, 2, 3], "DE": [4, np.nan, 6]}),
        ("page,2024-01-01,2024-01-02,2024-01-04\nx,1,2,3\n", {"x": [1, 2, np.nan, 3]}),
    ],
)
def test_unusual_tables_keep_every_number(read_text, text, expected):
    found = read_text(text)
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert_array_equal(found[name].values, values)


def test_decimals_after_fifty_thousand_integers_are_kept(read_text):
    assert read_text("y\n" + "1\n" * 50_000 + "1.5\n")["y"].values[-1] == 1.5


@pytest.mark.parametrize(
    ("text", "message", "options", "values"),
    [
        ("t;y\n1;1.234\n2;2.500\n", "--decimal", {"decimal": ","}, [1234, 2500]),
        ('t,y\n1,"1,234"\n2,"2,500"\n', "--decimal", {"decimal": "."}, [1234, 2500]),
        ("t,y\n1,4\n2,Calm\n3,5\n", "'Calm'.*--missing-value", {"missing_values": "calm"}, [4, np.nan, 5]),
        ("t,y,z\n1,ERR,1\n2,ERR,1\n3,5,1\n", "'ERR'", {"missing_values": "ERR"}, [np.nan, np.nan, 5]),
        ("t,y\n1,4\n1,5\n2,6\n2,7\n3,8\n3,9\n", "--id-column", {"aggregate": "sum"}, [9, 13, 17]),
    ],
)
def test_doubt_names_the_option_that_settles_it(read_text, text, message, options, values):
    with pytest.raises(UserError, match=message):
        read_text(text)
    assert_array_equal(read_text(text, **options)["y"].values, values)


def test_declared_sentinel_becomes_missing(read_text):
    assert_array_equal(read_text("y\n1\n-9999.0\n", missing_values=[-9999])["y"].values, [1, np.nan])


def long_text(**ids):
    days = pd.date_range("2024-01-01", periods=20)
    frame = pd.DataFrame(ids).merge(pd.DataFrame({"day": days}), how="cross")
    return frame.assign(sold=np.arange(len(frame)) % 7).sample(frac=1, random_state=0).to_csv(index=False)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ({"unique_id": ["01", "1", "NA"]}, {"01", "1", "NA"}),
        ({"whatever": ["a", "b"]}, {"a", "b"}),
        ({"line": [7, 9]}, {"7", "9"}),
        ({"town": list("aabb"), "land": list("xxxx"), "kind": list("pqpq")}, {"a/p", "a/q", "b/p", "b/q"}),
        ({"left": ["a/b", "a", "a"], "right": ["c", "b/c", "c"]}, {"a\\/b/c", "a/b\\/c", "a/c"}),
    ],
)
def test_id_columns_are_found_and_ids_stay_apart(read_text, ids, expected):
    found = read_text(long_text(**ids))
    assert set(found) == expected
    assert {len(series.values) for series in found.values()} == {20}


def test_label_that_differs_at_a_repeated_stamp_is_no_id(read_text):
    rows = [f"2024-01-{day:02},{'rain' if day % 3 else 'sun'},{day}" for day in range(1, 29)]
    [series] = read_text("\n".join(["date,sky,y", *rows, "2024-01-03,rain,5"])).values()
    assert (series.item_id, series.repeated_stamps, series.values[2]) == ("y", 1, 4)


def test_notes_name_every_column_that_is_not_used(read_text):
    notes = []
    found = read_text("unique_id,ds,y,price,remark\na,1,5,2,x\na,2,6,3,z\n", notes=notes)
    assert_array_equal(found["a"].values, [5, 6])
    assert "time ds; id unique_id; values y" in notes
    assert "columns not used: price (a covariate of y), remark (not numbers)" in notes


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"value_columns": "c"}, "no column 'c'; the columns are date, a, b"),
        (CLEAN + ",5,6\n2024-01-17,1,1\n", {}, "nothing in 'date'"),
        (CLEAN + "2024-01-16,1,2,3\n", {}, "has 4 cells, not 3"),
        (CLEAN + "2024-02-30,1,2\n", {}, "'2024-02-30' is not a date"),
        ("id,t,y\na,1,1\n,2,2\nb,1,3\n,2,4\n", {}, "nothing in 'id'"),
    ],
)
def test_bad_table_is_refused_with_its_cause(read_text, text, options, message):
    with pytest.raises(UserError, match=f"data.csv: .*{message}"):
        read_text(text, **options)
