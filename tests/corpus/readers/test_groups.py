"""What belongs together stays together, with its roles."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from corpus.readers import ReadOptions, plan_source, read_piece

nan = np.nan
DAYS = pd.date_range("2024-01-01", periods=12)
SALES = pd.DataFrame(
    {
        "unique_id": np.repeat(["a", "b"], 12),
        "ds": [*DAYS] * 2,
        "y": np.arange(24.0),
        "price": np.arange(24) % 5 + 0.5,
        "deal": ["None", "bogo", ""] * 8,
        "size": np.repeat([10, 20], 12),
        "remark": [f"note {n}" for n in range(24)],
    }
)


def described(found):
    return [
        (each.item_id, each.group, each.role, each.categorical, len(each.values)) for each in found.values()
    ]


def test_a_targets_other_columns_are_its_past_covariates_on_the_same_grid(read_text):
    found = read_text(
        SALES.drop(3).sample(frac=1, random_state=1).sort_values("unique_id").to_csv(index=False),
        covariates=True,
    )
    assert described(found)[:3] == [
        ("a", "a", "target", False, 12),
        ("a/price", "a", "past", False, 12),
        ("a/deal", "a", "past", True, 12),
    ]
    assert len(found) == 6
    assert_array_equal(found["a/price"].values, SALES.price[:12].mask(SALES.index[:12] == 3))
    deal = found["b/deal"]
    assert [deal.origin.categories[int(code)] if code == code else "" for code in deal.values] == [
        *SALES.deal[12:]
    ]


def test_last_rows_without_a_target_are_the_future(read_text):
    table = SALES.assign(
        y=SALES.y.where(SALES.ds < DAYS[9]), deal=SALES.deal.where(SALES.ds < DAYS[9])
    ).to_csv(index=False)
    assert [each[2::2] for each in described(read_text(table, covariates=True))[:3]] == [
        ("target", 9),
        ("known", 12),
        ("past", 9),
    ]
    assert [len(each.values) for each in read_text(table).values()] == [9, 9]


def test_one_id_that_ends_early_has_a_gap_and_no_future(read_text):
    found = read_text(SALES.assign(y=SALES.y.mask(SALES.index == 11)).to_csv(index=False), covariates=True)
    assert {each[2::2] for each in described(found)} == {("target", 12), ("past", 12)}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("load", None, "target"), ("temp", None, "target"), ("wind", None, "target")]),
        (
            {"target": "load"},
            [("load", "load", "target"), ("load/temp", "load", "past"), ("load/wind", "load", "past")],
        ),
        (
            {"value_columns": "load", "known_columns": "TEMP"},
            [("load", "load", "target"), ("load/temp", "load", "known")],
        ),
        (
            {"past_columns": "temp"},
            [("load", "load", "target"), ("wind", "load", "target"), ("load/temp", "load", "past")],
        ),
    ],
)
def test_a_wide_tables_columns_are_alone_until_some_are_marked(read_text, options, expected):
    table = pd.DataFrame({"date": DAYS} | dict.fromkeys(["load", "temp", "wind"], np.arange(12) + 0.5))
    assert [
        each[:3] for each in described(read_text(table.to_csv(index=False), covariates=True, **options))
    ] == expected


def test_gluonts_features_keep_their_roles(read_text):
    row = {
        "start": "2024-01-01",
        "target": [[1, 2], [3, 4]],
        "feat_dynamic_real": [[5, 6, 7]],
        "past_feat_dynamic_real": [[8, 9]],
    }
    rows = [
        {"start": "2024-01-01", "target": [[1, 2]], "feat_dynamic_cat": []},
        row | {"feat_dynamic_cat": [[0, 1]]},
    ]
    assert described(read_text("\n".join(map(json.dumps, rows)), "x.jsonl", covariates=True)) == [
        ("0/0", None, "target", False, 2), ("1/0", "1", "target", False, 2), ("1/1", "1", "target", False, 2),
        ("1/feat_dynamic_real/0", "1", "known", False, 3), ("1/feat_dynamic_cat/0", "1", "known", True, 2),
        ("1/past_feat_dynamic_real/0", "1", "past", False, 2),
    ]  # fmt: skip


def test_a_group_is_never_cut_between_pieces(tmp_path):
    pd.concat([SALES.assign(unique_id=SALES.unique_id + str(n)) for n in range(5)]).to_parquet(
        tmp_path / "x.parquet", row_group_size=30, index=False
    )
    pieces = plan_source(tmp_path, ReadOptions(ignore_columns=["size", "remark"]), 60).pieces
    groups = [[each.group for each in read_piece(piece, covariates=True)] for piece in pieces]
    assert len(pieces) > 1
    assert [some.count(group) for some in groups for group in set(some)] == [3] * 10
