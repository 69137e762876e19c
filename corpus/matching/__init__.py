"""Recognise series by their content: duplicates inside the corpus, and copies of benchmark series.

The search for a benchmark's copies (`leaks`) has four steps:

1. `fingerprints` takes `landmarks` of each series and its resampled `views`, and `keys` hashes them.
2. `table` finds the benchmark window that is most like a corpus window.
3. `alignment` grows that pair of windows for as long as corpus = scale * benchmark + shift holds.
4. `evidence` weighs the stretch in bits, and `search` accepts it as a copy if there are enough.

The benchmark alone is also fingerprinted in its `rewrites` and by its `months`. Where a copy has too few
whole windows, `seeds` take the place of the fingerprints.

The thresholds were tuned with benchmarks/corpus/leaks.py. Their comments say what each guards against.
"""

from corpus.matching.duplicates import DUPLICATE_KEYS, duplicate_keys
from corpus.matching.leaks import LeakIndex, Match

__all__ = ["DUPLICATE_KEYS", "LeakIndex", "Match", "duplicate_keys"]
