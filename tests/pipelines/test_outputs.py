"""No command writes into what it reads."""

import shutil
from pathlib import Path

import pytest

from corpus.errors import UserError
from corpus.files.overlap import refuse_overlap
from pipelines.cli import main

STORED = Path(__file__).parents[1] / "golden/format_1"


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data/sales.csv", "data2/a.csv", "raw/linked.csv", "archive/2020/a.csv", "odd [1]/a.csv"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text("y\n1\n2\n3\n")
    links = {"shortcut": "data", "data/linked.csv": "raw/linked.csv", "data/old": "archive", "data/up": "."}
    for link, target in (links | {"data/leaving.csv": "absent.csv", "entering.csv": "data/new.csv"}).items():
        Path(link).symlink_to(tmp_path / target)


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("data/sales.csv", "data/sales.csv"),
        ("data/sales.csv", "shortcut/sales.csv"),
        ("data", "data/new.csv"),
        ("data/", "raw/../data/deeper/new.csv"),
        (".", "new.csv"),
        ("data", "shortcut/new.csv"),
        ("shortcut", "data/new.csv"),
        ("data", "entering.csv"),
        ("data", "data/leaving.csv"),
        ("data", "raw/linked.csv"),
        ("data", "archive/2020/new.csv"),
        ("odd [1]", "odd [1]/new.csv"),
        ("data/*.csv", "data/new.csv"),
        ("data/*.csv", "raw/linked.csv"),
        ("short*/*.csv", "data/new.csv"),
        ("archive/*", "archive/2021/new.csv"),
        ("archive/**/*.csv", "archive/2021/deeper/new.csv"),
        ("s3://bucket/data/", "s3://bucket/data/new.csv"),
        ("s3://bucket/data/*.csv", "s3://bucket/data/new.csv"),
    ],
)
def test_an_output_in_the_input_is_refused(source, output):
    with pytest.raises(UserError, match="is the input"):
        refuse_overlap(output, source)


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("data/sales.csv", "data/new.csv"),
        ("data", "data2/new.csv"),
        ("data", "data.csv"),
        ("data", "raw/new.csv"),
        ("data2/*.csv", "data2/new.parquet"),
        ("data2/*.csv", "data2/out/new.csv"),
    ],
)
def test_an_output_beside_the_input_is_written(source, output):
    for link in ("leaving.csv", "old"):
        Path("data", link).unlink()
    assert main(["forecast", "seasonal-naive", source, "--horizon", "1", "--out", output]) == 0
    assert Path(output).stat().st_size


@pytest.mark.parametrize(
    "command",
    [
        "forecast seasonal-naive data --horizon 1 --out data/new.csv",
        "forecast seasonal-naive data --horizon 1 --out new.csv --plot data/new.png",
        "explain model data --out data/new.png",
        "evaluate seasonal-naive --backtest data --horizon 1 --out data/new.csv",
        "evaluate seasonal-naive --backtest data --horizon 1 --save-history data/new.parquet",
        "evaluate seasonal-naive --gift-eval data --out data/new.csv",
        "evaluate seasonal-naive --tslib raw data --out data/new.csv",
        "build data --out shortcut/new",
        "build raw --exclude data --out data/new",
        "audit data/corpus --html shortcut/corpus/new.html",
        "pretrain data/corpus --no-ray --out data/corpus/new",
    ],
)
def test_every_command_refuses_before_it_writes(command, capsys):
    shutil.copytree(STORED / "corpus", "data/corpus")
    assert main(command.split()) == 1
    assert "is the input" in capsys.readouterr().err
    assert not list(Path().glob("**/new*"))


@pytest.mark.parametrize(
    ("model", "out"), [("memory://k:hush@b/m", "memory://b/x.csv"), ("m", "memory://k:hush@b/x.csv")]
)
def test_keys_in_a_url_are_not_printed(capsys, model, out):
    assert main(["forecast", model, "in.csv", "--horizon", "1", "--out", out]) == 1
    assert "hush" not in "".join(capsys.readouterr())
