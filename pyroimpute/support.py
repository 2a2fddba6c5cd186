"""The map from unconstrained numbers to completions, by which Pyro's autoguides and NUTS move."""

import math

import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions import Transform
from torch.nn import functional as F

from pyroimpute.sampler import Domain

EDGE = 1e-4  # of the draws' range: how near to a bound a value is taken to be, at the nearest
LIMIT = 15.0  # a logistic further out than this rounds to its bound


class ToCompletions(Transform):
    """Each hole's number is stretched to the spread of `drawn`, and bent into the cell's bounds.

    An observed cell keeps its value. Its number is given a standard normal density, and so has a
    proper posterior that nothing else depends on. A whole number is rounded, and passes its
    gradient through: the target is then exact, and the force that moves towards it smooth.
    """

    bijective = True

    def __init__(self, observed: Tensor, domain: Domain, drawn: Tensor, event_dim: int) -> None:
        super().__init__()
        self.domain = self.codomain = constraints.independent(constraints.real, event_dim)
        self.holes, self.observed = observed.isnan(), observed.detach().nan_to_num()
        low, high, self.step, self.origin = (each.to(observed) for each in domain)
        self.lower, self.upper = low.isfinite(), high.isfinite()
        self.low = (low - self.step / 2).where(self.lower, 0)
        self.high = (high + self.step / 2).where(self.upper, 1)
        self.width = (self.high - self.low).where(self.lower & self.upper, 1)
        self.margin = EDGE * (drawn.amax(0) - drawn.amin(0) + self.step).clamp(min=1e-3 * EDGE)
        straight = self._straightened(drawn)
        self.loc, scale = straight.mean(0), straight.std(0)
        self.scale = scale.where(scale > 0, 1)

    def _call(self, x: Tensor) -> Tensor:
        values = self._bent(x)[0]
        steps = ((values - self.origin) / self.step.where(self.step > 0, 1)).round()
        rounded = (self.origin + steps * self.step).detach() + (values - values.detach())
        return values.where(self.step == 0, rounded).where(self.holes, self.observed)

    def _inverse(self, y: Tensor) -> Tensor:
        return ((self._straightened(y) - self.loc) / self.scale).where(self.holes, 0)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        slopes = self._bent(x)[1] - self.step.where(self.step > 0, 1).log()
        terms = slopes.where(self.holes, -(x.square() + math.log(math.tau)) / 2)
        return terms.flatten(-self.domain.event_dim).sum(-1)

    def _bent(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The values before any rounding, and the log of their slopes."""
        straight, both = self.loc + self.scale * x, self.lower & self.upper
        one = self.lower ^ self.upper
        reach, inner = straight.where(one, 0).clamp(max=80).exp(), straight.clamp(-LIMIT, LIMIT)
        values = torch.where(self.lower, self.low + reach, self.high - reach).where(one, straight)
        values = values.where(~both, self.low + self.width * inner.sigmoid())
        logistic = self.width.log() + F.logsigmoid(straight) + F.logsigmoid(-straight)
        return values, logistic.where(both, straight * one) + self.scale.log()

    def _straightened(self, values: Tensor) -> Tensor:
        above = (values - self.low).maximum(self.margin).log() * self.lower
        below = (self.high - values).maximum(self.margin).log() * self.upper
        return torch.where(self.lower, above - below, below.where(self.upper, values))
