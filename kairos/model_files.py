"""A model as a folder of `config.json` and `model.safetensors`, here or on the Hugging Face Hub."""

import json
import os
import re
import tempfile
from typing import Any

from corpus.errors import UserError
from kairos import storage
from kairos.config import KairosConfig
from kairos.model import KairosModel

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"
HUB = "hf://"


def save_model(model: KairosModel, provenance: dict[str, Any], folder: str) -> None:
    """The config goes last, so a folder that has one is whole."""
    storage.write_tensors(f"{folder}/{WEIGHTS}", model.state_dict())
    content = {"format_version": FORMAT_VERSION, "model": model.config.model_dump(), "provenance": provenance}
    storage.write_json(f"{folder}/{CONFIG}", content)


def upload_model(model: KairosModel, provenance: dict[str, Any], repository: str) -> None:
    """One commit to a Hub repository, which is made private if it is new."""
    from huggingface_hub import HfApi

    with tempfile.TemporaryDirectory() as folder:
        save_model(model, provenance, folder)
        hub = HfApi()
        hub.create_repo(repository, private=True, exist_ok=True)
        hub.upload_folder(repo_id=repository, folder_path=folder)


def load_model(source: str) -> tuple[KairosModel, dict[str, Any]]:
    """The model and its provenance, from a run, a model folder or a Hub id."""
    folder = _locate(source.rstrip("/"))
    try:
        content = json.loads(storage.read_bytes(f"{folder}/{CONFIG}"))
        version = content["format_version"]
        if version != FORMAT_VERSION:
            raise UserError(
                f"{source} has model format {version}, and this release reads {FORMAT_VERSION}: "
                "upgrade kairos-pretrain"
            )
        model = KairosModel(KairosConfig(**content["model"]))
        model.load_state_dict(storage.read_tensors(f"{folder}/{WEIGHTS}"))
        return model, content["provenance"]
    except UserError:
        raise
    except FileNotFoundError as error:
        raise UserError(f"{folder} is damaged: it has no {WEIGHTS}") from error
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise UserError(
            f"{folder}/{CONFIG} is damaged, or does not describe a kairos-pretrain model with these weights"
        ) from error


def _locate(source: str) -> str:
    if source.startswith(HUB):
        return _download(source.removeprefix(HUB))
    for folder in (source, f"{source}/model"):
        if CONFIG in storage.names_in(folder):
            return folder
    if "run.json" in storage.names_in(source):
        raise UserError(f"the run {source} has not finished: repeat its `kairos pretrain` command")
    # A mistyped path under an existing folder is not sent to the Hub.
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not os.path.exists(source.split("/")[0]):
        return _download(source)
    raise UserError(f"no model at {source}: give a finished run, a folder with {CONFIG}, or a Hub id")


def _download(repository: str) -> str:
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(repository, allow_patterns=[CONFIG, WEIGHTS])
    except Exception as error:  # the Hub client raises its HTTP library's errors too
        raise UserError(
            f"no model at {repository}: it is not a folder here, and the Hugging Face Hub "
            f"did not give it ({type(error).__name__})"
        ) from error
    if CONFIG not in storage.names_in(folder):
        raise UserError(f"the Hub repository {repository} has no {CONFIG}")
    return folder
