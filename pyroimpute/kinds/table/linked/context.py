"""What the seen cells of other rows say about each cell. The network learns what to make of it."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from msgspec import Meta
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from pyroimpute.config import Width
from pyroimpute.kinds.table.linked.links import Links
from pyroimpute.kinds.window_gaussian import Guess, Symmetry, WindowGaussian

DAY = 86_400
CYCLES = (DAY, DAY / 2, DAY / 3, 7 * DAY, 3.5 * DAY)
COVARIATES = 2 + 2 * len(CYCLES)
REACHES = (168, 24, 4)  # rows on each side, of the local means
SEGMENT_WINDOWS = 6  # the Gaussian is fitted on segments this many windows long
STRETCHES = 12
PRIOR_CELLS = 0.5
RIVALS = 9  # other guesses, which lead a cell's inputs
CELL_INPUTS = RIVALS + 15
ROW_INPUTS = 5  # for each feature


@dataclass(frozen=True, kw_only=True)
class LinkedSize:
    window: Annotated[int, Meta(ge=1, le=256)]  # moments in the first guess's
    row_hidden: Width
    cell_hidden: Width


@dataclass(frozen=True, kw_only=True)
class Clock:
    """How a model counts time."""

    step: float = 0.0  # between moments, usually. It is 0 if rows have no order
    span: float = 0.0  # of a usual series, if there are many, and so time since the start matters
    origin: float | None = None  # when those all count from the same start, as visits do
    cycles: int = 0  # how many of `CYCLES` the data was long and fine enough to show

    def covariates(self, links: Links) -> Tensor:
        """(n, COVARIATES): what is known of every row."""
        angles = math.tau * links.time[:, None] / links.time.new_tensor(CYCLES)
        shown = torch.arange(len(CYCLES), device=angles.device) < self.cycles
        start = links.time[links.first] if self.origin is None else self.origin
        elapsed = ((links.time - start) / (self.span or math.inf)).clamp(-1, 2)[:, None]
        trend = [2 * elapsed, (1 + 20 * elapsed.clamp(min=0)).log() / 2]
        return torch.cat([*trend, angles.sin() * shown, angles.cos() * shown], 1).float()


class FirstGuess(nn.Module):
    """Stage one, in closed form: cycles and a trend, and a Gaussian over a window of the rest."""

    effects: Tensor

    def __init__(self, clock: Clock, window: int, width: int) -> None:
        super().__init__()
        self.clock = clock
        self.gaussian = WindowGaussian(window, width)
        self.register_buffer("effects", torch.zeros(COVARIATES, width))

    def forward(self, features: Tensor, seen: Tensor, links: Links) -> Guess:
        """All are (n, width). Series of about one length go through the Gaussian together."""
        expected = self.clock.covariates(links) @ self.effects
        expected = expected + self._levels(features - expected, seen, links)
        slots = self._slots(links)
        lengths = slots[links.last] + 1
        buckets = (lengths / self.gaussian.length).clamp(min=1).log2().mul(4).ceil()
        guess = Guess(*features.new_empty((3, *features.shape)))
        for bucket in buckets.unique():
            rows = (buckets == bucket).nonzero()[:, 0]
            at = links.series[rows].unique_consecutive(return_inverse=True)[1], slots[rows]
            length = int(lengths[rows].max())
            dense = (_on_grid(each[rows], at, length) for each in (features - expected, seen))
            for whole, found in zip(guess, self.gaussian(*dense), strict=True):
                whole[rows] = found[at]
        return guess._replace(mean=features.where(seen, guess.mean + expected))

    @torch.no_grad()
    def fit(
        self, features: Tensor, seen: Tensor, links: Links, weights: Tensor, generator: Generator
    ) -> None:
        """`weights` says how much each row counts."""
        design = F.pad(self.clock.covariates(links), (0, 1), value=1)
        weighted = design.T * (seen * weights[:, None]).T[:, None]
        ridge = torch.eye(design.shape[1]).to(design) * (0.01 + self.clock.cycles)
        ridge[-1, -1] = 1e-3
        fitted = torch.linalg.solve(weighted @ design + ridge, weighted @ features.T[..., None])
        errors = (features - design @ fitted[..., 0].T) * seen
        self.effects.copy_(fitted[:, :-1, 0].T)
        self.effects[2:] *= _cycle_shares(self.effects[2:], design[:, 2:-1], errors, seen)
        rest = features - design[:, :-1] @ self.effects
        rest = rest - self._levels(rest, seen, links)
        rough = _interpolated(
            rest, seen, links, *links.nearest(seen), (rest * seen).sum(0) / seen.sum(0).clamp(min=1)
        )

        window = self.gaussian.length
        slots = self._slots(links)
        length = max(window, min(SEGMENT_WINDOWS * window, int(slots[links.last].median()) + 1))
        segments = (links.series * (slots.max() + 1) + slots // length).unique_consecutive(
            return_inverse=True
        )[1]
        at = segments, slots % length
        grid = _on_grid(rest.where(seen, rough), at, length)
        row_weights = _on_grid(weights[:, None], at, length).mT
        counts = F.avg_pool1d(row_weights, window, 1)[:, 0]
        symmetry: Symmetry = "stationary" if length > 2 * window else "none"
        self.gaussian.fit(
            grid,
            _on_grid(seen, at, length),
            counts,
            generator,
            count=float(counts.sum() ** 2 / counts.square().sum()),
            symmetry=symmetry if self.clock.step else "exchangeable",
        )

    def in_row(self, features: Tensor) -> Tensor:
        """Each feature's regression on the rest of a whole row."""
        width = features.shape[1]
        precision = torch.cholesky_inverse(self.gaussian.root[:width, :width].double())
        slopes = (precision / precision.diagonal()).float()
        return features - (features - self.gaussian.mean[:width]) @ slopes

    def _levels(self, values: Tensor, seen: Tensor, links: Links) -> Tensor:
        """Each series' own mean, where there are many and the window cannot see all of one."""
        if self.clock.span <= 1.5 * self.gaussian.length * self.clock.step:
            return values.new_zeros(())
        blank = values.new_zeros((int(links.series[-1]) + 1, values.shape[1]))
        total, count = (
            blank.index_add(0, links.series, each) for each in (values * seen, seen.float())
        )
        return (total / (count + PRIOR_CELLS))[links.series]

    def _slots(self, links: Links) -> Tensor:
        return links.slots(self.clock.step or 1, max(1, self.gaussian.length // 4))


class Context:
    """For a table's features, (n, width). A cell that is not seen has no effect on any of it."""

    def __init__(
        self, first_guess: FirstGuess, features: Tensor, seen: Tensor, links: Links
    ) -> None:
        self.links = links
        self.seen = seen
        self.values = values = features.where(seen, 0)
        self.guess = first_guess(values, seen, links)
        self.covariates = first_guess.clock.covariates(links) * first_guess.effects.any(1)
        self.steps = (links.time - links.time[links.first]) / (first_guess.clock.step or 1)
        self.before, self.after = (each.contiguous() for each in links.nearest(seen))
        self.errors = (values - first_guess.in_row(self.guess.mean)) * seen
        changes = (values - values.gather(0, self.before.clamp(min=0))).abs() * (
            seen & (self.before >= 0)
        )
        sums = torch.stack([seen.float(), values, self.errors, changes], 1)
        self.running = F.pad(sums.double().cumsum(0), (0, 0, 0, 0, 1, 0))
        self.in_row = first_guess.in_row
        outermost = links.groups[0]
        self.outer = (
            torch.searchsorted(outermost, outermost),
            torch.searchsorted(outermost, outermost, right=True),
        )

    def inputs(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For each cell of those rows, (k, width, CELL_INPUTS), and for each row.

        A cell's inputs start with the first guess, the log of its spread, and how far each rival
        guess is from it.
        """
        guess = self.guess.mean[rows]
        seen = self.seen[rows]
        in_row = self.in_row(guess)
        before, error_before, since, older = self._neighbour(self.before, rows)
        after, error_after, until, later = self._neighbour(self.after, rows)
        pulls = 1 / (since + 0.1), 1 / (until + 0.1)
        total = pulls[0] + pulls[1]

        def between(earlier: Tensor, next_one: Tensor) -> Tensor:
            return (pulls[0] * earlier + pulls[1] * next_one) / (total + 1e-9)

        first = self.links.first[rows]
        end = self.links.last[rows] + 1
        outer = self._means(self.outer[0][rows], self.outer[1][rows], guess.new_zeros(4, 1, 1))
        # Each mean leans on the next wider one, so that none jumps where its last cell drops out.
        local = [series := self._means(first, end, outer)]
        for reach in REACHES:
            start = (rows - reach).maximum(first)
            local.append(self._means(start, (rows + reach + 1).minimum(end), local[-1]))
        _, week, day, near = local
        interpolated = between(before, after).where(total > 0, guess)
        rivals = [
            interpolated,
            before.where(since.isfinite(), interpolated),
            after.where(until.isfinite(), interpolated),
            in_row + between(error_before, error_after),
            in_row + day[2],
            in_row + week[2],
            interpolated.lerp(near[1], near[0] / (near[0] + 1)),
            series[1].where(series[0] > 0, guess),
            in_row + outer[2],
        ]
        others = [
            *(each.log1p().clamp(max=7) / 2 - 1 for each in (since, until)),
            since.isfinite().float(),
            until.isfinite().float(),
            older,
            later,
            (before == after).float(),
            *(each[0].log1p() / 2 - 1 for each in (near, series)),
            *((each[3] + 0.02).log() / 2 + 1 for each in (near, day, series)),
            day[1],
        ]
        spread = self.guess.spread[rows].clamp(min=1e-3).log()
        cells = torch.stack([guess, spread, *(each - guess for each in rivals), *others], -1)
        surprises = (guess - interpolated).clamp(-3, 3) * seen
        row = [guess, seen.float(), 2 * surprises, series[1], (after - before) * (total > 0)]
        return cells, torch.cat([*row, self.covariates[rows]], 1)

    def _neighbour(self, nearest: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The nearest seen cell on one side: its value, error and distance, and the next change."""
        at = nearest[rows]
        found = at >= 0
        at = at.clamp(min=0)
        value = self.values.gather(0, at)
        distance = (self.steps[at] - self.steps[rows, None]).abs().float().where(found, math.inf)
        beyond = nearest.gather(0, at)
        change = (self.values.gather(0, beyond.clamp(min=0)) - value) * (found & (beyond >= 0))
        return value * found, self.errors.gather(0, at) * found, distance, 2 * change

    def _means(self, start: Tensor, end: Tensor, prior: Tensor) -> Tensor:
        """Those stretches' number of seen cells, and their mean value, error and change."""
        sums = (self.running[end] - self.running[start]).float().transpose(0, 1)
        count = sums[0].clone()
        sums = (sums + PRIOR_CELLS * prior) / (count + PRIOR_CELLS)
        sums[0] = count
        return sums


def _cycle_shares(effects: Tensor, waves: Tensor, errors: Tensor, seen: Tensor) -> Tensor:
    """How much of each cycle to keep, by how far it stands above its spread between stretches."""
    parts = zip(waves.chunk(STRETCHES), errors.chunk(STRETCHES), strict=True)
    squares = torch.stack([(own.T @ rest).square() for own, rest in parts]).sum(0)
    noise = squares / (waves.square().T @ seen.float() + 1).square()
    noise, power = (each.unflatten(0, (2, -1)).sum(0) for each in (noise, effects.square()))
    return (1 - 5 * noise / (power + 1e-12)).clamp(min=0).repeat(2, 1)


def _on_grid(cells: Tensor, at: tuple[Tensor, Tensor], length: int) -> Tensor:
    """(n, width) as (series, length, width), with zeros in the empty slots."""
    return cells.new_zeros((int(at[0][-1]) + 1, length, cells.shape[1])).index_put(at, cells)


def _interpolated(
    values: Tensor, seen: Tensor, links: Links, before: Tensor, after: Tensor, usual: Tensor
) -> Tensor:
    """By rows, tending to the `usual` value far from any that is seen."""
    places = torch.arange(len(links), device=values.device)[:, None]
    total = 0.02 * usual
    weights = torch.full_like(values, 0.02)
    for nearest in (before, after):
        weight = (nearest >= 0) / (nearest - places).abs().clamp(min=1)
        total = total + weight * values.gather(0, nearest.clamp(min=0))
        weights += weight
    return total / weights
