"""A model as a folder of `config.json` and `model.safetensors`, here or on the Hugging Face Hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from corpus.errors import UserError
from corpus.files.folder import Folder
from corpus.files.scratch import scratch_folder
from corpus.files.stores import FIRST_CONTACT, refuse_secrets
from kairos.config import KairosConfig
from kairos.model.network import KairosModel
from kairos.storage.tensor_files import read_tensors, write_tensors

MODEL_FORMAT = 2
# The settings that format 2 adds. A model that uses none is stored as format 1, which every release reads.
ADDED = {"covariates", "summary", "adjustments", "rollout", "flip", "band_scale"}
CONFIG, WEIGHTS = "config.json", "model.safetensors"
HUB = "hf://"
PRETRAINED = "pretrained"  # the model that comes with the package, in a folder of this name
RUN_RECORD = "run.json"  # marks a run's folder, whose model is in `model`


def save_model(model: KairosModel, provenance: dict[str, Any], path: str) -> None:
    """The config goes last, so a folder that has one is whole."""
    folder = Folder(path)
    write_tensors(folder, WEIGHTS, model.state_dict())
    used = model.config.model_dump(include=ADDED, exclude_defaults=True)
    version, absent = (MODEL_FORMAT, None) if used else (1, ADDED)
    shape = model.config.model_dump(exclude=absent)
    folder.write_json(CONFIG, {"format_version": version, "model": shape, "provenance": provenance})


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
    """The model and its provenance, from a run, a model folder, a Hub id or "pretrained"."""
    refuse_secrets(source)
    folder = _find(source.rstrip("/"))
    try:
        content = json.loads(folder.read(CONFIG) or b"")
        version = content["format_version"]
        if version not in range(1, MODEL_FORMAT + 1):
            raise UserError(
                f"{source} has model format {version}, and this release reads up to {MODEL_FORMAT}: "
                "upgrade kairos-pretrain"
            )
        model = KairosModel(KairosConfig(**content["model"]))
        model.load_state_dict(read_tensors(folder, WEIGHTS))
        return model, content["provenance"]
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise UserError(
            f"{folder.path}/{CONFIG} is damaged, or "
            "does not describe a kairos-pretrain model with these weights"
        ) from error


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
    if CONFIG in names:
        return Folder(source)
    if "model" in names and (folder := Folder(f"{source}/model")).exists(CONFIG):
        return folder
    if RUN_RECORD in names:
        raise UserError(f"the run {source} has not finished: repeat its `kairos pretrain` command")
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
