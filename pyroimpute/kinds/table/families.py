"""The distribution of one cell, for a family of like columns: numbers, or labels.

Each method takes k cells of each of some columns: their parameters (size, columns, k), and their
values or uniform random numbers (columns, k). Values are in the table's own units.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyroimpute.kinds.table.features import ALL, BrokenLines, Columns
from pyroimpute.kinds.table.scale import NumberScale
from pyroimpute.layers import register_constants
from pyroimpute.likelihoods import choose

SHAPE_GAIN = 0.4
LOG_SCALES = (-9.0, 0.1)  # no wider than the column itself, or nearly
OVERHANG = 2.5  # standard deviations by which a Gaussian's centre may lie beyond a bound
USUAL_SHARE = 0.15  # of a label's frequencies, added to a linear guess that may rule a level out
NODES = 5  # of the quadrature that gives each Gaussian's mean value
ROUNDING = 3e-7  # relative: a value that has been through single precision is still itself
LEAST_SPAN = 0.02  # standard deviations: a narrower interval's mass would lose its digits
FARTHEST = 10.0  # beyond this erfc nears the least single precision number


class Numbers(nn.Module):
    """A mixture of Gaussians over each number's score, each cut off at the column's bounds.

    A value's probability is the mixture's mass over the scores that are drawn as that value.
    """

    grid: Tensor
    closed: Tensor
    units: Tensor  # what turns a value's `log_prob` into a probability, off any grid roughly
    ends: Tensor
    nodes: Tensor
    width = 1  # of an expectation

    def __init__(self, scales: Sequence[NumberScale], components: int) -> None:
        super().__init__()
        self.columns = len(scales)
        self.size = 3 * components - 1
        lines = [scale.edge_line() for scale in scales]
        self.to_edge = BrokenLines(lines)
        self.from_edge = BrokenLines([(scores, values) for values, scores in lines])
        grid = [
            (each.step, each.origin, *each.bounds, each.is_discrete, 10 ** (each.decimals or 0))
            for each in scales
        ]
        nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)
        shares = [math.erfc(-node / math.sqrt(2)) / 2 for node in nodes]
        register_constants(
            self,
            grid=np.array(grid, float).T[..., None],
            units=np.array(
                [
                    1 if each.is_discrete else each.step or 1e-6 * np.ptp(each.knots)
                    for each in scales
                ]
            )[:, None],
            closed=np.array([each.is_closed for each in scales])[:, None],
            ends=np.array([each.score_bounds() for each in scales], np.float32).T[..., None],
            nodes=np.array([shares, weights / weights.sum()], np.float32)[..., None, None, None],
        )

    def spread_components(self, bias: Tensor) -> None:
        """Components that start alike would stay alike. `bias` is that of the last layer."""
        shifts = bias.view(self.columns, -1)[:, 2:].unflatten(1, (3, -1))[:, 1]
        shifts.copy_(torch.linspace(-1, 1, shifts.shape[1], device="cpu") / SHAPE_GAIN)

    def log_prob(self, parameters: Tensor, values: Tensor, columns: Columns = ALL) -> Tensor:
        """A probability for discrete columns and spikes, and otherwise a density."""
        logits, loc, scale = self.mixture(parameters, columns)
        start, width, stretch = self.interval(values, columns)
        low, high = self.ends[:, columns]
        inside = 1 - upper_tail((loc - low) / scale) - upper_tail((high - loc) / scale)
        each = log_mean_density(start.float() - loc, width.float(), scale) - inside.log()
        total = (logits.log_softmax(0) + each).logsumexp(0) + (stretch + 1e-300).log().float()
        return total.masked_fill(~self._legal(values, stretch, columns), -torch.inf)

    def possible(self, values: Tensor) -> Tensor:
        return self._legal(values, self.interval(values, ALL)[2], ALL)

    def draw(self, parameters: Tensor, uniform: Tensor, columns: Columns = ALL) -> Tensor:
        """`uniform` has at least two numbers for each cell, on its first axis."""
        logits, locs, scales = self.mixture(parameters, columns)
        component = choose(logits, 0, uniform[1])[None]
        loc = locs.gather(0, component)[0]
        scale = scales.gather(0, component)[0]
        scores = truncated_quantile(uniform[0], loc, scale, *self.ends[:, columns])
        return self.at_scores(scores, columns)

    def at_scores(self, scores: Tensor, columns: Columns = ALL) -> Tensor:
        return self.nearest(self.from_edge(scores.double(), columns), columns)

    def nearest(self, values: Tensor, columns: Columns = ALL) -> Tensor:
        """On the column's grid, and within its bounds."""
        step, origin, low, high, _, digits = self.grid[:, columns]
        values = values.clamp(low, high)
        rounded = origin + ((values - origin) / step).round() * step
        return values.where(step == 0, (rounded * digits).round() / digits + 0.0)  # no -0.0

    def expectation(self, parameters: Tensor, columns: Columns = ALL) -> Tensor:
        """(1, columns, k): the mean value, not the value of the mean score."""
        logits, loc, scale = self.mixture(parameters, columns)
        scores = truncated_quantile(self.nodes[0], loc, scale, *self.ends[:, columns])
        weights = self.nodes[1] * logits.softmax(0)
        scores, weights = (each.movedim(2, 0).flatten(1, 2).double() for each in (scores, weights))
        values = self.at_scores(scores.flatten(1), columns)
        return ((values.view_as(weights) * weights).sum(1) / weights.sum(1))[None]

    def expected(self, values: Tensor) -> Tensor:
        """The expectation of cells that are sure to have these values."""
        return values[None]

    def mixture(self, parameters: Tensor, columns: Columns) -> tuple[Tensor, Tensor, Tensor]:
        """From a location, a log scale, and three numbers for each further component.

        Those are relative to the first component, and move more slowly. Free components would stray
        where rows are few, and their rare wild draws would weaken every relation in the table.
        """
        loc, log_scale, shape = parameters.split([1, 1, self.size - 2])
        shape = F.pad(SHAPE_GAIN * shape.unflatten(0, (3, -1)), (0, 0, 0, 0, 1, 0))
        logits, shifts, stretches = shape
        scales = (log_scale + stretches).clamp(*LOG_SCALES).exp()
        low, high = self.ends[:, columns]
        slack = OVERHANG * scales.detach()
        locs = torch.addcmul(loc, scales[:1], shifts).clamp(low - slack, high + slack)
        return logits, locs, scales

    def interval(self, values: Tensor, columns: Columns = ALL) -> tuple[Tensor, Tensor, Tensor]:
        """The start and width of each value's scores, and what turns their density into its own."""
        step, *_, discrete, _ = self.grid[:, columns]
        start, slope = self.to_edge.with_slope(values - step / 2, columns)
        width = (self.to_edge(values + step / 2, columns, right=True) - start).clamp(min=0)
        unit = step.where((discrete == 0) & (step > 0), 1)
        # On a fine grid the width has lost its digits, and off any grid only a spike has one.
        narrow = (width < 1e-6) & (slope * step < 1e-6)
        return start, width, torch.where(narrow, slope * step.where(step > 0, 1), width) / unit

    def _legal(self, values: Tensor, stretch: Tensor, columns: Columns) -> Tensor:
        step, *_, low, high, discrete, _ = self.grid[:, columns]
        nearest = torch.where(discrete > 0, self.nearest(values, columns), values.clamp(low, high))
        slack = (ROUNDING * values.abs()).minimum(step.where(step > 0, torch.inf) / 4)
        return ((nearest - values).abs() <= slack) & (stretch > 0)


class Labels(nn.Module):
    """A softmax over each column's levels, padded to one size, round their frequencies."""

    prior: Tensor
    units: Tensor

    def __init__(self, counts: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.columns = len(counts)
        self.size = max(map(len, counts))
        self.width = self.size
        prior = np.full((self.size, self.columns, 1), -1e9, np.float32)
        for column, own in enumerate(counts):
            prior[: len(own), column, 0] = np.log(np.divide(own, sum(own)))
        register_constants(self, prior=prior, units=np.ones((self.columns, 1)))

    def log_prob(self, parameters: Tensor, values: Tensor, columns: Columns = ALL) -> Tensor:
        logits = parameters + self.prior[:, columns]
        return logits.log_softmax(0).gather(0, values.long()[None])[0]

    def log_odds(self, shares: Tensor, columns: Columns) -> Tensor:
        """Parameters (..., columns, k, size) for about these shares, or none where they are NaN."""
        usual = self.prior[:, columns].permute(1, 2, 0).exp().clamp(min=1e-9)
        return (shares.nan_to_num() / usual + USUAL_SHARE).log().where(~shares.isnan(), 0)

    def possible(self, values: Tensor) -> Tensor:
        return torch.ones_like(values, dtype=torch.bool)

    def draw(self, parameters: Tensor, uniform: Tensor, columns: Columns = ALL) -> Tensor:
        return choose(parameters + self.prior[:, columns], 0, uniform[0]).double()

    def expectation(self, parameters: Tensor, columns: Columns = ALL) -> Tensor:
        return (parameters + self.prior[:, columns]).softmax(0).double()

    def expected(self, values: Tensor) -> Tensor:
        return F.one_hot(values.long(), self.size).movedim(-1, 0).double()


Family = Numbers | Labels


def upper_tail(standard: Tensor) -> Tensor:
    return (standard * math.sqrt(0.5)).erfc() / 2


def log_mean_density(start: Tensor, width: Tensor, scale: Tensor) -> Tensor:
    """Of N(0, scale²) over [start, start + width]. At a width of 0 it is the log density."""
    span = (width / scale).clamp(min=LEAST_SPAN)
    # Mirrored into the upper tail, where erfc keeps its precision.
    near = (start + width / 2).abs() / scale - span / 2
    inner = near.clamp(max=FARTHEST)
    mass = upper_tail(inner) - upper_tail(inner + span)
    return (mass / (span * scale)).log() - (near - inner) * (near + inner) / 2


def truncated_quantile(
    share: Tensor, loc: Tensor, scale: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    """Of N(loc, scale²) cut off at `low` and `high`, which `loc` is not far outside."""
    below = upper_tail((loc - low) / scale)
    above = upper_tail((high - loc) / scale)
    share = torch.addcmul(below, share, 1 - below - above).clamp(6e-8, 1 - 6e-8)
    return torch.addcmul(loc, scale, (2 * share - 1).erfinv(), value=math.sqrt(2))
