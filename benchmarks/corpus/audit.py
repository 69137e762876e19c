"""The audit's summary beside one plain DuckDB grouped scan, and the report's size and memory.

    python -m benchmarks.corpus.large_corpus BIG
    python -m benchmarks.corpus.audit BIG

The summary's time includes opening the corpus and creating the views. The page cache is warm for both.
"""

import argparse
import resource
import time
from pathlib import Path

import duckdb

from corpus import Corpus
from corpus.audit import Audit, report_html, summary

PLAIN = "SELECT dataset, tier, status, count(*), sum(length) FROM read_parquet(?) GROUP BY ALL"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    path = parser.parse_args().corpus
    for file in (path / "catalog").iterdir():
        file.read_bytes()

    start = time.process_time()
    audit = Audit(Corpus.open(path))
    summary(audit)
    summarised = time.process_time()
    page = report_html(audit).encode()
    reported = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # before the plain scan adds its own
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        groups = connection.execute(PLAIN, [f"{path}/catalog/*.parquet"]).fetchall()
    ours, plain = summarised - start, time.process_time() - reported

    series = sum(group[3] for group in groups)
    assert series == audit.totals["read"], "the two scans counted different series"
    print(f"{series:,} series in {len(audit.manifest.parts):,} parts")
    print(f"plain scan  {plain:.1f} CPU-s")
    print(f"summary     {ours:.1f} CPU-s, {ours / plain:.2f}x the plain scan")
    print(f"report      {reported - summarised:.1f} CPU-s more, {len(page) / 1e6:.2f} MB")
    print(f"memory      {peak / 1e9:.2f} GB at the peak of summary and report")


if __name__ == "__main__":
    main()
