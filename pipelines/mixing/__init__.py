"""Learning which sources of a corpus help on a target's series, and the mix that follows."""
