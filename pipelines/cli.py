"""The `kairos` command: picks the subcommand and turns every failure into one line."""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from pipelines.imports import importing
from pipelines.terminal import cause

COMMANDS = {
    "build": "build a corpus from time-series files",
    "synth": "generate synthetic series",
    "audit": "summarise or query a corpus",
    "verify": "check every part of a corpus",
    "export": "write a corpus's kept series as Parquet or Arrow",
    "pretrain": "train a Kairos model on a corpus",
    "mix": "learn which data helps on your series, and write a recipe",
    "compare": "set runs side by side",
    "finetune": "tune a model on your own file, if that helps",
    "evaluate": "score a model on a benchmark or on your own file",
    "forecast": "forecast the series in a file",
    "explain": "draw the patch sizes that a model chooses for a series",
    "demo": "run the whole path on bundled series",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see `{self.prog} --help`)\n")


def run_command(name: str, arguments: Sequence[str]) -> int:
    """Run one subcommand and return its exit status. Only that command's modules are imported."""
    started = time.time()
    try:
        with importing():
            command = importlib.import_module(f"pipelines.commands.{name}")
        parser = Parser(prog=f"kairos {name}", description=COMMANDS[name])
        command.add_arguments(parser)
        return command.run(parser.parse_args(arguments, argparse.Namespace(started=started))) or 0
    except KeyboardInterrupt:
        print("interrupted: run the same command to continue", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("KAIROS_TRACEBACK"):
            raise
        print(f"error: {cause(error)}", file=sys.stderr)
        return 1


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = Parser(
        prog="kairos",
        description="From raw time-series files to a pretrained Kairos forecaster.",
        epilog="\n".join(f"  {name:9} {purpose}" for name, purpose in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    return run_command(parser.parse_args(arguments[:1]).command, arguments[1:])
