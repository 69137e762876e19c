"""The command line tells the user's mistakes from our bugs."""

import pickle
from pathlib import Path

import pytest

from corpus import StoreUnreachable, UserError
from pipelines.cli import main
from synth.errors import SynthError

STORED = Path(__file__).parents[1] / "golden/format_1"
BUG = " (probably a bug in kairos: set KAIROS_TRACEBACK=1 for the traceback)"


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (UserError("no such\ncolumn"), "no such column"),
        (StoreUnreachable("cannot reach s3://k:hush@b"), "cannot reach s3://b"),
        (SynthError("unknown family"), "unknown family"),
        (PermissionError(13, "Permission denied", "a.csv"), "a.csv: Permission denied"),
        (MemoryError(), "out of memory"),
        (ValueError("shapes differ in s3://k:hush@b"), f"ValueError: shapes differ in s3://b{BUG}"),
        (KeyError("tier"), f"KeyError: 'tier'{BUG}"),
    ],
)
def test_a_failure_is_one_line_also_when_it_comes_from_a_worker(error, line, monkeypatch, capsys):
    def fail(arguments):
        raise pickle.loads(pickle.dumps(error))

    monkeypatch.setattr("pipelines.commands.verify.run", fail)
    assert main(["verify", "corpus"]) == 1
    assert capsys.readouterr().err == f"error: {line}\n"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("verify nope://corpus", "Protocol not known: nope"),
        ("forecast seasonal-naive {sales} --horizon 1 --out loop/a.csv", "symbolic links"),
        ("forecast seasonal-naive {sales} --horizon 1 --out list.toml/a.csv", "list.toml is a file"),
        ("evaluate seasonal-naive --gift-eval nope://data", "Protocol not known: nope"),
        ("evaluate seasonal-naive --fev nope://data", "Protocol not known: nope"),
        ("evaluate seasonal-naive --tslib nope://data", "Protocol not known: nope"),
        ("pretrain {corpus} --out run --recipe list.toml", "unknown model preset"),
        ("pretrain {corpus} --out run --recipe name.toml", "name: unknown setting"),
        ("pretrain {corpus} --out run --recipe .", "cannot read the recipe"),
        ("audit {corpus} --sql SELECT'infinity'::date", "cast it to VARCHAR"),
    ],
)
def test_a_mistake_that_a_library_notices_is_not_called_a_bug(command, named, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("list.toml").write_text("[model]\npreset = [1]")
    Path("name.toml").write_text("[model]\nname = 'mine'")
    Path("loop").symlink_to("loop")
    paths = {"corpus": STORED / "corpus", "sales": STORED / "sources/shops.csv"}
    assert main([word.format(**paths) for word in command.split()]) == 1
    message = capsys.readouterr().err
    assert "a bug" not in message
    assert named in message
