"""What the commands that forecast share: the MODEL argument, output files and pictures."""
