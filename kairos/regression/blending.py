"""Forecasting with covariates: the model forecasts several views of a history, and blends them step by step.

With Q_0 the forecast that ignores covariates and Q_v that of view v (see regression/views.py),

    Q = sum of share_v x Q_v                            (the shares are a softmax, in which Q_0's logit is 0)
    Q + (Q - its median) x stretch + normal quantiles x (a x the views' disagreement + b x standard error)

One small network gives each view's logit, stretch, a and b, from the fit's out-of-sample evidence and from
how the view's forecast compares with Q_0. Pretraining teaches it when a fit can be trusted.

No history can show whether an effect holds beyond its covariate's range, or for a new label. So that part is
added after the blend, with its own deviation. A closure is then weighed against Q_0.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kairos.config import MEDIAN, QUANTILES
from kairos.forecasting.distribution import mixture
from kairos.regression.batches import EVIDENCE_SIZE, LOGARITHMIC, ViewBatch

STEP_FEATURES = 13  # as `Blending._features` lists them
HIDDEN = 48
LOG_HEADROOM = 1.5  # a logarithmic view's forecast stays within e^1.5 times the history's height
SMALLEST_WIDTH = 0.003  # in the history's deviations; narrower bands count as this


class Blending(nn.Module):
    logarithmic: Tensor  # bool [views, 1, 1]
    normal: Tensor  # [9, 1] the standard normal's quantiles

    def __init__(self) -> None:
        super().__init__()
        self.of_step = nn.Linear(STEP_FEATURES, HIDDEN)
        self.of_fit = nn.Linear(2 * EVIDENCE_SIZE + len(LOGARITHMIC), HIDDEN, bias=False)
        self.gates = nn.Sequential(nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 4))
        with torch.no_grad():  # start from the plain mean of the forecasts
            for parameter in self.gates[-1].parameters():
                parameter.mul_(0.1)
        logarithmic = torch.tensor(LOGARITHMIC)
        self.register_buffer("logarithmic", logarithmic[:, None, None], persistent=False)
        self.register_buffer(
            "normal", torch.special.ndtri(torch.tensor(QUANTILES))[:, None], persistent=False
        )

    def forward(self, univariate: Tensor, of_views: Tensor, views: ViewBatch) -> Tensor:
        """Standardised quantiles [n, 9, horizon], not sorted.

        `univariate` is Q_0, and `of_views` the forecasts [n x views, 9, horizon] of `views.histories`.
        Both are sorted.
        """
        signs = views.signs[..., None]
        univariate = torch.where(signs < 0, -univariate.flip(1), univariate)
        forecasts, slopes = self._with_effects(of_views.unflatten(0, (len(univariate), -1)), views)
        standard_error, unknown, outside = (
            slopes * size for size in (views.standard_error, views.unknown, views.outside)
        )

        kinds = torch.eye(len(LOGARITHMIC), device=univariate.device).expand(len(univariate), -1, -1)
        of_fit = torch.cat(
            [views.evidence, views.evidence.mean(1, keepdim=True).expand_as(views.evidence), kinds], -1
        )
        of_step = self._features(univariate, forecasts, views, standard_error, unknown, outside)
        logits, stretch, a, b = self.gates(self.of_step(of_step) + self.of_fit(of_fit)[:, :, None]).unbind(-1)

        shares = F.pad(logits, (0, 0, 1, 0)).softmax(1)  # [n, 1 + views, horizon]
        forecasts = torch.cat([univariate[:, None], forecasts], 1)
        blend = (shares[:, :, None] * forecasts).sum(1)
        median = blend[:, MEDIAN, None]
        disagreement = (shares * (forecasts[:, :, MEDIAN] - median).abs()).sum(1, keepdim=True)
        # Guessing a covariate cannot cost more than ignoring it. Correlated ones with large, opposite
        # effects would otherwise say that it does.
        univariate_deviation = (univariate[:, -1] - univariate[:, 0]) / (self.normal[-1] - self.normal[0])
        unknown = unknown.minimum(univariate_deviation[:, None])
        stretch, widening = (
            (shares[:, 1:] * x).sum(1, keepdim=True)
            for x in (
                stretch.tanh(),
                F.softplus(a - 1) * disagreement + F.softplus(b - 2) * (standard_error + unknown),
            )
        )
        blend = blend + (blend - median) * stretch + self.normal * widening

        extrapolated, untested = (
            (shares[:, 1:] * slopes * size).sum(1, keepdim=True)
            for size in (views.extrapolated, views.untested)
        )
        blend = blend + extrapolated + self.normal * untested
        closed, chance = views.closed[:, None].expand_as(blend), views.closed_chance[:, None]
        both = torch.stack([closed.nan_to_num(), univariate]), torch.stack([chance, 1 - chance])
        return signs * torch.where(closed.isnan(), blend, mixture(*both, QUANTILES))

    def _with_effects(self, forecasts: Tensor, views: ViewBatch) -> tuple[Tensor, Tensor]:
        """Each view's forecast in the history's units, and how many of those one of the view's units is."""
        forecasts, floor = forecasts + views.effects[:, :, None], views.floor[:, None, None, None]
        height = forecasts.minimum((views.highest[:, None, None, None] - floor).log() + LOG_HEADROOM).exp()
        forecasts = torch.where(self.logarithmic, floor + height, forecasts)
        slopes = torch.where(self.logarithmic[:, 0], height[:, :, MEDIAN], 1)
        closed = views.closed[:, None]
        return torch.where(closed.isnan()[:, None], forecasts, closed[:, None]), slopes * closed.isnan()

    def _features(
        self,
        univariate: Tensor,
        forecasts: Tensor,
        views: ViewBatch,
        standard_error: Tensor,
        unknown: Tensor,
        outside: Tensor,
    ) -> Tensor:
        """[n, views, horizon, STEP_FEATURES]. Sizes are in widths of the 80% band, and compressed."""
        width, univariate_width = (
            x[:, :, -1] - x[:, :, 0] + SMALLEST_WIDTH for x in (forecasts, univariate[:, None])
        )
        median, step = (
            forecasts[:, :, MEDIAN],
            torch.arange(1, univariate.shape[-1] + 1, device=univariate.device),
        )
        is_open = views.closed.isnan()[:, None]

        def so_far(x: Tensor) -> Tensor:
            """The mean over the open steps up to each, so that later steps change nothing."""
            return (x * is_open).cumsum(-1) / is_open.cumsum(-1).clamp_min(1)

        narrowing = (width / univariate_width).log().clamp(-2, 2)
        change = (2 * (median - univariate[:, None, MEDIAN]).abs() / univariate_width).log1p()
        dissent = (4 * (median - median.mean(1, keepdim=True)).abs() / univariate_width).log1p()
        features = [
            *(2 * narrowing, 2 * so_far(narrowing), 4 * (narrowing - narrowing.mean(1, keepdim=True))),
            *(change, so_far(change), dissent, so_far(dissent)),
            *((8 * size / width).log1p() for size in (standard_error, unknown, outside)),
            3.0 * ~is_open,
            step.clamp_max(768).log() / 2 - 1.5,  # no training window reaches further
            (4 * step / views.points[:, None, None]).clamp_max(4).sqrt(),
        ]
        return torch.stack(torch.broadcast_tensors(*features), -1).clamp(-6, 6)
