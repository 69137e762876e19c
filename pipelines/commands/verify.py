"""`kairos verify`: read every byte of a corpus and name what is damaged."""

import argparse
from contextlib import ExitStack
from functools import partial

from corpus import Corpus
from corpus.store.verify import in_threads, verify
from corpus.tasks import MapTasks
from pipelines import cluster
from pipelines.options import positive
from pipelines.terminal import progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS")
    parser.add_argument("--workers", type=positive, help="parts at a time (default 8, or a cluster's CPUs)")


def run(args: argparse.Namespace) -> int:
    corpus = Corpus.open(args.corpus)
    parts, faults = corpus.manifest.parts, []
    with ExitStack() as stack:
        map_tasks: MapTasks = partial(in_threads, workers=args.workers or 8)
        if not cluster.is_private() and not corpus.folder.local:  # every node can reach object storage
            stack.enter_context(cluster.connect())
            map_tasks = partial(cluster.map_tasks, workers=args.workers)
        bar = stack.enter_context(progress("parts", len(parts)))
        for part, fault in verify(corpus, map_tasks):
            bar.advance()
            if fault:
                faults.append(f"damaged: {part.label}: {fault}")
    if faults:
        print(*sorted(faults), sep="\n")
        print(f"{len(faults):,} of {len(parts):,} parts are damaged: rerun the build to repair just those")
        return 1
    size = sum(sum(part.shard_bytes) for part in parts)
    print(f"ok: {len(parts):,} parts, {size / 1e6:,.1f} MB of values, fingerprint {corpus.fingerprint[:16]}")
    return 0
