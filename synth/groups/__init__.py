"""Groups of series with known causes: a target, its covariates and related targets."""

from synth.groups.assembly import Group, generate_groups
from synth.groups.ranges import GroupRanges

__all__ = ["Group", "GroupRanges", "generate_groups"]
