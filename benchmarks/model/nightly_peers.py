"""One peer's forecast for benchmarks.model.nightly. It imports nothing of ours, so any Python can run it.

    PYTHON nightly_peers.py PEER HORIZON OUT.csv HISTORY.csv [FUTURE.csv]

Prints the seconds of the forecast alone: without imports, files, loading weights or a first small call.
"""

import os
import sys
import time
from collections.abc import Callable

import pandas as pd

DECILES = [level / 10 for level in range(1, 10)]

Forecast = Callable[[pd.DataFrame, pd.DataFrame | None], pd.DataFrame]


def chronos(horizon: int) -> Forecast:
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
    columns = {"id_column": "unique_id", "timestamp_column": "ds", "target": "y"}
    return lambda history, future: pipeline.predict_df(
        history, future_df=future, prediction_length=horizon, quantile_levels=DECILES, **columns
    )


def auto_ets(horizon: int) -> Forecast:
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    models = StatsForecast([AutoETS(season_length=7)], freq="D", n_jobs=len(os.sched_getaffinity(0)))
    bands = [20, 40, 60, 80]
    names = [
        *(f"AutoETS-lo-{band}" for band in bands[::-1]),
        "AutoETS",
        *(f"AutoETS-hi-{band}" for band in bands),
    ]
    return lambda history, _: models.forecast(
        df=history[["unique_id", "ds", "y"]], h=horizon, level=bands
    ).rename(columns=dict(zip(names, map(str, DECILES), strict=True)))


def main() -> None:
    peer, horizon, out, *files = sys.argv[1:]
    history, future, *_ = *(pd.read_csv(file, parse_dates=["ds"]) for file in files), None
    forecast = {"Chronos-2": chronos, "AutoETS": auto_ets}[peer](int(horizon))
    first = history.unique_id[0]
    forecast(*(frame if frame is None else frame[frame.unique_id == first] for frame in (history, future)))
    started = time.perf_counter()
    table = forecast(history, future)
    print(time.perf_counter() - started)
    table.rename(columns={"unique_id": "item_id"}).to_csv(out, index=False)


if __name__ == "__main__":
    main()
