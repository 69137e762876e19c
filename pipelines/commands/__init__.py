"""One module per `kairos` command, each with `add_arguments(parser)` and `run(args)`."""
