import gc
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from corpus import Corpus
from corpus.files.scratch import scratch_folder
from pipelines.building import build

ROOT = Path(__file__).parents[3]
RECIPE = {"synthetic": {"series": 2, "length": 100, "families": ["composite"]}}
STALLED_BUILD = f"""
import sys
from pipelines.building import build

def stall(function, items):
    print(flush=True)
    sys.stdin.read()

build(sys.argv[1], {RECIPE}, stall)
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


def test_the_next_build_removes_a_killed_ones_scratch_but_not_a_live_ones(temporary, tmp_path):
    (mine := temporary / "kairos-build-notes").mkdir()
    command = [sys.executable, "-c", STALLED_BUILD, tmp_path / "other"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        live = set(temporary.iterdir())
        assert any(path.is_dir() for path in live - {mine})
        build(tmp_path / "corpus", RECIPE)
        assert set(temporary.iterdir()) == live
        other.kill()
    build(tmp_path / "corpus", RECIPE)
    assert list(temporary.iterdir()) == [mine]


def test_one_process_keeps_each_of_its_folders_until_that_one_ends(temporary):
    with scratch_folder("test") as outer:
        with scratch_folder("test") as inner:
            (inner / "file").touch()
        assert outer.is_dir()
        assert not inner.exists()
    assert not any(temporary.iterdir())


def test_a_querys_spill_folder_lasts_as_long_as_its_corpus(temporary):
    corpus = Corpus.open(ROOT / "tests/golden/format_1/corpus")
    spill = Path(corpus.sql("SELECT current_setting('temp_directory')")[0][0].as_py())
    with scratch_folder("test"):
        assert spill.parent in temporary.iterdir()
    del corpus
    gc.collect()
    assert not any(temporary.iterdir())
