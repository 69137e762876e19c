"""`kairos mix`, on a corpus where the right answer is plain."""

import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus import Corpus
from corpus.sampling.sources import source_shares
from pipelines.building import build
from pipelines.cli import main
from pipelines.mixing.recipe_file import learnt_settings, toml_lines
from pipelines.mixing.search import Estimate, updated
from pipelines.recipes import read_recipe
from pipelines.training.pretrain import make_job
from pipelines.training.stream import Stream

TINY = """
[model]
width = 16
heads = 2
head_size = 8
feed_forward = 16
encoder_layers = 1
decoder_layers = 1
context = 32
strides = []
patch_sizes = [8, 16]
top_k = 3
forecast_patch = 4
forecast_tokens = 1
seasonal_anchors = false
covariates = false
[train]
steps = 20
batch_size = 32
"""


def walks(seed, count=12):
    return list(np.random.default_rng(seed).normal(size=(count, 300)).cumsum(1))


def write(path, series):
    pq.write_table(pa.table({"target": series}), path)
    return str(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The target is random walks. `walks` holds two of them in disguise, and `same` nothing else."""
    folder, target = tmp_path_factory.mktemp("mix"), walks(0)
    write(folder / "target.parquet", target)
    datasets = [
        write(folder / "walks.parquet", [*walks(1), 3 * target[0][40:] + 7, target[1]]),
        write(folder / "it's noise.parquet", [np.diff(values) for values in walks(2)]),
        write(folder / "same.parquet", target[2:4]),
    ]
    synthetic = {"series": 6, "length": 300, "groups": 4, "families": {"industrial": 1}}
    build(folder / "corpus", {"datasets": datasets, "synthetic": synthetic})
    (folder / "tiny.toml").write_text(TINY)
    recipe = ("--recipe", folder / "tiny.toml", "--no-ray")
    assert main([*map(str, ("pretrain", folder / "corpus", "--out", folder / "model", *recipe))]) == 0
    return folder


@pytest.fixture
def mix(folder, tmp_path, capsys):
    def command(*options, out="mix.toml", target=folder / "target.parquet"):
        given = (folder / "corpus", "--target", target, "--out", tmp_path / out, *options)
        return main(["mix", *map(str, given)]), *capsys.readouterr()

    return command


def stream_of(folder, *layers):
    corpus = Corpus.open(folder / "corpus")
    return Stream(corpus, make_job(corpus, "unused", *layers).recipe)


def shares_of(stream):
    return source_shares(stream.corpus, stream.sampler.mixture)


def test_series_like_the_targets_come_first_and_its_copies_are_left_out(mix, folder, tmp_path):
    quick = ("--model", folder / "model", "--rounds", 2, "--batch-size", 32, "--no-ray")
    status, table, messages = mix(*quick, "--where", "length > 0 -- all", "--recipe", folder / "tiny.toml")
    assert status == 0, messages
    assert table.splitlines()[1].startswith("walks ")
    assert "as all 2 of the series of same" in messages
    assert "as 2 of the series of walks" in messages

    recipe = read_recipe(str(tmp_path / "mix.toml"))
    assert recipe["model"] == tomllib.loads(TINY)["model"]
    learnt, plain = stream_of(folder, recipe), stream_of(folder, {"mixture": {"where": "dataset <> 'same'"}})
    assert learnt.selection.series == plain.selection.series - 2
    assert shares_of(learnt)["walks"] > 1.5 * shares_of(plain)["walks"]
    assert "already exists" in mix(*quick)[2]

    noise = write(tmp_path / "noise.parquet", [np.diff(values) for values in walks(3)])
    _, table, messages = mix(*quick, "--overwrite", target=noise)
    assert table.splitlines()[1].startswith("it's noise ")
    assert "none of the target's series" in messages


def test_the_recipe_gives_the_learnt_shares_and_groups_keep_theirs(folder):
    weighted = {"mixture": {"dataset_weights": {"walks": 3, "same": 0}}}
    run, wanted = stream_of(folder, weighted), {"walks": 0.1, "it's noise": 0.4, "synthetic/industrial": 0.5}
    settings = learnt_settings(run, [Estimate(name, 0, 0, 0, share) for name, share in wanted.items()])
    groups = shares_of(run)["synthetic/groups"]
    expected = {name: share * (1 - groups) for name, share in wanted.items()} | {"synthetic/groups": groups}
    assert shares_of(stream_of(folder, {"mixture": settings})) == pytest.approx(expected, rel=0.01)


def test_any_name_survives_the_recipe():
    name = 'a.b "c"\\ \n\x7f\x00 é😀 = [x]'
    tables = {"mixture": {name: {name: 1e-7}, "where": name}, "stream": {"shapes": [[1, 2]], "x": True}}
    assert tomllib.loads("\n".join(toml_lines(tables))) == tables


def test_slopes_within_their_noise_move_no_share():
    shares, slopes = np.full(4, 0.25), np.array([-3.0, -1, 1, 3])
    assert updated(shares, slopes, np.full(4, 9.0), shares).tolist() == shares.tolist()
    noisy, clear = (updated(shares, slopes, np.full(4, variance), shares) for variance in (4.0, 0.0))
    assert 0.25 < noisy[3] < clear[3]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (("--rounds", 1), "at least 2"),
        (("--seed", -1), "train.seed"),
        (("--where", "dataset = 'walks'"), "nothing to mix"),
        (("--where", "dataset = 'same'"), "only the target's own series"),
    ],
)
def test_a_hopeless_search_is_refused_before_anything_is_written(mix, tmp_path, options, named):
    status, _, messages = mix("--no-ray", *options)
    assert status == 1
    assert named in messages
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.ray
def test_on_ray_it_trains_its_proxy_and_learns_the_same_mix(mix, ray_instance, tmp_path):
    options = ("--steps", 4, "--batch-size", 16, "--rounds", 2)
    assert mix(*options, out="ray.toml")[0] == 0
    assert mix(*options, "--no-ray", "--model", tmp_path / "ray-proxy", out="here.toml")[0] == 0
    assert (tmp_path / "ray.toml").read_text() == (tmp_path / "here.toml").read_text()
