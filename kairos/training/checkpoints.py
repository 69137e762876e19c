"""Checkpoints: one safetensors file each, written atomically, checked when read, and pruned."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from corpus.errors import UserError
from kairos import storage

FORMAT_VERSION = 1
NAME = re.compile(r"step-(\d+)\.safetensors")


class Checkpoint(NamedTuple):
    step: int  # steps done, which is also the whole state of the data stream
    tensors: dict[str, Tensor]
    rows: list[dict[str, Any]]  # the metrics so far


def _path(run: str, step: int) -> str:
    return f"{run}/checkpoints/step-{step:08d}.safetensors"


def saved_steps(run: str) -> list[int]:
    return [
        int(match[1]) for name in storage.names_in(f"{run}/checkpoints") if (match := NAME.fullmatch(name))
    ]


def save_checkpoint(run: str, checkpoint: Checkpoint, keep: int) -> None:
    """Older ones go only once this one is whole."""
    record = {"format_version": FORMAT_VERSION, "step": checkpoint.step, "rows": checkpoint.rows}
    text = torch.frombuffer(bytearray(json.dumps(record).encode()), dtype=torch.uint8)
    storage.write_tensors(_path(run, checkpoint.step), {**checkpoint.tensors, "record": text})
    for step in [step for step in saved_steps(run) if step <= checkpoint.step][:-keep]:
        storage.remove(_path(run, step))
    for name in storage.names_in(f"{run}/checkpoints"):
        if name.endswith(".partial"):  # left by a writer that was killed
            storage.remove(f"{run}/checkpoints/{name}")


def latest_checkpoint(run: str, say: Callable[[str], None]) -> Checkpoint | None:
    """The newest one that is whole."""
    for step in reversed(saved_steps(run)):
        try:
            tensors = storage.read_tensors(_path(run, step))
        except storage.Damaged as error:
            say(f"passing over a checkpoint: {error}")
            continue
        record = json.loads(tensors.pop("record").numpy().tobytes())
        if record["format_version"] != FORMAT_VERSION:
            raise UserError(
                f"{_path(run, step)} has checkpoint format {record['format_version']}, "
                f"and this release reads {FORMAT_VERSION}: upgrade kairos-pretrain"
            )
        return Checkpoint(record["step"], tensors, record["rows"])
    return None
