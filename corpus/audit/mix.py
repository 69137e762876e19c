"""A run's mix in words, for the audit and for a dry run."""

from collections.abc import Mapping

from corpus.audit.text import listed, percent, printable
from corpus.sampling.mixture import Mixture
from corpus.sampling.selection import Selection
from corpus.sampling.sources import source_shares
from corpus.store.corpus import Corpus
from corpus.store.manifest import Manifest


def describe_selection(manifest: Manifest, selection: Selection) -> str:
    return f"{selection.series:,} of {sum(sum(part.kept_series) for part in manifest.parts):,} kept series"


def describe_shares(corpus: Corpus, selection: Selection, mixture: Mixture) -> dict[str, str]:
    """The draws' shares by real dataset, synthetic family and weighted frequency, where there are any."""
    shares = source_shares(corpus, mixture)
    real = {dataset.name for dataset in corpus.manifest.datasets if dataset.origin == "real"}
    lines = {
        "most": _largest({name: share for name, share in shares.items() if name in real}, 5),
        "family": _largest(
            {name.rpartition("/")[2]: s for name, s in shares.items() if name not in real}, 12
        ),
        "freq": _largest({name or "none": s for name, s in selection.frequency_shares(mixture).items()}, 12),
    }
    return {label: text for label, text in lines.items() if text}


def _largest(shares: Mapping[str, float], shown: int) -> str:
    ranked = sorted(filter(shares.get, shares), key=lambda name: -shares[name])
    return listed([f"{printable(name, 60)} {percent(shares[name])}" for name in ranked], shown)
