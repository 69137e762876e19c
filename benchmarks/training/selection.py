"""How long `kairos pretrain --no-ray` takes to reach its first batch, with conditions and weights.

python -m benchmarks.training.selection LARGE      # LARGE from benchmarks.corpus.large_corpus
"""

import sys
import time

from corpus import Corpus
from pipelines.training.pretrain import make_job
from pipelines.training.stream import Stream

MIXTURES = {
    "the whole corpus": {},
    "datasets and families": {
        "where": "dataset <> 'dataset_0000' AND tier < 5",
        "dataset_weights": {"dataset_0002": 3},
        "family_weights": {"composite": 2},
    },
    "a condition on each series": {"where": "entropy < 0.6"},
    "frequency weights": {"frequency_weights": {"h": 2}},
}


def main() -> None:
    print(f"imports: {time.process_time():.1f} CPU-seconds, to add to each line")
    for name, mixture in MIXTURES.items():
        began, cpu = time.perf_counter(), time.process_time()
        corpus = Corpus.open(sys.argv[1])
        job = make_job(corpus, "unused", {"mixture": mixture})
        stream = Stream(corpus, job.recipe, selection=job.selection)
        stream.round(0, stream.slots(0, 1))
        cpu, seconds = time.process_time() - cpu, time.perf_counter() - began
        print(f"{name}: {stream.selection.series:,} series, {seconds:.1f} s, {cpu:.1f} CPU-seconds")


if __name__ == "__main__":
    main()
