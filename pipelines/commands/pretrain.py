"""`kairos pretrain`: a corpus to a trained model. Options override the recipe's tables."""

import argparse

from corpus import Corpus
from kairos.config import PRESETS
from kairos.training.settings import TrainSettings
from pipelines.options import add_device_argument, positive
from pipelines.recipes import read_recipe
from pipelines.training.compute import Compute
from pipelines.training.pretrain import make_job, pretrain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpus", metavar="CORPUS", help="a folder or URL made by `kairos build` or `kairos synth`")
    add("--out", required=True, metavar="RUN", help="a new folder or URL, or the same run to continue it")
    add("--model", choices=PRESETS, help="the preset (default nano), which also sets the defaults below")
    add("--recipe", metavar="FILE", help="a TOML file of settings")
    add("--init", metavar="MODEL", help="start from this model's weights, with defaults for fine-tuning")
    add("--steps", type=positive, metavar="N")
    add("--batch-size", type=positive, metavar="B", help="windows a step, over all workers")
    add("--learning-rate", type=float, metavar="RATE")
    add("--seed", type=int, metavar="S")
    add("--hold-out", nargs="+", metavar="DATASET", help="validate on these datasets and never train on them")
    add("--where", metavar="CONDITION", help="train only on the series that this SQL condition selects")
    add("--checkpoint-every", type=positive, metavar="N")
    add("--validate-every", type=positive, metavar="N")
    add("--micro-batch-size", type=positive, metavar="B", help="windows a pass (default: as many as fit)")
    add("--precision", choices=("fp32", "tf32", "bf16"), help="default tf32, which is fp32 on a CPU")
    add("--compile", action="store_true", default=None, help="use torch.compile")
    add("--workers", type=positive, metavar="W", help="default: one per GPU, or per CPU up to 4")
    add("--min-workers", type=positive, metavar="W", help="go on with as few as this while nodes are lost")
    add("--threads", type=positive, metavar="T", help="of each worker (default: its share of the CPUs)")
    add("--readers", type=positive, default=1, metavar="R", help="processes that read for each worker")
    add_device_argument(parser)
    add("--no-ray", action="store_true", help="train in this process")
    add("--dry-run", action="store_true", help="print the mix, memory and estimated time, and stop")


def run(args: argparse.Namespace) -> None:
    given = {name: value for name, value in vars(args).items() if value is not None}
    options = {
        "model": {"preset": args.model} if args.model else {},
        "train": {name: value for name, value in given.items() if name in TrainSettings.model_fields},
        "stream": {"held_out": args.hold_out} if args.hold_out else {},
        "mixture": {} if args.where is None else {"where": args.where},
    }
    corpus = Corpus.open(args.corpus)
    job = make_job(corpus, args.out, read_recipe(args.recipe), options, init=args.init)
    compute = Compute(
        args.workers, args.min_workers, args.device, not args.no_ray, args.threads, args.readers
    )
    pretrain(corpus, job, compute, args.dry_run)
