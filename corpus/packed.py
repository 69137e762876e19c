"""Many series end to end in one array: the unit that is scored, matched and stored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Packed:
    values: np.ndarray  # 1-D, float32 or float64; NaN is missing, never inf
    offsets: np.ndarray  # int64 [series + 1]; series i is values[offsets[i] : offsets[i + 1]]

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> "Packed":
        offsets = np.zeros(len(arrays) + 1, np.int64)
        np.cumsum([len(array) for array in arrays], out=offsets[1:])
        return cls(np.concatenate([np.empty(0, np.float32), *arrays]), offsets)

    def filter(self, chosen: np.ndarray) -> "Packed":
        """The series where `chosen` is true."""
        if chosen.all():
            return self
        lengths = np.diff(self.offsets)
        return Packed(
            self.values[np.repeat(chosen, lengths)], np.concatenate([[0], np.cumsum(lengths[chosen])])
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]
