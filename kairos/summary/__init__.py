"""Our addition: statistics of a history, and the trends, tails and totals learned from them."""
