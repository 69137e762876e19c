"""Training a model on batches from anywhere, in one process or under torch.distributed."""
