"""Fine-tuning that falls back on the starting model.

The Trainer runs on windows from before the held-back period. The candidate is not its weights, but a point
part of the way from the starting weights to their moving average, which keeps more of what pretraining
taught. The held-back loss chooses the candidate, which is taken if its gain exceeds the noise. The bands'
width is then corrected on the same windows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from kairos.forecasting.threads import threads_for
from kairos.model.network import KairosModel
from kairos.training.settings import TrainSettings
from kairos.training.step import Trainer
from pipelines.finetuning.scores import Estimate, Scores
from pipelines.finetuning.windows import HeldBack, TrainingWindows
from pipelines.forecasting.models import Model

# These were chosen on periods before those that benchmarks/model/finetune.py scores.
TUNING = TrainSettings(
    steps=720,
    batch_size=32,
    optimizer="muon",
    learning_rate=2e-3,
    warmup_share=0.03,
    decay_share=0.3,
    weight_decay=0,
    sharpness_power=0.5,
    equal_steps=True,  # as in the scores
)
FROZEN = ("tokenizer", "drope", "encoder")  # tuning these too takes nearly twice as long, and gains no more
CHECKS = 6  # of the held-back loss, evenly spaced over the steps
PATIENCE_CHECKS = 2  # in a row without a new best end the tuning
AVERAGED_SHARE = 0.1  # of the steps: the moving average's memory
# Of the way from the starting weights to that average. Where the data later changed, the harm grew with the
# share, while the smallest kept most of the gain. So the smallest that is about as good as the best is taken.
SHARES, CHECKED_SHARE = (0.4, 0.7, 1.0), 0.7
CLEAR_GAIN = 1.5  # standard errors; more than one, as the candidate is the best of several
BAND_COST = 0.002  # the share by which a correction of the bands may raise the loss


class Candidate(NamedTuple):
    model: KairosModel
    scores: Scores
    step: int


class Outcome(NamedTuple):
    start: Scores
    best: Candidate  # of the tuned weights, whether or not they were taken
    gain: Estimate  # theirs over the start
    tuned: bool  # whether they were taken
    band_factor: float
    final: Candidate


def fine_tune(
    start: Model,
    training: TrainingWindows,
    held_back: HeldBack,
    settings: TrainSettings,
    report: Callable[[int, float | None], None] = lambda step, gain: None,
) -> Outcome:
    """`report` gets every step, with the gain on the held-back windows where that was checked."""
    assert start.forecaster

    def scored(model: KairosModel, step: int) -> Candidate:
        return Candidate(model, Scores.of(start.with_weights(model), held_back), step)

    untuned = scored(start.forecaster.model, 0)
    best = best_candidate(untuned, scored, training, settings, report, start.settings.adjust)
    gain = best.scores.gain(untuned.scores)
    tuned = gain.value > CLEAR_GAIN * gain.noise and min(best.scores.gains(untuned.scores)).value >= 0
    final = best if tuned else untuned
    if (factor := final.scores.band_factor()) != 1:
        corrected = scored(
            variant(final.model, band_scale=final.model.config.band_scale * factor), final.step
        )
        harmless = corrected.scores.gain(final.scores).value > -BAND_COST
        final, factor = (corrected, factor) if harmless else (final, 1.0)
    return Outcome(untuned.scores, best, gain, tuned, factor, final)


def best_candidate(
    start: Candidate,
    scored: Callable[[KairosModel, int], Candidate],
    training: TrainingWindows,
    settings: TrainSettings,
    report: Callable[[int, float | None], None],
    adjust: bool,
) -> Candidate:
    # The experts' target loads are for a broad corpus, and one file should not be forced to meet them.
    model = variant(start.model, balance_rate=0.0, adjustments=adjust and start.model.config.adjustments)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not name.startswith(FROZEN))
    trainer = Trainer(model, settings)
    average, random = variant(start.model), np.random.default_rng(settings.seed)

    def part_way(towards: KairosModel, share: float, step: int) -> Candidate:
        # Much of what one file teaches, such as the way that its spikes point, is untrue of its mirror image.
        return scored(move_towards(variant(start.model, flip=False), towards, share), step)

    def gain(candidate: Candidate) -> float:
        return candidate.scores.gain(start.scores).value

    checks = {-(-settings.steps * check // CHECKS) for check in range(1, CHECKS + 1)}
    best, best_average, misses = None, average, 0
    for step in range(1, settings.steps + 1):
        batch = training.draw(settings.batch_size, random)
        with threads_for(model, *batch.history.shape):
            trainer.step(step - 1, batch)
            move_towards(average, model, 1 / max(AVERAGED_SHARE * settings.steps, 1))
        if step not in checks:
            report(step, None)
            continue
        candidate = part_way(average, CHECKED_SHARE, step)
        report(step, gain(candidate))
        if best is None or gain(candidate) > gain(best):
            best, best_average, misses = candidate, variant(average), 0
        elif (misses := misses + 1) == PATIENCE_CHECKS:
            break
    assert best
    if sum(map(len, training.origins)) < best.step * settings.batch_size:
        # So few windows can be memorised, which a held-back period that resembles one of them would reward.
        return part_way(best_average, SHARES[0], best.step)
    options = [
        best if share == CHECKED_SHARE else part_way(best_average, share, best.step) for share in SHARES
    ]
    return options[first_within_noise([option.scores.gain(start.scores) for option in options])]


def first_within_noise(gains: list[Estimate]) -> int:
    """The index of the first gain that is within one standard error of the largest."""
    largest = max(gains)
    return next(index for index, gain in enumerate(gains) if gain.value >= largest.value - largest.noise)


def variant(model: KairosModel, **changes: Any) -> KairosModel:
    """A copy, with changes to settings that leave the weights' shapes alone."""
    changed = KairosModel(model.config.model_copy(update=changes))
    changed.load_state_dict(model.state_dict())
    return changed.to(model.forecast_tokens.device)


@torch.no_grad()
def move_towards(model: KairosModel, other: KairosModel, share: float) -> KairosModel:
    for own, others in zip(model.parameters(), other.parameters(), strict=True):
        own.lerp_(others, share)
    return model
