"""One module a family: its ranges, and `generate(dice, length, ranges)` for a block of series."""
