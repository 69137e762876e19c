"""The training loop. Calling it again on the same run continues from the last whole checkpoint."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from corpus.errors import UserError
from corpus.files.folder import Folder
from kairos.model.network import KairosModel
from kairos.storage.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint
from kairos.storage.model_files import save_model
from kairos.training.metrics_log import NO_STEPS, Meter, MetricsLog, Row
from kairos.training.pace import Pace
from kairos.training.preparing import Batch, Prepared
from kairos.training.ranks import of_all_ranks, rank, sum_over_ranks
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer

GIVE_UP_AFTER = 50  # skipped steps in a row, or windows whose covariates could not be fitted
NAMED = 5  # of those windows, for each row of metrics
WRITE_METRICS_EVERY = 30  # seconds


def train(
    model: KairosModel,
    settings: TrainSettings,
    run: str,
    batches_from: Callable[[int], Iterator[Batch | Prepared]],
    validation: Sequence[Batch | Prepared] | None = None,
    provenance: dict[str, Any] | None = None,
    report: Callable[[Row | str], None] = lambda event: None,
    scores: Callable[[Trainer], Row] = lambda trainer: {},
    pace: Pace | None = None,
) -> None:
    """Train to `settings.steps` and write `run`/model. Every rank calls it, and the first one writes.

    `batches_from(step)` gives this rank's slices from that step on. `report` gets metrics and messages.
    `scores` gives more metrics at each validation. With `pace`, no checkpoint precedes the final length.
    """
    leader, recorded = rank() == 0, provenance or {}
    report = report if leader else lambda event: None
    trainer, done, log = Trainer(model, settings), 0, MetricsLog(run, [])
    if checkpoint := latest_checkpoint(run, report):
        trainer.restore(checkpoint.tensors)
        done, log.rows, pace = checkpoint.step, checkpoint.rows, None
        report(f"continuing from step {done:,}")
    del checkpoint
    for written_to in (run, f"{run}/best", f"{run}/model") if leader else ():
        Folder(written_to).remove_drafts()

    def save_as(name: str) -> None:
        if leader:
            save_model(model, recorded | {"step": done}, f"{run}/{name}")

    def due(every: int) -> bool:
        return done % every == 0 or done == settings.steps

    def validated() -> Row:
        loss = math.nan if validation is None else trainer.validate(validation)
        if loss < min((row["validation_loss"] or math.inf for row in log.rows), default=math.inf):
            save_as("best")
        return {"validation_loss": loss if math.isfinite(loss) else None, **scores(trainer)}

    if not done and recorded.get("init") is not None:  # to show what training does to the weights it got
        log.rows.append({"step": 0, "time": time.time(), **NO_STEPS, **validated()})
        report(log.rows[0])
    batches, meter, written = batches_from(done), Meter(model.config), time.monotonic()
    while done < settings.steps:
        asked = time.perf_counter()
        batch = next(batches)
        waited = time.perf_counter() - asked
        meter.add(trainer.step(done, batch), batch.sources, waited)
        if pace:
            pace.seconds[batch.history.shape[1], batch.target.shape[1]].append(time.perf_counter() - asked)
        done += 1
        saving = due(settings.checkpoint_every) or done == settings.decay_start
        if not (
            saving
            or due(settings.log_every)
            or due(settings.validate_every)
            or (pace and done == pace.last_step)
        ):
            continue
        saving = pace.ready(done) if pace else saving

        row = {
            "step": done,
            "time": time.time(),
            "learning_rate": settings.learning_rate * settings.rate_factor(done - 1),
            **meter.row(),
            "unfitted_windows": _count_unfitted(trainer, done, report),
            "validation_loss": None,
        }
        _give_up_if_failing([*log.rows[-GIVE_UP_AFTER:], row], settings.steps)
        row |= validated() if due(settings.validate_every) or (pace and saving) else {}
        if pace and saving:
            settings = trainer.settings = pace.settings(done, time.time() - row["time"])
            recorded, pace = pace.record(settings) if leader else recorded, None
        row["planned_steps"] = settings.steps
        log.rows.append(row)
        if leader and saving:
            state = Checkpoint(done, trainer.state(), log.rows)
            save_checkpoint(run, state, settings.keep_checkpoints, settings.decay_start)
        if leader and (saving or time.monotonic() - written > WRITE_METRICS_EVERY):
            log.write()
            written = time.monotonic()
        report(row)
        meter.restart()
    if leader:
        log.write()
    save_as("model")


def _count_unfitted(trainer: Trainer, step: int, report: Callable[[str], None]) -> int:
    """Names all ranks' windows whose covariates could not be fitted, and gives up after many in a row."""
    unfitted = trainer.unfitted
    counts = torch.tensor([len(unfitted.windows), unfitted.in_a_row], device=trainer.device)
    count, in_a_row = sum_over_ranks(counts).tolist()
    if count:
        named = "; ".join([name for own in of_all_ranks(unfitted.windows[:NAMED]) for name in own][:NAMED])
        unfitted.windows.clear()
        if in_a_row >= GIVE_UP_AFTER:
            raise UserError(
                f"the covariates of {in_a_row} windows in a row could not be fitted, up to step {step:,}: "
                f"{named}. Leave those series out with --where, or set `covariates = false` in [model]"
            )
        report(f"by step {step:,}, the covariates of {count:,} more windows could not be fitted: {named}")
    return count


def _give_up_if_failing(rows: list[Row], steps: int) -> None:
    """Also at the very end, where weights that give no finite gradient must not become the model."""
    failed = 0
    for row in reversed(rows):
        failed += row["skipped_last"]
        if row["skipped_last"] < row["steps"]:
            break
    if failed >= (min(2, steps) if rows[-1]["step"] == steps else GIVE_UP_AFTER):
        raise UserError(
            f"the {failed} steps up to step {rows[-1]['step']:,} all had a non-finite gradient: "
            "start a new run with a lower learning_rate, or without bf16"
        )
