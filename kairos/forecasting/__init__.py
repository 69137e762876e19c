"""Forecasting with a trained model, the baseline, and the metrics that compare them."""
