"""What is known beside a history: covariates and related series, on the same steps."""

from dataclasses import dataclass

import numpy as np

from corpus.errors import UserError


@dataclass(frozen=True, eq=False)
class Covariates:
    """The covariates of one history. Their order, units and category codes change no forecast.

    NaN is missing, so the future of a past covariate or of a related target is all NaN. In a
    categorical row, any numbers stand for the categories, and NaN is the category "none".
    """

    values: np.ndarray  # [covariates, len(history) + horizon]
    categorical: np.ndarray | None = None  # bool [covariates]; by default none is

    def checked(self, row: int, points: int, horizon: int) -> tuple[np.ndarray, np.ndarray]:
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
        return values, categorical.astype(bool)
