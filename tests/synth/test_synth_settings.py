import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from pydantic import ValidationError

import synth
from synth import SynthSettings
from synth.gallery import draw_gallery

MANUAL = Path(__file__).parents[2] / "docs" / "synthetic.md"


@pytest.mark.parametrize("series", [0, 1, 7, 1000, 10**12])
def test_counts_sum_to_the_series_and_stay_within_one_of_their_shares(series):
    settings = SynthSettings(series=series)
    counts, total = settings.counts(), sum(settings.families.values())
    assert sum(counts.values()) == series
    assert all(
        abs(counts.get(name, 0) - series * share / total) < 1 for name, share in settings.families.items()
    )


def test_a_list_of_families_shares_equally_in_any_order():
    settings = SynthSettings(series=11, families=["industrial", "composite"])
    assert settings.counts() == {"composite": 6, "industrial": 5}
    assert settings == SynthSettings(series=11, families={"composite": 1, "growth": 0, "industrial": 1})


def test_growth_is_short_in_a_mix_unless_told_otherwise():
    assert SynthSettings().length_of("growth") == 64
    assert SynthSettings().length_of("calendar") == 24_576
    assert SynthSettings(length=50).length_of("growth") == 50
    assert SynthSettings(families="growth", length=1000).length_of("growth") == 1000
    assert SynthSettings(lengths={"growth": 300}).length_of("growth") == 300


def test_settings_survive_json_and_draw_with_their_seed_length_and_ranges():
    settings = SynthSettings(seed=5, length=99, ranges={"industrial": {"period": 9}})
    assert SynthSettings.model_validate_json(settings.model_dump_json()) == settings
    expected = synth.generate("industrial", 3, 99, 5, first=2, ranges={"period": (9, 9)})
    assert np.array_equal(settings.draw("industrial", 3, first=2).values, expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"families": ["sine"]}, "unknown family 'sine'"),
        ({"families": {"growth": 0}}, "at least one family"),
        ({"families": {"growth": float("inf")}}, "finite"),
        ({"lengths": {"grwth": 9}}, "unknown family 'grwth'"),
        ({"ranges": {"growth": {"walk": [1, 99]}}}, "ranges.growth.walk"),
    ],
)
def test_an_impossible_table_is_refused(table, message):
    with pytest.raises(ValidationError, match=message):
        SynthSettings(**table)


def test_the_manual_has_valid_recipes_and_describes_every_range():
    text = MANUAL.read_text(encoding="utf-8")
    recipes = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert recipes
    for recipe in recipes:
        assert SynthSettings(**tomllib.loads(recipe)["synthetic"]).counts()
    for family in (*synth.FAMILIES, "groups"):
        ranges = getattr(SynthSettings().ranges, family)
        section = text.split(f"### {family}\n")[1].split("\n#")[0]
        documented = dict(re.findall(r"^\| `(\w+)` \| `(.*?)`", section, re.MULTILINE))
        assert documented.keys() == type(ranges).model_fields.keys()
        table = tomllib.loads("\n".join(f"{name} = {value}" for name, value in documented.items()))
        assert type(ranges)(**table) == ranges


def test_the_gallery_has_a_row_for_each_family(tmp_path):
    draw_gallery(tmp_path / "two.png", SynthSettings(families=["growth", "regimes"]), columns=1)
    picture = imread(tmp_path / "two.png")[..., :3]
    coloured = np.ptp(picture, axis=2) > 0.3
    assert all(half.sum() > 100 for half in np.array_split(coloured, 2))
