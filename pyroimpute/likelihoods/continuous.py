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
    """The same log density, with gradients that train better.

    Alone, it would spend the network on cells that are easy already (Seitzer et al., 2022), and one
    edge in a flat region would swamp a whole batch.
    """

    def __init__(self, loc: Tensor, scale: Tensor, usual_scale: float) -> None:
        super().__init__(loc, scale, validate_args=False)
        self.usual_scale = usual_scale

    def log_prob(self, value: Tensor) -> Tensor:
        with torch.no_grad():
            difficulty = (self.scale / self.usual_scale).clamp_(max=8)
            trust = (OUTLIER * self.scale / (value - self.loc)).square_().clamp_(max=1)
        loc = _with_gradient_times(difficulty * difficulty.sqrt(), self.loc)
        scale = _with_gradient_times(trust, self.scale)
        return -0.5 * ((value - loc) / scale).square() - scale.log() - math.log(math.tau) / 2


class Continuous(Likelihood):
    """`spread` is that of the data. A `picture`'s values lie in [0, 1], and its channels share
    their noise, as real colours nearly do."""

    continuous = True

    def __init__(self, spread: float, picture: bool) -> None:
        super().__init__()
        self.spread, self.picture = spread, picture

    def distribution(self, output: Moments) -> TorchDistributionMixin:
        if self.training:
            return _Steadied(*output, USUAL_SCALE * self.spread)
        return dist.Normal(*output, validate_args=False)

    def draw(self, output: Moments, wanted: Tensor, generator: Generator | None) -> Tensor:
        noise = torch.empty_like(output.loc[..., :1, :, :] if self.picture else output.loc)
        values = output.loc + output.scale * noise.normal_(generator=generator)
        return values.clamp(0, 1) if self.picture else values

    def expectation(self, output: Moments, wanted: Tensor) -> Tensor:
        return output.loc

    def turns(self, holes: Tensor, rounds: int) -> Tensor:
        """A few far-apart cells first, and then those between, so that the noise has structure."""
        return lattice_turns(holes.shape[2:], rounds, holes.device).expand(holes.shape)
