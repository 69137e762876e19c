"""What differs between two corpora, in words."""

from collections import Counter, defaultdict

from corpus.audit.facts import Audit
from corpus.audit.text import aligned, listed, percent, printable
from corpus.errors import UserError
from corpus.store.manifest import Manifest

CHANGE_KINDS = ("added", "removed", "rejected", "restored", "changed", "retiered")
SHOWN = 20


def comparison(audit: Audit) -> str:
    if audit.old is None:
        raise UserError("there is no corpus to compare with")
    lines = [
        f"{label}  {printable(corpus.path)}  fingerprint {corpus.fingerprint[:16]}"
        for label, corpus in (("old", audit.old), ("new", audit.corpus))
    ]
    if audit.old.fingerprint == audit.corpus.fingerprint:
        return "\n".join([*lines, "", "the corpora are the same"])

    counts = defaultdict[str, Counter[str]](Counter)
    for row in audit.rows("SELECT dataset, change, count(*) AS series FROM changes GROUP BY ALL"):
        counts[row["dataset"]][row["change"]] = row["series"]
    query = "SELECT dataset, sum(draw_share) AS share FROM {}mixture GROUP BY ALL"
    old, new = ({r["dataset"]: r["share"] for r in audit.rows(query.format(p))} for p in ("old_", ""))
    moved = {name: abs(new.get(name, 0) - old.get(name, 0)) for name in {*old, *new, *counts}}
    names = [name for name in moved if counts[name] or moved[name] >= 0.001]
    names.sort(key=lambda name: (-counts[name].total(), -moved[name], name))

    table = [["series", *CHANGE_KINDS, "old draws", "new draws"]]
    for name in names[:SHOWN]:
        numbers = (f"{counts[name][change]:,}" for change in CHANGE_KINDS)
        table.append([printable(name, 32), *numbers, percent(old.get(name)), percent(new.get(name))])
    table.append(
        ["all datasets", *(f"{sum(c[kind] for c in counts.values()):,}" for kind in CHANGE_KINDS), "", ""]
    )
    lines += ["", *aligned(table)]
    if len(names) > SHOWN:
        lines.append(f"{len(names) - SHOWN:,} more datasets differ (--query changes)")

    before, after = (
        _settings(audit.old.manifest, audit.manifest),
        _settings(audit.manifest, audit.old.manifest),
    )
    differing = [name for name in before | after if before.get(name) != after.get(name)]
    edits = [f"{name}: {before.get(name, 'unset')} -> {after.get(name, 'unset')}" for name in differing]
    if len(edits) > SHOWN:
        edits[SHOWN:] = [f"and {listed(differing[SHOWN:], 3)}"]
    return "\n".join([*lines, "", *map(printable, edits)]).rstrip()


def _settings(manifest: Manifest, other: Manifest) -> dict[str, object]:
    in_both = {dataset.name for dataset in other.datasets}
    against = ", ".join(f"{b.name} ({b.checksum[:8]})" for b in manifest.checked_against)
    return {
        "checked against": against or "nothing",
        **{f"tiers.{name}": value for name, value in manifest.tiers.items()},
        **{f"mixture.{name}": value for name, value in manifest.mixture.items()},
        **{f"weights.{d.name}": d.weight for d in manifest.datasets if d.weight != 1},
        **{f"licence of {d.name}": d.licence for d in manifest.datasets if d.licence and d.name in in_both},
        **{f"domain of {d.name}": d.domain for d in manifest.datasets if d.domain and d.name in in_both},
    }
