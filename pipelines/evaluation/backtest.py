"""A rolling backtest on the user's own series, beside seasonal naive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import numpy as np
import pandas as pd

from corpus.errors import UserError
from corpus.readers import Piece, read_piece
from corpus.series import Series
from kairos import QUANTILES
from kairos.forecasting.calendar import with_holidays
from kairos.forecasting.groups import covariate_members, covariate_name, groups_of
from kairos.forecasting.metrics import MEDIAN, Errors, seasonal_scale
from kairos.forecasting.notes import Notes
from kairos.forecasting.outputs import DECILES_ONLY, Outputs
from pipelines.evaluation.backtest_cases import BacktestCase, Forecasted
from pipelines.evaluation.backtest_files import forecast_table, pack
from pipelines.evaluation.scoring import group_windows, window_batches
from pipelines.forecasting.models import Model, baseline_season

WINDOWS = 3
METRICS = ("MASE", "MAE", "RMSE", "CRPS", "coverage")
STEP_SUMS = ("points", "error", "absolute error", "size", "covered", "scaled points", "scaled error")


class OncePerSeries(Notes):
    """For one batch, in which a series has several windows."""

    def __init__(self) -> None:
        super().__init__()
        self._said = set[tuple[str, str]]()

    def add(self, remark: str, series: str) -> None:
        if (remark, series) not in self._said:
            self._said.add((remark, series))
            super().add(remark, series)


@dataclass(frozen=True)
class BacktestTask:
    """One piece of the user's source."""

    piece: Piece
    horizon: int
    windows: int
    season: int | None  # None: by each series' frequency
    holidays: str | None = None
    keep_forecasts: Literal["csv", "parquet"] | None = None
    outputs: Outputs = DECILES_ONLY

    @property
    def name(self) -> str:
        return self.piece.label

    @property
    def identity(self) -> str:
        settings = self.horizon, self.windows, self.season, self.holidays, self.keep_forecasts, self.outputs
        return f"backtest {self.piece.key} {settings}"

    def groups(self, notes: list[str]) -> Iterator[list[Series]]:
        return read_groups(self.piece, self.holidays, notes)

    def cases(self, covariates: bool, notes: list[str]) -> Iterator[BacktestCase]:
        for members in self.groups(notes):
            yield from group_cases(
                members, self.horizon, self.windows, covariates, self.season, self.outputs.total
            )

    def run(self, models: Sequence[Model]) -> dict[str, Any]:
        result: dict[str, list[Any]] = {"rows": [], "skipped": [], "notes": [], "forecasts": []}
        roles, remarks = dict[tuple[str, str], None](), Notes()
        steps = np.zeros((len(models), len(STEP_SUMS), 1 if self.outputs.total else self.horizon))
        cases = self.cases(any(model.uses_covariates for model in models), result["notes"])
        for _, alike in groupby(cases, lambda case: case.season):
            for batch in window_batches(alike, lambda case: case.windows):
                result["skipped"] += [case.series.item_id for case in batch if not case.windows]
                scorable = [case for case in batch if case.windows]
                done = forecast_by_all(models, scorable, self.outputs, of_batch := OncePerSeries())
                remarks.merge(of_batch)
                for one in done:
                    result["rows"] += score_case(one, self.outputs != DECILES_ONLY)
                    steps += step_sums(one)
                    roles |= {
                        (other.role, covariate_name(other)): None for other in one.case.covariate_members
                    }
                if done and self.keep_forecasts:
                    result["forecasts"].append(pack(forecast_table(done, self.keep_forecasts == "csv")))
        return result | {"steps": steps.tolist(), "covariates": list(roles), "remarks": vars(remarks)}


def read_groups(piece: Piece, holidays: str | None, notes: list[str]) -> Iterator[list[Series]]:
    for members in groups_of(read_piece(piece, notes, covariates=True)):
        yield with_holidays(members, holidays, 0)


def group_cases(
    members: list[Series],
    horizon: int,
    count: int,
    covariates: bool,
    season: int | None = None,
    total: bool = False,
) -> Iterator[BacktestCase]:
    """Each target with those of its last windows that have an observed value both in them and before them.

    A `total` is known only where the whole window was observed.
    """
    enough = np.all if total else np.any
    targets = [member for member in members if member.role == "target"]
    length, others = len(targets[0].values), covariate_members(members)
    season = season or baseline_season(targets[0].freq, length, targets[0].calendar)
    origins = range(length - count * horizon, length, horizon)
    cuts = [group_windows(members, 0, origin, horizon, covariates) for origin in origins if origin > 0]
    for series, *windows in zip(targets, *cuts, strict=True):
        scorable = [w for w in windows if np.isfinite(w.history).any() and enough(np.isfinite(w.target))]
        scaled = [w._replace(scale=seasonal_scale(w.history, season)) for w in scorable]
        yield BacktestCase(series, season, scaled, others, total)


def forecast_by_all(
    models: Sequence[Model], cases: Sequence[BacktestCase], asked: Outputs, notes: Notes | None = None
) -> list[Forecasted]:
    """The cases share a season, and each has a window. `notes` are the first model's."""
    if not cases:
        return []
    ids, windows = zip(
        *((case.series.item_id, window) for case in cases for window in case.windows), strict=True
    )
    histories, covariates = [window.history for window in windows], [window.covariates for window in windows]
    levels = tuple(dict.fromkeys((*QUANTILES, *asked.quantiles)))
    given = histories, cases[0].horizon, cases[0].season, covariates, Outputs(levels, total=asked.total)
    forecasts = np.stack(
        [model.predict(*given, None if at else notes, ids) for at, model in enumerate(models)]
    )
    ends = np.cumsum([len(case.windows) for case in cases])
    return [
        Forecasted(
            case, own[:, :, : len(QUANTILES)], {q: own[:, :, levels.index(q)] for q in asked.quantiles}
        )
        for case, own in zip(cases, np.split(forecasts, ends[:-1], axis=1), strict=True)
    ]


def score_case(done: Forecasted, by_level: bool) -> Iterator[dict[str, Any]]:
    """A row per model, where `model` is its index."""
    case = done.case
    for index, forecast in enumerate(done.forecasts):
        errors = Errors()
        errors.add(forecast, case.actual, case.scales)
        metrics = errors.metrics()
        yield (
            {
                "item_id": case.series.item_id,
                "model": index,
                "season": case.season,
                "windows": len(case.windows),
                "points": int(np.isfinite(case.actual).sum()),
            }
            | {name: metrics[name] for name in (*METRICS, "pinball", "size")}
            | (level_scores(done, index) if by_level else {})
        )


def level_scores(done: Forecasted, model: int) -> dict[str, float]:
    """For each level, the share of actual values at or below the forecast, and the mean pinball loss."""
    actual, scores = done.case.actual, {}
    for level, forecasts in done.levels.items():
        excess = (actual - forecasts[model])[np.isfinite(actual)]
        scores[f"at or below {level}"] = float(np.mean(excess <= 0))
        scores[f"pinball {level}"] = float(np.mean(excess * (level - (excess < 0))))
    return scores


def step_sums(done: Forecasted) -> np.ndarray:
    """[models, STEP_SUMS, horizon], over the windows' observed points."""
    actual, quantiles = done.case.actual, done.forecasts
    error = quantiles[:, :, MEDIAN] - actual
    covered = (quantiles[:, :, 0] <= actual) & (actual <= quantiles[:, :, -1])
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = abs(error) / done.case.scales[:, None]
    terms = np.isfinite(error), error, abs(error), abs(actual), covered, np.isfinite(scaled), scaled
    return np.nan_to_num(np.stack(np.broadcast_arrays(*terms), axis=1), posinf=0, neginf=0).sum(axis=2)


def merge(results: list[dict[str, Any]], task: BacktestTask) -> tuple[pd.DataFrame, list[str]]:
    """All pieces' rows, each with its piece's number, and the ids of the series that could not be scored."""
    rows = pd.DataFrame(row | {"piece": n} for n, result in enumerate(results) for row in result["rows"])
    if rows.empty:
        where = "throughout" if task.outputs.total else "in"
        raise UserError(
            f"no series has observed values {where} its last {task.horizon} points and before them"
        )
    return rows, [item_id for result in results for item_id in result["skipped"]]


def merged_notes(results: list[dict[str, Any]]) -> Notes:
    notes = Notes()
    for result in results:
        notes.merge(Notes(**result["remarks"]))
    return notes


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


def pooled(rows: pd.DataFrame, column: str) -> pd.Series:
    """Each model's mean over all points, from the means of the series."""
    return (rows[column] * rows.points).groupby(rows.model).sum() / rows.groupby("model").points.sum()


def level_table(rows: pd.DataFrame, names: Sequence[str], levels: Sequence[float]) -> pd.DataFrame:
    """A row per level and model. The last model is the baseline."""
    tables = {}
    for level in levels:
        table = pd.DataFrame({name: pooled(rows, f"{name} {level}") for name in ("at or below", "pinball")})
        table["pinball / naive"] = table.pinball / table.pinball.iloc[-1]
        tables[level] = table.set_axis(names)
    return pd.concat(tables, names=["level", "model"])


def summary_table(rows: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A row per model. The last model is the baseline that the others are divided by."""
    table = pd.DataFrame(
        {
            "MASE": rows.groupby("model").MASE.mean(),
            "CRPS": 2 * pooled(rows, "pinball") / pooled(rows, "size"),
        }
    )
    table[["MASE / naive", "CRPS / naive"]] = table / table.iloc[-1]
    table["coverage"] = pooled(rows, "coverage")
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
                (found[row],) = forecast_by_all(models, [case], tasks[piece].outputs)
    return [(found[row], ratio) for row, ratio in chosen.ratio.items()]
