"""Building into an output that is unfinished, finished, damaged, busy or someone else's."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from corpus import Corpus, UserError
from corpus.files.folder import Folder
from corpus.matching import LeakIndex
from corpus.store.verify import verify
from pipelines.building import build
from pipelines.cli import main

pytestmark = pytest.mark.usefixtures("small_parts")


class Killed(BaseException):
    pass


def die_after(monkeypatch, changes):
    """Let the build write or remove so many files, and no more."""
    left = iter(range(changes))
    for name in ("write", "remove"):
        original = getattr(Folder, name)

        def counted(*arguments, original=original):
            if next(left, None) is None:
                raise Killed
            return original(*arguments)

        monkeypatch.setattr(Folder, name, counted)


def faults(out):
    return [fault for _, fault in verify(Corpus.open(out)) if fault]


def test_a_rebuild_stopped_at_any_write_leaves_a_whole_corpus_and_resumes(save, walks, tmp_path, written):
    before = {"datasets": [save("old/a", walks(0, 2))]}
    after = {"datasets": [{"source": save("new/a", walks(1, 3)), "name": "a"}]}
    clean = build(tmp_path / "clean", after).fingerprint
    for changes in range(100):
        out = tmp_path / str(changes)
        old = build(out, before).fingerprint
        with pytest.MonkeyPatch.context() as patch:
            die_after(patch, changes)
            try:
                build(out, after, drop=["a"])
                break
            except Killed:
                pass
        assert Corpus.open(out).fingerprint in (old, clean)
        assert faults(out) == []
        finished = written(out / "parts")
        assert build(out, after, lambda f, items: map(f, items[::-1]), ["a"]).fingerprint == clean
        assert written(out).keys() == written(tmp_path / "clean").keys()
        assert all(finished.get(name, stamp) == stamp for name, stamp in written(out / "parts").items())
    assert 10 < changes < 99


HOLDER = """
import sys, time
from corpus.files.lock import exclusive
from corpus.files.folder import Folder
with exclusive(Folder(sys.argv[1]), ".kairos-corpus"):
    print("held", flush=True)
    time.sleep(60)
"""


def test_a_live_build_keeps_others_out_and_a_killed_one_does_not(save, walks, out):
    recipe = {"datasets": [save("a", walks(0))]}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, out], stdout=subprocess.PIPE, env=environment
    ) as other:
        try:
            assert other.stdout.readline() == b"held\n"
            with pytest.raises(UserError, match="another run is writing"):
                build(out, recipe)
        finally:
            other.send_signal(signal.SIGKILL)
    assert build(out, recipe).sql("FROM series").num_rows == 6


def test_adding_a_dataset_reads_and_writes_only_that_dataset(save, walks, out, written, monkeypatch):
    from corpus.build import plan

    a, b = save("a", walks(0)), save("b", walks(1))
    ids = build(out, {"datasets": [b]}).sql("SELECT series_id FROM series")
    before, read, original = written(out), set(), plan.read_piece
    monkeypatch.setattr(
        plan, "read_piece", lambda p, *rest, **more: read.update(p.files) or original(p, *rest, **more)
    )
    corpus = build(out, {"datasets": [a, b]})
    assert read == {str(a)}
    assert [name for name, stamp in before.items() if written(out)[name] != stamp] == ["manifest.json"]
    assert corpus.sql("SELECT series_id FROM series WHERE dataset = 'b'") == ids


def test_thresholds_pins_weights_and_exclusions_rewrite_no_values(save, walks, out, written):
    recipe = {"datasets": [save("a", walks(0)), save("b", walks(1))]}
    build(out, recipe)
    values = written(out / "parts")
    recipe["tiers"] = {"thresholds": [0.99, 0.98, 0.97, 0], "pinned": {"b": 2}}
    corpus = build(out, recipe | {"weights": {"a": 3}, "exclude": [save("bench", walks(0)[:1])]})
    assert written(out / "parts") == values
    found = corpus.sql("SELECT DISTINCT dataset, tier, status FROM series ORDER BY ALL").to_pylist()
    assert [tuple(row.values()) for row in found] == [("a", 4, "kept"), ("a", 4, "leak"), ("b", 2, "kept")]
    assert [(d.tier, d.weight) for d in corpus.manifest.datasets] == [(None, 3), (2, 1)]


def test_a_changed_value_or_read_option_is_noticed(tmp_path, out):
    source = tmp_path / "a.csv"
    lines = [f"2020-01-{day:02},{day * 7 % 10}" for day in range(1, 30)]

    def first_value(**options):
        corpus = build(out, {"datasets": [{"source": source, "options": options}]})
        return corpus.series(corpus.sql("SELECT series_id FROM series")[0][0].as_py())[0]

    source.write_text("\n".join(["date,y", *lines]))
    assert first_value() == 7
    stamps = source.stat()
    source.write_text(source.read_text().replace("01-01,7", "01-01,5"))
    os.utime(source, ns=(stamps.st_atime_ns, stamps.st_mtime_ns))
    assert first_value() == 5
    assert np.isnan(first_value(missing_values=["5"]))
    assert len(list((out / "parts").iterdir())) == len(list((out / "catalog").iterdir())) == 1


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": flip,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["parts/{}/c/0", "parts/{}/zarr.json", "catalog/{}-*"])
def test_damage_is_named_and_a_rerun_repairs_just_that(save, walks, out, written, capsys, damage, pattern):
    recipe = {"datasets": [save("a", walks(0))]}
    corpus = build(out, recipe)
    part, before = corpus.manifest.parts[1], written(out)
    (path,) = out.glob(pattern.format(part.id))
    DAMAGE[damage](path)

    assert main(["verify", str(out)]) == 1
    printed = capsys.readouterr().out
    assert [other for other in corpus.manifest.parts if other.id in printed] == [part]
    if path.name != "zarr.json":
        with pytest.raises(UserError, match=f"part {part.id} of a .* is damaged"):
            Corpus.open(out).series(f"{part.id}-0")

    assert build(out, recipe).fingerprint == corpus.fingerprint
    assert main(["verify", str(out)]) == 0
    rewritten = [name for name, stamp in written(out).items() if before[name] != stamp]
    assert [name for name in rewritten if not name.startswith("work")] == [str(path.relative_to(out))]


def test_a_damaged_manifest_or_receipt_is_restored(save, walks, out):
    recipe = {"datasets": [save("a", walks(0))]}
    fingerprint, manifest = build(out, recipe).fingerprint, out / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"weight": 1.0', '"weight": 2.0'))
    flip(next((out / "work").iterdir()))
    with pytest.raises(UserError, match="damaged, edited"):
        Corpus.open(out)
    assert build(out, recipe).fingerprint == fingerprint


def test_a_newer_format_is_neither_read_nor_overwritten(save, walks, out, written):
    recipe = {"datasets": [save("a", walks(0))]}
    build(out, recipe)
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest | {"format_version": 3, "novelty": 1}))
    before = written(out)
    for action in (lambda: Corpus.open(out), lambda: build(out, recipe)):
        with pytest.raises(UserError, match="has corpus format 3"):
            action()
    assert written(out) == before


def test_a_rerun_loses_no_dataset_or_leak_check_unless_told_to(save, walks, out):
    a, b, bench = save("a", walks(0)), save("b", walks(1)), save("bench", walks(2))
    fake = {"series": 4, "length": 64, "families": ["composite"]}
    recipe = {"datasets": [a, b], "exclude": [bench], "synthetic": fake}
    fingerprint = build(out, recipe).fingerprint
    losses = [
        ("b", {"datasets": [a]}),
        ("b", {"datasets": [a, save("elsewhere/b", walks(3))]}),
        ("bench", {"exclude": []}),
        ("synthetic", {"synthetic": {}}),
        ("synthetic", {"synthetic": fake | {"series": 2}}),
        ("synthetic", {"synthetic": fake | {"seed": 1}}),
    ]
    for name, change in losses:
        with pytest.raises(UserError, match=f"--drop {name}"):
            build(out, recipe | change)
        assert (Corpus.open(out).fingerprint, faults(out)) == (fingerprint, [])
    (out / "notes.txt").write_text("mine")
    corpus = build(out, {"datasets": [a]}, drop=["b", "bench", "synthetic"])
    assert {path.name for path in (out / "parts").iterdir()} == corpus.parts.keys()
    assert corpus.manifest.leak_status == "unchecked"
    assert (out / "notes.txt").read_text() == "mine"


def test_unpublished_parts_of_another_dataset_survive_a_build(save, walks, out, written):
    a, b = save("a", walks(0)), save("b", walks(1))
    with pytest.MonkeyPatch.context() as patch:
        die_after(patch, 6)
        with pytest.raises(Killed):
            build(out, {"datasets": [a]})
    with pytest.raises(UserError, match="has not finished"):
        Corpus.open(out)
    unfinished = written(out / "parts")
    build(out, {"datasets": [b]})
    assert unfinished.items() < written(out / "parts").items()


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_a_foreign_folder_a_file_and_a_source_are_refused_as_output(save, walks, out, written, name):
    source = save("a", walks(0))
    out.mkdir()
    (out / name).write_text("{}")
    before = written(out.parent)
    for place, message in [
        (out, "holds other files"),
        (out / name, "is a file"),
        (source.parent / "c", "inside"),
    ]:
        with pytest.raises(UserError, match=message):
            build(place, {"datasets": [source.parent]})
    assert written(out.parent) == before


def test_a_bad_file_stops_the_build_by_name_or_is_skipped_and_recorded(save, walks, out, written):
    folder = save("d/1_good", walks(0)).parent
    (folder / "2_bad.tsf").write_text("@attribute series_name string\n@data\nT1:1,2,oops,4\n")
    with pytest.raises(UserError, match=r"2_bad\.tsf.*--skip-bad-files"):
        build(out, {"datasets": [folder]})
    finished = written(out / "parts")
    assert finished

    (folder / "3_empty.csv").touch()
    corpus = build(out, {"datasets": [folder], "skip_bad_files": True})
    assert corpus.manifest.datasets[0].skipped.keys() == {"2_bad.tsf", "3_empty.csv"}
    assert corpus.sql("FROM series").num_rows == 6
    assert finished.items() <= written(out / "parts").items()
    (folder / "3_empty.csv").unlink()
    with pytest.raises(UserError, match=r"2_bad\.tsf"):
        build(out, {"datasets": [folder]})


def test_the_index_of_excluded_data_is_kept_and_used_only_while_it_is_sound_and_current(
    save, walks, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("corpus.build.benchmarks.CACHED_POINTS", 1)
    monkeypatch.setattr("corpus.build.index_cache.MOST_KEPT", 1)
    made, make = [], LeakIndex.build
    monkeypatch.setattr(LeakIndex, "build", lambda series: made.append(1) or make(series))
    series = walks(0, 2)

    def leaks(out, excluded):
        corpus = build(tmp_path / out, {"datasets": [save("a", series)], "exclude": [save("b", [excluded])]})
        return corpus.sql("SELECT item_id FROM series WHERE status = 'leak'")[0].to_pylist(), len(made)

    assert leaks("first", series[0]) == leaks("second", series[0]) == (["s0"], 1)
    assert leaks("changed", series[1]) == (["s1"], 2)
    (kept,) = (tmp_path / "cache").rglob("*.pickle")
    kept.write_bytes(kept.read_bytes().replace(b"b/s0", b"b/s9"))
    assert leaks("damaged", series[1]) == (["s1"], 3)
    monkeypatch.setenv("XDG_CACHE_HOME", str(kept))  # nothing can be written below a file
    assert leaks("uncached", series[1]) == (["s1"], 4)
