"""The distribution over completed data, as Pyro takes it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Transform, biject_to, transform_to

from pyroimpute.randomness import private_generator
from pyroimpute.sampler import Sampler
from pyroimpute.support import ToCompletions

NO_SHAPE = torch.Size()
VARIANCE_DRAWS, SCALING_DRAWS = 400, 20


class Predictive(TorchDistribution):
    """Completions of items, with one item as the event and its observed part fixed.

    `observed` is (n, *event), with NaN in the holes. `latents`, (..., n, latent_dim), fixes z.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self, sampler: Sampler, observed: Tensor, particles: int, latents: Tensor | None = None
    ) -> None:
        batch_shape = observed.shape[:1] if latents is None else latents.shape[:-1]
        super().__init__(batch_shape, observed.shape[1:], validate_args=False)
        self.sampler, self.particles, self.latents = sampler, particles, latents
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
        generator, variance = private_generator(0, device=values.device), torch.zeros_like(values)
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
        whole, generator = value.reshape(seen.shape), private_generator(0, device=seen.device)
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
        domain, generator = (
            self.sampler.domain(values, holes),
            private_generator(0, device=values.device),
        )
        drawn = self.sampler.draw(values, holes, SCALING_DRAWS, generator, latents)
        return ToCompletions(
            self.observed, domain, drawn.view(-1, *self.shape()), len(self.event_shape)
        )

    def _flat(self, observed: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """With one axis of items: the values, their holes and any latents."""
        batch_shape, values = (
            observed.shape[: -len(self.event_shape)],
            observed.reshape(-1, *self.event_shape),
        )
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
        self.predictive, self.event_dim = predictive, len(predictive.event_shape)

    def check(self, value: Tensor) -> Tensor:
        return self.predictive.agrees(value) & ~value.isinf().flatten(-self.event_dim).any(-1)


@biject_to.register(_Support)
@transform_to.register(_Support)
def _to_support(support: _Support) -> Transform:
    return support.predictive.to_completions
