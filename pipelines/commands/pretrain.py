"""`kairos pretrain`: a corpus to a trained model. Options override the recipe's tables."""

import argparse
from dataclasses import replace

from corpus import Corpus
from corpus.errors import UserError
from kairos.config import PRESETS
from kairos.training.settings import TrainSettings
from pipelines.commands.read_options import add_read_arguments, read_options
from pipelines.options import add_device_argument, positive
from pipelines.recipes import read_recipe
from pipelines.training.compute import Compute
from pipelines.training.dry_run import GPU_TFLOPS
from pipelines.training.own_series import read_own_series
from pipelines.training.pretrain import make_job, pretrain
from pipelines.training.recipe import Budget, merged
from pipelines.training.trackers import TRACKERS, check_installed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpus", metavar="CORPUS", help="a folder or URL made by `kairos build` or `kairos synth`")
    add("--out", required=True, metavar="RUN", help="a new folder or URL, or the same run to continue it")
    add("--hours", type=float, metavar="H", help="train for so long: size, batch, rate and steps are derived")
    add(
        "--parameters",
        metavar="N",
        help="the model's size, from 0.5M to 300M (default: by --hours, or nano's)",
    )
    add("--model", choices=PRESETS, help="a preset in the place of a size: nano, or one of the paper's")
    add("--recipe", metavar="FILE", help="a TOML file of settings")
    add("--init", metavar="MODEL", help="start from this model or RUN@STEP, and with its own recipe")
    add("--context", type=positive, metavar="N", help="the newest points that the model measures one by one")
    add("--steps", type=positive, metavar="N", help="more than a run has extend it, as do more --hours")
    add("--batch-size", type=positive, metavar="B", help="windows a step, over all workers")
    add("--learning-rate", type=float, metavar="RATE")
    add("--seed", type=int, metavar="S")
    add("--hold-out", nargs="+", metavar="DATASET", help="validate on these datasets and never train on them")
    add("--where", metavar="CONDITION", help="train only on the series that this SQL condition selects")
    add("--checkpoint-every", type=positive, metavar="N")
    add("--validate-every", type=positive, metavar="N")
    add("--keep-checkpoints", type=positive, metavar="N", help="beside the last before the decay")
    add("--evaluate", metavar="SOURCE", help="score your series' latest periods at each validation")
    add("--horizon", type=positive, default=24, metavar="H", help="of --evaluate (default %(default)s)")
    add("--track", nargs="+", choices=TRACKERS, default=[], help="also send the metrics there")
    add("--micro-batch-size", type=positive, metavar="B", help="windows a pass (default: as many as fit)")
    add("--precision", choices=("fp32", "tf32", "bf16"), help="default: bf16 if the processor has it")
    add("--compile", action="store_true", default=None, help="use torch.compile")
    add("--workers", type=positive, metavar="W", help="default: one per GPU, or per CPU up to 4")
    add("--min-workers", type=positive, metavar="W", help="go on with as few as this while nodes are lost")
    add("--threads", type=positive, metavar="T", help="of each worker (default: its share of the CPUs)")
    add("--readers", type=positive, metavar="R", help="for each worker (default: 1, or a GPU's spare cores)")
    add_device_argument(parser)
    add("--no-ray", action="store_true", help="train in this process")
    add("--dry-run", action="store_true", help="print the plan and stop; its GPUs need not be there")
    add(
        "--tflops", type=float, metavar="T", help=f"of each GPU in a dry run (default {GPU_TFLOPS} if absent)"
    )
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.tflops is not None and not (args.dry_run and 0 < args.tflops < 1e6):
        raise UserError("--tflops goes with --dry-run, and is a number above 0")
    if read_options(args) and not args.evaluate:
        raise UserError("the reading options apply to --evaluate SOURCE, and none is given")
    check_installed(args.track)
    given = {name: value for name, value in vars(args).items() if value is not None}
    options = {
        "model": {
            key: given[name] for key, name in (("preset", "model"), ("context", "context")) if name in given
        },
        "budget": {name: value for name, value in given.items() if name in Budget.model_fields},
        "train": {name: value for name, value in given.items() if name in TrainSettings.model_fields},
        "stream": {"held_out": args.hold_out} if args.hold_out else {},
        "mixture": {} if args.where is None else {"where": args.where},
    }
    corpus, tables = Corpus.open(args.corpus), merged(read_recipe(args.recipe))
    # A length on the command line takes the place of the recipe's, of either kind.
    for option, table, name in ((args.hours, "train", "steps"), (args.steps, "budget", "hours")):
        if option is not None:
            tables.get(table, {}).pop(name, None)
    job = make_job(corpus, args.out, tables, options, init=args.init)
    if args.evaluate:
        windows = read_own_series(args.evaluate, args.horizon, job.recipe.model, **read_options(args))
        job = replace(job, evaluation=windows)
    compute = Compute(
        args.workers, args.min_workers, args.device, not args.no_ray, args.threads, args.readers, args.tflops
    )
    pretrain(corpus, job, compute, args.dry_run, args.track, args.started)
