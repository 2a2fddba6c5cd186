"""What ties the holes of different rows together, whatever each one's own distribution.

Each number has a latent state for each series, which decays with time. Without time it stays, and
is the group's random effect. A hole's standard normal noise is that state plus noise of its own:

    state = carry * earlier state + √(1 - carry²) ε        noise = √share state + √(1 - share) ε'

A Kalman filter writes the noise as a sum of independent surprises, and so both draws and scores it.
The surprises of one row are correlated. A label instead keeps its last hole's level, with a chance
that leaves its own probabilities as they are.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyroimpute.kinds.table.families import log_mean_density
from pyroimpute.kinds.table.linked.context import Context
from pyroimpute.likelihoods import choose

FAR = 60.0  # steps: a seen cell further away than this holds a path no more than none does
ROWS_AT_ONCE = 4096
# The weights of `Copula.ties`, at their starts. Those of "decay" set the log of the state's rate of
# decay, and those of "own" the log ratio of a cell's own noise to the state.
WEIGHTS = {
    "decay in a gap": (0.0, 0.0),  # in time, and in groups
    "decay by a random walk's": (0.0, 0.0),
    "decay by the first guess's": (0.0, 0.0),
    "decay by the value": (0.0, 0.0),
    "decay by the spread": (0.0, 0.0),
    "decay with time": (-4.0, 0.0),
    "decay past a seen cell": (0.5, 0.0),
    "own": (-3.0, 0.5),
    "own by the distance to a seen cell": (0.0, 0.0),
    "own for each seen cell": (-7.0, 0.0),
}


class Filter(NamedTuple):
    """All are (n, numbers). None depends on the noise."""

    carry: Tensor
    loading: Tensor  # of the noise on the state; 0 where there is no hole
    spread: Tensor  # of the noise, given that of earlier rows
    gain: Tensor  # of the state, on the noise's surprise

    def noise(self, surprises: Tensor) -> Tensor:
        """From standard normal surprises."""
        scaled = self.spread * surprises
        return self._expected(_recurrence(self.carry, self.gain * scaled)) + scaled

    def expected(self, noise: Tensor) -> Tensor:
        """Each noise's mean, given that of earlier rows."""
        return self._expected(
            _recurrence(self.carry * (1 - self.gain * self.loading), self.gain * noise)
        )

    def _expected(self, states: Tensor) -> Tensor:
        return self.loading * self.carry * states.roll(1, 0)


class Copula(nn.Module):
    weights: Tensor  # (numbers + labels, weights), added to `WEIGHTS`
    correlation: Tensor

    def __init__(self, numbers: int, labels: int, ordered: bool) -> None:
        super().__init__()
        self.numbers = numbers
        self.ordered = ordered
        self.register_buffer("weights", torch.zeros(numbers + labels, len(WEIGHTS)))
        self.register_buffer("correlation", torch.zeros(numbers, numbers))
        self.correlation.diagonal().fill_(1)

    def ties(self, context: Context, features: Tensor, spreads: Tensor) -> tuple[Tensor, Tensor]:
        """(n, columns): each cell's carry and share. `features` has each column's first."""
        start = self.weights.new_tensor(list(WEIGHTS.values()))[:, 0 if self.ordered else 1]
        bridge, power, trust, high, wide, decay, cut, own, distant, known = (self.weights + start).T
        seen = context.seen[:, features]
        links = context.links
        continued = (links.first < torch.arange(len(links), device=seen.device))[:, None]
        counts = context.running[links.last + 1, 0] - context.running[links.first, 0]
        ratio = known.exp() * counts[:, features].float()
        if not self.ordered:
            return continued.float().expand_as(seen), 1 / (1 + ratio + own.exp())
        since, until = (
            (context.steps[at] - context.steps[:, None])
            .abs()
            .float()
            .where(at >= 0, FAR)
            .clamp(0.1, FAR)
            for at in (context.before[:, features], context.after[:, features])
        )
        step = context.steps.diff(prepend=context.steps[:1]).float().clamp(0.1, FAR)[:, None]
        # A random walk that is tied at both ends of a gap forgets at this rate.
        walk = ((step / (since - step).clamp(min=0.5)).log1p() + (step / until).log1p()) / 2
        guessed = -context.guess.tie[:, features].clamp(0.02, 0.999).log()
        rate = bridge + (0.2 + 0.3 * power) * walk.log() + (0.8 + 0.3 * trust) * guessed.log()
        rate = rate + 0.3 * (high * context.guess.mean[:, features] + wide * (spreads.log() + 1))
        rate = rate.clamp(max=3).exp() + decay.exp() * step
        rate = rate.where(~seen, cut.exp() / 2).where(~seen.roll(1, 0), cut.exp() / 2)
        ratio = ratio + (own + 0.5 * distant * since.minimum(until).log()).exp()
        return (-rate).exp() * continued, 1 / (1 + ratio)

    def filter(
        self, carry: Tensor, share: Tensor, holes: Tensor, blur: Tensor | float = 0.0
    ) -> Filter:
        """`blur` is the variance that rounding leaves of each noise."""
        share = share * holes
        own = (1 - share).clamp(min=1e-4)
        kept = carry.square()
        # The state's variance goes from row to row by a ratio of linear maps.
        information = share / (own + blur)
        variance = _ratio_recurrence(
            kept, 1 - kept, information * kept, 1 + information * (1 - kept)
        )
        prior = kept * variance.roll(1, 0) + 1 - kept
        loading = (share + 1e-12).sqrt() * holes
        return Filter(
            carry,
            loading,
            (share * prior + own).sqrt(),
            loading * prior / (share * prior + own + blur),
        )

    def surprises(self, independent: Tensor) -> Tensor:
        return independent @ torch.linalg.cholesky(self.correlation).T

    def log_ratio(
        self,
        carry: Tensor,
        share: Tensor,
        holes: Tensor,
        low: Tensor,
        high: Tensor,
        in_row: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """What the ties add to each hole's log probability, and its surprise.

        Its noise lies from `low` to `high`. Later holes see only that interval's middle and width.
        """
        width = high - low
        blur = (width.square() / 12).clamp(max=0.6)
        middle = _truncated_mean(low, high)
        path = self.filter(carry, share, holes, blur)
        mean = path.expected(middle)
        spread = path.spread
        surprises = (middle - mean) / (spread.square() + blur).sqrt() * holes
        if in_row and self.numbers > 1:
            parts = zip(surprises.split(ROWS_AT_ONCE), holes.split(ROWS_AT_ONCE), strict=True)
            shifts, factors = map(
                torch.cat, zip(*(self._in_row(*each) for each in parts), strict=True)
            )
            mean = mean + spread * shifts
            spread = spread * factors
        alone = log_mean_density(low, width, torch.ones_like(low))
        return (log_mean_density(low - mean, width, spread) - alone) * holes, surprises

    def _in_row(self, surprises: Tensor, holes: Tensor) -> tuple[Tensor, Tensor]:
        """Each surprise's mean and spread, given those before it in its row."""
        among = self.correlation * (holes[:, :, None] & holes[:, None]) + (~holes).diag_embed()
        root = torch.linalg.cholesky(among)
        spreads = root.diagonal(0, 1, 2)
        white = torch.linalg.solve_triangular(root, surprises[..., None], upper=False)[..., 0]
        return surprises - spreads * white, spreads


class LabelChain:
    """One label's holes, in order. `chances` is (holes, levels), and the rest are for all rows."""

    def __init__(self, chances: Tensor, carry: Tensor, holes: Tensor) -> None:
        logs = carry.clamp(min=1e-9).log().double().cumsum(0)[holes]
        self.tie = logs.diff(prepend=logs[:1] + 30).exp().float()
        earlier = chances.roll(1, 0)
        kept = 0.999 * self.tie[:, None] * chances.minimum(earlier)
        self.stays = kept / earlier.clamp(min=1e-30)
        self.fresh = F.normalize(chances - kept, p=1)

    def draw(self, uniform: Tensor) -> Tensor:
        """From uniform numbers, (2, holes)."""
        levels = choose(self.fresh.log(), 1, uniform[0])
        # Each hole maps the last one's level to its own, and those maps are composed by doubling.
        every = torch.arange(self.stays.shape[1], device=levels.device)
        maps = every.where(uniform[1, :, None] < self.stays, levels[:, None])
        reach = 1
        while reach < len(maps) and (maps != maps[:, :1]).any():
            maps = torch.cat([maps[:reach], maps[reach:].gather(1, maps[:-reach])])
            reach *= 2
        return maps[:, 0]

    def log_prob(self, levels: Tensor) -> Tensor:
        stays = self.stays.gather(1, levels.roll(1)[:, None])[:, 0]
        fresh = self.fresh.gather(1, levels[:, None])[:, 0]
        return (stays * (levels == levels.roll(1)) + (1 - stays) * fresh + 1e-30).log()


def _truncated_mean(low: Tensor, high: Tensor) -> Tensor:
    """Of a standard normal, nearly."""
    middle = (low + high) / 2
    wide = torch.special.ndtri(
        ((torch.special.ndtr(low) + torch.special.ndtr(high)) / 2).clamp(1e-6, 1 - 1e-6)
    )
    return middle.where(high - low < 0.2, wide)


def _recurrence(factors: Tensor, terms: Tensor) -> Tensor:
    """x[t] = factors[t] x[t - 1] + terms[t], by doubling. The first factor must be 0."""
    reach = 1
    while reach < len(terms) and factors.numel() and factors.max() > 1e-5:
        terms = torch.addcmul(terms, factors, terms.roll(reach, 0))
        factors = factors * factors.roll(reach, 0)
        reach *= 2
    return terms


def _ratio_recurrence(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """x[t] = (a x[t - 1] + b) / (c x[t - 1] + d) in the same way. The first a and c must be 0."""
    a, b, c = a / d, b / d, c / d
    reach = 1
    while reach < len(a) and a.numel() and (a - b * c).max() > 1e-5:
        a0, b0, c0 = (each.roll(reach, 0) for each in (a, b, c))
        d = c * b0 + 1
        a, b, c = (a * a0 + b * c0) / d, (a * b0 + b) / d, (c * a0 + c0) / d
        reach *= 2
    return (a + b) / (c + 1)
