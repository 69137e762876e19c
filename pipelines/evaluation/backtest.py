"""A rolling backtest on the user's own series, beside seasonal naive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Literal

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.readers import Piece, read_piece
from corpus.series import Series
from kairos.forecasting.groups import covariate_members, covariate_name, groups_of, with_holidays
from kairos.forecasting.metrics import MEDIAN, Errors, seasonal_scale
from pipelines.evaluation.backtest_cases import BacktestCase, Forecasted
from pipelines.evaluation.backtest_files import forecast_table, pack
from pipelines.evaluation.scoring import forecast_windows, group_windows, window_batches
from pipelines.forecasting.models import Model, baseline_season

WINDOWS = 3
METRICS = ("MASE", "MAE", "RMSE", "CRPS", "coverage")
STEP_SUMS = ("points", "error", "absolute error", "size", "covered", "scaled points", "scaled error")


@dataclass(frozen=True)
class BacktestTask:
    """One piece of the user's source."""

    piece: Piece
    horizon: int
    windows: int
    season: int | None  # None: by each series' frequency
    holidays: str | None = None
    keep_forecasts: Literal["csv", "parquet"] | None = None

    @property
    def name(self) -> str:
        return self.piece.label

    @property
    def identity(self) -> str:
        settings = self.horizon, self.windows, self.season, self.holidays, self.keep_forecasts
        return f"backtest {self.piece.key} {settings}"

    def groups(self, notes: list[str]) -> Iterator[list[Series]]:
        return read_groups(self.piece, self.holidays, notes)

    def cases(self, covariates: bool, notes: list[str]) -> Iterator[BacktestCase]:
        for members in self.groups(notes):
            yield from group_cases(members, self.horizon, self.windows, covariates, self.season)

    def run(self, models: Sequence[Model]) -> dict[str, list[Any]]:
        result: dict[str, list[Any]] = {"rows": [], "skipped": [], "notes": [], "forecasts": []}
        roles = dict[tuple[str, str], None]()
        steps = np.zeros((len(models), len(STEP_SUMS), self.horizon))
        cases = self.cases(any(model.uses_covariates for model in models), result["notes"])
        for _, alike in groupby(cases, lambda case: case.season):
            for batch in window_batches(alike, lambda case: case.windows):
                result["skipped"] += [case.series.item_id for case in batch if not case.windows]
                done = forecast_by_all(models, [case for case in batch if case.windows])
                for one in done:
                    result["rows"] += score_case(one)
                    steps += step_sums(one)
                    roles |= {
                        (other.role, covariate_name(other)): None for other in one.case.covariate_members
                    }
                if done and self.keep_forecasts:
                    result["forecasts"].append(pack(forecast_table(done, self.keep_forecasts == "csv")))
        return result | {"steps": steps.tolist(), "covariates": list(roles)}


def read_groups(piece: Piece, holidays: str | None, notes: list[str]) -> Iterator[list[Series]]:
    for members in groups_of(read_piece(piece, notes, covariates=True)):
        yield with_holidays(members, holidays, 0)


def group_cases(
    members: list[Series], horizon: int, count: int, covariates: bool, season: int | None = None
) -> Iterator[BacktestCase]:
    """Each target with those of its last windows that have an observed value both in them and before them."""
    targets = [member for member in members if member.role == "target"]
    length, others = len(targets[0].values), covariate_members(members)
    season = season or baseline_season(targets[0].freq, length, targets[0].calendar)
    origins = range(length - count * horizon, length, horizon)
    cuts = [group_windows(members, 0, origin, horizon, covariates) for origin in origins if origin > 0]
    for series, *windows in zip(targets, *cuts, strict=True):
        scorable = [w for w in windows if np.isfinite(w.history).any() and np.isfinite(w.target).any()]
        scaled = [w._replace(scale=seasonal_scale(w.history, season)) for w in scorable]
        yield BacktestCase(series, season, scaled, others)


def forecast_by_all(models: Sequence[Model], cases: Sequence[BacktestCase]) -> list[Forecasted]:
    """The cases share a season, and each has a window."""
    if not cases:
        return []
    windows = [window for case in cases for window in case.windows]
    forecasts = np.stack(
        [forecast_windows(partial(m.predict, season=cases[0].season), windows) for m in models]
    )
    ends = np.cumsum([len(case.windows) for case in cases])
    return list(map(Forecasted, cases, np.split(forecasts, ends[:-1], axis=1)))


def score_case(done: Forecasted) -> Iterator[dict[str, Any]]:
    """A row per model, where `model` is its index."""
    case = done.case
    for index, forecast in enumerate(done.forecasts):
        errors = Errors()
        errors.add(forecast, case.actual, case.scales)
        metrics = errors.metrics()
        yield {
            "item_id": case.series.item_id,
            "model": index,
            "season": case.season,
            "windows": len(case.windows),
            "points": int(np.isfinite(case.actual).sum()),
        } | {name: metrics[name] for name in (*METRICS, "pinball", "size")}


def step_sums(done: Forecasted) -> np.ndarray:
    """[models, STEP_SUMS, horizon], over the windows' observed points."""
    actual, quantiles = done.case.actual, done.forecasts
    error = quantiles[:, :, MEDIAN] - actual
    covered = (quantiles[:, :, 0] <= actual) & (actual <= quantiles[:, :, -1])
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = abs(error) / done.case.scales[:, None]
    terms = np.isfinite(error), error, abs(error), abs(actual), covered, np.isfinite(scaled), scaled
    return np.nan_to_num(np.stack(np.broadcast_arrays(*terms), axis=1), posinf=0, neginf=0).sum(axis=2)


def merge(results: list[dict[str, Any]], horizon: int) -> tuple[pd.DataFrame, list[str]]:
    """All pieces' rows, each with its piece's number, and the ids of the series that could not be scored."""
    rows = pd.DataFrame(row | {"piece": n} for n, result in enumerate(results) for row in result["rows"])
    if rows.empty:
        raise UserError(f"no series has observed values both in its last {horizon} points and before them")
    return rows, [item_id for result in results for item_id in result["skipped"]]


def step_table(results: list[dict[str, Any]], names: Sequence[str], runs: int) -> pd.DataFrame:
    """Errors over all series by model and step. A horizon longer than `runs` is cut into that many runs."""
    sums = np.sum([result["steps"] for result in results], axis=0)
    parts = np.array_split(np.arange(sums.shape[2]), min(runs, sums.shape[2]))
    labels = [f"{part[0] + 1}" + f"-{part[-1] + 1}" * (len(part) > 1) for part in parts]
    total = pd.DataFrame(
        np.add.reduceat(sums, [part[0] for part in parts], axis=2).swapaxes(1, 2).reshape(-1, len(STEP_SUMS)),
        pd.MultiIndex.from_product([names, labels], names=["model", "step"]),
        list(STEP_SUMS),
    )
    return pd.DataFrame(
        {
            "MASE": total["scaled error"] / total["scaled points"],
            "MAE": total["absolute error"] / total.points,
            "bias": total.error / total["size"].replace(0, np.nan),
            "coverage": total.covered / total.points,
        }
    )


def summary_table(rows: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A row per model. The last model is the baseline that the others are divided by."""

    def pooled(column: str) -> pd.Series:
        return (rows[column] * rows.points).groupby(rows.model).sum()

    table = pd.DataFrame(
        {"MASE": rows.groupby("model").MASE.mean(), "CRPS": 2 * pooled("pinball") / pooled("size")}
    )
    table[["MASE / naive", "CRPS / naive"]] = table / table.iloc[-1]
    table["coverage"] = pooled("coverage") / rows.groupby("model").points.sum()
    return table.set_axis(pd.Index(names, name="model"))


def wins(rows: pd.DataFrame, model: int, other: int) -> int:
    """On how many series `model` has the lower quantile loss."""
    losses, others = (rows.pinball[rows.model == index].to_numpy() for index in (model, other))
    return int((losses < others).sum())


def best_to_worst(
    tasks: Sequence[BacktestTask], models: Sequence[Model], rows: pd.DataFrame, count: int
) -> list[tuple[Forecasted, float]]:
    """Series at even ranks of the first model's loss over the baseline's, with that ratio.

    They are forecast again, which costs less than keeping every forecast.
    """
    own, baseline = (rows[rows.model == index].reset_index() for index in (0, len(models) - 1))
    ranked = own.assign(ratio=own.pinball / baseline.pinball).sort_values("ratio", kind="stable")
    chosen = ranked.iloc[np.unique(np.linspace(0, len(ranked) - 1, count).round().astype(int))]
    found, covariates = {}, any(model.uses_covariates for model in models)
    for piece, wanted in chosen.groupby("piece"):
        scored = (case for case in tasks[piece].cases(covariates, []) if case.windows)
        for row, case in zip(own.index[own.piece == piece], scored, strict=True):
            if row in wanted.index:
                (found[row],) = forecast_by_all(models, [case])
    return [(found[row], ratio) for row, ratio in chosen.ratio.items()]
