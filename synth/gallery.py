"""A picture of what some settings generate."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from matplotlib.figure import Figure

from synth.errors import SynthError
from synth.settings import SynthSettings


def draw_gallery(
    file: str | Path | BinaryIO, settings: SynthSettings | None = None, columns: int = 4, points: int = 1024
) -> None:
    """Write a PNG with a row for each family: up to `points` last points of its first `columns` series."""
    if columns < 1 or points < 1:
        raise SynthError("a gallery needs at least one column and one point")
    settings = settings or SynthSettings()
    figure = Figure(figsize=(3.4 * columns, 1.15 * len(settings.families)), layout="constrained")
    grid = figure.subplots(len(settings.families), columns, squeeze=False)
    for row, (family, axes) in enumerate(zip(settings.families, grid, strict=True)):
        draws = settings.draw(family, columns)
        for axis, values, period in zip(axes, draws.values, draws.parameters["period"], strict=True):
            shown = min(points, max(20 * period, 200)) if period > 1 else points  # more cycles blur
            axis.plot(range(len(values))[-shown:], values[-shown:], color=f"C{row}", linewidth=0.6)
            axis.set_title(family + (f", period {period}" if period > 1 else ""), loc="left", size=8, pad=2)
            axis.margins(x=0)
            axis.tick_params(labelsize=6, length=2, pad=1)
            axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, format="png", dpi=100)


def draw_group_gallery(
    file: str | Path | BinaryIO, settings: SynthSettings | None = None, groups: int = 12, points: int = 400
) -> None:
    """Write a PNG with a panel for each of the first groups: up to `points` last points of every member."""
    if groups < 1 or points < 1:
        raise SynthError("a gallery needs at least one group and one point")
    columns = min(groups, 3)
    rows = -(-groups // columns)
    figure = Figure(figsize=(4.6 * columns, 2.6 * rows), layout="constrained")
    for number, group in enumerate((settings or SynthSettings()).draw_groups(groups), 1):
        axis, drawn = figure.add_subplot(rows, columns, number), group.parameters
        labels = ["target", *map(_label, drawn["members"], group.roles[1:])]
        for member, values in enumerate(group.values[:, -points:]):
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
            height = 0.8 if member else 2.5
            colour = "black" if not member else "C0" if member <= drawn["causes"] else "C7"
            scaled = height * (values - low) / ((high - low) or 1) - member
            axis.plot(
                scaled, "." if group.categorical[member] else "-", color=colour, linewidth=0.6, markersize=1
            )
        axis.set_yticks(0.4 - np.arange(len(labels)), labels)
        how = "multiply" if drawn["multiplicative"] else "add"
        axis.set_title(f"period {drawn['period']}; causes (blue) {how}", loc="left", size=8, pad=2)
        axis.margins(x=0)
        axis.tick_params(labelsize=6, length=0, pad=2)
        axis.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(file, format="png", dpi=100)


def _label(drawn: dict[str, Any], role: str) -> str:
    response = drawn.get("response", "").replace("_", "-") if drawn["kind"] == "driver" else ""
    return f"{response} {drawn['kind']}{' (past)' * (role == 'past')}".strip()
