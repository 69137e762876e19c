"""What is known beside a history: covariates and related series, on the same steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from corpus.errors import UserError

CovariateRows = tuple[np.ndarray, np.ndarray]  # values [covariates, history + horizon]; which are categorical


class Remark(NamedTuple):
    """What a user should know of a history's covariates."""

    text: str  # with places for the covariate's {name}, and for its {label}
    row: int | None = None  # of the covariate
    code: float | None = None  # of the label
    cause: str = ""  # of a failure


@dataclass(frozen=True, eq=False)
class Covariates:
    """The covariates of one history. Their order, units and category codes change no forecast.

    NaN is missing, so the future of a past covariate or of a related target is all NaN. In a
    categorical row, any numbers stand for the categories, and NaN is the category "none".
    """

    values: np.ndarray  # [covariates, len(history) + horizon]
    categorical: np.ndarray | None = None  # bool [covariates]; by default none is
    names: Sequence[str] | None = None  # for notes; by default the rows' numbers
    labels: Sequence[Sequence[str]] | None = None  # for notes: by row, the text of each code
    # int [len(history) + horizon]: by how many steps the clock that the series follows is ahead at each step.
    clock: np.ndarray | None = None

    def chosen(self, rows: np.ndarray) -> "Covariates":
        """Those that are true in `rows`."""
        categorical = None if self.categorical is None else np.asarray(self.categorical)[rows]
        names = self.names and list(compress(self.names, rows))
        labels = self.labels and list(compress(self.labels, rows))
        return Covariates(self.values[rows], categorical, names, labels, self.clock)

    def described(self, remark: Remark) -> str:
        if remark.row is None:
            return remark.text
        labels, code = self.labels[remark.row] if self.labels else (), remark.code or 0.0
        label = (
            repr(labels[int(code)])
            if 0 <= code < len(labels)
            else "of an empty cell"
            if code != code
            else f"{code:g}"
        )
        return remark.text.format(
            name=repr(self.names[remark.row]) if self.names else remark.row, label=label
        )

    def checked(self, row: int, points: int, horizon: int) -> CovariateRows:
        """(values, categorical) as arrays, if they fit history number `row` of this many points."""
        try:
            values = self.values
            if isinstance(values, np.ma.MaskedArray):
                values = np.ma.filled(values.astype(np.float64), np.nan)
            values = np.asarray(values)
            values = values if values.dtype.kind == "f" else np.asarray(self.values, np.float64)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"covariates of history {row} are not all numbers (give categories as codes): {error}"
            ) from error
        if values.ndim != 2 or values.shape[1] != points + horizon:
            raise UserError(
                f"the covariates of history {row} have shape {values.shape}: pass a row for each, of "
                f"{points} points of history and {horizon} of the horizon, with NaN for what is not known"
            )
        categorical = (
            np.zeros(len(values), bool) if self.categorical is None else np.asarray(self.categorical)
        )
        if categorical.shape != (len(values),) or not np.isin(categorical, (0, 1)).all():
            raise UserError(
                f"`categorical` of history {row} needs {len(values)} flags, one for each covariate"
            )
        sizes = {"names": len(values), "labels": len(values), "clock": points + horizon}
        for name, size in sizes.items():
            if (given := getattr(self, name)) is not None and len(given) != size:
                raise UserError(f"`{name}` of history {row} needs {size} entries, not {len(given)}")
        return values, categorical.astype(bool)
