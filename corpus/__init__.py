"""Read, score, match, store, audit and sample time series."""
