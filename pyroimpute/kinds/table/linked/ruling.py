"""Rules in a linked table, where some run from row to row, and a round draws many rows at once."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy

import numpy as np
import torch
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.kinds.table.families import Numbers
from pyroimpute.kinds.table.linked.links import Links
from pyroimpute.kinds.table.linked.network import Marginals
from pyroimpute.kinds.table.rules.restricted import FARTHEST
from pyroimpute.kinds.table.rules.rule import Rule, RunningTotal
from pyroimpute.kinds.table.rules.rulebook import Regions
from pyroimpute.kinds.table.rules.variables import Interval
from pyroimpute.kinds.table.sampler import as_numpy

MOST_PASSES = 6


class Ruling:
    """What the rules leave possible in a table whose rows are in the order of `links`."""

    def __init__(
        self,
        regions: Regions,
        rules: Sequence[Rule],
        links: Links,
        shared: Mapping[int, int],
        censored: Tensor,
    ) -> None:
        self.regions = regions
        self.book = book = regions.book
        self.totals = {
            book.variables[rule.column].place or 0: rule
            for rule in rules
            if isinstance(rule, RunningTotal)
        }
        self.groups = links.groups.cpu().numpy()
        self.shared = {column: level for column, level in shared.items() if column in book.homes}
        self.censored = censored
        self._across_rows()

    def copy(self) -> "Ruling":
        other = copy(self)
        other.regions = self.regions[np.arange(len(self.regions))]
        return other

    def rounds(self, wanted: Tensor, seen: Tensor) -> Iterator[Tensor]:
        """Cells that bear on each other never share one."""
        stages = torch.full(wanted.shape, -1, dtype=torch.long)
        for column, (_, index) in self.book.homes.items():
            kind = 0 if column in self.shared else 2 if column in self.totals else 3
            own = torch.full((len(wanted),), kind).masked_fill(
                self.censored[:, column] & (kind == 3), 1
            )
            stages[:, column] = (own << 40) + (index << 8)
            if (
                column in self.totals
            ):  # a gap's middle goes first, and then the middles of its halves
                places = _places_in_runs(~seen[:, column].cpu().numpy(), self.groups[-1])
                stages[:, column] += torch.from_numpy(
                    64 - np.log2((places & -places).clip(min=1)).astype(int)
                )
        stages = stages.to(wanted.device).masked_fill(~wanted, -1)
        return (stages == stage for stage in stages.unique() if stage >= 0)

    def restricted(self, marginals: Marginals, numbers: Numbers, cells: Tensor) -> Marginals:
        count = marginals.quantiles.shape[1]
        ruled = torch.full(
            (2, len(cells), count), torch.nan, dtype=torch.float64, device=cells.device
        )
        labels = list(marginals.labels)
        for column, rows in self._by_column(cells):
            region, index = self.regions.home(column)
            if column >= count:
                weights = torch.from_numpy(self.regions.pieces(column, rows).weights).clamp(
                    min=-1e4
                )
                own = labels[column - count].clone()
                own[rows] = (own[rows] + weights.to(own)).log_softmax(1)
                labels[column - count] = own
                continue
            at = torch.tensor([column], device=cells.device)
            half = region.system.variables[index].step / 2
            for side, end in enumerate(region.interval(index, rows)):
                values = torch.from_numpy(end.clip(-FARTHEST, FARTHEST) + (2 * side - 1) * half)
                scores = numbers.to_edge(values.to(cells.device)[None], at, right=bool(side))[0]
                ruled[side, rows, column] = scores.clamp(*numbers.ends[:, column, 0].double())
        return marginals._replace(labels=labels, ruled=None if ruled.isnan().all() else ruled)

    def computed(self, batch: Batch) -> np.ndarray:
        return self.regions.computed(as_numpy(batch.values.where(batch.seen, torch.nan)))

    def fixed(self, values: Tensor, cells: Tensor, chances: Mapping[int, np.ndarray]) -> Tensor:
        """Takes those cells as filled, each with the possible value nearest to its own."""
        values = values.clone()
        for column, rows in self._by_column(cells):
            region, index = self.regions.home(column)
            levels = len(region.system.variables[index].column.levels)
            weights = np.log(chances[column][rows, :levels] + 1e-30) if column in chances else None
            own = region.closest(index, rows, as_numpy(values[rows, column]), weights)
            self.regions.fix(column, rows, own)
            values[rows, column] = torch.from_numpy(own).to(values)
        self._across_rows()
        return values

    def _by_column(self, cells: Tensor) -> Iterator[tuple[int, np.ndarray]]:
        marks = cells.cpu().numpy()
        found = ((column, np.flatnonzero(marks[:, column])) for column in self.book.homes)
        return ((column, rows) for column, rows in found if len(rows))

    def _interval(self, column: int) -> Interval:
        region, index = self.regions.home(column)
        return region.interval(index)

    @np.errstate(invalid="ignore")
    def _across_rows(self) -> None:
        for _ in range(MOST_PASSES):
            changes = [self._along_series(column, rule) for column, rule in self.totals.items()]
            for column, level in self.shared.items():
                groups = self.groups[level]
                starts = np.flatnonzero(np.diff(groups, prepend=-1))
                low, high = self._interval(column)
                ends = np.maximum.reduceat(low, starts), np.minimum.reduceat(high, starts)
                changes.append(self.regions.limit(column, *(each[groups] for each in ends)))
            if not any(changes):
                return

    def _along_series(self, column: int, rule: RunningTotal) -> bool:
        """A gap whose two ends disagree, as when a meter is reset, is left free."""
        low, high = self._interval(column)
        increment = self.book.variables[rule.increment].place if rule.increment else None
        moves = (
            (0 * self.groups[-1], np.full(len(low), np.inf))
            if increment is None
            else self._interval(increment)
        )
        least, most = moves if rule.sign > 0 else (-moves[1], -moves[0])
        joined = np.diff(self.groups[-1], prepend=-1) == 0
        least, most = np.where(joined, least, -np.inf), np.where(joined, most, np.inf)
        slack = (
            0
            if self.book.variables[rule.column].step
            else 1e-12 * np.abs(low).clip(max=FARTHEST) * (low == high) * bool(rule.increment)
        )
        ends = []
        for own, forwards, backwards in (
            (low - slack, least, -most),
            (-high - slack, -most, least),
        ):
            ahead = _carried(own, np.where(low < high, forwards, -np.inf))
            behind = np.where(low < high, np.r_[backwards[1:], -np.inf], -np.inf)
            ends.append(np.maximum(ahead, _carried(own[::-1], behind[::-1])[::-1]))
        changed = self.regions.limit(column, ends[0], -ends[1])
        if increment is not None:
            low, high = self._interval(column)
            low, high = low - slack, high + slack
            least, most = (
                np.where(joined, a - np.roll(b, 1), np.nan) for a, b in ((low, high), (high, low))
            )
            changed |= self.regions.limit(
                increment, *((least, most) if rule.sign > 0 else (-most, -least))
            )
        return changed


def _carried(floors: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """x[t] = max(floors[t], x[t - 1] + steps[t]), by doubling. The first step must be -inf."""
    reach = 1
    while np.isfinite(steps).any():
        floors = np.fmax(floors, np.roll(floors, reach) + steps)
        steps = steps + np.roll(steps, reach)
        reach *= 2
    return floors


def _places_in_runs(marks: np.ndarray, series: np.ndarray) -> np.ndarray:
    """From 1, for each marked row among the neighbouring ones of its series."""
    rows = np.arange(len(marks))
    before = np.where(marks, np.where(np.diff(series, prepend=-1), rows - 1, -1), rows)
    return rows - np.maximum.accumulate(before)
