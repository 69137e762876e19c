import json
import os
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pytest

from corpus import UserError
from corpus.audit import QUERIES, Audit, attach, views
from corpus.files.folder import Folder
from corpus.sampling.default_run import BATCH_SIZE
from corpus.sampling.sampler import Sampler

# The cap of 10% makes both datasets weigh the same; b's weight is split over tiers 1 and 4 (weight 0.5).
DRAWS = {("a", 1): 0.8 / 1.75, ("b", 1): 0.4 / 1.75, ("b", 4): 0.2 / 1.75, ("synthetic", 2): 0.2}


def contents(corpus):
    return {path: path.is_file() and path.read_bytes() for path in Path(corpus.path).rglob("*")}


def test_the_views_count_what_was_read_kept_and_dropped(write, mixed):
    rows = write(mixed).connection.sql
    counts = "SELECT dataset, read, kept, duplicates, leaks, unscorable, points, missing_share FROM datasets"
    assert rows(counts).fetchall() == [
        ("a", 3, 1, 1, 0, 1, 400, 0),
        ("b", 3, 2, 0, 1, 0, 1600, 100 / 1700),
        ("synthetic", 2, 2, 0, 0, 0, 200, 0),
    ]
    assert sorted(rows("SELECT status FROM rejections").fetchall()) == [
        ("constant",),
        ("duplicate",),
        ("leak",),
    ]
    assert rows("SELECT item_id, matched FROM duplicates").fetchall() == [("s1", "a/s0")]
    assert rows("SELECT matched, transform FROM leaks").fetchall() == [("bench/7", "rescaled")]


def test_the_mixture_gives_the_draws_and_repeats_worked_out_by_hand(write, mixed):
    rows = Audit(write(mixed), steps=100, batch_size=10).rows("FROM mixture")
    assert {(row["dataset"], row["tier"]): row["draw_share"] for row in rows} == pytest.approx(DRAWS)
    assert [row["point_share"] for row in rows] == pytest.approx(np.array([400, 800, 800, 200]) / 2200)
    # Each series is shorter than a window, so a draw repeats one series whole.
    assert [row["repeats"] for row in rows] == pytest.approx([800 / 1.75, 400 / 1.75, 200 / 1.75, 100])


def test_a_long_series_is_repeated_once_its_windows_cover_it(write):
    (row,) = Audit(write({"a": [{"length": 21_760}]}), steps=15, batch_size=2).rows("FROM datasets")
    assert row["repeats"] == pytest.approx(3)


def test_the_tiers_view_lists_empty_tiers_and_agrees_with_the_sampler(write, mixed):
    corpus = write(mixed)
    sampler = Sampler(corpus, batch_size=512, seed=0)
    strata = np.concatenate([sampler.visits(number, range(512)).stratum for number in range(10)])
    tiers = corpus.sql("FROM tiers").to_pydict()
    assert tiers["tier"] == [1, 2, 3, 4, 5, None]
    assert tiers["series"] == [2, 0, 0, 1, 0, 2]
    assert tiers["draw_share"] == pytest.approx(np.bincount(strata) / len(strata), abs=0.003)


def test_every_named_query_has_rows_where_there_is_something_to_find(write, mixed):
    old = write(mixed, "old")
    audit = Audit(write(mixed | {"c": [{"sentinel": -9999, "sentinel_count": 3, "group_id": "g"}]}), old=old)
    assert [name for name, query in QUERIES.items() if not audit.rows(query)] == []


@pytest.mark.parametrize(
    "statement",
    [
        "COPY (SELECT 1) TO '{path}/new.csv'",
        "COPY (SELECT 1) TO '{path}/{file}' (USE_TMP_FILE false)",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{path}/manifest.json'",
        "COPY (SELECT 1) TO '{root}/{file}'",
        "COPY (SELECT 1) TO '{root}/{file}' (USE_TMP_FILE false)",
        "COPY (SELECT 1 AS a, 2 AS b) TO '{root}/catalog' (PARTITION_BY a, OVERWRITE)",
        "EXPORT DATABASE '{path}/export'",
        "ATTACH '{path}/new.duckdb'",
        "SET temp_directory = '{path}'",
        "SET enable_external_access = true",
        "DELETE FROM series",
    ],
)
def test_sql_that_would_write_is_refused_and_the_corpus_stays(write, statement):
    corpus = write({"a": [{}]})
    before, root = contents(corpus), views.CatalogFiles(corpus.folder, corpus.manifest).root
    file = f"catalog/{os.listdir(f'{corpus.path}/catalog')[0]}"
    with pytest.raises(UserError, match=r"Error|never writes") as refusal:
        Audit(corpus).rows(statement.format(path=corpus.path, root=root, file=file))
    assert "Traceback" not in str(refusal.value)
    assert contents(corpus) == before


def test_extensions_are_neither_downloaded_nor_loaded_unasked(write):
    names = "'autoinstall_known_extensions', 'autoload_known_extensions', 'enable_external_access'"
    settings = write({"a": [{}]}).sql(f"SELECT value FROM duckdb_settings() WHERE name IN ({names})")
    assert settings["value"].to_pylist() == ["false"] * 3


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("arguments", [(), ("--sql", "FROM series", "--format", "csv")])
def test_a_damaged_catalog_file_is_named_in_one_line(write, mixed, kairos_audit, victim, arguments):
    corpus = write(mixed)
    part = corpus.manifest.parts[victim]
    (file,) = Path(corpus.path).glob(f"catalog/{part.id}-*")
    file.write_bytes(file.read_bytes().replace(b"kept", b"kelp"))
    status, _, error = kairos_audit(corpus, *arguments)
    assert status == 1
    assert error.startswith(f"error: {part.label} in {corpus.path} is damaged")
    assert error.endswith("fails its checksum; rerun the build to repair it\n")


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [(KeyboardInterrupt(), 130, "interrupted"), (OSError("bad disk"), 1, "error: OSError: bad disk\n")],
)
def test_a_read_that_fails_inside_duckdb_shows_no_stack(
    write, mixed, kairos_audit, monkeypatch, failure, status, message
):
    corpus, read = write(mixed), Folder.read

    def failing(folder, name):
        if corpus.manifest.parts[-1].id in name:
            raise failure
        return read(folder, name)

    monkeypatch.setattr(Folder, "read", failing)
    result = kairos_audit(corpus)
    assert result[0] == status
    assert result[2].startswith(message)


def test_the_printed_views_work_in_plain_duckdb_and_skip_unlisted_files(write, mixed, kairos_audit):
    odd = "x'); DROP VIEW series; --\n.shell {p}\x00\\"
    corpus = write(mixed | {odd: [{}]}, "it's [1]*/tier=9")
    shutil.copy(next(Path(corpus.path).glob("catalog/*")), f"{corpus.path}/catalog/unpublished.parquet")
    own = duckdb.connect().execute(kairos_audit(corpus, "--views", "--steps", 10, "--batch-size", 4)[1])
    assert (
        own.sql("FROM datasets").fetchall() == Audit(corpus, 10, 4).connection.sql("FROM datasets").fetchall()
    )
    assert own.execute("SELECT read, kept FROM datasets WHERE dataset = ?", [odd]).fetchall() == [(1, 1)]
    assert own.sql("SELECT count(*), max(tier) FROM series").fetchall() == [(9, 4)]
    own.execute("SET VARIABLE steps = 3000000000")
    assert own.sql("SELECT sum(draws) FROM mixture").fetchall() == [(pytest.approx(12e9),)]


def test_attach_leaves_the_connection_its_own_tables_and_files(write, mixed, tmp_path):
    own = duckdb.connect().execute("CREATE TABLE series AS SELECT 'b' AS dataset")
    corpus = write(mixed)
    attach(corpus.path, attach(corpus.path, own))
    own.execute(
        f"COPY (SELECT kept FROM datasets JOIN memory.series USING (dataset)) TO '{tmp_path}/out.csv'"
    )
    assert (tmp_path / "out.csv").read_text() == "kept\n2\n"


def test_a_corpus_on_s3_is_audited_like_a_local_one(write, mixed, bucket, kairos_audit, tmp_path):
    local, remote = write(mixed), write(mixed, f"{bucket}/corpus")
    assert (
        attach(remote.path).sql("FROM datasets").fetchall()
        == local.connection.sql("FROM datasets").fetchall()
    )
    files = remote.folder.fs.find(remote.path)

    own = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    own.register_filesystem(remote.folder.fs)
    own.execute(kairos_audit(remote, "--views")[1])
    assert own.sql("SELECT count(*) FROM series").fetchall() == [(8,)]

    assert kairos_audit(local, "--html", tmp_path / "local.html")[0] == 0
    assert kairos_audit(remote, "--html", f"{bucket}/report.html")[0] == 0
    assert Folder(bucket).read("report.html") == (tmp_path / "local.html").read_bytes()
    changes = kairos_audit(remote, "--compare", local.path, "--query", "changes", "--format", "json")
    assert json.loads(changes[1]) == []
    assert kairos_audit(remote, "--sql", f"COPY (SELECT 1) TO '{remote.path}/new.csv'")[0] == 1
    assert kairos_audit(remote, "--html", f"{remote.path}/report.html")[0] == 1
    assert remote.folder.fs.find(remote.path) == files


def test_a_runs_condition_and_weights_give_the_mix_that_is_shown(write, mixed, kairos_audit, tmp_path):
    (tmp_path / "run.toml").write_text("train.steps = 10\nmixture.dataset_weights.b = 3")
    corpus, run = write(mixed), ("--recipe", tmp_path / "run.toml", "--where", "missing = 0")
    query = ("--sql", "SELECT dataset, draw_share, draws FROM mixture", "--format", "json")
    rows = json.loads(kairos_audit(corpus, *run, *query)[1])
    shares = [0.2, 0.6, 0.2]  # both datasets are past the cap, so only the weight sets them apart
    assert [row["draw_share"] for row in rows] == pytest.approx(shares)
    assert [row["draws"] for row in rows] == pytest.approx([10 * BATCH_SIZE * share for share in shares])
    assert (
        "4 of 5 kept series, where missing = 0"
        in kairos_audit(corpus, *run, "--html", tmp_path / "a.html")[1]
    )
    assert "4 of 5 kept series" in (tmp_path / "a.html").read_text()
