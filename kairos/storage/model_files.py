"""A model as a folder of `config.json` and `model.safetensors`, here or on the Hugging Face Hub.

No store replaces two files in one step, so the weights alone decide which model a folder holds. The other
files are first staged, under names with the digest of their weights. Then the weights are replaced, and then
the staged files get their names. A reader prefers a staged config that goes with the weights that it found.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.scratch import scratch_folder
from corpus.files.stores import FIRST_CONTACT, refuse_secrets
from kairos.config import KairosConfig
from kairos.model.network import KairosModel
from kairos.storage.checkpoints import read_checkpoint, saved_steps
from kairos.storage.tensor_files import DamagedTensors, digest, read_tensors, write_tensors

MODEL_FORMAT = 2
CONFIG, WEIGHTS = "config.json", "model.safetensors"
STAGED = re.compile(r"\.([0-9a-f]{64})\.(.+)")  # the digest of the weights, and the file's own name
HUB = "hf://"
PRETRAINED = "pretrained"  # the model that comes with the package, in a folder of this name
RUN_RECORD = "run.json"  # marks a run's folder, whose model is in `model`


def save_model(
    model: KairosModel, provenance: dict[str, Any], path: str, beside: Mapping[str, bytes] | None = None
) -> None:
    """Whenever this fails or is killed, the folder holds the old model or the new one, with `beside`."""
    folder, weights = Folder(path), model.state_dict()
    config = {"format_version": MODEL_FORMAT, "model": model.config.model_dump(), "provenance": provenance}
    ours = digest(weights)
    with folder.in_turn():
        folder.remove_drafts()
        _settle(folder)
        try:
            for name, data in (beside or {}).items():
                folder.write(_staged(ours, name), data)
            folder.write_json(_staged(ours, CONFIG), config)
            write_tensors(folder, WEIGHTS, weights)
        except UserError:  # the disk refused. That is no loss if it has these very weights already
            if not _settle(folder):
                raise
        else:
            _settle(folder, ours)


def holds_model(folder: Folder) -> bool:
    """Not so where a first save was killed before its weights were in place."""
    names = folder.names()
    return WEIGHTS in names and any(final_name(name) == CONFIG for name in names)


def final_name(name: str) -> str:
    """A file's name once it is no longer staged."""
    return staged[2] if (staged := STAGED.fullmatch(name)) else name


def _staged(weights: str, name: str) -> str:
    return f".{weights}.{name}"


def _settle(folder: Folder, weights: str = "") -> bool:
    """Finish the save that goes with the folder's weights, if there is one. Remove what others staged."""
    staged = [name for name in folder.names() if STAGED.fullmatch(name)]
    if staged and not weights:
        with suppress(DamagedTensors):
            weights = digest(read_tensors(folder, WEIGHTS))
    finishing = _staged(weights, CONFIG) in staged  # it is staged last and moved last, so the rest are whole
    for name in sorted(staged, key=lambda name: final_name(name) == CONFIG):
        if finishing and name == _staged(weights, final_name(name)):
            folder.move(name, final_name(name))
        else:
            folder.remove(name)
    return finishing


def upload_model(model: KairosModel, provenance: dict[str, Any], repository: str) -> None:
    """One commit to a Hub repository, which is made private if it is new."""
    from huggingface_hub import HfApi

    refuse_secrets(HUB + repository)
    with scratch_folder("upload") as folder:
        save_model(model, provenance, str(folder))
        hub = HfApi()
        hub.create_repo(repository, private=True, exist_ok=True)
        hub.upload_folder(repo_id=repository, folder_path=folder)


def load_model(source: str) -> tuple[KairosModel, dict[str, Any]]:
    """The model and its provenance, from a run, a model folder, a Hub id, "pretrained" or RUN@STEP."""
    refuse_secrets(source)
    if at_step := run_and_step(source):
        return _checkpoint_model(*at_step)
    folder = _find(source.rstrip("/"))
    try:
        content, weights = _read_together(folder)
        model = KairosModel(KairosConfig(**content["model"]))
        model.load_state_dict(weights)
        return model, content["provenance"]
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise UserError(
            f"{folder.path}/{CONFIG} is damaged, or "
            "does not describe a kairos-pretrain model with these weights"
        ) from error


def run_and_step(source: str) -> tuple[str, int] | None:
    """Those of RUN@STEP. A model's folder may have such a name too, and is then what is meant."""
    parts = re.fullmatch(r"(.+?)/?@([0-9]+)/?", source)
    if not parts or source.startswith(HUB) or RUN_RECORD not in Folder(parts[1], FIRST_CONTACT).names():
        return None
    return None if Folder(source).names() else (parts[1], int(parts[2]))


def _checkpoint_model(run: str, step: int) -> tuple[KairosModel, dict[str, Any]]:
    if step not in saved_steps(run):
        raise UserError(f"{run} has no checkpoint of step {step}: {_checkpoints_of(run)}")
    tensors = read_checkpoint(run, step).tensors
    try:
        provenance = json.loads(Folder(run).read(RUN_RECORD) or b"")["provenance"]
        model = KairosModel(KairosConfig(**provenance["recipe"]["model"]))
        model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise UserError(f"{run}/{RUN_RECORD} is damaged, or does not describe its checkpoints") from error
    return model, provenance | {"step": step}


def _checkpoints_of(run: str) -> str:
    steps = saved_steps(run)
    return f"it has {', '.join(f'@{step}' for step in steps)}" if steps else "it has no checkpoint yet"


def _read_together(folder: Folder) -> tuple[Any, dict[str, Tensor]]:
    """The weights and their own config, also while another process replaces the model."""
    while True:
        config = folder.read(CONFIG)
        content, weights = config and _parsed(config, folder), read_tensors(folder, WEIGHTS)
        if staged := folder.read(_staged(digest(weights), CONFIG)):
            return _parsed(staged, folder), weights
        if folder.read(CONFIG) == config:
            return content, weights


def _parsed(config: bytes, folder: Folder) -> dict[str, Any]:
    content = json.loads(config)
    if (version := content["format_version"]) not in range(1, MODEL_FORMAT + 1):
        raise UserError(
            f"{folder.path} has model format {version}, and this release reads up to {MODEL_FORMAT}: "
            "upgrade kairos-pretrain"
        )
    return content


def lineage(provenance: dict[str, Any]) -> list[dict[str, Any]]:
    """What a model was trained on, then what each model that it started from was trained on."""
    return [provenance, *(lineage(provenance["init"]) if provenance.get("init") is not None else ())]


def real_stages(stages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those of a lineage that may have drawn a real series."""
    return [stage for stage in stages if not stage.get("generated_only")]


def _find(source: str) -> Folder:
    if source.startswith(HUB):
        return _download(source.removeprefix(HUB))
    if source == PRETRAINED and not os.path.isdir(source):
        return Folder(Path(__file__).parents[1] / PRETRAINED)
    names = Folder(source, FIRST_CONTACT).names()
    if CONFIG in names or holds_model(Folder(source)):
        return Folder(source)
    if "model" in names and ((folder := Folder(f"{source}/model")).exists(CONFIG) or holds_model(folder)):
        return folder
    if RUN_RECORD in names:
        raise UserError(
            f"the run {source} has not finished: repeat its `kairos pretrain` command, "
            f"or name a checkpoint as RUN@STEP ({_checkpoints_of(source)})"
        )
    # A mistyped path under an existing folder is not sent to the Hub.
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not os.path.exists(source.split("/")[0]):
        return _download(source)
    raise UserError(
        f"no model at {source}: give a finished run, a folder with {CONFIG}, a Hub id, or {PRETRAINED}"
    )


def _download(repository: str) -> Folder:
    from huggingface_hub import snapshot_download

    try:
        folder = Folder(snapshot_download(repository, allow_patterns=[CONFIG, WEIGHTS]))
    except Exception as error:  # the Hub client raises its HTTP library's errors too
        raise UserError(
            f"no model at {repository}: it is not a folder here, and the Hugging Face Hub "
            f"did not give it ({type(error).__name__})"
        ) from error
    if not folder.exists(CONFIG):
        raise UserError(f"the Hub repository {repository} has no {CONFIG}")
    return folder
