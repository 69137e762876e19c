"""What was done to how many series during a forecast, for the user to read."""

from collections import Counter
from dataclasses import dataclass, field

EXAMPLES = 3  # series that a line names


@dataclass
class Notes:
    """Counts series by what is said of them. Notes of consecutive batches merge into those of the whole."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, remark: str, series: str) -> None:
        self._add(remark, 1, [series])

    def merge(self, later: "Notes") -> None:
        for remark, count in later.counts.items():
            self._add(remark, count, later.examples[remark])

    def lines(self) -> list[str]:
        """The commonest first."""
        return [
            f"{remark}: {count:,} series ({', '.join(self.examples[remark])}{', ...' * (count > EXAMPLES)})"
            for remark, count in sorted(self.counts.items(), key=lambda item: (-item[1], item[0]))
        ]

    def _add(self, remark: str, count: int, series: list[str]) -> None:
        self.counts[remark] += count
        self.examples[remark] = (self.examples.get(remark, []) + series)[:EXAMPLES]
