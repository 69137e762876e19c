"""A learnt mix as a recipe for `kairos pretrain`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from corpus.sampling.sources import source_shares
from pipelines.mixing.search import Estimate
from pipelines.training.stream import Stream


def learnt_settings(run: Stream, estimates: Sequence[Estimate]) -> dict[str, Any]:
    """The [mixture] settings that give a run like this one the learnt shares.

    Generated groups teach the use of covariates, which the search does not measure, so they keep their share.
    """
    before, mixture = source_shares(run.corpus, run.sampler.mixture), run.recipe.mixture
    learnt = {estimate.source: estimate.after for estimate in estimates if estimate.source in before}
    room = sum(before[source] for source in learnt)
    after = before | {source: room * share / sum(learnt.values()) for source, share in learnt.items()}
    real = {dataset.name for dataset in run.corpus.manifest.datasets if dataset.origin == "real"}
    datasets, families = dict(mixture.dataset_weights), dict(mixture.family_weights)
    for source, share in after.items():
        weights, name = (datasets, source) if source in real else (families, source.rpartition("/")[2])
        weights[name] = float(f"{weights.get(name, 1) * share / before[source]:.3g}")
    synthetic = float(f"{sum(share for source, share in after.items() if source not in real):.3g}")
    return {"synthetic_share": synthetic, "dataset_weights": datasets, "family_weights": families}


def toml_lines(table: Mapping[str, Any], path: str = "") -> Iterator[str]:
    """JSON's strings, numbers and lists are also TOML's, but for one control character."""
    for key, value in table.items():
        if not isinstance(value, Mapping):
            yield f"{_key(key)} = {_value(value)}"
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield f"\n[{path}{_key(key)}]"
            yield from toml_lines(value, f"{path}{_key(key)}.")


def _key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _value(name)


def _value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
