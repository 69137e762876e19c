"""Which windows a training run draws: the mixture, the sampler, and cutting them out of the store."""
