"""The distribution over completed data."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Generator, Tensor

from pyroimpute import inference
from pyroimpute.batch import Batch
from pyroimpute.member import Member

NO_SHAPE = torch.Size()


class Units(Protocol):
    """Between events (n, *event) in the data's own units, NaN where unknown, and `Batch`es."""

    @property
    def support(self) -> constraints.Constraint:
        """Of one cell."""

    def usual_holes(self, events: Tensor, generator: Generator) -> Tensor:
        """Holes like those of training, shaped like the events."""

    def spreads(self, events: Tensor) -> Tensor:
        """The unit in which to measure each cell's error, or 0 where the cell is a label."""

    def hiding(self, events: Tensor, holes: Tensor) -> Batch:
        """The events, with their known cells hidden where `holes` is True."""

    def completed(self, events: Tensor, values: Tensor, means: bool = False) -> Tensor:
        """The events, with their holes taken from the networks' draws or means."""

    def log_slopes(self, events: Tensor, hidden: Tensor) -> Tensor | float:
        """(n,): what brings the networks' likelihood of the hidden cells to these units."""


class Predictive(TorchDistribution):
    """Completions of n items, with one item as the event and its observed part fixed."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self, members: Sequence[Member], observed: Tensor, units: Units, particles: int
    ) -> None:
        super().__init__(observed.shape[:1], observed.shape[1:], validate_args=False)
        self.members, self.observed, self.units = members, observed, units
        self.particles, self.batch = particles, units.hiding(observed, observed.isnan())
        self.has_rsample = members[0].stage.likelihood.continuous and members[0].critic is None

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.independent(self.units.support, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        """For a label, the most likely one."""
        return self.units.completed(self.observed, inference.mean(self.members, self.batch), True)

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
        """The importance-sampled bound on log p(missing part | the rest).

        A NaN in `value` is summed out. A value that differs from the observed part has -inf.
        """
        value = torch.as_tensor(value, device=self.observed.device).to(self.observed.dtype)
        value, observed = torch.broadcast_tensors(value, self.observed)
        holes, items = observed.isnan(), (-1, *self.event_shape)
        differs = (value - observed).abs() > 1e-4 + 1e-6 * observed.abs()
        whole = value.where(holes, observed).reshape(items)
        batch = self.units.hiding(whole, holes.reshape(items))
        bound = inference.log_likelihood(self.members, batch, self.particles)
        bound = bound + self.units.log_slopes(whole, batch.hidden)
        differs = differs.flatten(-len(self.event_shape)).any(-1)
        return bound.view(differs.shape).masked_fill(differs, -torch.inf)

    def _draw(self, sample_shape: torch.Size) -> Tensor:
        values = inference.draw(self.members, self.batch, sample_shape.numel(), None)
        observed = self.observed.expand(len(values), *self.observed.shape).flatten(0, 1)
        completed = self.units.completed(observed, values.flatten(0, 1))
        return completed.reshape(sample_shape + self.observed.shape)
