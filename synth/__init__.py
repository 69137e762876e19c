"""Synthetic series and augmentations: arrays in, arrays out."""
