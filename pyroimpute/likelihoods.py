"""How a cell is scored and drawn, given a decoder's output."""

from typing import Any

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Generator, Tensor, nn


class Likelihood(nn.Module):
    """`output` is whatever the decoder gives for latents (..., n, latent_dim).

    `wanted`, (n, *item), marks the cells whose result will be used. The others may be skipped.
    """

    continuous: bool  # whether `draw` is differentiable in the decoder's output
    cost = 1  # of memory for a cell, beside a pixel's
    flow_share = 0.0  # of the importance samples for a likelihood, the rest being from stage one
    choices = 0  # uniform random numbers that an item's `expectation` takes

    def distribution(self, output: Any) -> TorchDistributionMixin:
        """The cells' distribution, by which the stages are trained."""
        raise NotImplementedError

    def log_prob(self, output: Any, wanted: Tensor, values: Tensor) -> Tensor:
        """Terms, (..., n, any axes), whose sum for each item is the log density of `draw`."""
        return self.distribution(output).log_prob(values).where(wanted, 0)

    def draw(self, output: Any, wanted: Tensor, generator: Generator | None) -> Tensor:
        """A value for each cell, (..., n, *item)."""
        raise NotImplementedError

    def expectation(self, output: Any, wanted: Tensor, choices: Tensor) -> Tensor:
        """What a best guess averages over latents: means, and labels' probabilities."""
        return self.distribution(output).mean

    def best_guess(self, expectation: Tensor) -> Tensor:
        """A value for each cell, (n, *item), from that average."""
        return expectation

    def round_of(self, holes: Tensor, rounds: int) -> Tensor:
        """The round in which to draw each hole. Neighbours differ, so the later can agree."""
        return (holes.flatten(1).cumsum(1) - 1).remainder(rounds).view(holes.shape)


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


class Tokens(Likelihood):
    """From logits (..., n, *item, vocabulary)."""

    continuous = False
    flow_share = 0.5

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.cost = 1 + vocabulary // 16

    def distribution(self, output: Tensor) -> TorchDistributionMixin:
        return dist.Categorical(logits=output, validate_args=False)

    def draw(self, output: Tensor, wanted: Tensor, generator: Generator | None) -> Tensor:
        uniform = output.new_empty(output.shape[:-1]).uniform_(generator=generator)
        return choose(output, -1, uniform).to(output)

    def expectation(self, output: Tensor, wanted: Tensor, choices: Tensor) -> Tensor:
        return output.softmax(-1)

    def best_guess(self, expectation: Tensor) -> Tensor:
        return expectation.argmax(-1).to(expectation)


def choose(logits: Tensor, dim: int, uniform: Tensor) -> Tensor:
    """An index along `dim`, for each uniform random number. Those lack that axis."""
    rising = (logits - logits.amax(dim, keepdim=True)).exp_().cumsum_(dim)
    return (rising < rising.narrow(dim, -1, 1) * (1 - uniform.unsqueeze(dim))).sum(dim)
