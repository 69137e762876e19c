"""A run's metrics: averaged over some steps, then written as JSON lines and for TensorBoard."""

import json
import struct
import time
from collections import Counter
from itertools import takewhile
from typing import Any

import torch
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from corpus.files.folder import Folder
from corpus.files.stores import PATIENCE, read_file
from kairos.config import KairosConfig
from kairos.training.ranks import sum_over_ranks, world_size
from kairos.training.step import StepResult

Row = dict[str, Any]
METRICS_FILE = "metrics.jsonl"
BY_SOURCE = "validation_by_source"  # the losses by name, in the rows that have them
NO_STEPS = {"steps": 0, "skipped_steps": 0, "skipped_last": 0, "seconds": 0.0, "loss": None}  # at step 0
NOT_CHARTED = ("step", "steps", "planned_steps", "skipped_last", "time", BY_SOURCE)


class Meter:
    """Gathers steps until `row` is asked for, which is the only time that the host waits for the device."""

    def __init__(self, config: KairosConfig) -> None:
        self._experts = [f"patch_{size}" for size in config.patch_sizes]
        self._experts += [f"null_{number + 1}" for number in range(config.null_experts)]
        self.restart()

    def restart(self) -> None:
        self._results: list[StepResult] = []
        self._sources: Counter[str] = Counter()
        self._waited, self._since = 0.0, time.perf_counter()

    def add(self, result: StepResult, sources: dict[str, int], waited: float) -> None:
        self._results.append(result)
        self._sources.update(sources)
        self._waited += waited

    def row(self) -> Row:
        sums = StepResult(*(torch.stack(column).sum(0) for column in zip(*self._results, strict=True)))
        local = torch.tensor([self._waited, *self._sources.values()], device=sums.loss.device)
        waited, *drawn = sum_over_ranks(local).tolist()
        seconds, skipped = time.perf_counter() - self._since, int(sums.skipped)
        taken = len(self._results) - skipped

        def mean(total: torch.Tensor) -> float | None:
            return total.item() / taken if taken else None

        return {
            "steps": len(self._results),
            "skipped_steps": skipped,
            "skipped_last": len(
                list(takewhile(lambda result: bool(result.skipped), reversed(self._results)))
            ),
            "seconds": seconds,
            "loss": mean(sums.loss),
            "gradient_norm": mean(sums.gradient_norm),
            "windows_per_second": sum(drawn) / seconds,
            "data_wait_share": waited / world_size() / seconds,
            "tokens_per_series": mean(sums.tokens_per_series),
            **{f"load_{name}": mean(load) for name, load in zip(self._experts, sums.loads, strict=True)},
            **{f"mix_{name}": count / sum(drawn) for name, count in zip(self._sources, drawn, strict=True)},
        }


class MetricsLog:
    """Both files are written whole from the rows, so a continued run repeats no step in them."""

    def __init__(self, run: str, rows: list[Row]) -> None:
        self.folder, self.rows = Folder(run), rows
        self._lines, self._events = bytearray(), bytearray(_record(Event(file_version="brain.Event:2")))
        self._encoded = 0

    def write(self) -> None:
        for row in self.rows[self._encoded :]:
            self._lines += json.dumps(row).encode() + b"\n"
            self._events += _record(_event(row))
        self._encoded = len(self.rows)
        self.folder.write(METRICS_FILE, bytes(self._lines))
        self.folder.write_in_place("tensorboard/events.out.tfevents.0.kairos", bytes(self._events))


def read_metrics(run: str) -> list[Row]:
    return [json.loads(line) for line in read_file(f"{run}/{METRICS_FILE}", PATIENCE).splitlines()]


def scalars(row: Row) -> dict[str, float]:
    """What is charted of a row, by names whose first part groups the charts."""
    found = {
        name.replace("_", "/", name.startswith(("load_", "mix_", "evaluation_"))): value
        for name, value in row.items()
        if value is not None and name not in NOT_CHARTED
    }
    return found | {f"validation/{source}": loss for source, loss in row.get(BY_SOURCE, {}).items()}


def _event(row: Row) -> Event:
    values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars(row).items()]
    return Event(wall_time=row["time"], step=row["step"], summary=Summary(value=values))


def _record(event: Event) -> bytes:
    """TFRecord framing: the length and the data, each followed by its checksum."""
    data = event.SerializeToString()
    return b"".join(
        part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(data)), data)
    )
