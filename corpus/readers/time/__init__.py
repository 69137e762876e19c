"""From written stamps to regular grids, and on to the stamps of a forecast."""
