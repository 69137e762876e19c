"""Scoring a model: GIFT-Eval, the TSLib protocol, and backtests on the user's own series."""
