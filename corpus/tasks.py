"""How the corpus's stages are run, without knowing Ray: by any function shaped like `map`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

MapTasks = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]  # results in any order
