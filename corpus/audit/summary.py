"""The audit on one screen."""

import textwrap

from corpus.audit.facts import Audit, QueryRow
from corpus.audit.findings import findings
from corpus.audit.mix import describe_selection, describe_shares
from corpus.audit.text import aligned, compact, counted, listed, percent, printable, times

DATASETS_SHOWN = 8
SCREEN_COLUMNS = 100


def summary(audit: Audit) -> str:
    total, real = audit.totals, [row for row in audit.datasets if row["origin"] == "real"]
    others = {
        "covariates": "as covariates",
        "duplicates": "duplicate",
        "leaks": "leaked",
        "unscorable": "unscorable",
    }
    kept = "selected" if audit.selection.digest else "kept"
    lines = [
        f"corpus  {printable(audit.corpus.path)}  fingerprint {audit.corpus.fingerprint[:16]}",
        f"series  {total['read']:,} read from {counted(len(audit.datasets), 'dataset')}: "
        f"{total['kept']:,} {kept} ({compact(total['points'])} points)"
        + "".join(f", {total[name]:,} {words}" for name, words in others.items() if total[name]),
        *([f"groups  {_groups(audit)}"] if audit.groups else []),
        f"leaks   {leak_status(audit)}",
        f"run     {audit.run} windows (--steps, --batch-size)",
        *(f"{label:7} {text}" for label, text in run_mix(audit).items()),
        "",
    ]
    table = [["", "series", "points", "of points", "of draws", "repeats"]]
    table += [_cells(row["name"], row["series"], row) for row in audit.tiers]
    if real:
        table.append([""] * len(table[0]))
        table += [_cells(row["dataset"], row["kept"], row) for row in real[:DATASETS_SHOWN]]
    lines += aligned(table)
    if rest := real[DATASETS_SHOWN:]:
        share = percent(sum(row["draw_share"] for row in rest))
        lines.append(f"and {len(rest):,} more with {share} of the draws (--query datasets)")

    found = findings(audit)
    lines += ["", counted(len(found), "finding") if found else "no findings"]
    for finding in found:
        line = f"  {finding.kind:11}{finding.text()}"
        lines += textwrap.wrap(line, SCREEN_COLUMNS, subsequent_indent=" " * 13, break_on_hyphens=False)
    return "\n".join(lines)


def run_mix(audit: Audit) -> dict[str, str]:
    """What the tables do not show of a run's own mix, by label. Nothing for the corpus's mix."""
    if audit.run_mixture is None:
        return {}
    shares = describe_shares(audit.corpus, audit.selection, audit.mix)
    selected = describe_selection(audit.manifest, audit.selection)
    if audit.run_mixture.where is not None:
        selected += f", where {printable(audit.run_mixture.where)}"
    return {"select": selected} | {label: text for label, text in shares.items() if label != "most"}


def leak_status(audit: Audit) -> str:
    if audit.manifest.leak_status == "unchecked":
        return "unchecked"
    benchmarks = audit.manifest.checked_against
    names = listed([printable(benchmark.name, 40) for benchmark in benchmarks], 3)
    series = sum(benchmark.series for benchmark in benchmarks)
    return f"checked against {names} ({series:,} series): {audit.totals['leaks']:,} found and excluded"


def _groups(audit: Audit) -> str:
    groups, targets, past, known, categorical = (
        sum(row[name] for row in audit.groups)
        for name in ("groups", "targets", "past", "known", "categorical")
    )
    covariates = f"{known:,} known and {past:,} past covariates ({categorical:,} categorical)"
    return f"{groups:,} with {counted(targets, 'kept target')}" + (f", {covariates}" if past + known else "")


def _cells(name: str, series: int, row: QueryRow) -> list[str]:
    shares = (percent(row["point_share"]), percent(row["draw_share"]))
    return [printable(name, 40), f"{series:,}", compact(row["points"]), *shares, times(row["repeats"])]
