"""The size of the default pretraining run: `nano`'s recipe trains it, and the audit counts its repeats."""

STEPS = 1600
BATCH_SIZE = 256
