"""The distribution over completed data."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from pyroimpute import inference
from pyroimpute.batch import Batch
from pyroimpute.member import Member

NO_SHAPE = torch.Size()


class Predictive(TorchDistribution):
    """Completions of n items, with one item as the event and its observed part fixed.

    `observed` is the items in the user's own shape and units, (n, *event), and `batch` the same
    items as the members see them: divided by `unit`.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        members: Sequence[Member],
        batch: Batch,
        observed: Tensor,
        unit: float,
        particles: int,
    ) -> None:
        super().__init__(observed.shape[:1], observed.shape[1:], validate_args=False)
        self.members, self.batch, self.unit, self.particles = members, batch, unit, particles
        self.observed, self.seen = observed, batch.seen.reshape(observed.shape)
        self.has_rsample = members[0].stage.likelihood.continuous and members[0].critic is None

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.interval(0, self.unit), len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        return self._completed(inference.mean(self.members, self.batch), NO_SHAPE)

    def sample(self, sample_shape: Sequence[int] = NO_SHAPE) -> Tensor:
        with torch.no_grad():
            return self._draw(torch.Size(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = NO_SHAPE) -> Tensor:
        if not self.has_rsample:
            raise NotImplementedError(
                "Neither black and white pixels nor a critic's choice have rsample."
            )
        return self._draw(torch.Size(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """The importance-sampled bound on log p(missing part | the rest).

        A NaN in `value` is summed out. A value that differs from the observed part has -inf.
        """
        value = torch.as_tensor(value, device=self.observed.device).to(self.observed.dtype)
        shape = torch.broadcast_shapes(value.shape, self.observed.shape)
        value = value.expand(shape)
        differs = self.seen & ((value - self.observed).abs() > 1e-4 * self.unit)
        hidden = ~self.seen & ~value.isnan()
        values = torch.where(self.seen, self.observed, value.nan_to_num()) / self.unit
        items = (-1, *self.batch.values.shape[1:])
        cells = (values.to(self.batch.values), self.seen.expand(shape), hidden)
        batch = Batch(*(each.reshape(items) for each in cells))
        bound = inference.log_likelihood(self.members, batch, self.particles)
        differs = differs.flatten(-len(self.event_shape)).any(-1)
        return bound.view(differs.shape).masked_fill(differs, -torch.inf)

    def _draw(self, sample_shape: torch.Size) -> Tensor:
        values = inference.draw(self.members, self.batch, sample_shape.numel(), None)
        return self._completed(values, sample_shape)

    def _completed(self, values: Tensor, sample_shape: torch.Size) -> Tensor:
        values = values.reshape(sample_shape + self.observed.shape) * self.unit
        return torch.where(self.seen, self.observed, values.to(self.observed.dtype))
