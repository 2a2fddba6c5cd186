"""The distribution over completed data, as Pyro takes it."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Transform, biject_to, transform_to
from torch.nn import functional as F

from pyroimpute.randomness import private_generator
from pyroimpute.sampling.sampler import Domain, Sampler

NO_SHAPE = torch.Size()
VARIANCE_DRAWS = 400
SCALING_DRAWS = 20
EDGE = 1e-4  # of the draws' range: how near to a bound a value is taken to be, at the nearest
LIMIT = 15.0  # a logistic further out than this rounds to its bound


class Predictive(TorchDistribution):
    """Completions of items, with one item as the event and its observed part fixed.

    `observed` is (n, *event), with NaN in the holes. `latents`, (..., n, latent_dim), fixes z.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self, sampler: Sampler, observed: Tensor, particles: int, latents: Tensor | None = None
    ) -> None:
        sampler.check_size(observed, one_latent=latents is not None)
        batch_shape = observed.shape[:1] if latents is None else latents.shape[:-1]
        super().__init__(batch_shape, observed.shape[1:], validate_args=False)
        self.sampler = sampler
        self.particles = particles
        self.latents = latents
        self.observed = observed.expand(*batch_shape, *self.event_shape)
        member = sampler.members[0]
        self.has_rsample = member.stage.likelihood.continuous and member.critic is None

    @cached_property
    def support(self) -> constraints.Constraint:
        return _Support(self)

    @property
    def mean(self) -> Tensor:
        """The best guess: the legal value nearest to the mean, or the most likely label."""
        values, holes, latents = self._flat(self.observed)
        return self.sampler.mean(values, holes, latents).view(self.shape())

    @property
    @torch.no_grad()
    def variance(self) -> Tensor:
        """Of a fixed set of draws. It is 0 where a value is observed, and NaN in a label's hole."""
        values, holes, latents = self._flat(self.observed)
        generator = private_generator(0, device=values.device)
        variance = torch.zeros_like(values)
        for some, drawn in self.sampler.hole_draws(
            values, holes, VARIANCE_DRAWS, generator, latents
        ):
            if drawn.numel():
                variance[some][holes[some]] = drawn.var(0).to(values)
        labels = holes & (self.sampler.spreads(values) == 0)
        return variance.masked_fill(labels, torch.nan).view(self.shape())

    def sample(self, sample_shape: Sequence[int] = NO_SHAPE) -> Tensor:
        with torch.no_grad():
            return self._draw(torch.Size(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = NO_SHAPE) -> Tensor:
        if not self.has_rsample:
            raise NotImplementedError(
                "Draws that involve a choice have no rsample: black and white pixels, a table's "
                "cells, tokens, and a critic's candidates."
            )
        return self._draw(torch.Size(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """log p(missing part | the rest), with gradients, and the same function at every call.

        A NaN in `value` is summed out. A value that differs from the observed part has -inf.
        """
        value = torch.as_tensor(value, device=self.observed.device).to(self.observed.dtype)
        value, observed = torch.broadcast_tensors(value, self.observed)
        seen, holes, latents = self._flat(observed)
        whole = value.reshape(seen.shape)
        generator = private_generator(0, device=seen.device)
        total = self.sampler.log_prob(
            whole.where(holes, seen), holes, self.particles, generator, latents, shared=True
        )
        agrees = self.agrees(value)
        return total.to(value).view(agrees.shape).masked_fill(~agrees, -torch.inf)

    def agrees(self, value: Tensor) -> Tensor:
        """Whether each item has the observed part, as nearly as single precision allows."""
        differs = (value - self.observed).abs() > 1e-4 + 1e-6 * self.observed.abs()
        return ~differs.flatten(-len(self.event_shape)).any(-1)

    @cached_property
    @torch.no_grad()
    def to_completions(self) -> Transform:
        """From unconstrained numbers, as Pyro's autoguides and samplers need it."""
        values, holes, latents = self._flat(self.observed)
        domain = self.sampler.domain(values, holes)
        generator = private_generator(0, device=values.device)
        drawn = self.sampler.draw(values, holes, SCALING_DRAWS, generator, latents)
        return ToCompletions(
            self.observed, domain, drawn.view(-1, *self.shape()), len(self.event_shape)
        )

    def _flat(self, observed: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """With one axis of items: the values, their holes and any latents."""
        batch_shape = observed.shape[: -len(self.event_shape)]
        values = observed.reshape(-1, *self.event_shape)
        latents = (
            None if self.latents is None else self.latents.expand(*batch_shape, -1).flatten(0, -2)
        )
        return values, values.isnan(), latents

    def _draw(self, sample_shape: torch.Size) -> Tensor:
        values, holes, latents = self._flat(self.observed)
        drawn = self.sampler.draw(values, holes, sample_shape.numel(), None, latents)
        return drawn.reshape(self.shape(sample_shape))


class _Support(constraints.Constraint):
    """The items that have a `Predictive`'s observed part."""

    def __init__(self, predictive: Predictive) -> None:
        self.predictive = predictive
        self.event_dim = len(predictive.event_shape)

    def check(self, value: Tensor) -> Tensor:
        return self.predictive.agrees(value) & ~value.isinf().flatten(-self.event_dim).any(-1)


@biject_to.register(_Support)
@transform_to.register(_Support)
def _to_support(support: _Support) -> Transform:
    return support.predictive.to_completions


class ToCompletions(Transform):
    """From unconstrained numbers, by which Pyro's autoguides and NUTS move.

    Each hole's number is stretched to the spread of `drawn`, and bent into the cell's bounds.

    An observed cell keeps its value. Its number is given a standard normal density, and so has a
    proper posterior that nothing else depends on. A whole number is rounded, and passes its
    gradient through: the target is then exact, and the force that moves towards it smooth.
    """

    bijective = True

    def __init__(self, observed: Tensor, domain: Domain, drawn: Tensor, event_dim: int) -> None:
        super().__init__()
        self.domain = self.codomain = constraints.independent(constraints.real, event_dim)
        self.holes = observed.isnan()
        self.observed = observed.detach().nan_to_num()
        low, high, self.step, self.origin = (each.to(observed) for each in domain)
        self.lower = low.isfinite()
        self.upper = high.isfinite()
        self.low = (low - self.step / 2).where(self.lower, 0)
        self.high = (high + self.step / 2).where(self.upper, 1)
        self.width = (self.high - self.low).where(self.lower & self.upper, 1)
        self.margin = EDGE * (drawn.amax(0) - drawn.amin(0) + self.step).clamp(min=1e-3 * EDGE)
        straight = self._straightened(drawn)
        self.loc = straight.mean(0)
        scale = straight.std(0)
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
        straight = self.loc + self.scale * x
        both = self.lower & self.upper
        one = self.lower ^ self.upper
        reach = straight.where(one, 0).clamp(max=80).exp()
        inner = straight.clamp(-LIMIT, LIMIT)
        values = torch.where(self.lower, self.low + reach, self.high - reach).where(one, straight)
        values = values.where(~both, self.low + self.width * inner.sigmoid())
        logistic = self.width.log() + F.logsigmoid(straight) + F.logsigmoid(-straight)
        return values, logistic.where(both, straight * one) + self.scale.log()

    def _straightened(self, values: Tensor) -> Tensor:
        above = (values - self.low).maximum(self.margin).log() * self.lower
        below = (self.high - values).maximum(self.margin).log() * self.upper
        return torch.where(self.lower, above - below, below.where(self.upper, values))
