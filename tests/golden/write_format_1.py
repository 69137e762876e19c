"""Wrote `format_1/`: a corpus, an unfinished run and two models, with what commit 918632b makes of them.

The files stand for what users have stored, so they are never written again with later code. It was run as

    cd CHECKOUT_OF_918632b && PYTHONPATH=. python write_format_1.py FOLDER
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import fsspec
import numpy as np
import pandas as pd
import torch

from corpus import Corpus
from kairos import Forecaster, KairosConfig, KairosModel
from pipelines.building import build
from pipelines.cli import main

SHAPE = {"width": 8, "heads": 2, "head_size": 4, "feed_forward": 8, "encoder_layers": 1, "decoder_layers": 1}
SHAPE |= {"context": 384, "patch_sizes": [8, 16, 32], "forecast_patch": 16, "forecast_tokens": 2}
TRAIN = {"steps": 32, "batch_size": 8, "checkpoint_every": 24, "validate_every": 8, "log_every": 1}
HORIZON = 40  # a round reaches 32


def seasonal(random, length, period):
    wave = 5 * np.sin(2 * np.pi * np.arange(length) / period + random.uniform(0, 6))
    return (
        20 + wave + random.normal(0, 0.3, length).cumsum() + random.normal(0, random.uniform(0.1, 3), length)
    )


def write_sources(folder):
    """Among them a duplicate, a rescaled leak, a gap, a constant and values that need float64."""
    random = np.random.default_rng(0)
    meters = {f"meter_{n}": seasonal(random, 300, 24) for n in range(8)}
    shops = {f"shop_{n}": seasonal(random, 200, 7) for n in range(3)}
    shops |= {f"till_{n}": np.sin(np.arange(200) / (2 + n / 9)) for n in range(34)}  # enough to validate on
    benchmark = {"held_out": seasonal(random, 300, 24)}
    meters["meter_1"][100:110] = np.nan
    meters |= {"copy": meters["meter_0"], "leak": 3 * benchmark["held_out"], "off": np.zeros(300)}
    shops["odometer"] = 1e9 + seasonal(random, 200, 7)
    folder.mkdir(parents=True)
    for name, columns, freq in (
        ("meters", meters, "h"),
        ("shops", shops, "D"),
        ("benchmark", benchmark, "h"),
    ):
        frame = pd.DataFrame(columns).round(2)
        frame.index = pd.date_range("2024-01-01", periods=len(frame), freq=freq, name="time")
        frame.to_csv(folder / f"{name}.csv")
        fsspec.filesystem("memory").put_file(folder / f"{name}.csv", f"/golden/{name}.csv")


def write_corpus(out):
    """The sources are read from memory, so that the manifest holds no local path."""
    write_sources(out / "sources")
    recipe = {
        "datasets": [
            {"source": "memory://golden/meters.csv", "licence": "CC0-1.0", "domain": "energy"},
            "memory://golden/shops.csv",
        ],
        "exclude": ["memory://golden/benchmark.csv"],
        "synthetic": {"series": 6, "length": 200, "families": {"composite": 1, "industrial": 1}},
        "weights": {"shops": 2.0},
    }
    build(out / "corpus", recipe)
    return Corpus.open(out / "corpus")


def interrupt_at_checkpoint(bar, still_ours, event):
    if isinstance(event, dict) and event["step"] == TRAIN["checkpoint_every"]:
        raise KeyboardInterrupt


def write_run(out):
    """Leaves the run as Ctrl-C does, and finishes a copy. All that the recipe omits is nano's default."""
    tables = {"model": SHAPE | {"modulate_frequencies": False}, "train": TRAIN}  # a quarter of the size
    lines = [
        line for t in tables for line in (f"[{t}]", *(f"{k} = {json.dumps(v)}" for k, v in tables[t].items()))
    ]
    (out / "recipe.toml").write_text("\n".join(lines) + "\n")
    command = ["pretrain", str(out / "corpus"), "--recipe", str(out / "recipe.toml"), "--no-ray", "--out"]
    with patch("pipelines.training.pretrain._show", interrupt_at_checkpoint):
        assert main([*command, str(out / "run")]) == 130
    shutil.rmtree(out / "run/best")  # one more model, in the same format
    with tempfile.TemporaryDirectory() as scratch:
        run = shutil.copytree(out / "run", Path(scratch, "run"))
        assert main([*command, str(run)]) == 0
        shutil.copytree(run / "model", out / "anchored_model")
        return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def write_paper_model(out):
    """No anchors. Its weights are random, so that every one of them counts in a forecast."""
    torch.manual_seed(0)
    model = KairosModel(KairosConfig(**SHAPE))
    for parameter in model.parameters():
        parameter.data = (parameter.data * 16 + torch.randn_like(parameter)).round() / 16  # compresses well
    Forecaster(model).save(out / "paper_model")


def write_all(out):
    corpus, rows = write_corpus(out), write_run(out)
    write_paper_model(out)
    queries = [
        "SELECT series_id, dataset, item_id, freq, length, missing, tier, status, matched FROM series",
        "SELECT dataset, read, kept, duplicates, leaks, unscorable, points, draw_share FROM datasets",
        "SELECT origin, tier, series, points, draw_share FROM tiers",
    ]
    ids = corpus.sql("SELECT series_id FROM series ORDER BY ALL")["series_id"].to_pylist()
    expected = {
        "fingerprint": corpus.fingerprint,
        "queries": {query: corpus.sql(f"{query} ORDER BY ALL").to_pylist() for query in queries},
        "losses": [row["loss"] for row in rows],
        "validation_loss": rows[-1]["validation_loss"],
        "digests": {name: Forecaster.load(out / name).digest for name in ("anchored_model", "paper_model")},
    }
    (out / "expected.json").write_text(json.dumps(expected) + "\n")
    np.savez_compressed(out / "series.npz", **{one: corpus.series(one) for one in ids})

    random = np.random.default_rng(1)
    histories = np.stack([seasonal(random, 500, period) for period in (24, 7, 50)])
    histories[1, :440] = histories[2, 450:460] = np.nan
    forecasts = {
        name: Forecaster.load(out / name).predict(histories, HORIZON) for name in expected["digests"]
    }
    np.savez_compressed(out / "forecasts.npz", histories=histories, **forecasts)


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
