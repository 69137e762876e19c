"""Small random models and histories for tests."""

import numpy as np
import torch

from kairos import KairosConfig, KairosModel

SHAPE = {
    "width": 16,
    "heads": 2,
    "head_size": 8,
    "feed_forward": 24,
    "encoder_layers": 2,
    "decoder_layers": 1,
}


def tiny_model(seed=0, **changes):
    """Weights are shaken, so that routing varies and DRoPE is not plain RoPE."""
    torch.manual_seed(seed)
    model = KairosModel(KairosConfig(**SHAPE | changes))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter += (0.01 if name.startswith("drope") else 0.1) * torch.randn_like(parameter)
    return model


def wave(length, seed=0):
    random = np.random.default_rng(seed)
    return np.sin(np.arange(length) / random.uniform(2, 20)) + 0.5 * random.normal(size=length)


def left_padded(histories):
    longest = max(map(len, histories))
    return torch.tensor(np.array([np.r_[np.full(longest - len(h), np.nan), h] for h in histories])).float()


def ends_of(batch):
    """One origin for each row, at its end."""
    return torch.full((len(batch), 1), batch.shape[1])
