"""Is one model better than another on a benchmark? Paired tests over its source datasets, as in the paper.

The tasks of one dataset share their series, so they are not independent, and count as one observation: the
mean of their log error ratios. Both tests are two-sided. Holm's correction allows for the number of rivals.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from pipelines.evaluation.benchmark import BenchmarkTask
from pipelines.evaluation.scoring import Result

TIE = 1e-6  # a log ratio this small is rounding


def scores_of(results: Mapping[BenchmarkTask, Result], metrics: Mapping[str, str]) -> pd.DataFrame:
    """[task, label], for `metrics` that map a label to the name in a result."""
    rows = {task.name: result.model for task, result in results.items()}
    return pd.DataFrame(rows).T[list(metrics.values())].set_axis(list(metrics), axis=1)


def ratios_by_source(
    tasks: Sequence[BenchmarkTask], own: pd.DataFrame, rivals: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    """[source, (rival, metric)]: the geometric mean of the model's error over the rival's."""
    sources = {task.name: task.source for task in tasks}
    ratios = pd.concat({name: own / scores for name, scores in rivals.items()}, axis=1)
    with np.errstate(divide="ignore"):
        return np.exp(np.log(ratios).groupby(sources).mean())


def paired_tests(ratios: pd.DataFrame) -> pd.DataFrame:
    """A row for each (rival, metric). A source without a ratio, as both errors were 0, is a tie."""
    rows = {}
    for column, logs in np.log(ratios).items():
        decided = logs[logs.abs() > TIE]
        wins = int((decided < 0).sum())
        rows[column] = {
            "wins": wins,
            "losses": len(decided) - wins,
            "ties": len(logs) - len(decided),
            "sign test": stats.binomtest(wins, len(decided)).pvalue if len(decided) else 1.0,
            "Wilcoxon": stats.wilcoxon(decided).pvalue if len(decided) else 1.0,
        }
    table, tests = pd.DataFrame(rows).T, ["sign test", "Wilcoxon"]
    table[tests] = table[tests].groupby(level=1).transform(_holm)
    return table


def _holm(p_values: pd.Series) -> pd.Series:
    ordered = p_values.sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)
