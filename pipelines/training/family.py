"""Our family of models, which grows from nano: a size gives the network, and the run that suits it.

The constants were fitted to runs of one to a hundred CPU-minutes. `benchmarks.training.ladder` tests them.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from kairos.config import PRESETS, QUANTILES, KairosConfig
from kairos.model.network import KairosModel
from kairos.training.origins import origins_that_fit

SMALLEST, LARGEST = 500_000, 300_000_000  # parameters
MEASURED_PARAMETERS, MEASURED_WINDOWS = 2_000_000, 2_500_000  # about those of the largest run that was made


def count_parameters(config: KairosConfig) -> int:
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in KairosModel(config).parameters())


def network(parameters: float) -> dict[str, Any]:
    """The [model] table. Width and depth follow the size, and the feed-forward layers take up the rest."""
    size = parameters / 1e6
    unit = 16 if size < 4 else 64
    width, layers = unit * round(90 * size**0.45 / unit), round(3.8 * size**0.28)
    head_size = 32 if width < 384 else 64
    span = 192 if size < 8 else 384 if size < 60 else 768  # the encoder's tokens grow in number too
    table = {
        "width": width,
        "heads": max(round(width * (0.5 if size < 4 else 1) / head_size), 2),
        "head_size": head_size,
        "encoder_layers": layers // 2,
        "decoder_layers": layers - layers // 2,
        "span": span,
        "strides": (1, 8, KairosConfig.preset("nano").lookback // span),
    }
    one, two = (
        count_parameters(KairosConfig(**PRESETS["nano"] | table | {"feed_forward": n})) for n in (1, 2)
    )
    return table | {"feed_forward": 16 * max(round((parameters - one) / (two - one) / 16), 4)}


def windows_for(parameters: float) -> float:
    """So many windows are worth as much as the size that their compute could have bought."""
    return 700_000 * (parameters / 1e6) ** 1.7


def batch_for(windows: float) -> int:
    """A power of two. A longer run can take larger steps, which also cost less for each window."""
    return min(max(2 ** round(math.log2(128 * (windows / 500_000) ** 0.4)), 128), 16_384)


def learning_rate_for(width: int, steps: int) -> float:
    return float(f"{4.5e-3 * min(96 / width, 1) ** 0.5 * min(1000 / steps, 1) ** 0.2:.2g}")


def operations(config: KairosConfig, shapes: Sequence[tuple[int, int]], origins: int) -> float:
    """Floating-point operations of a window's matrix products, forwards and backwards, if it has no gaps."""
    width, hidden = config.width, config.feed_forward
    attention, feed_forward = 4 * width * config.heads * config.head_size, 2 * width * hidden
    experts = sum(2 * (width + hidden) + width * hidden / size for size in config.patch_sizes)
    encoder = config.encoder_layers * (attention + feed_forward) + config.decoder_layers * attention / 2
    head = width * hidden + (width + hidden) * len(QUANTILES) * config.forecast_patch
    decoder = config.decoder_layers * (1.5 * attention + feed_forward) + head
    products = 0.0
    for context, horizon in shapes:
        points = config.encoded(context)
        products += points * (experts + encoder / config.patch_sizes[0])
        forecasts = origins_that_fit(min(context, config.context), horizon, origins)
        products += forecasts * math.ceil(horizon / config.forecast_patch) * decoder
    return 6 * products / len(shapes)
