"""What the stages need to know about a kind of cell."""

from typing import Any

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

    def turns(self, holes: Tensor, rounds: int) -> Tensor:
        """The round in which to draw each hole. Neighbours differ, so the later can agree."""
        return (holes.flatten(1).cumsum(1) - 1).remainder(rounds).view(holes.shape)
