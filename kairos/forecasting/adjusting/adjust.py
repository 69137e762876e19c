"""From histories to their variants. Training, fine-tuning and forecasting all go through `adjusted`."""

from collections.abc import Sequence

import numpy as np

from corpus.sentinels import as_codes, sentinels_in
from kairos.forecasting.adjusting.curves import exact_curves
from kairos.forecasting.adjusting.faults import lone_points
from kairos.forecasting.adjusting.gaps import dense_gaps
from kairos.forecasting.adjusting.levels import distant_pasts, new_levels
from kairos.forecasting.adjusting.peaks import regular_peaks
from kairos.forecasting.adjusting.variants import Recent, Rule, Variant

RULES: tuple[Rule, ...] = (lone_points, distant_pasts, new_levels, regular_peaks, exact_curves, dense_gaps)
CODES = "codes such as -9999 were read as gaps"
COVARIATE_CODES = "codes such as -9999 in a covariate were read as gaps"


@np.errstate(all="ignore")  # a ratio of zeros is no evidence, and values that overflow are refused later
def adjusted(
    given: Sequence[Variant], context: int, rules: Sequence[Rule] = RULES, lookback: int = 0
) -> list[list[Variant]]:
    """Each given history's variants. The first is itself without its codes, and may have no weight left.

    The rules read the `context`, and codes are sought as far back as the `lookback`.
    """
    recent, lookback = Recent(given, context), max(lookback, context)
    extremes = np.stack([recent.low, recent.high])
    for row, one in enumerate(given):
        if len(earlier := one.history[-lookback:-context]):
            extremes[:, row] = (
                np.fmin.reduce(earlier, initial=recent.low[row]),
                np.fmax.reduce(earlier, initial=recent.high[row]),
            )
    coded = ~np.isnan(as_codes(extremes)).all(0)
    cleaned = [
        _without_covariate_codes(_without_codes(one, lookback) if has_code else one)
        for one, has_code in zip(given, coded, strict=True)
    ]
    recent = Recent(cleaned, context) if coded.any() else recent
    recent.variants = cleaned
    by_row = {one.row: list[Variant]() for one in given}
    for variant in _proposed(recent, context, rules):
        by_row[variant.row].append(variant)
    return list(by_row.values())


def likeliest(variants: Sequence[Variant]) -> Variant:
    return max(variants, key=lambda variant: variant.weight)


def without_faults(histories: Sequence[np.ndarray], context: int, lookback: int = 0) -> list[np.ndarray]:
    """With gaps for their codes and clear faults, and otherwise as they are."""
    given = [Variant(row, history, np.arange(0)) for row, history in enumerate(histories)]
    return [likeliest(variants).history for variants in adjusted(given, context, [lone_points], lookback)]


def _proposed(recent: Recent, context: int, rules: Sequence[Rule]) -> list[Variant]:
    """Each rule takes its share of the weight that is left, and what it proposes meets the later rules."""
    left, others = np.array([one.weight for one in recent.variants]), []
    for number, rule in enumerate(rules, 1):
        proposed, taken = [], np.zeros(len(left))
        for row, variant in rule(recent):
            taken[row] += variant.weight
            if weight := variant.weight * left[row]:
                proposed.append(variant._replace(weight=weight))
        left *= np.maximum(1 - taken, 0)
        others += _proposed(Recent(proposed, context), context, rules[number:]) if proposed else []
    pairs = zip(recent.variants, left.tolist(), strict=True)
    return [one if one.weight == weight else one._replace(weight=weight) for one, weight in pairs] + others


def _without_codes(variant: Variant, lookback: int) -> Variant:
    recent = variant.history[-lookback:]
    if not len(codes := recent[~np.isnan(sentinels_in(recent))]):
        return variant
    return variant.proposed(1.0, CODES, np.where(np.isin(variant.history, codes), np.nan, variant.history))


def _without_covariate_codes(variant: Variant) -> Variant:
    if not variant.covariates:
        return variant
    values, categorical = variant.covariates
    extremes = np.stack([np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)])
    for row in np.flatnonzero(~np.isnan(as_codes(extremes)).all(0) & ~categorical):
        if (coded := ~np.isnan(sentinels_in(values[row]))).any():
            values = values.copy()
            values[row, coded] = np.nan
    if values is variant.covariates[0]:
        return variant
    return variant._replace(covariates=(values, categorical), remarks=(*variant.remarks, COVARIATE_CODES))
