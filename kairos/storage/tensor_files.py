"""Tensors as safetensors files, which hold no code, with a digest that is checked when they are read."""

import hashlib
import json

import safetensors.torch
import torch
from torch import Tensor

from corpus.errors import UserError
from corpus.files.folder import Folder


class DamagedTensors(UserError):
    """A file of tensors is absent, or is not what was written."""


def digest(tensors: dict[str, Tensor]) -> str:
    hashed = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hashed.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        hashed.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()


def write_tensors(folder: Folder, name: str, tensors: dict[str, Tensor]) -> None:
    tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    folder.write(name, safetensors.torch.save(tensors, {"sha256": digest(tensors)}))


def read_tensors(folder: Folder, name: str) -> dict[str, Tensor]:
    if (data := folder.read(name)) is None:
        raise DamagedTensors(f"{folder.path} is damaged: it has no {name}")
    try:
        tensors = safetensors.torch.load(data)
    except safetensors.SafetensorError as error:
        raise DamagedTensors(f"{folder.path}/{name} is damaged: {error}") from error
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    if header.get("__metadata__", {}).get("sha256") != digest(tensors):
        raise DamagedTensors(f"{folder.path}/{name} is damaged: its content does not match its checksum")
    return tensors
