"""The command-line form of `ReadOptions`, shared by every command that reads users' files."""

import argparse
from typing import Any

from corpus.readers import ReadOptions

ROLES = {
    "target": "to forecast; the other columns are then covariates",
    "past": "covariates whose future is not known",
    "known": "covariates whose future is known",
}


def add_read_arguments(parser: argparse.ArgumentParser, roles: bool = True) -> None:
    group = parser.add_argument_group(
        "reading files", "all are inferred unless given; #0 is the first column"
    )

    def add(name: str, metavar: str, purpose: str, **settings: Any) -> None:
        group.add_argument(f"--{name}", metavar=metavar, help=purpose, **settings)

    def repeated(name: str, metavar: str, purpose: str) -> None:
        add(name, metavar, f"{purpose} (repeatable)", action="append", dest=name.replace("-", "_") + "s")

    def switch(name: str, purpose: str) -> None:
        group.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, help=purpose)

    add("time-column", "NAME", "the stamps; DATE+TIME joins two columns")
    repeated("id-column", "NAME", "tells the series of a long table apart")
    group.add_argument(
        "--no-id", action="store_true", default=None, help="no column is an id: a log gives its total"
    )
    repeated("value-column", "NAME", "holds values to read")
    repeated("ignore-column", "NAME", "is left out")
    for name, purpose in ROLES.items() if roles else ():
        add(
            name,
            "COL",
            f"columns {purpose}" if name == "target" else purpose,
            nargs="+",
            action="extend",
            dest=f"{name}_columns",
        )
    add("freq", "ALIAS", "resample stamped rows to this frequency, or label other series with it")
    add("aggregate", "HOW", "combines a step's rows: mean (default), sum, count, min, max, first or last")
    add("absent", "zero|gap", "what a step without a row is: no sales, or not measured")
    add("max-gap", "STEPS", "cut a series where more steps than this are absent", type=int)
    add("sep", "CHAR", "separates the cells of a text table")
    add("decimal", "MARK", "the decimal mark, a point or a comma")
    switch("header", "whether a text table has a header row")
    add("date-format", "FORMAT", "a strptime format, such as %%d.%%m.%%Y")
    switch("day-first", "whether 01/02/2024 is in February")
    add("timezone", "ZONE", "the zone of the stamps, such as Europe/Berlin")
    repeated("missing-value", "TEXT", "a word or number that marks a gap")
    add("encoding", "NAME", "of text files (default: UTF-8)")
    switch("join-files", "whether files with the same columns continue each other")
    repeated("sheet", "NAME", "the sheet of a workbook to read")


def read_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as keywords for `ReadOptions` and `read_series`."""
    return {
        name: value for name in ReadOptions.model_fields if (value := getattr(args, name, None)) is not None
    }
