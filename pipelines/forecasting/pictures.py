"""Pictures of forecasts, and of the patch sizes that a model chooses."""

import os
import warnings
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import pandas as pd
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from corpus.readers.time import frequency
from corpus.series import Series

Target = str | os.PathLike[str] | BinaryIO
INK, BLUE = "#222222", "#1f63b0"


def draw_forecasts(
    target: Target,
    forecasts: Sequence[tuple[Series, np.ndarray]],
    actuals: Sequence[np.ndarray] | None = None,
    title: str = "",
) -> None:
    """A PNG with a fan chart per (history, quantiles [9, horizon]); `actuals` are what then happened."""
    columns = 1 if len(forecasts) < 4 else 2
    rows = -(-len(forecasts) // columns)
    figure = Figure(figsize=(12, 0.8 + 2.4 * rows), layout="constrained")
    for panel, (series, quantiles) in enumerate(forecasts):
        axes = figure.add_subplot(rows, columns, panel + 1)
        draw_fan(axes, series, quantiles, None if actuals is None else actuals[panel])
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    if title:
        figure.suptitle(title, parse_math=False)
    save(figure, target)


def draw_fan(axes: Axes, series: Series, quantiles: np.ndarray, actual: np.ndarray | None) -> None:
    horizon = quantiles.shape[1]
    shown = min(len(series.values), max(4 * horizon, 60))
    stamps = time_axis(axes, series, shown, horizon)
    past, future, marker = stamps[:shown], stamps[shown:], "o" if horizon < 4 else ""
    axes.plot(past, series.values[-shown:], color=INK, linewidth=1, marker=".", markersize=2, label="history")
    for outer, label in enumerate(("80%, 60%, 40% and 20% bands", "", "", "")):
        band = axes.vlines if horizon == 1 else axes.fill_between
        width = 8 if horizon == 1 else 0
        band(
            future,
            quantiles[outer],
            quantiles[-1 - outer],
            color=BLUE,
            alpha=0.16,
            linewidth=width,
            label=label,
        )
    axes.plot(
        future, quantiles[len(quantiles) // 2], color=BLUE, linewidth=1.4, marker=marker, label="median"
    )
    if actual is not None:
        axes.plot(future, actual, color="#d1590f", linewidth=1, marker=marker, label="actual")
    style(axes, series.item_id)


def time_axis(axes: Axes, series: Series, shown: int, horizon: int) -> np.ndarray:
    """Positions of the last `shown` points and of the horizon: local stamps, or indices without them."""
    first = len(series.values) - shown
    stamps = frequency.stamps(series, first, shown + horizon)
    if not isinstance(stamps, pd.DatetimeIndex):
        return stamps.to_numpy()
    locator = dates.AutoDateLocator(maxticks=8, tz=stamps.tz)
    axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, tz=stamps.tz))
    return dates.date2num(stamps.tz_convert(None) if stamps.tz else stamps)


def draw_patch_sizes(
    target: Target,
    series: Series,
    segments: Sequence[tuple[int, int, int]],
    entropies: np.ndarray,
    sizes: Sequence[int],
) -> None:
    """The series, shaded by each (start, stop, patch size), above each segment's spectral entropy."""
    figure = Figure(figsize=(12, 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    colours = dict(zip(sizes, colormaps["turbo"](np.linspace(0.78, 0.18, len(sizes))), strict=True))
    for (start, stop, size), entropy in zip(segments, entropies, strict=True):
        above.axvspan(start, stop, color=colours[size], alpha=0.35, linewidth=0)
        above.vlines(
            range(stop, start, -size), 0, 1, "white", linewidth=0.8, transform=above.get_xaxis_transform()
        )
        below.bar(start, entropy, stop - start, align="edge", color=colours[size], edgecolor="white")
    first, end = segments[0][0], segments[-1][1]
    above.plot(np.arange(first, end) + 0.5, series.values[first:end], color=INK, linewidth=0.8)
    below.set(xlim=(first, end), ylim=(0, 1), xlabel="point", ylabel="spectral entropy")
    style(above, series.item_id)
    style(below, "")
    keys = [Patch(color=colour, label=f"patches of {size}") for size, colour in colours.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    save(figure, target)


def style(axes: Axes, title: str) -> None:
    axes.set_title(title if len(title) <= 70 else f"{title[:35]}…{title[-34:]}", loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)


def save(figure: Figure, target: Target) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an id in a script that the font lacks
        figure.savefig(target, format="png", dpi=110)
