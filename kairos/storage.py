"""Whole-file reads and atomic writes, on local disk and object storage."""

import hashlib
import json
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import fsspec
import safetensors.torch
import torch
from fsspec.implementations.local import LocalFileSystem
from torch import Tensor

from corpus.errors import UserError

T = TypeVar("T")
PATIENCE = 180.0  # seconds for which a store that has answered before is tried again
_answered: set[str] = set()


class Damaged(UserError):
    """A file is there, but is not what was written."""


def _patiently(url: str, action: Callable[[fsspec.AbstractFileSystem, str], T]) -> T:
    filesystem, path = fsspec.url_to_fs(url)
    if isinstance(filesystem, LocalFileSystem):
        return action(filesystem, path)
    store, started = path.split("/")[0], time.monotonic()
    while True:
        try:
            filesystem.invalidate_cache()
            result = action(filesystem, path)
        except (FileNotFoundError, PermissionError):
            raise
        except Exception as error:  # each client library has its own error types
            if store not in _answered or time.monotonic() - started > PATIENCE:
                raise UserError(f"cannot reach {url}: {error}") from error
            time.sleep(1)
        else:
            _answered.add(store)
            return result


def read_bytes(url: str) -> bytes:
    return _patiently(url, lambda filesystem, path: filesystem.cat_file(path))


def names_in(url: str) -> list[str]:
    """Nothing for what is not a folder."""

    def listing(filesystem: fsspec.AbstractFileSystem, path: str) -> list[str]:
        try:
            return [name for name in filesystem.ls(path, detail=False) if name.rstrip("/") != path]
        except (FileNotFoundError, NotADirectoryError):
            return []

    return sorted(name.rstrip("/").rpartition("/")[2] for name in _patiently(url, listing))


def remove(url: str) -> None:
    _patiently(url, lambda filesystem, path: filesystem.rm_file(path))


def write_in_place(url: str, data: bytes) -> None:
    """Keeps a local file's identity, for a reader that follows it as it grows."""
    filesystem, path = fsspec.url_to_fs(url)
    if not isinstance(filesystem, LocalFileSystem) or not filesystem.exists(path):
        write_bytes(url, data)
        return
    with open(path, "r+b") as file:
        file.write(data)
        file.truncate()


def write_bytes(url: str, data: bytes) -> None:
    """Readers see the old content or the new, never a part, even after a crash or a full disk."""
    filesystem, path = fsspec.url_to_fs(url)
    if not isinstance(filesystem, LocalFileSystem):
        _patiently(url, lambda filesystem, path: filesystem.pipe_file(path, data))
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
        raise UserError(f"cannot write {path}: {error.strerror}") from error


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
        raise Damaged(f"{url} is damaged: {error}") from error
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    if header.get("__metadata__", {}).get("sha256") != digest(tensors):
        raise Damaged(f"{url} is damaged: its content does not match its checksum")
    return tensors
