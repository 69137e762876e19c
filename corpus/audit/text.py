"""Numbers, names and tables as people read them."""

from collections.abc import Sequence

from rich.cells import cell_len


def printable(text: str, width: int | None = None) -> str:
    """Control characters spelled out, so that a name can neither break a line nor command a terminal."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return text if width is None or len(text) <= width else f"{text[: width - 1]}…"


def compact(number: float) -> str:
    """9,999, then 10.0k, 1.23M, 300B."""
    for unit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= max(0.9995 * unit, 10_000):
            return f"{number / unit:#.3g}".rstrip(".") + suffix
    return f"{number:,.0f}"


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def times(repeats: float | None) -> str:
    if repeats is None:
        return "-"
    if 0 < repeats < 0.01:
        return "<0.01x"
    return f"{repeats:.2g}x" if repeats < 10 else f"{float(f'{repeats:.3g}'):,.0f}x"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(items: Sequence[str], shown: int) -> str:
    return ", ".join(items[:shown]) + (f" and {len(items) - shown:,} more" if len(items) > shown else "")


def aligned(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """Lines of a table. The columns numbered in `left` are flush left, the others flush right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column in left else space + cell

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]
