#!/usr/bin/env python3
"""`kairos forecast` as a Ray job. It takes that command's options."""

import sys

from pipelines.cli import run_command

if __name__ == "__main__":
    sys.exit(run_command("forecast", ["--ray", *sys.argv[1:]]))
