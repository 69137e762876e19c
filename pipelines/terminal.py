"""What the user sees in the terminal: short lines, progress bars and one-line causes."""

import re
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from corpus.errors import UserError
from corpus.files.urls import public

LOG_EVERY = 15  # seconds: so even where one bar follows another, a log is never silent for over 30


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
    """A progress bar with the time left. Without a total it shows the time so far."""

    def __init__(self, display: Progress, label: str, total: int | None) -> None:
        self._display, self._task = display, display.add_task(label, total=total, note="")
        self.begin(label, total)

    def begin(self, label: str, total: int | None) -> None:
        """Count another stage of the work from 0."""
        self._label, self._total, self._note, self.done = label, total, "", 0
        self._begun = time.monotonic()
        self._first: tuple[float, int] | None = None
        self._display.remove_task(self._task)  # a task's total cannot be unset
        self._task = self._display.add_task(label, total=total, note="")

    def expect(self, total: int) -> None:
        """The total, where it becomes known only as the work goes on."""
        self._total = total
        self._display.update(self._task, total=total)
        self.update(self.done)

    def advance(self, count: int = 1, note: str = "") -> None:
        self.update(self.done + count, note)

    def update(self, done: int, note: str = "") -> None:
        self._first = self._first or (time.monotonic(), done)
        self.done, self._note = done, note
        self._display.update(self._task, completed=done, note=f"{note}  {self._time()}".strip())

    def line(self) -> str:
        count = f" {self.done}/{self._total}" if self._total else ""
        return "  ".join(filter(None, (self._label + count, self._note, self._time())))

    def _time(self) -> str:
        now, total = time.monotonic(), self._total
        since, first = self._first or (now, self.done)
        if total and (progressed := self.done - first) > 0:
            return f"{duration((now - since) / progressed * max(total - self.done, 0))} left"
        return f"{duration(now - self._begun)} so far"


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Bar]:
    """In a log or a pipe, the bar is a plain line every LOG_EVERY seconds, whether or not it has moved."""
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
        bar, ended = Bar(display, label, total), threading.Event()

        def log() -> None:
            while display.disable and not ended.wait(LOG_EVERY):
                say(bar.line())

        threading.Thread(target=log, daemon=True).start()
        try:
            yield bar
        finally:
            ended.set()
