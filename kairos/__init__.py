"""The Kairos model, its training loop and its forecaster."""
