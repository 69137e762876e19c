import json
from typing import get_args

import numpy as np
import pytest
from matplotlib.image import imread

import synth
from synth.gallery import draw_group_gallery
from synth.groups import GroupRanges
from synth.groups.ranges import Cause, Decoy

PLAIN = {name: 0 for name in GroupRanges.model_fields if name.endswith("probability")} | {
    "periods": 7,
    "causes": 1,
    "decoys": 0,
    "kinds": "driver",
    "responses": "linear",
    "effect": 100,
}


def groups(count=12, **ranges):
    return synth.generate_groups(count, 1000, seed=1, ranges=PLAIN | ranges)


def unexplained(target, *features):
    """The share of the target's variance that least squares on the features leaves."""
    design = np.column_stack([np.ones(len(target)), *features]).astype(float)
    return np.var(target - design @ np.linalg.lstsq(design, target)[0]) / np.var(target)


def test_a_group_depends_on_its_index_and_seed_alone():
    whole = synth.generate_groups(30, 500, seed=3)
    for group, again in zip(whole[20:], synth.generate_groups(10, 500, seed=3, first=20), strict=True):
        np.testing.assert_array_equal(group.values, again.values)
        assert (group.roles, group.parameters) == (again.roles, again.parameters)
    targets = {group.values[0].tobytes() for group in whole + synth.generate_groups(30, 500, seed=4)}
    assert len(targets) == 60


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("length", [1, 2, 9, 700])
def test_groups_are_well_formed_at_any_length(length):
    kinds = set()
    for group in synth.generate_groups(150, length):
        members, points = group.values.shape
        assert group.values.dtype == np.float32
        assert members == len(group.roles) == len(group.categorical) >= 2
        assert 1 <= points <= length
        assert group.roles[0] == "target"
        assert not np.isinf(group.values).any()
        codes = np.nan_to_num(group.values[group.categorical])
        assert (codes == np.abs(codes).round()).all()
        kinds |= {
            member["kind"] for member in json.loads(json.dumps(group.parameters, allow_nan=False))["members"]
        }
    assert kinds == {*get_args(Cause), *get_args(Decoy)}


def test_a_linear_driver_explains_its_target_and_a_u_shaped_one_needs_a_curve():
    assert all(unexplained(*group.values) < 0.02 for group in groups())
    curved = [group.values for group in groups(responses="u_shaped")]
    assert np.median([unexplained(y, x) for y, x in curved]) > 0.2
    assert all(unexplained(y, *(np.abs(x - knee) for knee in np.arange(-3, 4, 0.5))) < 0.1 for y, x in curved)


def test_multiplicative_effects_are_linear_in_the_logarithm():
    assert all(
        unexplained(np.log(g.values[0]), g.values[1]) < 0.1 for g in groups(multiplicative_probability=1)
    )


def test_a_closure_zeroes_the_target():
    values = np.concatenate([group.values for group in groups(kinds="closure")], 1)
    assert 0 < values[1].mean() < 1
    np.testing.assert_array_equal(values[0] == 0, values[1] == 0)


def test_a_past_driver_leads_by_its_recorded_lag():
    lags = []
    for group in groups(past_probability=1):
        (target, driver), lag = group.values, int(group.parameters["members"][0].get("lag", 0))
        assert group.roles == ("target", "past")
        assert unexplained(target[lag:], driver[: len(driver) - lag]) < 0.02
        lags.append(lag)
    assert max(lags) > 3


def test_each_state_has_an_effect_of_its_own():
    for group in groups(kinds="state"):
        target, state = group.values
        assert group.categorical.tolist() == [False, True]
        assert unexplained(target, *(state == code for code in range(8))) < 0.3


@pytest.mark.parametrize("kind", ["irrelevant", "spurious"])
def test_a_decoy_leaves_the_target_as_it_was(kind):
    for alone, beside in zip(groups(), groups(decoys=2, decoy_kinds=kind), strict=True):
        assert len(beside.values) == 4
        np.testing.assert_array_equal(alone.values, beside.values[:2])


def test_groups_come_with_the_default_mix_unless_told_otherwise():
    assert synth.SynthSettings(series=1000).group_count == 25
    assert synth.SynthSettings(series=1000, groups=0).group_count == 0
    assert synth.SynthSettings(series=1000, families=["composite"]).group_count == 0
    with pytest.raises(synth.SynthError, match=r"groups\.kinds"):
        synth.generate_groups(1, ranges={"kinds": "sunspots"})


def test_the_gallery_shows_causes_in_colour(tmp_path):
    for causes in (0, 2):
        settings = synth.SynthSettings(length=300, ranges={"groups": {"causes": causes}})
        draw_group_gallery(tmp_path / "groups.png", settings, groups=2)
        assert (np.ptp(imread(tmp_path / "groups.png")[..., :3], axis=2) > 0.3).any() == bool(causes)
