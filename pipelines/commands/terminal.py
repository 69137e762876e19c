"""What the user sees in the terminal: short lines, progress bars and one-line causes."""

import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from corpus.errors import UserError
from corpus.files.urls import public


def say(text: str) -> None:
    """Print a status line. Standard error, so that results on standard output can be piped."""
    print(text, file=sys.stderr, flush=True)


def cause(error: BaseException) -> str:
    """One line for the user, from the innermost error that Ray wrapped. A bug is shown as one."""
    while isinstance(inner := getattr(error, "cause", None), BaseException):
        error = inner
    if isinstance(error, ValidationError):
        return public("; ".join(map(_setting_fault, error.errors())))
    text = public(" ".join(str(error).split()))
    if isinstance(error, OSError) and error.filename:
        return public(f"{error.filename}: {error.strerror}")
    if isinstance(error, UserError | OSError):  # a StoreUnreachable is an OSError
        return text
    if isinstance(error, MemoryError) or re.search("can't allocate memory|out of memory", text):  # or torch's
        return f"out of memory: {text}".removesuffix(": ")
    from synth.errors import SynthError  # here, because synth loads numba

    if isinstance(error, SynthError):
        return text
    return (
        f"{type(error).__name__}: {text} (probably a bug in kairos: set KAIROS_TRACEBACK=1 for the traceback)"
    )


def _setting_fault(fault: Mapping[str, Any]) -> str:
    where = ".".join(map(str, fault["loc"])).removesuffix(".[key]")
    what = "unknown setting" if fault["type"] == "extra_forbidden" else fault["msg"]
    return f"{where}: {what.removeprefix('Value error, ')}".removeprefix(": ")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Bar:
    """A progress bar with the time left; in a log or a pipe, a plain line every half minute."""

    def __init__(self, display: Progress, label: str, total: int | None) -> None:
        self._display, self._label, self._total = display, label, total
        self._task = display.add_task(label, total=total, note="")
        self._first: tuple[float, int] | None = None
        self._printed = time.monotonic()
        self.done = 0

    def advance(self, count: int = 1, note: str = "") -> None:
        self.update(self.done + count, note)

    def update(self, done: int, note: str = "") -> None:
        now, self.done = time.monotonic(), done
        since, first = self._first = self._first or (now, done)
        if self._total and done > first:
            note = f"{note}  {duration((now - since) / (done - first) * (self._total - done))} left".strip()
        self._display.update(self._task, completed=done, note=note)
        if self._display.disable and now - self._printed >= 30:
            self._printed = now
            say(f"{self._label} {done}/{self._total or '?'}  {note}")


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Bar]:
    console = Console(stderr=True)
    label_column, note_column = (
        TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}")
    )
    with Progress(
        label_column,
        BarColumn(),
        MofNCompleteColumn(),
        note_column,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as display:
        yield Bar(display, label, total)
