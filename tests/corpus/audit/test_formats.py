import csv
import io
import json

import pytest

NAMES = ["=1+1", "@SUM(A1)", "-5", 'a,"b"\nc', "bare\rreturn", "\x1b[2J[bold]", "温度"]


def test_names_stay_text_in_every_format(write, kairos_audit):
    corpus = write({"\x1b[31m\nred": [{"item_id": name} for name in NAMES]})
    query = ("--sql", "SELECT item_id, -length AS n FROM series", "--format")
    assert json.loads(kairos_audit(corpus, *query, "json")[1]) == [{"item_id": n, "n": -100} for n in NAMES]
    rows = list(csv.reader(io.StringIO(kairos_audit(corpus, *query, "csv")[1], newline="")))
    assert rows == [["item_id", "n"], *([n, "-100"] for n in ("'=1+1", "'@SUM(A1)", *NAMES[2:]))]
    table, text = kairos_audit(corpus, *query, "table")[1], kairos_audit(corpus)[1]
    assert len(table.splitlines()) == 1 + len(NAMES)
    assert r"\x1b[2J[bold]" in table
    assert r"\x1b[31m\nred" in text
    assert "\x1b" not in table + text


def test_json_holds_numbers_as_numbers_and_never_nan(write, kairos_audit):
    query = """SELECT sum(length) AS n, 1.5 AS n, min(entropy) AS e, ['nan'::DOUBLE] AS l,
        {'k': 2::HUGEINT} AS s, TIMESTAMP '1750-01-01' AS t, TIMESTAMP_NS '2020-01-01' AS ns,
        TIMESTAMPTZ '2020-01-01 01:00:00+01' AS z FROM series"""
    (row,) = json.loads(kairos_audit(write({"a": [{}, {}]}), "--sql", query, "--format", "json")[1])
    assert list(row.values()) == [
        *(200, 1.5, 0.1, [None], {"k": 2}),
        *("1750-01-01 00:00:00", "2020-01-01 00:00:00", "2020-01-01 00:00:00+00:00"),
    ]


def test_a_table_says_when_it_is_cut_and_csv_has_every_row(write, kairos_audit):
    corpus = write({"a": [{}]})
    assert "(the first 100 rows;" in kairos_audit(corpus, "--sql", "FROM range(25000)")[1]
    whole = kairos_audit(corpus, "--sql", "FROM range(25000)", "--format", "csv")[1]
    assert whole.split() == ["range", *map(str, range(25_000))]
    assert kairos_audit(corpus, "--sql", "SELECT tier FROM series LIMIT 0", "--format", "csv")[1].split() == [
        "tier"
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--sql", "SELEC 1"), "Parser Error: syntax error"),
        (("--sql", "SELECT lenght FROM series"), "length"),
        (("--sql", "SELECT item_id::INT FROM series"), "Conversion Error"),
        (
            (
                "--sql",
                "SELECT if(range < 3e6, 'a', error('late')) FROM range(4000000) OFFSET 2980000",
                "--format",
                "csv",
            ),
            "late",
        ),
        (("--sql", ""), "returns no rows"),
        (("--format", "json"), "needs --query or --sql"),
        (("--query", "changes"), "needs --compare"),
    ],
)
def test_a_bad_request_gets_one_line(write, kairos_audit, arguments, words):
    status, _, error = kairos_audit(write({"a": [{}]}), *arguments)
    assert (status, error.count("\n")) == (1, 1)
    assert words in error
    assert "traceback" not in error.lower()
