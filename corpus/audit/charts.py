"""The geometry of the report's charts. Only numbers leave here; the template writes the markup."""

from collections.abc import Sequence

import numpy as np

CHART_WIDTH, CHART_HEIGHT = 300, 100  # of a line chart's view box


def paths(*lines: np.ndarray) -> list[str]:
    """SVG paths of series of one length on one scale, broken where values are missing."""
    stacked = np.array(lines, np.float64) / 2  # halved, so that the range cannot overflow
    seen = np.isfinite(stacked)
    if not seen.any():
        return [""] * len(lines)
    low, high = stacked[seen].min(), stacked[seen].max()
    heights = (stacked - low) / (high - low) if high > low else np.full_like(stacked, 0.5)
    xs = np.linspace(0, CHART_WIDTH, stacked.shape[1]).round().astype(int).tolist()
    ys = (CHART_HEIGHT * (1 - np.where(seen, heights, 0))).round().astype(int).tolist()
    return [_path(xs, y, present) for y, present in zip(ys, seen.tolist(), strict=True)]


def _path(xs: Sequence[int], ys: Sequence[int], seen: Sequence[bool]) -> str:
    """Steps are relative, which halves the text. A point between two gaps shows as a dot."""
    steps = [
        f" {xs[i] - xs[i - 1]} {ys[i] - ys[i - 1]}" if i and seen[i - 1] else f"M{xs[i]} {ys[i]}l0 0"
        for i in range(len(xs))
        if seen[i]
    ]
    return "".join(steps).replace(" -", "-")
