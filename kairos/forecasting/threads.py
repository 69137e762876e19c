"""How many CPU threads a forecast is worth."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from kairos.model.network import KairosModel

# Parameters x tokens. Threads meet after every operation, and on a busy machine each meeting can cost a time
# slice. This keeps nano's fullest batch on one thread, and gives ten to one of mini's.
WORK_PER_THREAD = 4e9


@contextmanager
def threads_for(model: KairosModel, points: int) -> Iterator[None]:
    """For a batch of so many points in all. Never more than torch has been given."""
    allowed = torch.get_num_threads()
    work = sum(parameter.numel() for parameter in model.parameters()) * points / model.config.patch_sizes[0]
    torch.set_num_threads(min(max(int(work / WORK_PER_THREAD), 1), allowed))
    try:
        yield
    finally:
        torch.set_num_threads(allowed)
