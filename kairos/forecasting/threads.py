"""How many CPU threads a forecast is worth."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from kairos.model.network import KairosModel

# Parameters x tokens. Threads meet after every operation, and on a busy machine each meeting can cost a time
# slice. This keeps nano's fullest batch on one thread, and gives ten to one of mini's.
WORK_PER_THREAD = 4e9


@contextmanager
def threads_for(model: KairosModel, rows: int, points: int) -> Iterator[None]:
    """For a batch of histories of so many points. Never more than torch has been given."""
    allowed = torch.get_num_threads()
    tokens = rows * model.config.encoded(points) / model.config.patch_sizes[0]
    work = sum(parameter.numel() for parameter in model.parameters()) * tokens
    torch.set_num_threads(min(max(int(work / WORK_PER_THREAD), 1), allowed))
    try:
        yield
    finally:
        torch.set_num_threads(allowed)
