"""Logs and tables that lack rows: zeros or gaps, unfinished periods, and ids that make sense."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from corpus.errors import UserError
from corpus.readers import ReadOptions, plan_source
from corpus.readers.time.frequency import future_stamps, stamps

DAYS = pd.date_range("2024-01-01", "2024-04-30")
DAILY = {"freq": "D", "aggregate": "sum"}


def events(per_day, start="2024-01-01", end="2024-05-01", seed=0):
    """From 8 to 20 o'clock, to the second."""
    random, seconds = (
        np.random.default_rng(seed),
        int((pd.Timestamp(end) - pd.Timestamp(start)).total_seconds()),
    )
    found = pd.Timestamp(start) + pd.to_timedelta(
        np.sort(random.integers(seconds, size=2 * per_day * seconds // 86_400)), "s"
    )
    return found[(found.hour >= 8) & (found.hour < 20)]


def orders(when):
    random, count = np.random.default_rng(1), len(when)
    return pd.DataFrame(
        {
            "order": 1000 + np.arange(count),
            "placed": when,
            "shipped": when.normalize() + pd.to_timedelta(random.integers(5, size=count), "D"),
            "customer": [f"c{number}" for number in random.integers(40, size=count)],
            "product": random.choice(["mug", "lamp", "sofa"], count, p=[0.88, 0.1, 0.02]),
            "payment": random.choice(["cash", "card"], count),
            "price": random.choice([9.5, 12], count),
            "quantity": random.integers(1, 4, count),
        }
    )


def sold(name="units", days=DAYS, rates=(4, 0.5, 0.08)):
    random = np.random.default_rng(0)
    table = pd.concat(
        pd.DataFrame({"date": days, "flavour": f"f{at}", name: random.poisson(rate, len(days))})
        for at, rate in enumerate(rates)
    )
    return table[table[name] > 0]


def csv(frame):
    return frame.to_csv(index=False)


def as_pandas(series):
    return pd.Series(series.values, stamps(series, 0, len(series.values)))


def assert_zero_filled(found, frame, time, key, value, days=DAYS):
    assert set(found) == set(frame[key])
    for name, rows in frame.groupby(key):
        sums = rows.groupby(rows[time].dt.normalize())[value].sum()
        expected = sums.reindex(days[days >= sums.index[0]], fill_value=0)
        assert as_pandas(found[name]).to_dict() == expected.to_dict()


@pytest.mark.parametrize("when", [events(5), events(5).normalize()], ids=["seconds", "dates"])
def test_a_log_is_refused_with_options_that_give_each_products_days(read_text, when):
    log = orders(when)
    for options in ({}, {"freq": "D", "value_columns": "quantity"})[: 1 + when[0].hour]:
        with pytest.raises(UserError, match=r"--aggregate sum") as refusal:
            read_text(csv(log), **options)
        assert "--freq D" in str(refusal.value)
    assert_zero_filled(read_text(csv(log), **DAILY), log, "placed", "product", "quantity")


def test_a_log_without_numbers_is_counted_in_total(read_text):
    log = orders(events(5))[["placed", "product", "payment"]]
    with pytest.raises(UserError, match="--aggregate count"):
        read_text(csv(log))
    found = read_text(csv(log), freq="D", aggregate="count", no_id=True)
    assert_zero_filled(found, log.assign(key="count", one=1), "placed", "key", "one")


def test_invoices_with_letters_are_not_summed_and_stock_codes_are_the_ids(read_text):
    log = orders(events(8).floor("h"))
    log = pd.DataFrame(
        {
            "InvoiceNo": ["C" * (number % 9 == 0) + str(number) for number in log.order],
            "StockCode": log["product"].map({"mug": "22423", "lamp": "85123A", "sofa": "71053"}),
            "Quantity": log.quantity,
            "InvoiceDate": log.placed,
            "Country": log.payment.map({"cash": "France", "card": "EIRE"}),
        }
    )
    assert_zero_filled(read_text(csv(log), **DAILY), log, "InvoiceDate", "StockCode", "Quantity")


def test_german_compounds_name_ids_labels_and_prices(read_text):
    names = {"order": "Belegnummer", "product": "Artikelnr", "price": "Einzelpreis", "quantity": "Menge"}
    log = orders(events(5)).rename(columns=names)
    assert_zero_filled(read_text(csv(log), **DAILY), log, "placed", "Artikelnr", "Menge")


def test_a_log_whose_named_ids_leave_single_rows_is_refused(read_text):
    log = orders(events(5).normalize()).drop(columns=["order", "shipped", "payment"])
    log = log.assign(product=[f"p{at % 61}" for at in log.index]).rename(columns={"customer": "city"})
    with pytest.raises(UserError, match="--aggregate sum"):
        read_text(csv(log))


def test_a_log_of_labels_is_counted_and_not_split_by_a_place_with_blanks(read_text):
    log = orders(events(5))[["order", "placed"]]
    log = log.assign(city=np.resize(["Bonn", "Ulm"] * 15 + [None], len(log)))
    with pytest.raises(UserError, match="--aggregate count"):
        read_text(csv(log), **DAILY)
    found = read_text(csv(log), freq="D", aggregate="count")
    assert_zero_filled(found, log.assign(key="count", one=1), "placed", "key", "one")


def test_of_two_columns_named_date_the_sorted_one_is_the_time(read_text):
    log = orders(events(1).normalize()).rename(columns={"placed": "Trade Date", "shipped": "Post Date"})
    assert_zero_filled(read_text(csv(log), **DAILY), log, "Trade Date", "product", "quantity")


@pytest.mark.parametrize("name", ["kWh", "amount", "value"])
def test_a_meter_that_loses_many_readings_gets_no_zeros(read_text, name):
    hours, random = pd.date_range("2024-01-01", "2024-01-20 23:00", freq="h"), np.random.default_rng(0)
    readings = pd.Series(random.lognormal(size=len(hours)).round(4), hours, name=name).rename_axis("time")
    outage = (hours > "2024-01-08 03:00") & (hours < "2024-01-11")
    readings = readings[((random.random(len(hours)) > 0.15) | (hours.hour % 23 == 0)) & ~outage]
    if name != "kWh":
        with pytest.raises(UserError, match="--absent gap"):
            read_text(readings.to_csv(), **DAILY)
    expected = readings.resample("D").sum()
    expected["2024-01-08":"2024-01-10"] = np.nan
    found = read_text(readings.to_csv(), **DAILY, absent=None if name == "kWh" else "gap")
    assert_allclose(found[name].values, expected)


def test_steady_amounts_on_a_few_days_are_not_taken_for_outages(read_text):
    table = sold("eur", rates=(9, 0.3))
    with pytest.raises(UserError, match="--absent zero"):
        read_text(csv(table.assign(eur=100 + np.arange(len(table)) / 8)))


def test_several_stray_dates_after_a_log_do_not_add_months_of_zeros(read_text):
    log = orders(events(9).append(pd.date_range("2024-07-01 10:00", periods=5, freq="20D")))
    with pytest.raises(UserError, match=r"2024-07-01.*remove the rows after"):
        read_text(csv(log), **DAILY)


def test_a_log_whose_stamps_are_not_found_is_not_summed_in_row_order(read_text):
    log = orders(events(5))[["placed", "product", "quantity"]]
    text = csv(log.assign(placed=(log.placed - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)))
    with pytest.raises(UserError, match="--time-column"):
        read_text(text, **DAILY)
    assert_zero_filled(read_text(text, time_column="placed", **DAILY), log, "placed", "product", "quantity")


def test_a_bank_statement_is_not_split_by_payee_or_by_its_second_date(read_text):
    booked, random = events(3).normalize(), np.random.default_rng(0)
    booked = booked[booked.day_of_week < 5]
    amounts = random.normal(0, 50, len(booked)).round(2)
    statement = pd.DataFrame(
        {
            "Valuta": booked - pd.to_timedelta(random.integers(3, size=len(booked)), "D"),
            "Buchung": booked,
            "Text": random.choice(list("abcdefghijklmnop"), len(booked)),
            "Soll": np.where(amounts < 0, amounts, np.nan),
            "Haben": np.where(amounts >= 0, amounts, np.nan),
            "Saldo": amounts.cumsum(),
        }
    )
    with pytest.raises(UserError, match="--aggregate"):
        read_text(csv(statement))
    found = read_text(csv(statement), aggregate="sum")
    assert (list(found), found["Soll"].freq) == (["Soll", "Haben"], "B")
    assert_allclose(found["Haben"].values, statement.groupby("Buchung").Haben.sum().asfreq("B", fill_value=0))


@pytest.mark.parametrize("days", [DAYS, DAYS[DAYS.day_of_week < 6]], ids=["open daily", "closed on Sundays"])
def test_a_table_of_the_days_with_a_sale_needs_no_option(read_text, days):
    table = sold(days=days)
    assert_zero_filled(read_text(csv(table)), table, "date", "flavour", "units", days)


def test_a_price_is_not_zero_where_nothing_was_sold(read_text):
    table = sold()
    found = read_text(csv(table.assign(price=np.arange(len(table)) % 3 + 9.5)))
    assert_array_equal(np.isnan(found["f2/price"].values), found["f2/units"].values == 0)


def test_what_the_file_cannot_settle_is_refused_and_both_remedies_work(read_text):
    table = sold("y", rates=(0.1, 0.08))
    with pytest.raises(UserError, match=r"--absent zero.*--absent gap"):
        read_text(csv(table))
    days = DAYS[table.date.max() >= DAYS]
    assert_zero_filled(read_text(csv(table), absent="zero"), table, "date", "flavour", "y", days)
    gaps = as_pandas(read_text(csv(table), absent="gap")["f1"])
    assert gaps.dropna().to_dict() == table[table.flavour == "f1"].set_index("date").y.to_dict()


def test_the_mean_of_the_days_with_a_sale_is_not_taken_for_a_week(read_text):
    with pytest.raises(UserError, match="--aggregate sum"):
        read_text(csv(sold()), freq="W")


@pytest.mark.parametrize("name", ["kwh", "value", "count"])
def test_an_outage_stays_a_gap_also_in_sums(read_text, name):
    hours = pd.date_range("2024-01-01 13:00", "2024-01-20 07:00", freq="h")
    readings = pd.Series(np.random.default_rng(0).poisson(30, len(hours)), hours, name=name)
    readings = readings[(hours < "2024-01-08 03:00") | (hours >= "2024-01-11")].rename_axis("time")
    assert np.isnan(read_text(readings.to_csv())[name].values).sum() == 69
    expected = readings.resample("D").sum()[1:-1].astype(float)
    expected["2024-01-08":"2024-01-10"] = np.nan
    summed = read_text(readings.to_csv(), **DAILY)[name]
    assert summed.start == expected.index[0]
    assert_array_equal(summed.values, expected)


@pytest.mark.parametrize(
    ("when", "freq", "first", "following"),
    [
        (pd.date_range("2024-01-15", "2024-06-12"), "MS", "2024-02-01", "2024-06-01"),
        (pd.date_range("2024-01-01", "2024-06-29"), "ME", "2024-01-31", "2024-06-30"),
        (pd.date_range("2024-01-01", "2024-06-30"), "MS", "2024-01-01", "2024-07-01"),
        (pd.bdate_range("2024-01-01", "2024-06-28"), "MS", "2024-01-01", "2024-07-01"),
        (pd.bdate_range("2024-01-02", "2024-06-27"), "W", "2024-01-14", "2024-06-30"),
        (pd.date_range("2020-02", "2024-05", freq="MS"), "QS", "2020-04-01", "2024-04-01"),
        (pd.date_range("2020-01", "2024-01", freq="QE"), "YS", "2020-01-01", "2024-01-01"),
        (events(30, "2024-01-01 15:00", "2024-03-12 13:00"), "D", "2024-01-02", "2024-03-12"),
        (events(30, "2024-01-01", "2024-03-13"), "D", "2024-01-01", "2024-03-13"),
        (events(1, "2024-01-01", "2024-06-14"), "MS", "2024-01-01", "2024-06-01"),
    ],
    ids=range(10),
)
def test_only_whole_periods_are_summed(read_text, when, freq, first, following):
    rows = pd.Series(np.arange(len(when)) % 7 + 1.5, when, name="v").rename_axis("at")
    series = read_text(rows.to_csv(), freq=freq, aggregate="sum")["v"]
    assert (series.start, future_stamps(series, 1)[0]) == (pd.Timestamp(first), pd.Timestamp(following))
    assert_allclose(series.values, rows.resample(freq).sum()[first:][: len(series.values)])


def test_dates_across_the_header_lose_their_unfinished_month_and_their_empty_end(read_text):
    table = pd.DataFrame([["a"] + [1] * 100 + [None] * 21], columns=["sku", *DAYS.strftime("%F")])
    assert len(read_text(csv(table))["a"].values) == 100
    assert_array_equal(read_text(csv(table), freq="MS", aggregate="sum")["a"].values, [31, 29, 31])


def test_a_mistyped_year_does_not_add_years_of_zeros(read_text):
    log = orders(events(3).append(pd.DatetimeIndex(["2042-03-01 10:00"])))
    with pytest.raises(UserError, match=r"2042-03-01.*remove the rows after"):
        read_text(csv(log), freq="MS", aggregate="sum")


def test_empty_last_rows_are_no_history(read_text):
    months = pd.date_range("2023", periods=24, freq="MS")
    table = pd.DataFrame({"month": months, "index": [*np.arange(18) + 0.5, *["..."] * 6]})
    assert future_stamps(read_text(csv(table))["index"], 1)[0] == months[18]


def readings(**lengths):
    return pd.concat(
        pd.DataFrame({"date": DAYS[:length], "sensor": name, "v": np.arange(length) + 0.5})
        for name, length in lengths.items()
    )


def test_for_a_forecast_a_late_series_reaches_the_end_and_one_that_is_long_over_does_not(read_text):
    notes = []
    found = read_text(csv(readings(a=100, late=97, over=30)), notes=notes, future_rows=7)
    assert [len(each.values) for each in found.values()] == [100, 100, 30]
    assert np.isnan(found["late"].values[97:]).all()
    assert [note.rpartition(": ")[2] for note in notes[-2:]] == ["late", "over"]
    unrelated = read_text(csv(readings(a=120, b=90, c=80, d=70)), future_rows=7)
    assert [len(each.values) for each in unrelated.values()] == [120, 90, 80, 70]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (sold(rates=(9, 9, 0.5, 0.05)), {}),
        (
            sold(days=DAYS[DAYS.day_of_week < 6]).assign(date=lambda rows: rows.date.dt.strftime("%d/%m/%Y")),
            {},
        ),
        (orders(events(4, end="2024-04-17")), {"freq": "W", "aggregate": "sum"}),
        (orders(events(4)), {"freq": "D", "aggregate": "count"}),
        (readings(a=100, b=100, late=97), {"future_rows": 7}),
        (readings(a=100, b=100, c=100).assign(v=lambda rows: rows.v.where(rows.v < 90)), {}),
    ],
    ids=range(6),
)
def test_pieces_and_files_share_the_whole_tables_end(tmp_path, read_text, read_pieces, table, options):
    whole = read_text(csv(table), **options)
    (tmp_path / "cut").mkdir()
    for part, rows in enumerate((table[: len(table) // 2], table[len(table) // 2 :])):
        rows.to_csv(tmp_path / "cut" / f"part-{part}.csv", index=False)
    plan, found = read_pieces(tmp_path / "cut", len(table) * 2 // 3, **options)
    assert (len(plan.pieces) > 1, set(found)) == (True, set(whole))
    for name, series in whole.items():
        assert as_pandas(found[name]).equals(as_pandas(series))


def test_a_piece_gets_a_new_key_when_other_ids_move_the_tables_end(tmp_path):
    def first_key(more):
        table = sold(rates=(1, 1, 1))
        table[table.flavour == "f0"].to_csv(tmp_path / "part-0.csv", index=False)
        (tmp_path / "part-1.csv").write_text(csv(table[table.flavour != "f0"]) + more)
        piece = plan_source(tmp_path, ReadOptions(id_columns="flavour"), 160).pieces[0]
        assert len(piece.files) == 1
        return piece.key

    assert first_key("") != first_key("2024-05-09,f2,1\n")


def test_a_stray_sunday_does_not_make_trading_days_daily(read_text):
    days, notes = pd.bdate_range("2023-01-02", periods=200), []
    prices = pd.Series(np.arange(200) + 0.5, days, name="close").rename_axis("date")
    text = prices.to_csv() + "2023-03-12,7.5\n"
    assert as_pandas(read_text(text, notes=notes)["close"]).to_dict() == prices.to_dict()
    assert any(re.search("Sunday 2023-03-12; --freq D keeps", note) for note in notes)
    assert as_pandas(read_text(text, freq="D")["close"])["2023-03-12"] == 7.5


def test_a_time_with_seconds_is_no_date_and_occasional_names_are_no_ids(read_text):
    hours = pd.date_range("2024-01-01 08:15:05", periods=40, freq="h")
    table = pd.DataFrame({"date": hours.date, "time": hours.time, "v": 1.5, "name": ["Fair", *[None] * 39]})
    [series] = read_text(csv(table)).values()
    assert (series.item_id, series.start, series.freq, len(series.values)) == ("v", hours[0], "h", 40)
