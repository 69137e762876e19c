"""The audit as one self-contained HTML page, of bounded size however large the corpus."""

import json
from collections import defaultdict
from collections.abc import Iterable
from importlib.resources import files
from itertools import groupby

import jinja2
import numpy as np

from corpus.audit import text
from corpus.audit.exhibits import ENTROPY_BINS, Exhibits
from corpus.audit.facts import Audit
from corpus.audit.findings import findings
from corpus.audit.summary import run_mix
from corpus.store.manifest import TIERS

MOST_DATASETS = 1500
MOST_GROUPED_DATASETS = 200
CHART_BARS = 10
MOST_RECIPE = 100_000  # characters

Bars = list[tuple[str, list[float]]]  # a name, and its share of the whole in each stratum


def report_html(audit: Audit) -> str:
    exhibits, manifest = Exhibits(audit), audit.manifest
    mixture = audit.rows("FROM mixture")
    for cell in mixture:
        cell["stratum"] = cell["tier"] - 1 if cell["origin"] == "real" else TIERS
    has_domains = any(d.domain for d in manifest.datasets if d.origin == "real")
    domain = {d.name: (d.domain or "not given") if has_domains else d.name for d in manifest.datasets}
    by_tier = defaultdict[str, list[float]](lambda: [0.0] * TIERS)
    for cell in mixture:
        by_tier[cell["dataset"]][cell["tier"] - 1] = cell["points"]
    leaks = [(name, list(rows)) for name, rows in groupby(exhibits.leaks(), lambda leak: leak["dataset"])]
    recipe = json.dumps(manifest.recipe, indent=2, ensure_ascii=False)

    pages = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {f.__name__: f for f in (text.compact, text.percent, text.times, text.counted)}
    pages.filters |= {"name": lambda name, width=80: text.printable(name, width), "whole": "{:,}".format}
    source = files("corpus.audit")
    return pages.from_string(source.joinpath("report.html").read_text("utf-8")).render(
        style=source.joinpath("report.css").read_text("utf-8"),
        title=audit.corpus.path.rpartition("/")[2],
        audit=audit,
        manifest=manifest,
        run_mix=run_mix(audit),
        findings=findings(audit),
        reasons=exhibits.reasons(),
        has_domains=has_domains,
        domains=_bars(
            (domain[cell["dataset"]], cell["stratum"], cell["points"])
            for cell in mixture
            if cell["origin"] == "real"
        ),
        frequencies=_bars(exhibits.frequencies()),
        entropies=exhibits.histogram("entropy_bin", range(ENTROPY_BINS)),
        lengths=exhibits.histogram("length_bin", exhibits.length_bins),
        length_edges=[2**b for b in exhibits.length_bins],
        tier_samples=[exhibits.tier_samples(tier) for tier in range(1, TIERS + 1)],
        family_samples=exhibits.family_samples(),
        datasets=audit.datasets[:MOST_DATASETS],
        groups=audit.groups[:MOST_GROUPED_DATASETS],
        by_tier=by_tier,
        leaks=sorted(leaks, key=lambda group: -len(group[1])),
        leaks_drawn=sum(len(rows) for _, rows in leaks),
        recipe=recipe[:MOST_RECIPE],
        recipe_cut=len(recipe) > MOST_RECIPE,
    )


def _bars(cells: Iterable[tuple[str, int, float]]) -> Bars:
    """The largest names first, and the smallest together."""
    sums = defaultdict[str, np.ndarray](lambda: np.zeros(TIERS))
    for name, stratum, size in cells:
        sums[name][stratum] += size
    bars = sorted(sums.items(), key=lambda bar: (-bar[1].sum(), bar[0]))
    if len(bars) > CHART_BARS:
        rest = [sizes for _, sizes in bars[CHART_BARS - 1 :]]
        bars[CHART_BARS - 1 :] = [(f"{len(rest)} others", np.sum(rest, axis=0))]
    whole = sum(sizes.sum() for _, sizes in bars)
    return [(name, (sizes / whole).tolist()) for name, sizes in bars]
