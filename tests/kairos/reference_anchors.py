"""Seasonal anchors for one series, one lag and one point at a time, in float64."""

import numpy as np

from kairos.seasonal.periods import BANDS, CALENDAR

RATES = (0.02, 0.7, 1.0)


def periods(history, context, calendar=CALENDAR):
    """(length, strength) for each band"""
    moves = np.diff(history)
    moves = np.nan_to_num(moves - np.nanmean(moves)) if np.isfinite(moves).any() else np.zeros(1)
    moves = np.sign(moves) * np.maximum(np.abs(moves) - 1e-5, 0)
    gain = np.abs(1 - np.exp(-2j * np.pi * np.fft.rfftfreq(2 * context)))
    r = np.fft.irfft(np.abs(np.fft.rfft(moves, 2 * context)) / (gain + 0.003))
    r, length = r / max(r[0], 1e-9), len(history) - np.isfinite(history).argmax()

    def score(lag):
        if lag > 0.75 * length:
            return -1
        peaks = [k * lag for k in range(1, 5) if lag < context // k]
        total = max(sum(r[at] - r[at - lag // 2 :][:lag].mean() for at in peaks), -0.3)
        total *= np.sqrt(2 / max(sum(max(1 - k * lag / length, 0) for k in range(1, 5)), 0.2))
        return max(total + 0.4 * abs(total) * (lag in calendar), -0.9)

    found = [max(range(*band), key=score) for band in BANDS[1:]]
    return [(1, 0), *((lag, score(lag)) for lag in found)]


def point(history, at):
    """The last value observed up to an index, and the weight that it has there."""
    known = history[: max(at + 1, 0)]
    seen = known[np.isfinite(known)]
    return seen[-1] if len(seen) else 0, 1e-6 + (at >= 0 and np.isfinite(history[at]))


def averages(history, period, step):
    """Three averages, the spread and the count, of the last eight points with the phase of a step."""
    latest = len(history) + (step % period if step >= 0 else step) - period
    values, weights = np.array([point(history, latest - age * period) for age in range(8)]).T
    means = [np.average(values, weights=weights * rate ** np.arange(8)) for rate in RATES]
    distances = np.abs(values - means[2])
    spread = np.average(distances, weights=weights)
    robust = np.average(values, weights=weights / (distances + 0.1 * spread + 1e-6))
    return means[0], means[1], robust, spread, weights.sum()


def log(size):
    return np.log(np.asarray(size) + 0.003) / 2 + 0.7


class Anchors:
    def __init__(self, history, config, stride=1):
        """With a stride, the history is one of means."""
        self.patch, self.name = (
            config.forecast_patch // stride,
            "coarse.anchoring" if stride > 1 else "anchoring",
        )
        self.calendar = [days / stride for days in (*CALENDAR, 4032, 8640, 8736, 8760, 10080)]
        context = config.lookback // stride if stride > 1 else config.context
        self.lengths, self.strengths = np.array(periods(history, context, self.calendar)).T
        rows = np.array(
            [
                [averages(history, int(p), step) for step in range(-16, config.reach // stride)]
                for p in self.lengths
            ]
        )
        self.future = rows[:, 16:]  # [band, step, 5]
        recent, weights = np.array([point(history, len(history) + step) for step in range(-16, 0)]).T
        self.misses, self.errors = [], []
        for band in rows[:, :16]:
            tried = weights * np.minimum(band[:, 4], 1)
            for missed in recent - band[:, :3].T:
                misses = [np.average(missed, weights=tried * r ** np.arange(15, -1, -1)) for r in RATES]
                self.misses.append(misses)
                self.errors.append(
                    [np.average(abs(missed - level), weights=tried) for level in (0, misses[2])]
                )

    def rows(self, token):
        return self.future[:, token * self.patch : (token + 1) * self.patch]

    def features(self, token):
        rows = self.rows(token)
        return np.r_[
            2 * self.strengths,
            np.log(self.lengths) / 2 - 2,
            np.isin(self.lengths, self.calendar),
            log(self.errors).T.ravel(),
            log(rows[..., 3].mean(1)),
            rows[..., 4].mean(1) / 4 - 1,
            log(np.abs(rows[..., 0] - rows[..., 2]).mean(1)),
            rows[..., :3].mean(1).ravel(),
        ]

    def embedding(self, w, token):
        hidden = w[f"{self.name}.embed.0.weight"] @ self.features(token) + w[f"{self.name}.embed.0.bias"]
        return w[f"{self.name}.embed.2.weight"] @ np.maximum(hidden, 0) + w[f"{self.name}.embed.2.bias"]

    def quantiles(self, w, token, decoded, patch):
        gates = (
            w[f"{self.name}.gates.weight"] @ np.r_[decoded, self.features(token)]
            + w[f"{self.name}.gates.bias"]
        )
        choice, spreads, log_scale, corrections = np.split(gates, [19, 73, 74])
        usable, rows, steps = self.strengths > -1, self.rows(token), np.arange(self.patch)
        shares = np.exp(choice) * np.r_[np.repeat(usable, 3), 1]
        shares = (shares / shares.sum())[:-1].reshape(6, 3)
        path, misses = np.einsum("bk,btk->t", shares, rows[..., :3]), np.reshape(self.misses, (6, 3, 3))
        result = np.exp(np.clip(log_scale - 0.7, -7, 3)) * patch
        for t in steps:
            cycles = (token * self.patch + t) // self.lengths
            offers = [
                *np.einsum("bk,bkr->r", shares, misses),
                shares.sum(1) @ (misses[:, 0, 2] * 16 * np.tanh(cycles / 16)),
                *(np.average(path, weights=np.maximum(n - abs(steps - t), 0)) - path[t] for n in (4, 16)),
            ]
            taken = corrections.reshape(6, 4) @ [1, t / self.patch, np.exp(-t / 3), np.exp(-t / 12)]
            result[:, t] += path[t] + taken @ offers + 0.3 * spreads.reshape(9, 6) @ (usable * rows[:, t, 3])
        return result
