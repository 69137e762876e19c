"""A run's folder belongs to one corpus and one recipe, which run.json records."""

import json
import os
from typing import Any

from corpus.errors import UserError
from kairos import KairosConfig, storage
from kairos.model import KairosModel
from kairos.model_files import load_model
from kairos.training.checkpoints import latest_checkpoint
from pipelines.commands.terminal import say
from pipelines.training.worker import Job

FORMAT_VERSION = 1
RECORD = "run.json"
LOCK = "run.lock"
CARD = "README.md"


def _identity(job: Job) -> dict[str, Any]:
    weights = storage.digest(job.initial_weights) if job.initial_weights else None
    return {"corpus fingerprint": job.fingerprint, "--init": weights, **job.recipe.identity()}


def check_run(job: Job) -> bool:
    """Refuse a folder that holds anything but this very run. True if the run has finished."""
    if os.path.isfile(job.run):
        raise UserError(f"{job.run} is a file: --out must be a new folder or an earlier run")
    names = [
        name
        for name in storage.names_in(job.run)
        if not name.startswith((LOCK, f"{RECORD}.", ".kairos-probe"))
    ]
    if not names:
        return False
    if RECORD not in names:
        raise UserError(f"{job.run} is not empty and is not a run: choose another --out")
    try:
        record = json.loads(storage.read_bytes(f"{job.run}/{RECORD}"))
        version, before = record["format_version"], record["identity"]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise UserError(f"{job.run}/{RECORD} is damaged or not ours: choose another --out") from error
    if version != FORMAT_VERSION:
        raise UserError(f"{job.run} has run format {version}, and this release reads {FORMAT_VERSION}")
    now = _identity(job)
    changes = [
        f"{name} was {_brief(was)}, is {_brief(now.get(name))}"
        for name, was in before.items()
        if now.get(name) != was
    ]
    if changes:
        raise UserError(
            f"{job.run} holds another run ({'; '.join(changes[:3])}): repeat its command to continue it, "
            "or choose another --out, with --init to start from its weights"
        )
    try:
        load_model(job.run)
    except UserError:  # continuing from the last checkpoint writes it again
        return False
    return CARD in storage.names_in(f"{job.run}/model")


def _brief(value: object) -> object:
    return value[:12] if isinstance(value, str) else value


def record_run(job: Job) -> None:
    record = {"format_version": FORMAT_VERSION, "identity": _identity(job), "provenance": job.provenance}
    storage.write_json(f"{job.run}/{RECORD}", record)


def starting_point(source: str) -> tuple[KairosModel, dict[str, Any]]:
    """What --init names: any model, or the last checkpoint of a run that has not finished."""
    names = [] if source.startswith("hf://") else storage.names_in(source)
    if RECORD not in names or "model" in names or not (checkpoint := latest_checkpoint(source, say)):
        return load_model(source)
    provenance = json.loads(storage.read_bytes(f"{source}/{RECORD}"))["provenance"]
    model = KairosModel(KairosConfig(**provenance["recipe"]["model"]))
    model.load_state_dict({name: checkpoint.tensors[f"model/{name}"] for name in model.state_dict()})
    return model, provenance | {"step": checkpoint.step}
