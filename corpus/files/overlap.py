"""Keeping outputs out of inputs, where they would replace data or be read as data the next time."""

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from corpus.errors import UserError
from corpus.files.urls import public


def refuse_overlap(output: str, source: str) -> None:
    """Refuse an output that is a source's file, or lies in its folder, or in something its glob matches.

    The output need not exist. Links count for what they point to, on both sides.
    """
    if "://" in _plain(output) or "://" in _plain(source):
        names, places = {_plain(output)}, iter([_plain(source)])
    else:
        folder, name = os.path.split(_plain(output))
        names = {os.path.realpath(_plain(output)), os.path.normpath(f"{os.path.realpath(folder)}/{name}")}
        places = _places(os.path.join(os.getcwd(), _plain(source)))
    if any(_within(name, place) for place in places for name in names):
        raise UserError(f"the output {output} is the input {source}, or inside it: put it elsewhere")


def _plain(path: str) -> str:
    return os.path.expanduser(public(path).removeprefix("file://"))


def _within(path: str, pattern: str) -> bool:
    """Whether the pattern matches the path or a folder above it. All that is below a `**` counts."""
    parts, wanted = path.rstrip("/").split("/"), pattern.rstrip("/").split("/")
    wanted = wanted[: wanted.index("**")] if "**" in wanted else wanted
    return len(parts) >= len(wanted) and all(
        part == one or fnmatchcase(part, one) for part, one in zip(parts, wanted, strict=False)
    )


def _places(source: str) -> Iterator[str]:
    """Patterns without links for all that a local source takes in, now or once it is written."""
    if os.path.exists(source):
        matches = [source]
    else:
        parts, matches = source.split("/"), glob.glob(source, recursive=True)
        yield os.path.realpath(source)
        for depth in range(2, len(parts)):  # a wildcard may lead through a link
            for folder in glob.glob("/".join(parts[:depth])):
                yield "/".join([glob.escape(os.path.realpath(folder)), *parts[depth:]])
    waiting, seen = [os.path.realpath(match) for match in matches], set[str]()
    while waiting:
        if (place := waiting.pop()) in seen:
            continue
        seen.add(place)
        yield glob.escape(place)
        for folder, folders, files in os.walk(place):
            links = filter(os.path.islink, (os.path.join(folder, name) for name in (*folders, *files)))
            # The readers do not follow a link to a folder above it, which would never end.
            waiting += [to for to in map(os.path.realpath, links) if not _within(folder, glob.escape(to))]
