"""Pictures of forecasts, and of the patch sizes that a model chooses."""

import os
import warnings
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import BinaryIO

import numpy as np
import pandas as pd
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.legend import Legend
from matplotlib.patches import Patch

from corpus.readers.time import frequency
from corpus.sentinels import sentinels_in
from corpus.series import Series
from kairos import QUANTILES
from kairos.forecasting.adjusting.adjust import without_faults
from pipelines.evaluation.backtest_cases import Forecasted
from pipelines.forecasting.effects import Effects

Target = str | os.PathLike[str] | BinaryIO
INK, BLUE, GREY = "#222222", "#1f63b0", "#888888"
MOST_BARS = 15
PAST_TOTALS = 12
OTHERS = ("#d1590f", "#2a9d58", "#9350b8", "#c2a000", "#d0447c", "#1aa6b7")


def draw_forecasts(target: Target, forecasts: Sequence[tuple[Series, np.ndarray]]) -> None:
    """A PNG with a fan chart per (history, quantiles [9, horizon])."""
    figure = panels(len(forecasts))
    for axes, (series, quantiles) in zip(figure.axes, forecasts, strict=True):
        draw_history_and_fan(axes, series, quantiles, "median", 4)
        style(axes, series.item_id)
    add_legend(figure)
    save(figure, target)


def draw_totals(
    target: Target, forecasts: Sequence[tuple[Series, np.ndarray, Mapping[str, float]]], horizon: int
) -> None:
    """A PNG with a panel per (history, deciles of the total [9, 1], the output's columns for it)."""
    figure = panels(len(forecasts))
    for axes, (series, deciles, columns) in zip(figure.axes, forecasts, strict=True):
        first = draw_past_totals(axes, series, horizon, len(series.values), "history")
        stamp = time_axis(axes, series, len(series.values) - first, horizon)[-1:]
        draw_fan(axes, stamp, deciles, "median")
        draw_marks(axes, stamp, columns)
        style(axes, series.item_id)
    add_legend(figure)
    save(figure, target)


def draw_backtest(target: Target, drawn: Sequence[tuple[Forecasted, float]], names: Sequence[str]) -> None:
    """The first model's fans and the others' medians, over what happened.

    Each series comes with the first model's CRPS over the baseline's, which is the last model.
    """
    figure = panels(len(drawn))
    for axes, ((case, forecasts, levels), ratio) in zip(figure.axes, drawn, strict=True):
        series, horizon, origins = case.series, case.horizon, [len(one.history) for one in case.windows]
        if case.total:
            first = draw_past_totals(axes, series, horizon, origins[0], "actual")
        else:
            first = max(origins[0] - max(3 * horizon, 48), 0)
        stamps = time_axis(axes, series, len(series.values) - first, 0)
        if not case.total:
            draw_values(axes, stamps, series.values[first:], "actual")
        for window, (origin, quantiles) in enumerate(zip(origins, forecasts.swapaxes(0, 1), strict=True)):
            future = stamps[origin - first :][:horizon][-forecasts.shape[-1] :]
            draw_fan(axes, future, quantiles[0], names[0])
            for name, other, colour in zip(names[1:-1], quantiles[1:-1], cycle(OTHERS), strict=False):
                draw_median(axes, future, other, name, colour)
            if case.total:
                draw_marks(axes, future, {str(level): found[0, window, 0] for level, found in levels.items()})
            else:
                axes.axvline(stamps[origin - first - 1], color=GREY, linewidth=0.6, linestyle=":")
        style(axes, series.item_id, 40)
        if len(names) > 1 and np.isfinite(ratio):
            axes.set_title(f"CRPS / naive {ratio:.2f}", loc="right", fontsize="medium")
    add_legend(figure)
    save(figure, target)


def draw_past_totals(axes: Axes, series: Series, horizon: int, origin: int, label: str) -> int:
    """The sums of whole horizons that meet at `origin`, each at its last stamp. Returns where they begin."""
    first = origin - horizon * min(origin // horizon, PAST_TOTALS)
    values = np.where(np.isnan(sentinels_in(series.values)), series.values, np.nan)[first:]
    totals = values.reshape(-1, horizon).sum(axis=1, dtype=np.float64)
    stamps = time_axis(axes, series, len(values), horizon)[horizon - 1 : len(values) : horizon]
    axes.plot(stamps, totals, color=INK, linewidth=1, marker=".", label=label, zorder=3)
    axes.set_ylabel(f"total of {horizon:,} points")
    return first if len(values) else max(origin - 1, 0)


def draw_marks(axes: Axes, stamp: np.ndarray, columns: Mapping[str, float]) -> None:
    """What the user asked of a total. The fan shows the median, and the deciles that are given by default."""
    shown = set(map(str, QUANTILES))
    asked = [name for name in columns if name not in (shown if shown <= set(columns) else {"0.5"})]
    for name, colour in zip(asked, cycle(OTHERS[::-1]), strict=False):
        label = name if name == "mean" else f"{name} quantile"
        axes.plot(stamp, columns[name], "_", color=colour, markersize=14, markeredgewidth=2, label=label)


def panels(count: int) -> Figure:
    columns = 1 if count < 4 else 2
    rows = -(-count // columns)
    figure = Figure(figsize=(12, 0.8 + 2.4 * rows), layout="constrained")
    for panel in range(count):
        figure.add_subplot(rows, columns, panel + 1)
    return figure


def add_legend(figure: Figure | SubFigure) -> None:
    """Each of the panels' labels once."""
    entries = [zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes]
    handles = {label: handle for panel in entries for handle, label in panel}
    plain(figure.legend(handles.values(), handles, loc="outside lower center", ncols=5, frameon=False))


def plain(legend: Legend) -> None:
    """Labels may be users' text, so none is read as a formula."""
    for text in legend.get_texts():
        text.set_parse_math(False)


def draw_history_and_fan(
    axes: Axes, series: Series, quantiles: np.ndarray, label: str, horizons: int
) -> np.ndarray:
    """Shows that many `horizons` of history. Returns the positions of the forecast's steps."""
    horizon = quantiles.shape[1]
    shown = min(len(series.values), horizons * max(horizon, 15))
    stamps = time_axis(axes, series, shown, horizon)
    draw_values(axes, stamps[:shown], series.values[-shown:], "history")
    draw_fan(axes, stamps[shown:], quantiles, label)
    return stamps[shown:]


def draw_values(axes: Axes, stamps: np.ndarray, values: np.ndarray, label: str) -> None:
    """A value such as -9999 would flatten the panel, so it is marked on the axis instead."""
    shown = without_faults([values], len(values))[0]
    axes.plot(stamps, shown, color=INK, linewidth=1, marker=".", markersize=2, label=label, zorder=3)
    if len(off := stamps[np.isfinite(values) & np.isnan(shown)]):
        on_axis, bottom = axes.get_xaxis_transform(), np.zeros(len(off))
        axes.plot(off, bottom, "x", color=OTHERS[0], label="off the scale", transform=on_axis, clip_on=False)


def draw_fan(axes: Axes, stamps: np.ndarray, quantiles: np.ndarray, label: str) -> None:
    band, width = (axes.vlines, 8) if len(stamps) == 1 else (axes.fill_between, 0)
    for outer, name in enumerate(("80%, 60%, 40% and 20% bands", "", "", "")):
        band(
            stamps,
            quantiles[outer],
            quantiles[-1 - outer],
            color=BLUE,
            alpha=0.16,
            linewidth=width,
            label=name,
        )
    draw_median(axes, stamps, quantiles, label, BLUE)


def draw_median(axes: Axes, stamps: np.ndarray, quantiles: np.ndarray, label: str, colour: str) -> None:
    marker = "o" if len(stamps) < 4 else ""
    axes.plot(stamps, quantiles[len(quantiles) // 2], color=colour, linewidth=1.4, marker=marker, label=label)


def time_axis(axes: Axes, series: Series, shown: int, horizon: int) -> np.ndarray:
    """Positions of the last `shown` points and of the horizon: local stamps, or indices without them."""
    first = len(series.values) - shown
    stamps = frequency.stamps(series, first, shown + horizon)
    if not isinstance(stamps, pd.DatetimeIndex):
        return stamps.to_numpy()
    locator = dates.AutoDateLocator(minticks=3, maxticks=8, tz=stamps.tz)
    axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, tz=stamps.tz))
    return dates.date2num(stamps.tz_convert(None) if stamps.tz else stamps)


def draw_explanation(
    target: Target,
    series: Series,
    segments: Sequence[tuple[int, int, int]],
    entropies: np.ndarray,
    sizes: Sequence[int],
    effects: Effects | None,
) -> None:
    figure = Figure(figsize=(12, 11 if effects else 5), layout="constrained")
    parts = figure.subfigures(2 if effects else 1, squeeze=False, height_ratios=(6, 5) if effects else None)[
        :, 0
    ]
    if effects:
        draw_effects(parts[0], series, effects)
    draw_patch_sizes(parts[-1], series, segments, entropies, sizes)
    save(figure, target)


def draw_effects(figure: SubFigure, series: Series, effects: Effects) -> None:
    """The forecast with covariates and without, the largest shifts by step, and each one's mean size."""
    axes = figure.subplot_mosaic(
        [["fan", "sizes"], ["shifts", "sizes"]], width_ratios=(3, 1), height_ratios=(3, 2)
    )
    fan, shifts, bars = axes["fan"], axes["shifts"], axes["sizes"]
    future = draw_history_and_fan(fan, series, effects.forecast, "with covariates", 2)
    marker, names = "o" if len(future) < 4 else "", [shortened(name, 32) for name in effects.names]
    fan.plot(future, effects.without, color=GREY, linestyle="--", marker=marker, label="without")
    style(fan, series.item_id)
    add_legend(figure)

    shifts.sharex(fan)
    shifts.axhline(0, color=GREY, linewidth=0.6)
    for shift, colour in zip(effects.beside_others, OTHERS, strict=False):
        shifts.plot(future, shift, color=colour, linewidth=1.3, marker=marker)
    plain(
        shifts.legend(
            shifts.lines[1:], names[: len(OTHERS)], loc="upper left", frameon=False, fontsize="small"
        )
    )
    style(shifts, "Shift of the median by each, beside the others")

    sizes = effects.sizes.iloc[:MOST_BARS]
    rows = np.arange(len(sizes))
    for name, offset, colour in zip(sizes, (-0.2, 0.2), (INK, "#bbbbbb"), strict=True):
        bars.barh(rows + offset, sizes[name], 0.4, color=colour, label=name)
    bars.set_yticks(rows, names[:MOST_BARS], parse_math=False)
    bars.set(xlim=0, ylim=(max(len(sizes), 6) + 0.5, -0.6))
    bars.legend(loc="lower right", frameon=False, fontsize="small")
    style(bars, "Mean absolute shift")


def draw_patch_sizes(
    figure: SubFigure,
    series: Series,
    segments: Sequence[tuple[int, int, int]],
    entropies: np.ndarray,
    sizes: Sequence[int],
) -> None:
    """The series, shaded by each (start, stop, patch size), above each segment's spectral entropy."""
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    colours = dict(zip(sizes, colormaps["turbo"](np.linspace(0.78, 0.18, len(sizes))), strict=True))
    first, end = segments[0][0], segments[-1][1]
    for (start, stop, size), entropy in zip(segments, entropies, strict=True):
        above.axvspan(start, stop, color=colours[size], alpha=0.35, linewidth=0)
        edges = range(stop - (stop - end) % size, start, -size)  # patches count back from the history's end
        above.vlines(edges, 0, 1, "white", linewidth=0.8, transform=above.get_xaxis_transform())
        below.bar(start, entropy, stop - start, align="edge", color=colours[size], edgecolor="white")
    above.plot(np.arange(first, end) + 0.5, series.values[first:end], color=INK, linewidth=0.8)
    below.set(xlim=(first, end), ylim=(0, 1), xlabel="point", ylabel="spectral entropy")
    style(above, series.item_id)
    style(below, "")
    keys = [Patch(color=colour, label=f"patches of {size}") for size, colour in colours.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"


def style(axes: Axes, title: str, width: int = 70) -> None:
    axes.set_title(shortened(title, width), loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)


def save(figure: Figure, target: Target) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an id in a script that the font lacks
        figure.savefig(target, format="png", dpi=110)
