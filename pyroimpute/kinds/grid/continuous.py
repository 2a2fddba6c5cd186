"""Real values on a grid, each with a mean and a spread of its own."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Generator, Tensor
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.likelihoods import Likelihood
from pyroimpute.sampling.inference import Member

USUAL_SCALE = 0.15  # of the data's spread
TIED_SHARE = 0.98  # of positions
UNTIED = 0.02  # of the channels' own variance, left at those
OUTLIER = 6.0  # standard deviations
CLIPPED_AT = 3.0  # standard deviations, of the errors that calibrate a decoder
VALUES_AT_ONCE = 1 << 23
PRIOR_CELLS = 10
SHARED_CELLS = 50
LEAST_EIGENVALUE = 0.003


def lattice_rounds(axes: int) -> int:
    """In which real values on a grid are drawn, from a coarse lattice to the finest."""
    return 6 if axes == 1 else 5


class Moments(NamedTuple):
    loc: Tensor
    scale: Tensor
    factors: Tensor  # (rounds,): by which each round's scales are multiplied to draw and to score
    correlation: Tensor  # (rounds, channels, channels), of the errors at one position


def lattice_round_of(grid: torch.Size, rounds: int, device: torch.device) -> Tensor:
    """Each cell's round, from a coarse lattice to the finest, along the last one or two axes."""
    places = torch.meshgrid(
        *(torch.arange(side, device=device) for side in grid[-2:]), indexing="ij"
    )
    # On a plane the finest level takes two rounds, like the two colours of a chequerboard.
    levels = rounds - len(places)
    round_of = torch.stack(places).sum(0) % 2 * (len(places) - 1) + levels
    for level in range(1, levels + 1):
        round_of = round_of.masked_fill(
            torch.stack(places).remainder(2**level).eq(0).all(0), levels - level
        )
    return round_of


def _with_gradient_times(factor: Tensor, value: Tensor) -> Tensor:
    return torch.lerp(value.detach(), value, factor)


class _Steadied(dist.Normal):
    """The same log density, but one edge in a flat region cannot swamp a batch's gradient."""

    def log_prob(self, value: Tensor) -> Tensor:
        error = value - self.loc
        trust = (OUTLIER * self.scale.detach() / error.detach()).abs_().clamp_(max=1)
        scale = _with_gradient_times(trust, self.scale)
        return -0.5 * (error / scale).square() - scale.log() - math.log(math.tau) / 2


def _by_channel(
    output: Moments,
    wanted: Tensor,
    tied: Tensor | bool,
    value_of: Callable[[int, Tensor, Tensor], Tensor],
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each channel's value, and its location and scale given the wanted channels before it.

    Where `tied`, (..., n, *grid), the channels share nearly all their noise.
    """
    axis = 1 - wanted.dim()
    channels = wanted.shape[1]
    choices = torch.cat([output.correlation, 1 - UNTIED * (1 - output.correlation)])
    roots, patterns = _correlation_roots(choices, wanted)
    round_of = lattice_round_of(wanted.shape[2:], len(output.factors), wanted.device)
    which = (patterns * 2 + tied) * len(output.factors) + round_of
    scales = output.scale * output.factors[round_of]
    shocks = list[Tensor]()
    for channel in range(channels):
        loc = output.loc.select(axis, channel)
        scale = scales.select(axis, channel)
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

    At each position the channels are drawn in order, each regressed on those before it. A draw
    that passes a bound stops there, so a bound has a probability and not a density. In a colour
    `picture` nearly every position has its channels tied: noise of colour would show as sparkle.
    """

    continuous = True
    flow_share = 0.5

    def __init__(self, spread: float, bounds: Sequence[tuple[float, float]], picture: bool) -> None:
        super().__init__()
        self.spread = spread
        self.bounds = bounds
        self.ties = picture and len(bounds) > 1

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
        return torch.stack([value for value, *_ in _by_channel(output, wanted, tied, drawn)], axis)

    def log_prob(self, output: Moments, wanted: Tensor, values: Tensor) -> Tensor:
        total = self._log_prob(output, wanted, values, False)
        if self.ties:
            tied = self._log_prob(output, wanted, values, True) + math.log(TIED_SHARE)
            total = tied.logaddexp(total + math.log1p(-TIED_SHARE))
        return total.where(wanted.any(1), 0)

    def _log_prob(self, output: Moments, wanted: Tensor, values: Tensor, tied: bool) -> Tensor:
        terms = []
        channels = _by_channel(output, wanted, tied, lambda channel, *_: values[:, channel])
        for (value, loc, scale), (low, high) in zip(channels, self.bounds, strict=True):
            standard = (value - loc) / scale
            term = -standard.square() / 2 - scale.log() - math.log(math.tau) / 2
            if (stopped := (value <= low) | (value >= high)).any():
                tail = torch.special.log_ndtr(standard.where(value <= low, -standard))
                term = term.where(~stopped, tail if low < high else 0.0)
            terms.append(term)
        return torch.stack(terms, 1 - wanted.dim()).where(wanted, 0).sum(1 - wanted.dim())

    def expectation(self, output: Moments, wanted: Tensor, choices: Tensor) -> Tensor:
        return output.loc

    def round_of(self, holes: Tensor, rounds: int) -> Tensor:
        """A few far-apart cells first, and then those between, so that the noise has structure."""
        return lattice_round_of(holes.shape[2:], rounds, holes.device).expand(holes.shape)


@torch.no_grad()
def calibration(member: Member, batches: Iterable[Batch]) -> tuple[Tensor, Tensor]:
    """The factor by which each round's scales are off, and its correlation between channels.

    The networks learn each cell alone, and their Gaussian is as wide as its rare large errors need.
    Drawn at that width, noise feeds on itself from round to round. So the factor matches the mean
    size of the errors, not of their squares.
    """
    stage = member.stage
    errors = []
    scales = []
    numbers = []
    for batch in batches:
        latent = stage.full.posterior(batch.values).mean
        for number, current in enumerate(member.in_rounds(batch)):
            output = stage.decoder(latent, stage.encode(current).skips)
            error, scale, hidden = (
                each.movedim(1, -1)[current.hidden.any(1)]
                for each in (batch.values - output.loc, output.scale, current.hidden)
            )
            errors.append(error.clamp(-CLIPPED_AT * scale, CLIPPED_AT * scale) * hidden)
            scales.append(scale * hidden)
            numbers.append(torch.full_like(error[:, 0], number, dtype=torch.long))
    error = torch.cat(errors)
    scale = torch.cat(scales)
    round_of = torch.cat(numbers)
    prior = PRIOR_CELLS * scale.sum() / scale.count_nonzero().clamp(min=1) + 1e-12
    sizes = (error.abs().sum(1) * math.sqrt(math.pi / 2), scale.sum(1))
    found, expected = (round_of.bincount(each, member.rounds) + prior for each in sizes)
    # A first round has few cells, so each round's are topped up with some from them all.
    standard = error / scale
    shared = standard[:: 1 + len(standard) // SHARED_CELLS]
    rounds = (torch.cat([standard[round_of == own], shared]) for own in range(member.rounds))
    return found / expected, torch.stack(list(map(_correlation, rounds)))


def _correlation(errors: Tensor) -> Tensor:
    """From the median sizes of sums and differences (Gnanadesikan and Kettenring, 1972).

    `errors` is (cells, channels), with NaN where not hidden. A few large errors would set an
    ordinary correlation.
    """
    errors = errors[:: 1 + errors.numel() * errors.shape[1] // VALUES_AT_ONCE]
    errors = F.pad(errors, (0, 0, 0, 1), value=torch.nan)
    sums, differences = (
        (errors[:, :, None] + sign * errors[:, None]).square().nanmedian(0).values
        for sign in (1, -1)
    )
    marks = errors.isfinite().to(errors)
    cells = marks.T @ marks
    correlation = ((sums - differences) / (sums + differences)).nan_to_num()
    correlation = (correlation * cells / (cells + 2)).fill_diagonal_(1)
    # Pairs are measured on different cells, so the whole need not be positive definite.
    values, vectors = torch.linalg.eigh(correlation)
    covariance = vectors * values.clamp(min=LEAST_EIGENVALUE) @ vectors.T
    return covariance / covariance.diag().outer(covariance.diag()).sqrt()
