"""`python -m pipelines` is the `kairos` command."""

from pipelines.cli import main

raise SystemExit(main())
