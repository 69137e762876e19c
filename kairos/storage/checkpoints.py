"""Checkpoints: one safetensors file each, written atomically, checked when read, and pruned."""

import json
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from corpus.errors import UserError
from corpus.files.folder import Folder
from kairos.storage.tensor_files import DamagedTensors, read_tensors, write_tensors

CHECKPOINT_FORMAT = 1
CHECKPOINT_NAME = re.compile(r"step-(\d+)\.safetensors")


class Checkpoint(NamedTuple):
    step: int  # steps done, which is also the whole state of the data stream
    tensors: dict[str, Tensor]
    rows: list[dict[str, Any]]  # the metrics so far


def _name(step: int) -> str:
    return f"checkpoints/step-{step:08d}.safetensors"


def saved_steps(run: str) -> list[int]:
    matches = map(CHECKPOINT_NAME.fullmatch, Folder(run).names("checkpoints"))
    return [int(match[1]) for match in matches if match]


def save_checkpoint(run: str, checkpoint: Checkpoint, keep: int, always: int = 0) -> None:
    """Older ones go only once this one is whole, and that of the step `always` never does."""
    record = {"format_version": CHECKPOINT_FORMAT, "step": checkpoint.step, "rows": checkpoint.rows}
    text = torch.frombuffer(bytearray(json.dumps(record).encode()), dtype=torch.uint8)
    write_tensors(Folder(run), _name(checkpoint.step), {**checkpoint.tensors, "record": text})
    for step in [step for step in saved_steps(run) if step <= checkpoint.step][:-keep]:
        if step != always:
            remove_checkpoint(run, step)


def remove_checkpoint(run: str, step: int) -> None:
    Folder(run).remove(_name(step))


def read_checkpoint(run: str, step: int) -> Checkpoint:
    tensors = read_tensors(Folder(run), _name(step))
    record = json.loads(tensors.pop("record").numpy().tobytes())
    if record["format_version"] != CHECKPOINT_FORMAT:
        raise UserError(
            f"{run}/{_name(step)} has checkpoint format {record['format_version']}, "
            f"and this release reads {CHECKPOINT_FORMAT}: upgrade kairos-pretrain"
        )
    return Checkpoint(record["step"], tensors, record["rows"])


def latest_checkpoint(run: str, say: Callable[[str], None], up_to: float = math.inf) -> Checkpoint | None:
    """The newest one that is whole."""
    for step in reversed([step for step in saved_steps(run) if step <= up_to]):
        try:
            return read_checkpoint(run, step)
        except DamagedTensors as error:
            say(f"passing over a checkpoint: {error}")
    return None
