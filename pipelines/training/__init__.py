"""Pretraining: a corpus streamed to workers, on Ray or in this process."""
