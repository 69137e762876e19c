"""Write validation tasks with real covariates as a folder that `kairos evaluate --fev` scores.

    python -m benchmarks.model.covariate_tasks DATA/train OUT

None of the datasets is in fev-bench or GIFT-Eval. Holidays come from the `holidays` package.
No dataset at hand records closures or promotions, so the two `cash_` tasks impose seeded ones on real data.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import holidays
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

# The datasets that targets come from: keep them out of training while choosing settings.
TARGET_DATASETS = (
    *("vic_electricity", "capital_bikeshare", "metro_traffic", "gas_turbine", "valencia_air", "smf_weather"),
    *("french_catchments", "chicago_l_ridership", "madrid_transit", "pjm_zones_2024", "ilinet", "spain_fuel"),
    *("sf_traffic_weekly", "pbs_scripts", "nn5_daily"),
)
NOISE = [f"noise_{number}" for number in range(5)]  # in every file, but in no task
LONG = 4096  # points of history, unless a task is to have a short one

Task = tuple[str, list[pd.DataFrame], dict[str, Any]]


def task(
    name: str,
    items: list[pd.DataFrame],
    targets: list[str],
    windows: tuple[int, int, int],
    season: int,
    known: list[str] | None = None,
    past: list[str] | None = None,
    history: int = LONG,
) -> Task:
    """`windows` is (horizon, count, step)."""
    horizon, count, step = windows
    fields = {"horizon": horizon, "num_windows": count, "window_step_size": step, "seasonality": season}
    fields |= {"max_context_length": history, "target": targets}
    fields |= {"known_dynamic_columns": known or [], "past_dynamic_columns": past or []}
    columns, length = [*targets, *(known or []), *(past or [])], history + horizon + (count - 1) * step
    return name, [item[columns].iloc[-length:] for item in items], fields


def read_csv(folder: Path, time: str, freq: str) -> pd.DataFrame:
    table = pd.read_csv(next(folder.iterdir()))
    table.index = pd.to_datetime(table.pop(time), utc=True).dt.tz_localize(None)
    return table[~table.index.duplicated()].sort_index().asfreq(freq)


def read_lists(folder: Path, freq: str) -> dict[str, pd.Series]:
    return {
        row.item_id: pd.Series(row.target, pd.date_range(row.start, periods=len(row.target), freq=freq))
        for row in pd.read_parquet(folder).itertuples()
    }


def with_holidays(table: pd.DataFrame, country: str, region: str | None = None) -> pd.DataFrame:
    """Adds `holiday`, a flag, and `holiday_name`, a category."""
    calendar = holidays.country_holidays(country, region, years=set(table.index.year))
    names = np.array([calendar.get(day, "none") for day in table.index.date])
    return table.assign(holiday=(names != "none").astype(float), holiday_name=names)


def means(table: pd.DataFrame, freq: str) -> pd.DataFrame:
    """Without the first and last periods, which may be partial."""
    return table.select_dtypes(["number", "bool"]).astype(float).resample(freq).mean().iloc[1:-1]


def weather_tasks(data: Path) -> Iterator[Task]:
    """Demand, traffic and air that follow the weather."""
    vic = read_csv(data / "vic_electricity", "Time", "30min").shift(11, "h")  # local summer time
    known = ["Temperature", "Holiday"]
    yield task("demand_day_ahead", [means(vic, "h")], ["Demand"], (24, 64, 199), 24, known)
    yield task("demand_week_ahead", [means(vic, "h")], ["Demand"], (168, 24, 503), 24, known)
    yield task("demand_daily", [means(vic, "D")], ["Demand"], (28, 24, 20), 7, known)
    yield task("demand_weekly_short", [means(vic, "W")], ["Demand"], (13, 14, 3), 1, known)

    bikes = with_holidays(read_csv(data / "capital_bikeshare", "ts", "h"), "US")
    known = ["tmin", "tmax", "pn", "holiday"]
    yield task("bikes_hourly", [bikes], ["count"], (48, 48, 347), 24, known)
    yield task("bikes_daily", [means(bikes, "D")], ["count"], (28, 40, 25), 7, known)
    yield task("bikes_monthly_short", [means(bikes, "MS")], ["count"], (6, 16, 2), 12, known)

    traffic = with_holidays(read_csv(data / "metro_traffic", "date_time", "h")["2016":], "US")
    known = ["holiday_name", "weather_main", "temp", "rain_1h", "clouds_all"]
    yield task("traffic_categories", [traffic], ["traffic_volume"], (72, 48, 251), 24, known)

    air, pollutants = read_csv(data / "valencia_air", "datetime", "h"), ["no2", "o3", "pm10"]
    yield task("air_hourly", [air], pollutants, (48, 24, 701), 24, ["veloc.", "direc."])
    yield task("air_daily_short", [means(air, "D")], pollutants, (14, 24, 45), 7, ["veloc."], history=150)

    station = read_csv(data / "smf_weather", "datetime", "h")
    known, past = ["Relative Humidity", "Air Temp", "Precipitation", "Wind Speed"], ["Dewpoint", "Wind Dir"]
    yield task("sunshine_hourly", [station], ["Incoming Solar"], (24, 64, 271), 24, known, past)


def process_tasks(data: Path) -> Iterator[Task]:
    """Targets that their covariates nearly determine, at once or with a lag."""
    turbine = read_csv(data / "gas_turbine", "datetime", "h")
    known, past = ["AT", "AP", "AH", "TEY"], ["CO", "TIT"]
    yield task("turbine_hourly", [turbine], ["NOX"], (24, 64, 401), 24, known, past)

    zones = pd.read_csv(next((data / "pjm_zones_2024").iterdir()), parse_dates=["ds"])
    zones = zones.pivot(index="ds", columns="unique_id", values="y").tz_localize(None).asfreq("h")
    items = [
        pd.DataFrame({"zone": zones[name], "total": zones["RTO-RTO"]}) for name in zones if name != "RTO-RTO"
    ]
    yield task("zones_given_total", items, ["zone"], (24, 16, 347), 24, ["total"])

    series = read_lists(data / "french_catchments", "D")
    gauges = sorted({name.partition("/")[0] for name in series})
    rivers = [pd.DataFrame({c: series[f"{gauge}/{c}"] for c in ("Qmmd", "Ptot", "Temp")}) for gauge in gauges]
    forcing, monthly = ["Ptot", "Temp"], [means(river, "MS") for river in rivers]
    yield task("rivers_daily", rivers, ["Qmmd"], (14, 6, 151), 1, forcing)
    yield task("rivers_past_only", rivers, ["Qmmd"], (3, 8, 101), 1, past=forcing, history=512)
    yield task("rivers_monthly_short", monthly, ["Qmmd"], (12, 6, 17), 12, forcing, history=120)


def calendar_tasks(data: Path) -> Iterator[Task]:
    """Panels with holidays, closures and promotions."""
    stations = read_lists(data / "chicago_l_ridership", "D").values()
    # The source lags each station by 14 days.
    rides = [with_holidays(one.shift(-14, "D").to_frame("rides"), "US") for one in stations]
    yield task("rides_named_holidays", rides[::2], ["rides"], (28, 13, 28), 7, ["holiday_name"])

    madrid = with_holidays(read_csv(data / "madrid_transit", "date", "D"), "ES", "MD")
    modes = ["metro", "bus", "road", "train"]
    yield task("transit_daily_short", [madrid], modes, (14, 24, 21), 7, ["holiday"], history=150)

    rng, machines = np.random.default_rng(0), list[pd.DataFrame]()
    for cash in list(read_lists(data / "nn5_daily", "D").values())[::4]:
        table = with_holidays(cash.to_frame("cash"), "GB", "ENG")
        repairs = np.convolve(rng.random(len(cash)) < 0.006, np.ones(rng.integers(2, 9)), "same") > 0
        table["open"] = (~repairs & (table.holiday == 0)).astype(float)
        table["promotion"] = np.repeat(rng.random(len(cash)) < 0.25, 5)[: len(cash)].astype(float)
        table["cash"] *= table.open * (1 + rng.uniform(0.1, 0.6) * table.promotion)
        machines.append(table.assign(weekday=table.index.day_of_week))
    known = ["open", "promotion", "holiday"]
    yield task("cash_closures_daily", machines, ["cash"], (42, 4, 45), 7, [*known, "weekday"])
    yield task("cash_closures_weekly_short", [means(m, "W") for m in machines], ["cash"], (8, 4, 6), 1, known)


def unhelpful_tasks(data: Path) -> Iterator[Task]:
    """Related targets and past covariates, which help little, and share prices, which cannot help."""
    illness = read_csv(data / "ilinet", "DATE", "W")["2003":"2019"]
    ages, past = ["AGE 0-4", "AGE 5-24", "AGE 65"], ["NUM. OF PROVIDERS", "TOTAL PATIENTS"]
    yield task("illness_past_only", [illness], ages, (8, 32, 11), 1, past=past)

    fuel = read_csv(data / "spain_fuel", "Fecha", "MS")
    yield task("fuel_related_short", [fuel], list(fuel), (12, 20, 17), 12, history=150)

    prices = read_csv(data / "sp500_20_stocks", "Date", "D").iloc[:, :6].ffill()
    roads = list(read_lists(data / "sf_traffic_weekly", "W").values())[::12]
    items = [road.to_frame("occupancy").join(prices) for road in roads]
    yield task("useless_weekly_short", items, ["occupancy"], (20, 2, 4), 1, list(prices))
    drugs = [
        one for one in read_lists(data / "pbs_scripts", "MS").values() if len(one) == 204 and one.min() > 0
    ]
    items = [drug.to_frame("scripts").join(prices) for drug in drugs[::4]]
    yield task("useless_monthly_short", items, ["scripts"], (12, 3, 17), 12, list(prices), history=120)


def write_items(items: list[pd.DataFrame], path: Path) -> None:
    rng, rows = np.random.default_rng(list(path.parent.name.encode())), []
    for number, item in enumerate(items):
        item = item.assign(**{name: rng.normal(size=len(item)) for name in NOISE})
        item = item.astype(dict.fromkeys(item.select_dtypes("number"), np.float32))
        lists = {
            name: item[name].to_numpy(na_value=None if item[name].dtype == "str" else np.nan) for name in item
        }
        rows.append({"id": str(number), "timestamp": item.index.to_numpy()} | lists)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the datasets")
    parser.add_argument("out", type=Path, help="a new folder")
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} exists: choose a new folder")
    definitions = []
    for family in (weather_tasks, process_tasks, calendar_tasks, unhelpful_tasks):
        for name, items, fields in family(args.data):
            write_items(items, args.out / name / "data.parquet")
            definitions.append({"task_name": name, "dataset_path": f"{name}/data.parquet"} | fields)
    (args.out / "tasks.yaml").write_text(yaml.safe_dump({"tasks": definitions}, sort_keys=False))
    print(f"wrote {len(definitions)} tasks to {args.out}")


if __name__ == "__main__":
    main()
