"""Synthetic series and augmentations: arrays in, arrays out."""

from synth.drawing import FAMILIES, VERSION, Draws, draw, generate
from synth.errors import SynthError
from synth.groups import Group, generate_groups
from synth.settings import SynthSettings

__all__ = [
    "FAMILIES",
    "VERSION",
    "Draws",
    "Group",
    "SynthError",
    "SynthSettings",
    "draw",
    "generate",
    "generate_groups",
]
