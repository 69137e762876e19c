"""`kairos mix`: rank a corpus's sources by how much they help on a target, and write a recipe."""

import argparse
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from functools import partial

from scipy.special import stdtrit

from corpus import Corpus
from corpus.audit.text import aligned, percent, printable
from corpus.errors import UserError
from corpus.files.overlap import refuse_overlap
from corpus.sampling.default_run import BATCH_SIZE, STEPS
from corpus.tasks import MapTasks
from kairos.storage.model_files import load_model
from pipelines import cluster, outputs
from pipelines.commands.read_options import add_read_arguments, read_options
from pipelines.mixing.copies import Copies, find_copies
from pipelines.mixing.recipe_file import learnt_settings, toml_lines
from pipelines.mixing.search import ROUNDS, Estimate, Sources, search
from pipelines.mixing.target import Target
from pipelines.options import positive
from pipelines.recipes import read_recipe
from pipelines.tasks import add_task_arguments
from pipelines.terminal import duration, progress, say
from pipelines.training.compute import Compute
from pipelines.training.pretrain import make_job, pretrain
from pipelines.training.recipe import Tables, merged, resolve_recipe
from pipelines.training.stream import Stream

PROXY_STEPS = STEPS // 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpus", metavar="CORPUS", help="a folder or URL made by `kairos build`")
    add("--target", required=True, nargs="+", action="extend", metavar="SOURCE",
        help="files, folders, globs or URLs of the series that matter; each counts equally")  # fmt: skip
    add("--out", required=True, metavar="FILE.toml", help="the recipe to write")
    add("--overwrite", action="store_true", help="replace the recipe if it exists")
    add("--recipe", metavar="FILE", help="a training recipe whose mix is the starting point")
    add("--where", metavar="CONDITION", help="mix only the series that this SQL condition selects")
    add("--model", metavar="MODEL", help="a model trained on this corpus, in the place of a new proxy")
    add("--steps", type=positive, default=PROXY_STEPS, metavar="N", help="of the proxy (default %(default)s)")
    add("--batch-size", type=positive, default=BATCH_SIZE, metavar="B",
        help="of the proxy and the search (default %(default)s)")  # fmt: skip
    add("--rounds", type=positive, default=ROUNDS, metavar="N", help="of the search (default %(default)s)")
    add("--seed", type=int, default=0, metavar="S")
    add_task_arguments(parser)
    add_read_arguments(parser, roles=False)


def run(args: argparse.Namespace) -> None:
    started, proxy_run = time.monotonic(), f"{args.out[: -len('.toml')]}-proxy"
    if args.rounds < 2:
        raise UserError("--rounds must be at least 2, because the errors come from their spread")
    outputs.check_output(
        args.out, (".toml",), args.overwrite, [args.corpus, *args.target, args.recipe, args.model]
    )
    for source in () if args.model else args.target:
        refuse_overlap(proxy_run, source)
    corpus, model = Corpus.open(args.corpus), load_model(args.model)[0] if args.model else None
    tables = merged(
        read_recipe(args.recipe), {"mixture": {} if args.where is None else {"where": args.where}}
    )
    planned = _stream(corpus, tables)
    resolve_recipe(_proxy_tables(args, planned), corpus_mixture={}, init=None)  # refuses bad options early
    with progress("reading the target", None):
        target = Target.read(args.target, **read_options(args))

    with nullcontext() if args.no_ray else cluster.connect():
        map_tasks: MapTasks = map
        if not args.no_ray:
            cluster.check_shared(corpus.path)
            map_tasks = partial(cluster.map_tasks, workers=args.workers)
        with progress("looking for the target in the corpus", None):
            copies = find_copies(planned, target, map_tasks)
        _report_copies(copies)
        if sum(map(len, copies.series.values())) == planned.selection.series:
            raise UserError(f"only the target's own series can be drawn from {corpus.path}: add other data")
        if copies.series:
            tables = merged(tables, {"mixture": {"where": copies.left_out_of(planned.recipe.mixture.where)}})
            planned = _stream(corpus, tables)
        proxy = resolve_recipe(_proxy_tables(args, planned), corpus_mixture={}, init=None)
        if model:
            proxy = proxy.model_copy(update={"model": model.config.model_copy(update={"covariates": False})})
        drawn = Sources.of(Stream(corpus, proxy, selection=planned.selection))
        if model is None:
            with redirect_stdout(sys.stderr):
                job = make_job(corpus, proxy_run, _proxy_tables(args, planned))
                pretrain(corpus, job, Compute(ray=not args.no_ray))
            model = load_model(proxy_run)[0]
        with progress("round", args.rounds) as bar:
            estimates = search(drawn, model, target, args.rounds, map_tasks, bar.advance)

    print("\n".join(_ranking(estimates, args.rounds)))
    learnt = merged(tables, {"mixture": learnt_settings(planned, estimates)})
    with outputs.create(args.out, args.overwrite) as file:
        lines = [
            f"# Learnt by `kairos mix` on the corpus {corpus.fingerprint[:16]}.",
            *toml_lines(learnt),
            "",
        ]
        file.write("\n".join(lines).encode())
    say(f"done   in {duration(time.monotonic() - started)}: train with `kairos pretrain --recipe {args.out}`")


def _stream(corpus: Corpus, tables: Tables) -> Stream:
    return Stream(corpus, resolve_recipe(tables, corpus_mixture=corpus.manifest.mixture, init=None))


def _proxy_tables(args: argparse.Namespace, planned: Stream) -> Tables:
    """Nano without covariates, on the planned run's data."""
    recipe = planned.recipe
    return {
        "model": {"covariates": False},
        "train": {"steps": args.steps, "batch_size": args.batch_size, "seed": args.seed},
        "stream": {"held_out": recipe.stream.held_out},
        "augment": recipe.augment.model_dump(),
        "mixture": recipe.mixture.model_dump(),
    }


def _report_copies(copies: Copies) -> None:
    for dataset, ids in copies.series.items():
        which = f"all {len(ids):,}" if dataset in copies.whole else f"{len(ids):,}"
        say(f"copies the target is in the corpus, as {which} of the series of {printable(dataset)}")
    if copies.series:
        say("copies the search leaves them out, and so does the recipe's `where`: edit it to train on them")
    elif copies.searched == 1:
        say("copies none of the target's series is among those that are drawn")
    if copies.searched < 1:
        say(f"copies only {percent(copies.searched)} of this large corpus was searched for the target")


def _ranking(estimates: Sequence[Estimate], rounds: int) -> list[str]:
    errors = stdtrit(rounds - 1, 0.975)  # in a 95% interval, by Student's t
    rows = [["source", "effect", "error", "", "a draw", "draws", "learnt"]]
    for one in estimates:
        verdict = (
            "" if abs(one.score) <= errors * one.error else "helps more" if one.score > 0 else "helps less"
        )
        effect = (f"{100 * one.effect:+.1f}", f"{100 * one.error * one.before:.1f}", verdict)
        shares = (percent(one.before), percent(one.after))
        rows.append([printable(one.source, 50), *effect, f"{one.score:+.2f}", *shares])
    return aligned(rows, left=(0, 3))
