"""Real values on a grid, each with a mean and a spread of its own."""

import math
from typing import NamedTuple

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Generator, Tensor

from pyroimpute.likelihoods.base import Likelihood

USUAL_SCALE = 0.15  # of the data's spread
OUTLIER = 6.0  # standard deviations


class Moments(NamedTuple):
    loc: Tensor
    scale: Tensor


def lattice_turns(grid: torch.Size, rounds: int, device: torch.device) -> Tensor:
    """Each cell's round, from a coarse lattice to the finest, along the last one or two axes."""
    places = torch.meshgrid(
        *(torch.arange(side, device=device) for side in grid[-2:]), indexing="ij"
    )
    # On a plane the finest level takes two rounds, like the two colours of a chequerboard.
    levels = rounds - len(places)
    turns = torch.stack(places).sum(0) % 2 * (len(places) - 1) + levels
    for level in range(1, levels + 1):
        turns = turns.masked_fill(
            torch.stack(places).remainder(2**level).eq(0).all(0), levels - level
        )
    return turns


def _with_gradient_times(factor: Tensor, value: Tensor) -> Tensor:
    return torch.lerp(value.detach(), value, factor)


class _Steadied(dist.Normal):
    """The same log density, but one edge in a flat region cannot swamp a batch's gradient."""

    def log_prob(self, value: Tensor) -> Tensor:
        error = value - self.loc
        trust = (OUTLIER * self.scale.detach() / error.detach()).abs_().clamp_(max=1)
        scale = _with_gradient_times(trust, self.scale)
        return -0.5 * (error / scale).square() - scale.log() - math.log(math.tau) / 2


class Continuous(Likelihood):
    """`spread` is that of the data. A `picture`'s values lie in [0, 1], and its channels share
    their noise, as real colours nearly do."""

    continuous = True

    def __init__(self, spread: float, picture: bool) -> None:
        super().__init__()
        self.spread, self.picture = spread, picture

    def distribution(self, output: Moments) -> TorchDistributionMixin:
        if not self.training:
            return dist.Normal(*output, validate_args=False)
        # The likelihood alone would spend the network on cells that are easy already. This changes
        # no value, but evens out the means' gradients (Seitzer et al., 2022).
        difficulty = (output.scale.detach() / (USUAL_SCALE * self.spread)).clamp_(max=8)
        loc = _with_gradient_times(difficulty * difficulty.sqrt(), output.loc)
        return _Steadied(loc, output.scale, validate_args=False)

    def draw(self, output: Moments, wanted: Tensor, generator: Generator | None) -> Tensor:
        noise = torch.empty_like(output.loc[..., :1, :, :] if self.picture else output.loc)
        values = output.loc + output.scale * noise.normal_(generator=generator)
        return values.clamp(0, 1) if self.picture else values

    def expectation(self, output: Moments, wanted: Tensor) -> Tensor:
        return output.loc

    def in_round(self, output: Moments, turn: int) -> Moments:
        """A picture's noise is damped in later rounds, where it would feed on itself as sparkle."""
        damping = max(0.45, 1 - turn / 6) if self.picture else 1
        return Moments(output.loc, damping * output.scale)

    def turns(self, holes: Tensor, rounds: int) -> Tensor:
        """A few far-apart cells first, and then those between, so that the noise has structure."""
        return lattice_turns(holes.shape[2:], rounds, holes.device).expand(holes.shape)
