"""What a finished run shows people: a picture of its curves and a model card."""

import io
import json
from typing import Any

from matplotlib.figure import Figure

from corpus.files.folder import Folder
from kairos.storage.model_files import lineage, real_stages
from kairos.training.metrics_log import Row, read_metrics
from pipelines.terminal import duration
from pipelines.training.job import TrainingJob
from pipelines.training.run_folder import CARD

CURVES = {
    "Loss": ("loss", "validation_loss"),
    "Learning rate": ("learning_rate",),
    "Gradient norm": ("gradient_norm",),
    "Windows a second": ("windows_per_second",),
    "Share of time waiting for data": ("data_wait_share",),
    "Tokens per series": ("tokens_per_series",),
    "Expert loads": ("load_",),
    "Mix drawn": ("mix_",),
}
OWN_SERIES = {f"{name} on --evaluate": (f"evaluation_{name}",) for name in ("MASE", "CRPS")}


def write_summary(job: TrainingJob) -> list[Row]:
    """Write the curves, then the model card, whose presence marks the run as finished. Return the metrics."""
    rows = read_metrics(job.run)
    Folder(job.run).write("curves.png", _curves(rows))
    Folder(job.run).write(f"model/{CARD}", _card(job.provenance, rows).encode())
    return rows


def _curves(rows: list[Row]) -> bytes:
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    curves = CURVES | (OWN_SERIES if "evaluation_MASE" in rows[-1] else {})
    figure.set_figwidth(1.75 * len(curves))
    for axes, (title, prefixes) in zip(
        figure.subplots(2, len(curves) // 2).flat, curves.items(), strict=True
    ):
        for name in (name for name in rows[-1] if name.startswith(prefixes)):
            points = [(row["step"], row[name]) for row in rows if row.get(name) is not None]
            if points:
                label = name.removeprefix("load_").removeprefix("mix_").replace("_", " ")
                axes.plot(*zip(*points, strict=True), marker="." if len(points) < 30 else "", label=label)
        axes.set(title=title, xlabel="step")
        if title not in ("Loss", *OWN_SERIES):
            axes.set_ylim(bottom=0, top=1.1 * axes.get_ylim()[1])
        axes.spines[["top", "right"]].set_visible(False)
        if len(axes.lines) > 1:
            axes.legend(fontsize=8, ncols=2)
    picture = io.BytesIO()
    figure.savefig(picture, dpi=100)
    return picture.getvalue()


def _leak_status(provenance: dict[str, Any]) -> str:
    """A model counts as checked only if all real data was, that of every model it started from included."""
    real = real_stages(lineage(provenance))
    if not real:
        return "none possible: it was trained on generated series alone"
    if any(stage.get("leak_check", {}).get("status") != "checked" for stage in real):
        return "unchecked"
    return "checked, for the data that every `leak_check` below names"


def final(rows: list[Row], loss: str) -> str:
    """The last step's, which is always logged and validated."""
    return "not finite" if rows[-1][loss] is None else f"{rows[-1][loss]:.4f}"


def _card(provenance: dict[str, Any], rows: list[Row]) -> str:
    train = provenance["recipe"]["train"]
    validated = [(row["validation_loss"], row["step"]) for row in rows if row["validation_loss"] is not None]
    validation = "none: the corpus has no series to spare"
    if validated:
        validation = "{} at the end; best {:.4f} at step {:,}".format(
            final(rows, "validation_loss"), *min(validated)
        )
    leaks = _leak_status(provenance)
    start = "from scratch" if provenance["init"] is None else "from the weights described under `init`"
    # An indented code block, because backticks in a dataset's name could close a fenced one.
    details = "\n".join(f"    {line}" for line in json.dumps(provenance, indent=2, default=str).splitlines())
    return f"""---
library_name: kairos-pretrain
pipeline_tag: time-series-forecasting
---

# Kairos forecaster

Forecasts quantiles, by default 0.1 to 0.9: `kairos forecast MODEL FILE --horizon H --out OUT.csv`.

| | |
|---|---|
| Training | {train["steps"]:,} steps of {train["batch_size"]:,} windows, {start} |
| Time in steps | {duration(sum(row["seconds"] for row in rows))} |
| Processor | {provenance["processor"] or "not recorded"}, in {train["precision"]} |
| Skipped steps | {sum(row["skipped_steps"] for row in rows):,} |
| Validation loss | {validation} |
| Corpus fingerprint | `{provenance["corpus_fingerprint"]}` |
| Leak status | {leaks} |

## Recipe and data

{details}
"""
