"""A run's folder belongs to one corpus and one recipe, which run.json records."""

import json
import re
from typing import Any

from corpus.errors import UserError
from corpus.files.folder import DRAFT, Folder
from corpus.files.overlap import refuse_overlap
from corpus.files.stores import FIRST_CONTACT
from kairos import KairosConfig
from kairos.model.network import KairosModel
from kairos.storage import tensor_files
from kairos.storage.model_files import HUB, RUN_RECORD, load_model
from kairos.training.checkpoints import latest_checkpoint
from kairos.training.settings import OPERATIONAL, TrainSettings
from pipelines.cluster.shared_paths import PROBE
from pipelines.terminal import say
from pipelines.training.recipe import Recipe, Tables, merged
from pipelines.training.worker import TrainingJob

RUN_FORMAT = 1
LOCK = "run.lock"
CARD = "README.md"


def _identity(job: TrainingJob) -> dict[str, Any]:
    weights = tensor_files.digest(job.initial_weights) if job.initial_weights else None
    selected = {"the checksum of the selected series": job.selection and job.selection.digest}
    return {"corpus fingerprint": job.fingerprint, "--init": weights, **job.recipe.identity(), **selected}


def read_record(run: str) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(Folder(run).read(RUN_RECORD) or b"")
        if (version := record["format_version"]) != RUN_FORMAT:
            raise UserError(f"{run} has run format {version}, and this release reads {RUN_FORMAT}")
        whole = isinstance(record["identity"], dict) and isinstance(record["provenance"]["recipe"], dict)
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        whole = False
    if not whole:
        raise UserError(f"{run}/{RUN_RECORD} is damaged or not ours: choose another --out")
    return record


def earlier_recipe(run: str, asked: Tables) -> Recipe | None:
    """The recipe of the run in this folder, if `asked` repeats the settings that it was started with.

    Defaults change between releases, and a run must end on those that it began with. Early records do
    not say what was asked: there it is enough that nothing asked differs from the recipe.
    """
    if RUN_RECORD not in Folder(run, FIRST_CONTACT).names():
        return None
    record = read_record(run)
    if "asked" in record and record["asked"] != _binding(asked):
        return None
    recipe, shape = record["provenance"]["recipe"], dict(asked.get("model", {}))
    preset = shape.pop("preset", "nano")
    if "asked" not in record and preset != "nano":  # the paper's presets have not changed since
        shape = KairosConfig.preset(preset, **shape).model_dump()
    for_this_machine = TrainSettings().model_dump(include={"micro_batch_size", "compile"})
    return Recipe.model_validate(merged(recipe, {"train": for_this_machine}, asked | {"model": shape}))


def _binding(asked: Tables) -> Any:
    """The settings that may not change when a run continues, as JSON gives them back."""
    binding = {f"{table}.{name}": asked[table][name] for table in asked for name in asked[table]}
    for name in OPERATIONAL:
        binding.pop(f"train.{name}", None)
    return json.loads(json.dumps(binding, default=str))


def check_run(job: TrainingJob) -> bool:
    """Refuse a folder that holds anything but this very run. True if the run has finished."""
    folder = Folder(job.run)
    folder.check_creatable()
    if folder.kind() == "file":
        raise UserError(f"{job.run} is a file: --out must be a new folder or an earlier run")
    names = [name for name in folder.names() if not (name.startswith((LOCK, PROBE)) or DRAFT.fullmatch(name))]
    if not names:
        refuse_overlap(job.run, job.corpus)
        return False
    if RUN_RECORD not in names:
        raise UserError(f"{job.run} is not empty and is not a run: choose another --out")
    record = read_record(job.run)
    # Validated anew, so that a setting added since then has the value that means "as before".
    before = record["identity"] | Recipe.model_validate(record["provenance"]["recipe"]).identity()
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
    return CARD in folder.names("model")


def _brief(value: object) -> object:
    """A hash by its start."""
    return value[:12] if isinstance(value, str) and re.fullmatch("[0-9a-f]+", value) else value


def record_run(job: TrainingJob) -> None:
    """Written once: a continued run keeps the record of its start."""
    if Folder(job.run).exists(RUN_RECORD):
        return
    record = {"format_version": RUN_FORMAT, "identity": _identity(job), "provenance": job.provenance}
    record["asked"] = _binding(job.asked)
    Folder(job.run).write_json(RUN_RECORD, record)


def starting_point(source: str) -> tuple[KairosModel, dict[str, Any]]:
    """What --init names: any model, or the last checkpoint of a run that has not finished."""
    names = [] if source.startswith(HUB) else Folder(source, FIRST_CONTACT).names()
    if RUN_RECORD not in names or "model" in names or not (checkpoint := latest_checkpoint(source, say)):
        return load_model(source)
    provenance = read_record(source)["provenance"]
    model = KairosModel(KairosConfig(**provenance["recipe"]["model"]))
    model.load_state_dict({name: checkpoint.tensors[f"model/{name}"] for name in model.state_dict()})
    return model, provenance | {"step": checkpoint.step}
