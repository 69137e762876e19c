"""Synthetic series and augmentations: arrays in, arrays out."""

from synth.drawing import FAMILIES, VERSION, Draws, draw, generate
from synth.errors import SynthError
from synth.settings import SynthSettings

__all__ = ["FAMILIES", "VERSION", "Draws", "SynthError", "SynthSettings", "draw", "generate"]
