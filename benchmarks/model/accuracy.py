"""Time a finished recipe from the start of `kairos pretrain`, then score it on the benchmarks.

    python -m benchmarks.model.accuracy CORPUS DATA --out RUN [--recipe FILE]

CORPUS is built from benchmarks.corpus.recipe. Choose settings on the validation suite, never with this.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path


def kairos(*words: object) -> None:
    if status := subprocess.call([sys.executable, "-m", "pipelines", *map(str, words)]):
        raise SystemExit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("data", type=Path, help="has gift_eval/, fev/, their published scores, and tslib/")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", help="default: nano's own")
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} exists, and a continued run cannot be timed: choose a new folder")

    started, recipe = time.monotonic(), ("--recipe", args.recipe) if args.recipe else ()
    kairos("pretrain", args.corpus, "--out", args.out, "--workers", 2, "--device", "cpu", *recipe)
    print(f"kairos pretrain took {(time.monotonic() - started) / 60:.1f} minutes", flush=True)
    gift_eval, published = args.data / "gift_eval", args.data / "gift_eval_published.csv"
    kairos("evaluate", args.out, "--gift-eval", gift_eval, "--published", published)
    fev, published = args.data / "fev", args.data / "fev_published.csv"
    kairos("evaluate", args.out, "--fev", fev, "--published", published)
    kairos("evaluate", args.out, "--tslib", args.data / "tslib", gift_eval, "--stride", 96)


if __name__ == "__main__":
    main()
