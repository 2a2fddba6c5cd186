"""How a cell is scored and drawn, given a decoder's output."""

from typing import Protocol

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Generator, Tensor


class Likelihood(Protocol):
    """What the stages need to know about a kind of cell."""

    continuous: bool  # whether `draw` is differentiable in the decoder's output

    def distribution(self, output: Tensor) -> TorchDistributionMixin:
        """One independent distribution for each cell, with `log_prob` and `mean`."""

    def draw(self, output: Tensor, generator: Generator | None) -> Tensor:
        """A value for each cell."""


class GreyCrossEntropy:
    """Intensities in [0, 1], from logits. The score is not a normalised density.

    It says nothing about pixel noise, so a drawn pixel is the mean.
    """

    continuous = True

    def distribution(self, output: Tensor) -> TorchDistributionMixin:
        return dist.Bernoulli(logits=output, validate_args=False)

    def draw(self, output: Tensor, generator: Generator | None) -> Tensor:
        return output.sigmoid()


class Binary(GreyCrossEntropy):
    """Cells that are 0 or 1, from logits. Here the same score is a true probability."""

    continuous = False

    def draw(self, output: Tensor, generator: Generator | None) -> Tensor:
        return torch.bernoulli(output.sigmoid(), generator=generator)


class Gaussian:
    """Real numbers, from means, with a fixed standard deviation."""

    continuous = True

    def __init__(self, scale: float) -> None:
        self.scale = scale

    def distribution(self, output: Tensor) -> TorchDistributionMixin:
        return dist.Normal(output, self.scale)

    def draw(self, output: Tensor, generator: Generator | None) -> Tensor:
        return output + self.scale * torch.empty_like(output).normal_(generator=generator)
