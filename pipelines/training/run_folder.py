"""A run's folder belongs to one corpus and one recipe, which run.json records. Only its length can grow."""

import json
import re
from typing import Any

from corpus.errors import UserError
from corpus.files.folder import DRAFT, Folder
from corpus.files.overlap import refuse_overlap
from corpus.files.stores import FIRST_CONTACT
from corpus.files.urls import public
from kairos import KairosConfig
from kairos.model.network import KairosModel
from kairos.storage import tensor_files
from kairos.storage.checkpoints import latest_checkpoint, remove_checkpoint, saved_steps
from kairos.storage.model_files import HUB, RUN_RECORD, holds_model, load_model, save_model
from kairos.training.settings import OPERATIONAL, TrainSettings
from pipelines.cluster.shared_paths import PROBE
from pipelines.terminal import say
from pipelines.training.job import TrainingJob
from pipelines.training.recipe import Budget, Recipe, Tables

RUN_FORMAT = 1
LOCK = "run.lock"
CARD = "README.md"
LENGTH = ("train.steps", "budget.hours")


def _identity(job: TrainingJob) -> dict[str, Any]:
    weights = tensor_files.digest(job.initial_weights) if job.initial_weights else None
    if job.init and not weights:  # see `branched_from`
        weights = read_record(job.run)["identity"]["--init"]
    selected = {"the checksum of the selected series": job.selection and job.selection.digest}
    return {"corpus fingerprint": job.fingerprint, "--init": weights, **job.recipe.identity(), **selected}


def has_record(run: str) -> bool:
    return RUN_RECORD in Folder(run, FIRST_CONTACT).names()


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


def write_record(job: TrainingJob) -> None:
    record = {"format_version": RUN_FORMAT, "identity": _identity(job), "provenance": job.provenance}
    record |= {"asked": _binding(job.asked), "init": job.init and public(job.init)}
    Folder(job.run).write_json(RUN_RECORD, record)


def _recorded_recipe(run: str) -> Recipe:
    """Validated anew, so that a setting added since then has the value that means "as before"."""
    return Recipe.model_validate(read_record(run)["provenance"]["recipe"])


def as_recorded(job: TrainingJob) -> TrainingJob:
    """With the length that its first checkpoint has fixed, if the budget is in hours."""
    if not job.recipe.budget.hours:
        return job
    length = _recorded_recipe(job.run).train.model_dump(include={"steps", "warmup_share"})
    return job.with_recipe(job.recipe.changed({"train": length}))


def earlier_recipe(run: str, asked: Tables) -> Recipe | None:
    """The recipe of the run in this folder, if `asked` repeats the settings that it was started with.

    Defaults change between releases, and a run must end on those that it began with. Early records do
    not say what was asked: there it is enough that nothing asked differs from the recipe.
    """
    if not has_record(run):
        return None
    record, recipe, train = read_record(run), _recorded_recipe(run), asked.get("train", {})
    if "asked" not in record:
        shape = dict(asked.get("model", {}))
        if (preset := shape.pop("preset", "nano")) != "nano":  # the paper's presets have not changed since
            shape = KairosConfig.preset(preset, **shape).model_dump()
        recipe = recipe.changed(asked | {"model": shape}, {"train": {"steps": recipe.train.steps}})
    elif _asked_anew(record, asked) - set(LENGTH):
        return None
    for_this_machine = TrainSettings().model_dump(include={"micro_batch_size", "compile"})
    recipe = recipe.changed({"train": for_this_machine | {n: train[n] for n in OPERATIONAL & train.keys()}})
    hours, before = Budget.model_validate(asked.get("budget", {})).hours, recipe.budget.hours
    if "steps" in train and hours:
        return None
    if "steps" in train and train["steps"] != recipe.train.steps:
        return _with_length(recipe, recipe.changed({"train": {"steps": train["steps"]}}).train.steps, None)
    if hours and hours != before:
        return _with_length(
            recipe, max(round(recipe.train.steps * hours / (before or _hours(run))), 1), hours
        )
    return recipe


def _with_length(recipe: Recipe, steps: int, hours: float | None) -> Recipe:
    return recipe.changed({"train": recipe.train.with_steps(steps).model_dump(), "budget": {"hours": hours}})


def _hours(run: str) -> float:
    """What all of a run's steps take, at the pace of those so far."""
    if not (checkpoint := latest_checkpoint(run, say)):
        raise UserError(f"{run} was started with a number of steps, and none is timed yet: give --steps")
    seconds = sum(row["seconds"] for row in checkpoint.rows)
    return seconds / checkpoint.step * _recorded_recipe(run).train.steps / 3600


def _binding(asked: Tables) -> Any:
    """The settings that may not change when a run continues, as JSON gives them back."""
    binding = {f"{table}.{name}": asked[table][name] for table in asked for name in asked[table]}
    for name in OPERATIONAL:
        binding.pop(f"train.{name}", None)
    if "budget.parameters" in binding:
        binding["budget.parameters"] = Budget.model_validate(asked["budget"]).parameters
    return json.loads(json.dumps(binding, default=str))


def _asked_anew(record: dict[str, Any], asked: Tables) -> set[str]:
    """The settings that are no longer given, or are given another value than the run has."""
    before, now = record.get("asked", {}), _binding(asked)
    had = record["identity"] | before
    return before.keys() - now.keys() | {name for name in now if now[name] != had.get(name)}


def check_run(job: TrainingJob) -> bool:
    """Refuse a folder that holds anything but this very run, or a shorter one. True if it has finished."""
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
    record, recipe = read_record(job.run), _recorded_recipe(job.run)
    longer, settings = job.recipe.train.steps > recipe.train.steps, recipe.train
    same = _with_length(recipe, job.recipe.train.steps, job.recipe.budget.hours) if longer else recipe
    before, now = record["identity"] | same.identity(), _identity(job)
    if changed := [name for name in before if now.get(name) != before[name]]:
        # What was asked for differently comes first: the rest may only have been derived from it.
        asked = _asked_anew(record, job.asked)
        changed.sort(key=lambda name: name not in asked)
        changes = (f"{name} was {_brief(before[name])}, is {_brief(now.get(name))}" for name in changed[:3])
        raise UserError(
            f"{job.run} holds another run ({'; '.join(changes)}): repeat its command to continue it, "
            "or choose another --out, with --init to start from its weights"
        )
    if longer and min(saved_steps(job.run), default=_final_step(job.run) or 0) > settings.decay_start:
        raise UserError(
            f"{job.run} has no checkpoint from before its rate began to fall, so it cannot be extended "
            f"(train.steps was {settings.steps}, is {job.recipe.train.steps}): "
            "choose another --out, with --init"
        )
    return not longer and _final_step(job.run) == settings.steps and CARD in folder.names("model")


def _final_step(run: str) -> int | None:
    """That of the run's model. Continuing from the last checkpoint writes a lost or damaged one again."""
    try:
        return load_model(run)[1].get("step")
    except UserError:
        return None


def _brief(value: object) -> object:
    """A hash by its start."""
    return value[:12] if isinstance(value, str) and re.fullmatch("[0-9a-f]+", value) else value


def record_run(job: TrainingJob) -> None:
    """A continued run keeps the record of its start, unless it is extended."""
    if not has_record(job.run):
        write_record(job)
    elif job.recipe.train.steps > (shorter := _recorded_recipe(job.run).train).steps:
        _return_to(job.run, shorter.decay_start)
        write_record(job)


def _return_to(run: str, step: int) -> None:
    """Undo the decay. At every moment, the shorter run's own command could still finish it."""
    kept = latest_checkpoint(run, say, up_to=step)
    if kept is None and saved_steps(run):
        raise UserError(
            f"{run} has no whole checkpoint from before its decay: choose another --out, with --init"
        )
    models = {_final_step(run): run}
    if (newest := latest_checkpoint(run, say)) and newest.step > step:
        models.setdefault(newest.step, f"{run}@{newest.step}")
    for steps, source in models.items():
        if steps and not holds_model(Folder(f"{run}/model-{steps}")):
            card = source == run and Folder(run).read(f"model/{CARD}")
            save_model(*load_model(source), f"{run}/model-{steps}", {CARD: card} if card else None)
            say(f"kept   the model of {steps:,} steps as {run}/model-{steps}")
    if CARD in Folder(run).names("model"):
        Folder(run).remove(f"model/{CARD}")
    for later in reversed(saved_steps(run)):
        if kept and later > kept.step:
            remove_checkpoint(run, later)


def starting_point(source: str) -> tuple[KairosModel, dict[str, Any]]:
    """What --init names: any model, or the last checkpoint of a run that has not finished."""
    names = [] if source.startswith(HUB) else Folder(source, FIRST_CONTACT).names()
    if RUN_RECORD not in names or "model" in names or not (checkpoint := latest_checkpoint(source, say)):
        return load_model(source)
    return load_model(f"{source}@{checkpoint.step}")


def branched_from(run: str, source: str) -> bool:
    """Whether the run began at this RUN@STEP and no longer needs it. A live run prunes its checkpoints."""
    if not (re.search(r"@[0-9]+/?$", source) and has_record(run)):
        return False
    return read_record(run).get("init") == public(source) and latest_checkpoint(run, say) is not None
