"""`kairos build` and `kairos synth` as a user types them."""

import queue
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import synth
from corpus import Corpus, read_series
from corpus.errors import UserError
from pipelines import synthetic, terminal
from pipelines.building import BuildRecipe, build
from pipelines.cli import main
from pipelines.recipes import read_recipe
from pipelines.tasks import task_runner

SMALL = {"series": 7, "length": 100, "families": ["composite"]}


@pytest.fixture
def sales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(size=(200, 3)).cumsum(axis=0).round(3)
    days = pd.date_range("2020-01-01", periods=200, name="day")
    pd.DataFrame(values, days, ["x", "y", "z"]).to_csv("sales.csv")
    pd.DataFrame(values[:, 1], days, ["other"]).to_csv("bench.csv")
    return "sales.csv"


@pytest.mark.ray
def test_a_build_on_ray_equals_one_in_process_and_reports_in_a_few_lines(sales, ray_instance, capsys):
    Path("r.toml").write_text('[synthetic]\nseries = 99\nlength = 100\nfamilies = ["composite"]\n')
    options = (
        "--exclude bench.csv --synthetic 7 --recipe r.toml --tier sales=2 --weight sales=3 --licence CC0"
    )
    assert main(["build", sales, "--out", "c", *options.split()]) == 0
    printed = capsys.readouterr()
    assert "time day" in printed.err
    assert "10 read: 9 kept (1,100 points), 1 leak" in printed.err
    assert str(Path("c").resolve()) in printed.out
    assert len([line for line in printed.err.splitlines() if not line.endswith(("left", "so far"))]) < 9

    recipe = {"datasets": [{"source": sales, "licence": "CC0"}], "exclude": ["bench.csv"], "synthetic": SMALL}
    recipe |= {"tiers": {"pinned": {"sales": 2}}, "weights": {"sales": 3}}
    assert Corpus.open("c").fingerprint == build("local", recipe).fingerprint


def test_without_ray_a_build_states_its_size_first_and_counts_the_codes(sales, monkeypatch, capsys):
    monkeypatch.setattr("pipelines.cluster.connect", lambda: pytest.fail("Ray was started"))
    monkeypatch.setattr("pipelines.tasks.LARGE_PLAN", 1)
    pd.read_csv(sales).assign(x=lambda table: table.x.mask(table.index < 3, -9999)).to_csv(sales, index=False)
    assert main(["build", sales, "--out", "c", "--no-ray"]) == 0
    printed = capsys.readouterr().err
    assert printed.index("GB on disk") < printed.index("3 values such as -9999 became gaps")
    assert Corpus.open("c").fingerprint == build("local", {"datasets": [sales]}).fingerprint


def test_a_log_gets_the_progress_and_the_time_left_even_while_nothing_finishes(monkeypatch):
    lines = queue.Queue()
    monkeypatch.setattr(terminal, "say", lines.put)
    monkeypatch.setattr(terminal, "LOG_EVERY", 0.001)

    def logged(pattern):
        return any(re.fullmatch(pattern, lines.get(timeout=60)) for _ in range(lines.qsize() + 3))

    with task_runner("out", None, no_ray=True) as (_, map_tasks):
        assert all(map_tasks(logged, [r"tasks 0/2  \d+ s so far", r"tasks 1/2  \d+ s left"]))
        assert logged(r"finishing  \d+ s so far")


@pytest.mark.ray
@pytest.mark.parametrize("form", ["zarr", "parquet"])
def test_synth_on_ray_gives_the_generators_series(sales, ray_instance, monkeypatch, form):
    monkeypatch.setattr(synthetic, "BLOCK_POINTS", 300)
    options = f"--series 7 --length 100 --seed 3 --family composite --out s --format {form}"
    assert main(["synth", *options.split()]) == 0
    if form == "zarr":
        corpus = Corpus.open("s")
        ids = corpus.sql("SELECT series_id FROM series ORDER BY item_id")[0].to_pylist()
        found = [corpus.series(one) for one in ids]
    else:
        found = pq.read_table("s").sort_by("item_id")["target"].to_pylist()
    np.testing.assert_array_equal(found, synth.generate("composite", 7, 100, 3))


def test_a_parquet_export_resumes_repairs_and_refuses_other_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic, "BLOCK_POINTS", 300)
    settings = synth.SynthSettings(**SMALL)
    assert synthetic.export(str(tmp_path), settings) == 0
    before = {path: path.read_bytes() for path in sorted(tmp_path.glob("*.parquet"))}
    lost, cut, _ = before
    lost.unlink()
    cut.write_bytes(before[cut][:-1])
    assert synthetic.export(str(tmp_path), settings) == 1
    with pytest.raises(UserError, match="other settings"):
        synthetic.export(str(tmp_path), synth.SynthSettings(**SMALL, seed=1))
    assert {path: path.read_bytes() for path in tmp_path.glob("*.parquet")} == before
    found = [series.values for series in read_series(tmp_path)]
    np.testing.assert_array_equal(found, synth.generate("composite", 7, 100, 0))


@pytest.mark.parametrize("option", ["--preview", "--preview-groups"])
def test_a_preview_needs_no_output_and_replaces_no_file(sales, option):
    arguments = ["synth", option, "p.png", "--family", "composite", "--length", "100"]
    assert main(arguments) == 0
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert main(arguments) == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build --out c", "nothing to build"),
        ("build absent.csv --out c", "absent.csv: no such file"),
        ("build sales.csv --out c --exclude absent", "absent: no such file"),
        ("build sales.csv --out c --synthetic -1", "synthetic.series"),
        ("build sales.csv --out c --tier sales=6", "tiers.pinned.sales"),
        ("build sales.csv --out c --thresholds 0.1 0.2 0.3 0.4", "falling"),
        ("build --out c --synthetic 5 --freq h", "apply to a SOURCE"),
        ("build sales.csv --out bench.csv", "is a file"),
        ("build sales.csv --out bench.csv/c", "bench.csv"),
        (
            "build sales.csv --out s3://key:secret@bucket/c",
            "s3://bucket/c: give credentials in the environment",
        ),
        ("synth --series 5 --out c --family sine", "sine"),
        ("synth --series 1000000000000 --out c", "ask for fewer"),
        ("synth --out c", "--series N"),
        ("synth --series 5 --out . --format parquet", "holds other files"),
        ("verify .", "not a corpus"),
    ],
)
def test_a_wrong_command_gets_one_line_before_ray_starts(sales, capsys, monkeypatch, command, message):
    monkeypatch.setattr("pipelines.cluster.connect", lambda: pytest.fail("Ray was started"))
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("c").exists()


def test_the_prests_recipe_is_valid_and_asks_for_15_billion_synthetic_points():
    recipe = BuildRecipe.model_validate(read_recipe(str(Path(__file__).parents[2] / "recipes/prests.toml")))
    points = sum(n * recipe.synthetic.length_of(family) for family, n in recipe.synthetic.counts().items())
    assert points == pytest.approx(15e9, rel=0.001)
    assert {"gift_eval", "ETTh1"} <= {source.title for source in recipe.exclude}
