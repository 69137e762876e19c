"""`kairos compare`: runs side by side, by their settings and their validation loss on each source."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

import pandas as pd

from corpus.audit.text import aligned, printable
from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.stores import FIRST_CONTACT
from kairos.storage.model_files import RUN_RECORD
from kairos.training.metrics_log import BY_SOURCE, METRICS_FILE, read_metrics
from pipelines import outputs
from pipelines.terminal import say
from pipelines.training.recipe import Recipe
from pipelines.training.run_folder import read_record
from pipelines.training.validation import source_shape

CELL_WIDTH = 32


@dataclass(frozen=True)
class Run:
    name: str
    settings: dict[str, Any]
    windows: object  # equal for two runs that were validated on the same windows
    step: int  # of its last validation
    losses: dict[str, float]

    @classmethod
    def read(cls, path: str) -> "Run":
        folder = Folder(path, FIRST_CONTACT)
        if RUN_RECORD not in (names := folder.names()):
            raise UserError(f"{folder.path} is not a run: give the --out of `kairos pretrain`")
        record = read_record(path)
        recipe = Recipe.model_validate(record["provenance"]["recipe"])
        rows = [row for row in (read_metrics(path) if METRICS_FILE in names else []) if row.get(BY_SOURCE)]
        if not rows:
            why = (
                "has not validated yet" if recipe.stream.validate_by_source else "has validate_by_source off"
            )
            raise UserError(f"{folder.path} has no losses by source: it {why}")
        settings = record["identity"] | recipe.identity()
        windows = settings["corpus fingerprint"], source_shape(recipe.model)
        return cls(path.rstrip("/"), settings, windows, rows[-1]["step"], rows[-1][BY_SOURCE])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="finished or not; the first is the reference")
    parser.add_argument("--format", choices=("table", "csv"), default="table", help="csv has only the losses")


def run(args: argparse.Namespace) -> None:
    runs = [Run.read(path) for path in args.runs]
    if len({one.windows for one in runs}) > 1:
        say(
            "warning: these runs differ in corpus or in window size. A source's losses are comparable only "
            "if its series are the same, and both models take 1,536 + 48 points"
        )
    sources = sorted({source for one in runs for source in one.losses})
    if args.format == "csv":
        rows = [[source, *(one.losses.get(source) for one in runs)] for source in sources]
        table = pd.DataFrame(rows, columns=["source", *(outputs.as_text(one.name) for one in runs)])
        sys.stdout.write(outputs.csv_bytes(table).decode())
        return

    lines = [["", *(printable(one.name) for one in runs)], *_differing_settings(runs)]
    lines += [["validated at step", *(f"{one.step:,}" for one in runs)], [""] * (len(runs) + 1)]
    lines += [
        [printable(source, 50), *_beside([one.losses.get(source) for one in runs])] for source in sources
    ]
    if shared := [source for source in sources if all(one.losses.get(source) for one in runs)]:
        means = [geometric_mean(one.losses[source] for source in shared) for one in runs]
        lines += [[""] * (len(runs) + 1), [f"geometric mean of {len(shared):,}", *_beside(means)]]
    print("\n".join(aligned(lines)))


def _differing_settings(runs: Sequence[Run]) -> list[list[str]]:
    rows = []
    for name in runs[0].settings:
        values = [one.settings.get(name) for one in runs]
        if any(value != values[0] for value in values):
            rows.append([name, *map(_brief, values)])
    return rows


def _brief(value: object) -> str:
    if isinstance(value, Mapping):
        value = ", ".join(f"{name} {weight:g}" for name, weight in value.items())
    return printable("-" if value in (None, "", []) else str(value), CELL_WIDTH)


def _beside(losses: Sequence[float | None]) -> list[str]:
    """Each loss, and after the first its change from the first."""
    cells, first = ["-" if loss is None else f"{loss:.4f}" for loss in losses], losses[0]
    for number, loss in enumerate(losses[1:], 1):
        cells[number] += f" {loss / first - 1:+7.1%}" if first and loss is not None else " " * 8
    return cells
