"""`kairos finetune`: from a model and the user's file to a model that is checked on the latest period."""

import argparse

import pandas as pd

from corpus.errors import UserError
from corpus.files.folder import DRAFT, Folder
from corpus.files.overlap import refuse_overlap
from corpus.files.stores import FIRST_CONTACT, refuse_secrets
from corpus.readers import dataset_name
from kairos.forecasting.outputs import MAX_HORIZON
from kairos.storage.model_files import CONFIG, WEIGHTS, final_name, holds_model, save_model
from kairos.training.settings import TrainSettings
from pipelines.cluster import lasting_output
from pipelines.commands.future_options import HOLIDAYS_HELP, plan_with_future
from pipelines.commands.read_options import add_read_arguments
from pipelines.evaluation.backtest import read_groups
from pipelines.evaluation.reports import covariate_lines, layout
from pipelines.finetuning.sample import Sample, sample_targets
from pipelines.finetuning.tuning import TUNING, Outcome, fine_tune
from pipelines.finetuning.windows import split
from pipelines.forecasting.models import BASELINE, Model, add_model_arguments, forecast_settings
from pipelines.options import positive
from pipelines.outputs import reading_lines
from pipelines.terminal import progress, say

SUMMARY = "finetune.txt"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add = parser.add_argument
    add("file", metavar="FILE", help="your series: a file, folder, glob or URL")
    add("--horizon", type=positive, required=True, help="points that you will forecast at a time")
    add("--out", metavar="DIR", required=True, help="a new folder for the model")
    add("--overwrite", action="store_true", help="replace the model in DIR")
    add("--holidays", metavar="COUNTRY", help=HOLIDAYS_HELP)
    add = parser.add_argument_group("tuning").add_argument
    add("--windows", type=positive, help="horizons to hold back (default: by the series' number and length)")
    add("--steps", type=positive, default=TUNING.steps, help="at most (default: %(default)s)")
    add("--learning-rate", type=float, default=TUNING.learning_rate, help="(default: %(default)s)")
    add("--seed", type=int, default=TUNING.seed, help="of the windows that are drawn")
    add_read_arguments(parser)
    parser.set_defaults(future=None)


def run(args: argparse.Namespace) -> None:
    asked = {name: getattr(args, name) for name in ("steps", "learning_rate", "seed")}
    settings = TrainSettings(**TUNING.model_dump() | asked)
    if args.horizon > MAX_HORIZON:
        raise UserError(f"the horizon must be from 1 to {MAX_HORIZON:,}, not {args.horizon}")
    check_folder(args)
    model = Model(args.model, forecast_settings(args))
    if not model.forecaster:
        raise UserError(f"{BASELINE} has nothing to tune: give a trained model")
    sample, config = read_sample(args, model), model.forecaster.model.config
    training, held_back = split(sample.targets, args.horizon, config, args.seed, args.windows)
    periods = held_back.count
    drawn = f", drawn at random from {sample.in_file:,}" * (len(sample.targets) < sample.in_file)
    last = f"their last {periods} x {args.horizon} points"
    say(f"tuning on {len(training.targets):,} series{drawn}, without {last}")

    with progress("step", settings.steps) as bar:
        notes = [""]

        def report(step: int, gain: float | None) -> None:
            notes.extend([] if gain is None else [f"held-back loss {-gain:+.1%}"])
            bar.update(step, notes[-1])

        outcome = fine_tune(model, training, held_back, settings, report)

    text = summary(model.name, outcome, periods)
    record = {"horizon": args.horizon, "windows": periods, "train": settings.model_dump()}
    record |= {"step": outcome.final.step, "band_factor": outcome.band_factor}
    provenance = {
        "datasets": [dataset_name(args.file)],
        "finetune": record,
        "init": model.forecaster.provenance,
    }
    check_folder(args)  # again, since tuning took a while
    save_model(outcome.final.model, provenance, args.out, {SUMMARY: text.encode()})
    print(text, end="")
    say(f"wrote {args.out}")


def check_folder(args: argparse.Namespace) -> None:
    """Only an earlier result of this command is ever replaced."""
    refuse_secrets(args.out)
    lasting_output(args.out)
    for source in (args.file, args.model):
        refuse_overlap(args.out, source)
    folder = Folder(args.out, FIRST_CONTACT)
    folder.check_creatable()
    if folder.kind() == "file":
        raise UserError(f"{args.out} is a file: --out must be a new folder")
    names = {final_name(name) for name in folder.names() if not DRAFT.fullmatch(name)}
    if names and not {SUMMARY} <= names <= {SUMMARY, CONFIG, WEIGHTS}:
        raise UserError(f"{args.out} holds files that `kairos finetune` did not write: choose another --out")
    if holds_model(folder) and not args.overwrite:
        raise UserError(f"{args.out} already holds a model: choose another --out, or pass --overwrite")


def read_sample(args: argparse.Namespace, model: Model) -> Sample:
    plan, _ = plan_with_future(args, model)
    groups = (group for piece in plan.pieces for group in read_groups(piece, args.holidays, plan.notes))
    sample = sample_targets(groups, model.uses_covariates, args.horizon, args.seed)
    for line in reading_lines(plan.notes):
        say(line)
    if not sample.targets:
        raise UserError(f"{args.file} has no series to tune on")
    for line in covariate_lines([model], [model.name], sample.roles):
        say(line)
    return sample


def summary(name: str, outcome: Outcome, periods: int) -> str:
    held_back, (gain, noise) = outcome.start.held_back, outcome.gain
    rows = {"starting model": outcome.start, "tuned weights": outcome.best.scores}
    rows["model written"] = outcome.final.scores
    table = pd.DataFrame({label: scores.metrics() for label, scores in rows.items()}).T
    change = f"loss {-gain:+.1%} at step {outcome.best.step:,}, with a standard error of {noise:.1%}"
    weights = f"tuned ({change})" if outcome.tuned else f"kept from {name}: no clear gain ({change})"
    bands = "as they were" if outcome.band_factor == 1 else f"{outcome.band_factor:.2f} times as wide"
    return (
        f"Held back: the last {periods} x {held_back.horizon} points; scored on {len(held_back.places):,} "
        f"windows of {len(set(held_back.series)):,} series\n\n"
        f"{layout(table[['MASE', 'CRPS', 'coverage']])}\n\nweights: {weights}\nbands: {bands}\n"
    )
