"""A number's distribution, restricted to the pieces that the rules leave it."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.special import log_ndtr, ndtri

from pyroimpute.kinds.table.families import Numbers
from pyroimpute.kinds.table.features import Columns
from pyroimpute.kinds.table.rules.system import Pieces
from pyroimpute.kinds.table.rules.variables import Variable
from pyroimpute.likelihoods import choose

FARTHEST = 1e100  # stands for an open end
DEEPEST = 30.0  # standard deviations: further out, a Gaussian's tail is taken as exponential


class Allowed(NamedTuple):
    """`Pieces` as tensors. A cell with no choice has its value in `forced`, and others NaN."""

    low: Tensor
    high: Tensor
    weights: Tensor
    forced: Tensor

    @classmethod
    @np.errstate(invalid="ignore")
    def of(cls, pieces: Pieces, variable: Variable, low: np.ndarray, high: np.ndarray) -> Self:
        """`low` and `high` are the ends of the cells' whole intervals."""
        forced = np.where(variable.is_settled(low, high), low + (high - low) / 2, np.nan)
        # A rule may ask for a value that the column's own distribution never takes.
        nearest = np.clip(np.clip(variable.origin, *variable.usual), low, high)
        outside = (low > variable.usual[1]) | (high < variable.usual[0])
        outside |= np.isneginf(pieces.weights).all(1)
        forced = np.where(outside & np.isnan(forced), nearest, forced)
        weights = np.where(np.isnan(forced)[:, None], pieces.weights, 0)
        ends = (each.clip(-FARTHEST, FARTHEST) for each in (pieces.low, pieces.high))
        return cls(*map(torch.from_numpy, (*ends, weights, variable.nearest(forced))))

    def to(self, rows: np.ndarray | slice, device: torch.device) -> "Allowed":
        return Allowed(*(each[rows].to(device) for each in self))

    def weight_of(self, values: Tensor) -> Tensor:
        """Of values (k, any number)."""
        slack = 3e-7 * values.abs()[..., None]
        gaps = torch.maximum(
            self.low[:, None] - values[..., None], values[..., None] - self.high[:, None]
        )
        gap, piece = gaps.masked_fill(self.low[:, None] > self.high[:, None], torch.inf).min(-1)
        weights = self.weights.gather(1, piece)
        return weights.where(gap <= slack[..., 0], -torch.inf).float()


class RestrictedNumbers:
    """Stands in for `Numbers`, for k cells of one column with these very parameters."""

    width = 1

    def __init__(
        self, numbers: Numbers, parameters: Tensor, own: Columns, allowed: Allowed
    ) -> None:
        self.numbers = numbers
        self.units = numbers.units
        self.allowed = allowed
        self.is_free = allowed.forced.isnan()
        # Shapes are (components, k, pieces).
        logits, self.loc, self.scale = (
            each.double().mT for each in numbers.mixture(parameters, own)
        )
        half = numbers.grid[0, own] / 2
        ends = numbers.ends[:, own].double()
        start = numbers.to_edge((allowed.low - half).flatten()[None], own).clamp(*ends)
        end = numbers.to_edge((allowed.high + half).flatten()[None], own, right=True).clamp(*ends)
        self.start, self.end = (
            (each.view_as(allowed.low) - self.loc) / self.scale for each in (start, end)
        )
        inside = log_mass(*((each - self.loc) / self.scale for each in ends))
        masses = logits.log_softmax(0) + log_mass(self.start, self.end) - inside
        self.masses = (masses + allowed.weights).clamp(min=-1e30)
        self.log_mass = self.masses.logsumexp((0, 2))

    def log_prob(self, parameters: Tensor, values: Tensor, own: Columns) -> Tensor:
        plain = self.numbers.log_prob(parameters, values, own)
        restricted = plain + self.allowed.weight_of(values.T).T - self.log_mass.float()
        return restricted.where(self.is_free, 0)

    def draw(self, parameters: Tensor, uniform: Tensor, own: Columns) -> Tensor:
        pieces = self.masses.shape[2]
        chosen = choose(self.masses.transpose(0, 1).flatten(1), 1, uniform[1, 0].double())
        rows = torch.arange(len(chosen), device=chosen.device)
        at = chosen // pieces, rows, chosen % pieces
        standard = quantile_within(uniform[0, 0].double(), self.start[at], self.end[at])
        scores = self.loc[at[0], rows, 0] + self.scale[at[0], rows, 0] * standard
        values = self.numbers.at_scores(scores[None], own)
        values = values.clamp(self.allowed.low[at[1:]], self.allowed.high[at[1:]])
        return values.where(self.is_free, self.allowed.forced)

    def expectation(self, parameters: Tensor, own: Columns) -> Tensor:
        shares, weights = self.numbers.nodes.double()
        if self.masses.shape[2] > 1:  # each piece is one value, or a light tail
            shares, weights = torch.full_like(shares[:1], 0.5), torch.ones_like(weights[:1])
        scores = self.loc + self.scale * quantile_within(shares, self.start, self.end)
        values = self.numbers.at_scores(scores.flatten()[None], own).view_as(scores)
        values = values.clamp(self.allowed.low, self.allowed.high)
        means = (values * weights * (self.masses - self.log_mass[:, None]).exp()).sum((0, 1, 3))
        return means.where(self.is_free, self.allowed.forced)[None, None]

    def expected(self, values: Tensor) -> Tensor:
        return self.numbers.expected(values)


def _mirrored(start: Tensor, end: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Into the lower tail, where the normal's share keeps its precision."""
    flips = start + end > 0
    return torch.where(flips, -end, start), torch.where(flips, -start, end), flips


def log_mass(start: Tensor, end: Tensor) -> Tensor:
    """Of a standard normal."""
    start, end, _ = _mirrored(start, end)
    upper = log_ndtr(end)
    return upper + (-(log_ndtr(start) - upper).clamp(max=-1e-300).expm1()).log()


def quantile_within(share: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """Of a standard normal within an interval, however far out."""
    start, end, flips = _mirrored(start, end)
    upper = log_ndtr(end)
    ratio = (log_ndtr(start) - upper).clamp(max=0).exp()
    fall = (ratio + torch.where(flips, 1 - share, share) * (1 - ratio)).clamp(min=1e-12).log()
    exact = ndtri((upper + fall).clamp(max=math.log1p(-1e-12)).exp())
    points = exact.where(end > -DEEPEST, end - fall / end)
    return torch.where(flips, -points, points)
