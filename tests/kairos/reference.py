"""Kairos as the paper writes it: one series, one segment, one token at a time, in float64."""

from itertools import pairwise

import numpy as np

from tests.kairos.reference_anchors import Anchors


def weights_of(model):
    return {name: tensor.double().numpy() for name, tensor in model.state_dict().items()}


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def mlp(w, name, x):
    hidden = np.maximum(w[f"{name}.hidden.weight"] @ x + w[f"{name}.hidden.bias"], 0)
    return w[f"{name}.output.weight"] @ hidden + w[f"{name}.output.bias"] + w[f"{name}.skip.weight"] @ x


def norm(w, name, x):
    return x / np.sqrt(np.mean(x**2) + 1e-6) * w[f"{name}.weight"]


def tokenize(w, config, history):
    """Fused tokens, each with its position: the sum of the spans before it. Then the end's position."""
    history = np.r_[np.full(-len(history) % config.segment, np.nan), history]
    segments = history.reshape(-1, config.segment)
    logits = [w["tokenizer.router.score.weight"] @ np.nan_to_num(segment) for segment in segments]
    if config.routing == "sequence":
        with_data = [x for x, segment in zip(logits, segments, strict=True) if not np.isnan(segment).all()]
        logits = [np.mean(with_data, 0)] * len(segments)
    tokens, positions, position = [], [], 0.0
    for segment, logit in zip(segments, logits, strict=True):
        scores = softmax(logit + w["tokenizer.router.bias"])
        valid = [i for i in np.argsort(-scores, kind="stable")[: config.top_k] if i < len(config.patch_sizes)]
        finest = min(config.patch_sizes[i] for i in valid)
        fused = 0
        for i in valid:
            size = config.patch_sizes[i]
            embeddings = [
                mlp(w, f"tokenizer.experts.{i}", np.r_[np.nan_to_num(patch), ~np.isnan(patch)])
                for patch in segment.reshape(-1, size)
            ]
            fused = fused + scores[i] / scores[valid].sum() * np.repeat(embeddings, size // finest, 0)
        for token, patch in zip(fused, segment.reshape(-1, finest), strict=True):
            seen = not np.isnan(patch).all()
            if seen:
                tokens.append(token)
                positions.append(position)
            position += finest / config.patch_sizes[0] if config.calibrate_positions else seen
    return tokens, positions, position


def frequencies(w, config, history, module):
    pairs = config.head_size // 2
    base = config.rope_base ** (-2 * np.arange(pairs) / config.head_size)
    if not config.modulate_frequencies:
        return base
    padded = np.r_[np.zeros(config.context - len(history)), np.nan_to_num(history)]
    x = np.abs(np.fft.rfft(padded))[:128]
    x = (x - x.mean()) / np.sqrt(x.var() + 1e-5)
    for layer in range(3):
        x = x @ w[f"drope.weights.{layer}"][module] + w[f"drope.biases.{layer}"][module, 0]
        x = np.maximum(x, 0) if layer < 2 else x
    return np.exp(x[:pairs] * np.log(base) + x[pairs:])


def attend(w, name, config, theta, xs, positions, memory=None, causal=False):
    normed = [norm(w, f"{name}.norm", x) for x in xs]
    sources, source_positions = memory or (normed, positions)

    def heads(projection, x):
        return (w[f"{name}.{projection}.weight"] @ x).reshape(config.heads, -1)

    def turned(z, position):
        return (z[:, 0::2] + 1j * z[:, 1::2]) * np.exp(1j * position * theta)

    keys = np.array([turned(heads("key", s), p) for s, p in zip(sources, source_positions, strict=True)])
    values = np.array([heads("value", s) for s in sources])
    outputs = []
    for t, x in enumerate(xs):
        query, visible = turned(heads("query", normed[t]), positions[t]), t + 1 if causal else len(keys)
        mixed = [
            softmax((keys[:visible, h] @ query[h].conj()).real / np.sqrt(config.head_size))
            @ values[:visible, h]
            for h in range(config.heads)
        ]
        outputs.append(x + w[f"{name}.output.weight"] @ np.concatenate(mixed))
    return outputs


def feed_forward(w, name, xs):
    hidden = [np.maximum(w[f"{name}.hidden.weight"] @ norm(w, f"{name}.norm", x), 0) for x in xs]
    return [x + w[f"{name}.output.weight"] @ h for x, h in zip(xs, hidden, strict=True)]


def means(history, stride):
    blocks = [history[max(end - stride, 0) : end] for end in range(len(history), 0, -stride)][::-1]
    return np.array([np.nanmean(block) if np.isfinite(block).any() else np.nan for block in blocks])


def tokenize_resolutions(w, config, series):
    """Each one's newest points are tokens of their own, at positions that count back from 0."""
    tokens, positions = [], []
    for values, embedding in zip(series, w["tokenizer.resolutions"], strict=True):
        own, places, end = tokenize(w, config, values[-config.stride_points :])
        tokens, positions = tokens + [x + embedding for x in own], positions + [p - end for p in places]
    return tokens, positions, 0


def with_coarse(w, anchors, token, decoded, patch):
    gates = w["coarse.gates.weight"] @ np.r_[decoded, anchors.features(token)] + w["coarse.gates.bias"]
    steps = np.arange(patch.shape[1])
    trust, smoothing = (1 / (1 + np.exp(1.5 - gates[k] - gates[k + 2] * np.exp(-steps / 8))) for k in (0, 1))
    centres, own = (x.reshape(anchors.patch, -1).mean(1) for x in (steps, patch[4]))
    coarse = anchors.quantiles(w, token, decoded, np.zeros((9, anchors.patch)))
    moved = np.array([np.interp(steps, centres, level - own) for level in coarse])
    return patch + trust * moved + smoothing * (np.interp(steps, centres, own) - patch[4])


def forward(model, history):
    """Standardised history -> [9, reach]"""
    w, config = weights_of(model), model.config
    series, history = [history[-config.lookback :]], history[-config.context :]
    for fine, coarse in pairwise(config.strides):
        series.append(means(series[-1], coarse // fine))
    thetas = iter([frequencies(w, config, history, m) for m in range(model.drope.count)])
    xs, positions, end = (
        tokenize_resolutions(w, config, series) if config.strides else tokenize(w, config, history)
    )
    for layer in range(config.encoder_layers):
        xs = attend(w, f"encoder.{layer}.attention", config, next(thetas), xs, positions)
        xs = feed_forward(w, f"encoder.{layer}.feed_forward", xs)
    memory = [norm(w, "encoder_norm", x) for x in xs], positions

    span = config.forecast_patch / config.patch_sizes[0] if config.calibrate_positions else 1
    xs, positions = list(w["forecast_tokens"]), [end + k * span for k in range(config.forecast_tokens)]
    if anchors := config.seasonal_anchors and Anchors(history, config):
        xs = [x + anchors.embedding(w, token) for token, x in enumerate(xs)]
    if coarse := config.coarse_anchors and Anchors(series[1], config, config.strides[1]):
        xs = [x + coarse.embedding(w, token) for token, x in enumerate(xs)]
    for layer in range(config.decoder_layers):
        xs = attend(w, f"decoder.{layer}.attention", config, next(thetas), xs, positions, causal=True)
        xs = attend(w, f"decoder.{layer}.cross_attention", config, next(thetas), xs, positions, memory)
        xs = feed_forward(w, f"decoder.{layer}.feed_forward", xs)
    xs = [norm(w, "decoder_norm", x) for x in xs]
    patches = [mlp(w, "head", x).reshape(9, -1) for x in xs]
    if anchors:
        patches = [anchors.quantiles(w, token, xs[token], patch) for token, patch in enumerate(patches)]
    if coarse:
        patches = [with_coarse(w, coarse, token, xs[token], patch) for token, patch in enumerate(patches)]
    return np.concatenate(patches, 1)


def pinball(quantiles, target):
    horizon, total = len(target), 0.0
    for t, y in enumerate(target):
        t_prime = 1 + 1e-5 + t * (horizon - 1e-3 - 1 - 1e-5) / (horizon - 1)
        for k, q in enumerate(quantiles[:, t]):
            if not np.isnan(y):
                total += (
                    (np.log(horizon) - np.log(t_prime)) / horizon * ((k + 1) / 10 - (y < q)) * (y - q) / 9
                )
    return total
