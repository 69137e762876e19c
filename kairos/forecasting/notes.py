"""What was done to how many series during a forecast, for the user to read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kairos.covariates import Covariates, Remark
from kairos.forecasting.adjusting.variants import Variant
from kairos.forecasting.month_days import DAY, FLAGS

EXAMPLES = 3  # series that a line names
WORTH_A_NOTE = 0.02  # a variant with less weight moves only the outermost quantiles
FINAL_GAP = "the history ends in a gap"
UNUSED = "no covariate showed an effect"


@dataclass
class Notes:
    """Counts series by what is said of them. Notes of consecutive batches merge into those of the whole."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, remark: str, series: str) -> None:
        self._add(remark, 1, [series])

    def merge(self, later: "Notes") -> None:
        for remark, count in later.counts.items():
            self._add(remark, count, later.examples[remark])

    def lines(self) -> list[str]:
        """The commonest first."""
        return [
            f"{remark}: {count:,} series ({', '.join(self.examples[remark])}{', ...' * (count > EXAMPLES)})"
            for remark, count in sorted(self.counts.items(), key=lambda item: (-item[1], item[0]))
        ]

    def _add(self, remark: str, count: int, series: list[str]) -> None:
        self.counts[remark] += count
        self.examples[remark] = (self.examples.get(remark, []) + series)[:EXAMPLES]


def described(
    variants: Sequence[Variant], covariates: Covariates | None, remarks: Sequence[Remark]
) -> list[str]:
    """What was done to one series, with each remark once."""
    said = [remark for variant in variants if variant.weight >= WORTH_A_NOTE for remark in variant.remarks]
    said += [FINAL_GAP] * (not np.isfinite(variants[0].history[-1]))
    if covariates and len(covariates.values):
        given = not covariates.names or not {*covariates.names} <= {DAY, *FLAGS}
        said += [covariates.described(remark) for remark in remarks] or [UNUSED] * given
    return list(dict.fromkeys(said))
