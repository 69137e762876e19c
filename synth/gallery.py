"""A picture of what some settings generate."""

from pathlib import Path

import fsspec
from matplotlib.figure import Figure

from synth.errors import SynthError
from synth.settings import SynthSettings


def draw_gallery(
    path: str | Path, settings: SynthSettings | None = None, columns: int = 4, points: int = 1024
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
    try:
        with fsspec.open(str(path), "wb") as file:
            figure.savefig(file, format="png", dpi=100)
    except OSError as error:
        raise SynthError(f"cannot write the gallery {path}: {error}") from error
