"""Likelihoods for items whose cells are all alike."""

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Generator, Tensor

from pyroimpute.likelihoods.base import Likelihood


class GreyCrossEntropy(Likelihood):
    """Intensities in [0, 1], from logits. The score is not a normalised density.

    It says nothing about pixel noise, so a drawn pixel is the mean.
    """

    continuous = True

    def distribution(self, output: Tensor) -> TorchDistributionMixin:
        return dist.Bernoulli(logits=output, validate_args=False)

    def draw(self, output: Tensor, wanted: Tensor, generator: Generator | None) -> Tensor:
        return output.sigmoid()


class Binary(GreyCrossEntropy):
    """Cells that are 0 or 1, from logits. Here the same score is a true probability."""

    continuous = False

    def draw(self, output: Tensor, wanted: Tensor, generator: Generator | None) -> Tensor:
        return torch.bernoulli(output.sigmoid(), generator=generator)


class Gaussian(Likelihood):
    """Real numbers, from means, with a fixed standard deviation."""

    continuous = True

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def distribution(self, output: Tensor) -> TorchDistributionMixin:
        return dist.Normal(output, self.scale)

    def draw(self, output: Tensor, wanted: Tensor, generator: Generator | None) -> Tensor:
        return output + self.scale * torch.empty_like(output).normal_(generator=generator)
