"""Which rows follow which, and which belong together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Links:
    """Rows are in order: by group, from the outermost level inwards, and then by time.

    A series is the rows of one innermost group, or without groups the whole table.
    """

    rows: Tensor  # (n,): each one's place in the table
    groups: Tensor  # (levels, n), numbered from 0 at each level. There is at least one level
    time: Tensor  # (n,), in the column's own units

    @classmethod
    def of(cls, keys: Sequence[np.ndarray], time: np.ndarray) -> "Links":
        """`keys` are codes for each level. A row whose code is negative is a group by itself."""
        alone = len(time) + np.arange(len(time))
        codes = np.array([np.where(key < 0, alone, key) for key in keys])
        order = np.lexsort((time, *codes[::-1]))
        changes = np.logical_or.accumulate(np.diff(codes[:, order], prepend=-1) != 0)
        return cls(*map(torch.from_numpy, (order, changes.cumsum(1) - 1, time[order])))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Tensor) -> "Links":
        """Some rows, in rising order."""
        groups = [
            each.unique_consecutive(return_inverse=True)[1] for each in self.groups[:, places]
        ]
        return Links(self.rows[places], torch.stack(groups), self.time[places])

    def repeated(self, times: int) -> "Links":
        """For copies of the table, one after another, with no link between them."""
        if times == 1:
            return self
        copies = torch.arange(times, device=self.rows.device).repeat_interleave(len(self))
        rows = self.rows.repeat(times) + len(self) * copies
        groups = self.groups.repeat(1, times) + (self.groups[:, -1:] + 1) * copies
        return Links(rows, groups, self.time.repeat(times))

    def to(self, device: torch.device) -> "Links":
        return Links(self.rows.to(device), self.groups.to(device), self.time.to(device))

    @property
    def series(self) -> Tensor:
        return self.groups[-1]

    @cached_property
    def first(self) -> Tensor:
        """For each row, the first of its series."""
        return torch.searchsorted(self.series, self.series)

    @cached_property
    def last(self) -> Tensor:
        return torch.searchsorted(self.series, self.series, right=True) - 1

    def usual_step(self) -> float:
        """The median time from one moment of a series to the next."""
        steps = self.time.diff()[self.series.diff() == 0]
        return float(steps[steps > 0].median().nan_to_num(1.0))

    def slots(self, step: float, most: int) -> Tensor:
        """Each row's place on an even grid for its series, where a pause leaves up to `most`."""
        steps = (self.time.diff(prepend=self.time[:1]) / step).round().clamp(1, most).long()
        slots = steps.cumsum(0)
        return slots - slots[self.first]

    def nearest(self, marks: Tensor, level: int = -1) -> tuple[Tensor, Tensor]:
        """For cells (n, columns): the marked rows before and after in the group, or else -1."""
        groups = self.groups[level]
        places = torch.arange(len(self), device=marks.device).expand(marks.shape[1], -1)
        before = places.where(marks.T, -1).cummax(1).values.roll(1, 1)
        after = places.where(marks.T, len(self)).flip(1).cummin(1).values.flip(1).roll(-1, 1)
        before[:, :1] = -1
        after[:, -1:] = len(self)
        first = torch.searchsorted(groups, groups)
        end = torch.searchsorted(groups, groups, right=True)
        return before.where(before >= first, -1).T, after.where(after < end, -1).T
