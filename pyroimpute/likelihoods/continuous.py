"""Real values on a grid, each with a mean and a spread of its own."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Generator, Tensor

from pyroimpute.likelihoods.base import Likelihood

USUAL_SCALE = 0.15  # of the data's spread
TIED_SHARE, UNTIED = 0.98, 0.02  # of positions; and of the channels' own variance, left there
OUTLIER = 6.0  # standard deviations


class Moments(NamedTuple):
    loc: Tensor
    scale: Tensor
    factors: Tensor  # (rounds,): by which each round's scales are multiplied to draw and to score
    correlation: Tensor  # (rounds, channels, channels), of the errors at one position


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


def _in_turn(
    output: Moments,
    wanted: Tensor,
    tied: Tensor | bool,
    value_of: Callable[[int, Tensor, Tensor], Tensor],
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each channel's value, and its location and scale given the wanted channels before it.

    Where `tied`, (..., n, *grid), the channels share nearly all their noise.
    """
    axis, channels = 1 - wanted.dim(), wanted.shape[1]
    choices = torch.cat([output.correlation, 1 - UNTIED * (1 - output.correlation)])
    roots, patterns = _correlation_roots(choices, wanted)
    turns = lattice_turns(wanted.shape[2:], len(output.factors), wanted.device)
    which = (patterns * 2 + tied) * len(output.factors) + turns
    scales, shocks = output.scale * output.factors[turns], list[Tensor]()
    for channel in range(channels):
        loc, scale = output.loc.select(axis, channel), scales.select(axis, channel)
        for earlier, shock in enumerate(shocks):
            loc = torch.addcmul(loc, scale * roots[:, channel, earlier][which], shock)
        scale = scale * roots[:, channel, channel][which]
        value = value_of(channel, loc, scale)
        shocks.append((value - loc) / scale)
        yield value, loc, scale


def _correlation_roots(choices: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor | int]:
    """Cholesky factors for each set of channels that is wanted somewhere, and each position's."""
    if torch.equal(wanted[:, :1].expand_as(wanted), wanted):
        return torch.linalg.cholesky(choices), 0
    bits = 1 << torch.arange(wanted.shape[1], device=wanted.device)
    keys, patterns = (wanted.movedim(1, -1) * bits).sum(-1).unique(return_inverse=True)
    sets = (keys[:, None] & bits != 0)[:, None]
    among = choices * (sets[..., None, :] & sets[..., None]) + (~sets).diag_embed()
    return torch.linalg.cholesky(among.flatten(0, 1)), patterns


class Continuous(Likelihood):
    """`spread` is that of the data, and `bounds` holds each channel's least and greatest value.

    At each position the channels are drawn in turn, each regressed on those before it. A draw
    that passes a bound stops there, so a bound has a probability and not a density. In a colour
    `picture` nearly every position has its channels tied: noise of colour would show as sparkle.
    """

    continuous, flow_share = True, 0.5

    def __init__(self, spread: float, bounds: Sequence[tuple[float, float]], picture: bool) -> None:
        super().__init__()
        self.spread, self.bounds, self.ties = spread, bounds, picture and len(bounds) > 1

    def distribution(self, output: Moments) -> TorchDistributionMixin:
        if not self.training:
            return dist.Normal(output.loc, output.scale, validate_args=False)
        # The likelihood alone would spend the network on cells that are easy already. This changes
        # no value, but evens out the means' gradients (Seitzer et al., 2022).
        difficulty = (output.scale.detach() / (USUAL_SCALE * self.spread)).clamp_(max=8)
        loc = _with_gradient_times(difficulty * difficulty.sqrt(), output.loc)
        return _Steadied(loc, output.scale, validate_args=False)

    def draw(self, output: Moments, wanted: Tensor, generator: Generator | None) -> Tensor:
        axis = 1 - wanted.dim()
        noise = torch.empty_like(output.loc).normal_(generator=generator).unbind(axis)

        def drawn(channel: int, loc: Tensor, scale: Tensor) -> Tensor:
            return torch.addcmul(loc, scale, noise[channel]).clamp(*self.bounds[channel])

        tied = self.ties and torch.empty_like(noise[0]).uniform_(generator=generator) < TIED_SHARE
        return torch.stack([value for value, *_ in _in_turn(output, wanted, tied, drawn)], axis)

    def log_prob(self, output: Moments, wanted: Tensor, values: Tensor) -> Tensor:
        total = self._log_prob(output, wanted, values, False)
        if self.ties:
            tied = self._log_prob(output, wanted, values, True) + math.log(TIED_SHARE)
            total = tied.logaddexp(total + math.log1p(-TIED_SHARE))
        return total.where(wanted.any(1), 0)

    def _log_prob(self, output: Moments, wanted: Tensor, values: Tensor, tied: bool) -> Tensor:
        terms = []
        turns = _in_turn(output, wanted, tied, lambda channel, *_: values[:, channel])
        for (value, loc, scale), (low, high) in zip(turns, self.bounds, strict=True):
            standard = (value - loc) / scale
            term = -standard.square() / 2 - scale.log() - math.log(math.tau) / 2
            if (stopped := (value <= low) | (value >= high)).any():
                tail = torch.special.log_ndtr(standard.where(value <= low, -standard))
                term = term.where(~stopped, tail if low < high else 0.0)
            terms.append(term)
        return torch.stack(terms, 1 - wanted.dim()).where(wanted, 0).sum(1 - wanted.dim())

    def expectation(self, output: Moments, wanted: Tensor, choices: Tensor) -> Tensor:
        return output.loc

    def turns(self, holes: Tensor, rounds: int) -> Tensor:
        """A few far-apart cells first, and then those between, so that the noise has structure."""
        return lattice_turns(holes.shape[2:], rounds, holes.device).expand(holes.shape)
