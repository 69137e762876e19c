import itertools
import math

import numpy as np
import pandas as pd
import pytest

from pipelines.evaluation.gift_eval import TASKS
from pipelines.evaluation.significance import paired_tests, ratios_by_source


def ratios(**by_rival):
    return pd.DataFrame({(rival, "MASE"): np.exp(logs) for rival, logs in by_rival.items()})


def test_both_p_values_equal_a_count_over_all_changes_of_sign():
    logs = np.array([-0.3, -0.25, -0.2, -0.11, -0.1, -0.04, 0.02, 0.05, -0.5])
    ranks = np.abs(logs).argsort().argsort() + 1
    flips = np.array(list(itertools.product((-1, 1), repeat=len(logs))))
    row = paired_tests(ratios(other=[*logs, 0, np.nan])).iloc[0]
    assert row[["wins", "losses", "ties"]].tolist() == [7, 2, 2]
    assert row["sign test"] == pytest.approx(2 * sum(math.comb(9, k) for k in range(3)) / 2**9)
    assert row["Wilcoxon"] == pytest.approx(np.mean(np.abs(flips @ ranks) >= abs(np.sign(logs) @ ranks)))


def test_holms_correction_multiplies_the_smallest_p_value_by_the_number_of_rivals():
    clear, close = -np.arange(1, 9) / 10, np.array([-1, -2, -3, -4, -5, -6, -7, 8]) / 10
    table = paired_tests(ratios(close=close, clear=clear, same=np.zeros(8)))
    assert table["sign test"].tolist() == pytest.approx([2 * 18 / 256, 3 * 2 / 256, 1])


def test_gift_evals_97_tasks_count_as_the_papers_28_datasets():
    own = pd.DataFrame({"MASE": 1.0}, index=[task.name for task in TASKS])
    other = own.copy()
    other.loc["ett1/D/short"] = 2.0**8  # one of that dataset's eight tasks
    found = ratios_by_source(TASKS, own, {"other": other})["other", "MASE"]
    assert len(found) == 28
    assert found["ett1"] == pytest.approx(0.5)
    assert (found.drop("ett1") == 1).all()
