#!/usr/bin/env python3
"""`kairos build` as a Ray job. It takes that command's options; with none it builds the demo corpus."""

import sys

from pipelines.cli import run_command

if __name__ == "__main__":
    arguments = sys.argv[1:]
    if not arguments:
        from pipelines.demo import build_arguments

        arguments = build_arguments()
    sys.exit(run_command("build", arguments))
