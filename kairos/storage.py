"""Whole-file reads and atomic writes, on local disk and object storage."""

import hashlib
import json
import os
import secrets
from pathlib import Path
from typing import Any

import fsspec
import safetensors.torch
import torch
from fsspec.implementations.local import LocalFileSystem
from torch import Tensor

from kairos.errors import KairosError


def read_bytes(url: str) -> bytes:
    filesystem, path = fsspec.url_to_fs(url)
    return filesystem.cat_file(path)


def exists(url: str) -> bool:
    filesystem, path = fsspec.url_to_fs(url)
    filesystem.invalidate_cache()
    return filesystem.exists(path)


def names_in(url: str) -> list[str]:
    filesystem, path = fsspec.url_to_fs(url)
    return (
        sorted(name.rsplit("/", 1)[-1] for name in filesystem.ls(path, detail=False)) if exists(url) else []
    )


def remove(url: str) -> None:
    filesystem, path = fsspec.url_to_fs(url)
    filesystem.rm_file(path)


def write_bytes(url: str, data: bytes) -> None:
    """Readers see the old content or the new, never a part, even after a crash or a full disk."""
    filesystem, path = fsspec.url_to_fs(url)
    if not isinstance(filesystem, LocalFileSystem):
        filesystem.pipe_file(path, data)
        return
    partial = Path(f"{path}.{secrets.token_hex(4)}.partial")
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise KairosError(f"cannot write {path}: {error.strerror}") from error


def write_json(url: str, content: Any) -> None:
    write_bytes(url, json.dumps(content, indent=2).encode() + b"\n")


def digest(tensors: dict[str, Tensor]) -> str:
    hashed = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hashed.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        hashed.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()


def write_tensors(url: str, tensors: dict[str, Tensor]) -> None:
    """A safetensors file, which holds no code, with a digest of its content in the header."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(url, safetensors.torch.save(tensors, {"sha256": digest(tensors)}))


def read_tensors(url: str) -> dict[str, Tensor]:
    data = read_bytes(url)
    try:
        tensors = safetensors.torch.load(data)
    except safetensors.SafetensorError as error:
        raise KairosError(f"{url} is damaged: {error}") from error
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    if header.get("__metadata__", {}).get("sha256") != digest(tensors):
        raise KairosError(f"{url} is damaged: its content does not match its checksum")
    return tensors
