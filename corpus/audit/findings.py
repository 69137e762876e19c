"""What deserves attention before a corpus is trained on."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from corpus.audit.facts import Audit, QueryRow
from corpus.audit.text import counted, listed, percent, printable, times

DOMINANT_SHARE = 0.25  # of all draws
DOMINANT_EXCESS = 1.5  # times an even split, so that two datasets of one size are no finding
MANY_REPEATS = 100
MANY_MISSING = 0.2
MANY_LEAKS = 0.1  # of a dataset's series
MANY_REJECTED = 0.5

FINDING_KINDS = {
    "no-draws": "Add data, or give a dataset a weight above 0.",
    "unchecked": "Rebuild with --exclude and the benchmark's files.",
    "related": "A dataset that a benchmark was cut from may be better left out whole.",
    "dominant": "Lower its entry in the recipe's [weights], or add other data.",
    "repeats": "Add data, lower the weights, or plan a shorter run.",
    "empty-tier": "Add such data, or move the thresholds in the recipe's [tiers].",
    "missing": "Check the inferred frequency: too fine a grid reads as gaps.",
    "sentinels": "Rebuild without --keep-sentinels, and they become gaps.",
    "rejected": "--query rejections gives the reasons.",
    "skipped": "Repair the files and rerun the build; manifest.json gives each cause.",
    "licence": "State each dataset's licence in the recipe.",
}


@dataclass(frozen=True)
class Finding:
    kind: str
    statement: str
    items: tuple[str, ...] = ()  # the worst first

    @property
    def advice(self) -> str:
        return FINDING_KINDS[self.kind]

    def text(self, shown: int = 2) -> str:
        return f"{self.statement}: {listed(self.items, shown)}" if self.items else self.statement


def findings(audit: Audit) -> list[Finding]:
    """At most one of each kind, the gravest first."""
    found = [*_of_corpus(audit), *(finding for finding in _of_datasets(audit) if finding.items)]
    return sorted(found, key=lambda finding: list(FINDING_KINDS).index(finding.kind))


def _of_corpus(audit: Audit) -> Iterator[Finding]:
    if not any(row["draw_share"] for row in audit.tiers):
        yield Finding("no-draws", "no series can be drawn, so this corpus cannot be trained on")
    tiers = [row for row in audit.tiers if row["origin"] == "real"]
    empty = [str(row["tier"]) for row in tiers if not row["series"]]
    if len(empty) == len(tiers):
        return  # no real series was kept
    if audit.manifest.leak_status == "unchecked":
        yield Finding("unchecked", "not checked against any benchmark: scores on one may be inflated")
    if empty:
        which = f"tier {empty[0]} is" if len(empty) == 1 else f"tiers {', '.join(empty)} are"
        used = ", ".join(f"{r['name']} {percent(r['draw_share'])}" for r in audit.tiers if r["series"])
        yield Finding("empty-tier", f"{which} empty; the draws go to {used}")


def _of_datasets(audit: Audit) -> Iterator[Finding]:
    real = [row for row in audit.datasets if row["origin"] == "real"]
    kept = [row for row in real if row["kept"]]
    shares = [row["draw_share"] for row in real if row["draw_share"]]
    dominant = max(DOMINANT_SHARE, DOMINANT_EXCESS * sum(shares) / max(len(shares), 1))

    def over(
        rows: list[QueryRow],
        measure: Callable[[QueryRow], float],
        limit: float,
        detail: Callable[[QueryRow], str],
    ) -> tuple[str, ...]:
        worst = sorted((row for row in rows if measure(row) > limit), key=measure, reverse=True)
        return tuple(f"{printable(row['dataset'], 60)} ({detail(row)})" for row in worst)

    yield Finding(
        "related",
        "may share a source with a benchmark",
        over(
            kept,
            lambda r: r["leaks"] / r["read"],
            MANY_LEAKS,
            lambda r: f"{r['leaks']:,} leaked, {r['kept']:,} kept",
        ),
    )
    yield Finding(
        "dominant",
        "a large share of the draws",
        over(kept, lambda r: r["draw_share"], dominant, lambda r: percent(r["draw_share"])),
    )
    yield Finding(
        "repeats",
        f"seen over {MANY_REPEATS} times",
        over(audit.datasets, lambda r: r["repeats"] or 0, MANY_REPEATS, lambda r: times(r["repeats"])),
    )
    yield Finding(
        "missing",
        "many missing values",
        over(kept, lambda r: r["missing_share"], MANY_MISSING, lambda r: percent(r["missing_share"])),
    )
    if audit.manifest.recipe.get("keep_sentinels", True):  # as every build of format 1 did
        yield Finding(
            "sentinels",
            "likely codes for no reading",
            over(kept, lambda r: r["sentinel_series"], 0, _sentinel),
        )
    yield Finding(
        "rejected",
        "most series rejected",
        over(
            real,
            lambda r: _rejected(r) / max(r["read"], 1),
            MANY_REJECTED,
            lambda r: f"{_rejected(r):,} of {r['read']:,}",
        ),
    )
    yield Finding(
        "skipped",
        "unreadable input left out",
        over(real, lambda r: r["skipped_files"], 0, lambda r: counted(r["skipped_files"], "file")),
    )
    unstated = tuple(printable(row["dataset"], 60) for row in kept if _unstated(row["licence"]))
    yield Finding("licence", "no licence stated", unstated)


def _rejected(row: QueryRow) -> int:
    return row["duplicates"] + row["leaks"] + row["unscorable"]


def _sentinel(row: QueryRow) -> str:
    return f"{row['sentinel']:.10g} in {row['sentinel_series']:,} series"


def _unstated(licence: str | None) -> bool:
    return bool(re.match(r"\W*(\Z|(n/a|none|unknown|unstated|not stated)\b)", licence or "", re.IGNORECASE))
