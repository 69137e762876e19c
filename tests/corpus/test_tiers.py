import numpy as np
import pytest
from pydantic import ValidationError

from corpus.tiers import TierSettings, assign_tiers


def test_a_threshold_is_the_floor_of_its_tier_and_no_score_is_tier_0():
    settings = TierSettings(thresholds=(0.8, 0.6, 0.4, 0.2))
    scores = np.array([1, 0.8, 0.79, 0.6, 0.5, 0.2, 0.19, 0, np.nan])
    assert assign_tiers(scores, settings).tolist() == [1, 1, 2, 2, 3, 4, 5, 5, 0]


def test_a_pin_moves_the_scored_series_of_its_dataset_only():
    settings, scores = TierSettings(pinned={"sales": 2}), np.array([0.0, 0.0, np.nan])
    assert assign_tiers(scores, settings, ["sales", "web", "sales"]).tolist() == [2, 5, 0]
    assert assign_tiers(scores, settings, "sales").tolist() == [2, 2, 0]


@pytest.mark.parametrize(
    "fields",
    [
        {"thresholds": (0.1, 0.2, 0.3, 0.4)},
        {"thresholds": (2, 0.3, 0.2, 0.1)},
        {"thresholds": (0.5, float("nan"), 0.2, 0.1)},
        {"thresholds": (0.5, 0.2)},
        {"pinned": {"sales": 6}},
    ],
)
def test_senseless_settings_are_refused(fields):
    with pytest.raises(ValidationError, match=next(iter(fields))):
        TierSettings(**fields)
