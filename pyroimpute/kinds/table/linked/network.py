"""Stage two for linked rows: each cell's distribution, given all that is seen in the table.

A number's is a flow: a rising broken line from a standard normal to its score. The line's knots
are the cell's quantiles, and are trained as such, which no outlier can upset.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.kinds.table.families import (
    Numbers,
    log_mean_density,
    truncated_quantile,
    upper_tail,
)
from pyroimpute.kinds.table.features import label_codes
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.linked.context import (
    CELL_INPUTS,
    COVARIATES,
    RIVALS,
    ROW_INPUTS,
    Context,
    FirstGuess,
    LinkedSize,
)
from pyroimpute.kinds.table.linked.copula import Copula
from pyroimpute.kinds.table.rules.restricted import log_mass, quantile_within
from pyroimpute.layers import GatedBlock, register_constants, zeroed

KNOTS = (-2.8, -2.1, -1.5, -0.9, -0.4, 0.0, 0.4, 0.9, 1.5, 2.1, 2.8)
MIDDLE = len(KNOTS) // 2
DROPOUT = 0.3
COLUMN_CODE = 16
FROM_ROW = 4  # features that each cell gets from its row's summary
CELLS_AT_ONCE = 1 << 15
NO_ROW_LATENT = (
    "A row has no latent of its own in a model of rows in time or in groups. To use posterior or "
    "decode, fit with time=False and group=False."
)


class Marginals(NamedTuple):
    """For some cells of n rows. The others' entries mean nothing."""

    quantiles: Tensor  # (n, numbers, knots), of the scores
    ends: Tensor  # (2, numbers): the scores' bounds
    labels: list[Tensor]  # for each label, (n, levels): log probabilities
    ruled: Tensor | None = None  # (2, n, numbers): the scores that rules allow, or else NaN

    def normal(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The points of the line's normal side for scores (n, numbers), and its slope there."""
        knots = self.quantiles.new_tensor(KNOTS)
        piece = (self.quantiles[..., 1:-1] < scores[..., None]).sum(-1)
        start, end = (self.quantiles.gather(2, piece[..., None] + k)[..., 0] for k in (0, 1))
        slope = knots.diff()[piece] / (end - start).clamp(min=1e-7)
        return knots[piece] + slope * (scores - start), slope

    def limits(self) -> tuple[Tensor, Tensor]:
        """Where the normal is cut off, so that nothing piles up at a bound."""
        low, high = (self.normal(each.expand(len(self.quantiles), -1))[0] for each in self.ends)
        low, high = low.clamp(max=2), high.clamp(min=-2).maximum(low.clamp(max=2) + 1e-3)
        if self.ruled is None:
            return low, high
        least, most = (self.normal(each)[0] for each in self.ruled)
        free = least.isnan()
        return low.double().where(free, least), high.double().where(
            free, most.maximum(least + 1e-9)
        )

    def scores(self, noise: Tensor, limits: tuple[Tensor, Tensor]) -> Tensor:
        """From standard normal noise, (n, numbers)."""
        knots = noise.new_tensor(KNOTS)
        if self.ruled is None:
            point = truncated_quantile(
                upper_tail(-noise), noise.new_zeros(()), noise.new_ones(()), *limits
            )
        else:  # an interval may be very narrow, or far out
            point = quantile_within(upper_tail(-noise.double()), *limits).float()
        piece = torch.bucketize(point, knots[1:-1])
        start, end = (self.quantiles.gather(2, piece[..., None] + k)[..., 0] for k in (0, 1))
        return start.lerp(end, (point - knots[piece]) / knots.diff()[piece])

    def intervals(self, start: Tensor, width: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For intervals of scores: their mean log density, and the ends of their noise."""
        low, high = self.limits()
        first, slope = self.normal(start)
        last = self.normal(start + width)[0]
        first, last = (each.clamp(low.double(), high.double()) for each in (first, last))
        slope = ((last - first) / width.clamp(min=1e-6)).where(width > 1e-6, slope)
        inside = log_mass(low.double(), high.double())
        density = (
            log_mean_density(first, last - first, first.new_ones(()))
            + (slope + 1e-300).log()
            - inside
        )
        shares = ((log_mass(low.double(), each) - inside).exp() for each in (first, last))
        noise = (torch.special.ndtri(each.clamp(1e-7, 1 - 1e-7)).float() for each in shares)
        return density.float(), next(noise), next(noise)


class LinkedStage(nn.Module):
    """One small network serves every cell. It is told the column, and a summary of the row."""

    full: FirstGuess
    knots: Tensor
    spread_factor: Tensor

    def __init__(self, full: FirstGuess, likelihood: RowLikelihood, size: LinkedSize) -> None:
        super().__init__()
        self.__dict__["full"] = full  # out of reach of parameters() and of any optimiser
        self.likelihood = likelihood
        self.features = features = likelihood.structure.features
        self.row = nn.Sequential(
            nn.Linear(ROW_INPUTS * features.width + COVARIATES, size.row_hidden),
            GatedBlock(size.row_hidden),
            nn.LayerNorm(size.row_hidden),
            zeroed(nn.Linear(size.row_hidden, FROM_ROW * features.width)),
        )
        self.columns = nn.Parameter(torch.empty(features.width, COLUMN_CODE).uniform_(-1, 1))
        self.cell = nn.Sequential(
            nn.Linear(CELL_INPUTS + RIVALS + COVARIATES + FROM_ROW + COLUMN_CODE, size.cell_hidden),
            GatedBlock(size.cell_hidden),
            GatedBlock(size.cell_hidden),
            nn.LayerNorm(size.cell_hidden),
            zeroed(nn.Linear(size.cell_hidden, RIVALS + len(KNOTS) + 1)),
        )
        self.copula = Copula(features.numbers, len(features.levels), ordered=bool(full.clock.step))
        self.register_buffer("spread_factor", torch.ones(()))
        register_constants(self, knots=np.array(KNOTS, np.float32))
        self.term_weights = {"error": 1.0}

    @property
    def numbers(self) -> Numbers:
        return cast(Numbers, self.likelihood.families[0])

    def forward(self, cells: Tensor, rows: Tensor, wanted: Tensor) -> Tensor:
        """(wanted features, knots): their quantiles, from their own inputs and their rows'."""
        # A row is easily known by heart from all its inputs.
        summaries = self.row(
            F.dropout(rows, DROPOUT, self.training and torch.is_grad_enabled())
        ).unflatten(1, (-1, FROM_ROW))[wanted]
        guess, log_spread, rivals, others = cells.split([1, 1, RIVALS, CELL_INPUTS - RIVALS - 2], 1)
        spread = log_spread.exp()
        places, features = wanted.nonzero().T
        columns = F.embedding(features, self.columns)
        inputs = [
            guess / 2,
            log_spread / 2 + 0.5,
            rivals,
            (rivals / spread).asinh(),
            others,
            rows[places, -COVARIATES:],
            summaries,
            columns,
        ]
        gates, shift, stretch, shape = self.cell(torch.cat(inputs, 1)).split(
            [RIVALS, 1, 1, len(KNOTS) - 1], 1
        )
        median = guess + 0.3 * ((gates * rivals).sum(1, True) + spread * shift)
        widths = (
            self.knots.diff()
            * self.spread_factor
            * spread
            * (0.5 * stretch + 0.3 * shape).clamp(-6, 4).exp()
        )
        heights = F.pad(widths.cumsum(1), (1, 0))
        return median + heights - heights[:, MIDDLE, None]

    def marginals(self, context: Context, wanted: Tensor) -> Marginals:
        """For the `wanted` cells of a table, (n, columns)."""
        marks = self.features.marks(wanted)
        quantiles = self.knots.repeat(*marks.shape, 1)
        for rows in marks.any(1).nonzero()[:, 0].split(max(1, CELLS_AT_ONCE // marks.shape[1])):
            places, features = marks[rows].nonzero().T
            cells, own = context.inputs(rows)
            quantiles[rows[places], features] = self(cells[places, features], own, marks[rows])
        count = self.features.numbers
        ends = self.numbers.ends[..., 0] if count else quantiles.new_zeros(2, 0)
        return Marginals(quantiles[:, :count], ends, list(self._labels(quantiles)))

    def _labels(self, quantiles: Tensor) -> Iterator[Tensor]:
        """A level is likely if its code is like the features' medians, and those are sure."""
        features = self.features
        own = quantiles[:, features.numbers :, MIDDLE : MIDDLE + 2]
        strengths = own[..., 0] * (own[..., 1] - own[..., 0] + 1e-3).pow(-0.25) * 0.5
        parts = strengths.split(features.widths[features.numbers :], 1) if features.levels else ()
        for part, counts in zip(parts, self.likelihood.label_counts, strict=True):
            codes = part.new_tensor(label_codes(len(counts)))
            yield (part @ codes.T + part.new_tensor(counts).log() / 2).log_softmax(1)

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """(n,): the hidden numbers' quantile loss, about their CRPS, and the labels' log loss."""
        marks = self.features.marks(batch.hidden)
        cells, rows = batch.context
        quantiles = cells.new_zeros(*marks.shape, len(KNOTS)).index_put(
            (marks,), self(cells, rows, marks)
        )
        count = self.features.numbers
        total = quantiles.new_zeros(len(batch))
        if count:
            errors = self._targets(batch.values[:, :count])[..., None] - quantiles[:, :count]
            losses = errors * (upper_tail(-self.knots) - (errors < 0).float())
            losses = losses @ (0.5 * (-self.knots.square() / 4).exp())
            total = total + (losses * self._importance(rows[:, :count]) * marks[:, :count]).sum(1)
        for column, chances in enumerate(self._labels(quantiles), count):
            own = chances.gather(1, batch.values[:, column, None].long())[:, 0]
            total = total - 0.3 * own * batch.hidden[:, column]
        return {"error": total}

    def _targets(self, values: Tensor) -> Tensor:
        """Scores, each at random among those that round to its value."""
        scores = self.features.scores(values.T).clamp(-8, 8)
        start, width, _ = self.numbers.interval(values.T)
        low = start.clamp(scores - 1, scores)
        return low.lerp((start + width).clamp(scores, scores + 1), torch.rand_like(low)).T.float()

    def _importance(self, guesses: Tensor) -> Tensor:
        """An error of score counts by its size in the column's own units, within reason."""
        near = [self.numbers.from_edge(guesses.T.double() + step) for step in (-0.5, 0.5)]
        usual = (
            self.numbers.from_edge(near[0].new_tensor([-1.0, 1.0]).expand(len(near[0]), -1)).diff()
            / 2
        )
        return ((near[1] - near[0]) / usual).nan_to_num(1).clamp(0.3, 4).T.float()

    def encode(self, batch: Batch) -> NoReturn:
        raise InputError(NO_ROW_LATENT)

    def model(self, batch: Batch) -> Tensor:
        return self.terms(batch)["error"].sum()

    def guide(self, batch: Batch) -> None:
        """The latent path is Gaussian, and needs none."""

    def loss(self, model: Callable[[Batch], Tensor], guide: Any, batch: Batch) -> Tensor:
        return model(batch)
