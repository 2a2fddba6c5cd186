"""The imputer for tables."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.imputers.base import Imputer
from pyroimpute.kinds.table.sampler import TableSampler, modelled
from pyroimpute.member import Member
from pyroimpute.randomness import some_seed
from pyroimpute.sampler import Sampler
from pyroimpute.schema.rows import Rows, as_mask, notices
from pyroimpute.schema.tables import TableSchema


class TableImputer(Imputer):
    """Tables are DataFrames, whose columns are found by name, or 2-D arrays."""

    donors = True  # set it to False to fill and score each row by itself

    @property
    def schema(self) -> TableSchema:
        return cast(TableSchema, self.model.schema)

    @property
    def event_columns(self) -> list[str]:
        """The columns of `predictive`'s rows: all but those that are passed through."""
        return [column.name for column in self.schema.filled]

    def summary(self) -> pd.DataFrame:
        """Each column's type, its role, and its share missing in training."""
        return self.schema.summary()

    def to_frame(self, events: Any) -> pd.DataFrame:
        """Rows of numbers and label codes, as `predictive` draws them, as a DataFrame."""
        columns = self.event_columns
        numbers = np.asarray(torch.as_tensor(events).detach().cpu(), float)
        if numbers.shape[-1:] != (len(columns),):
            raise InputError(f"Rows must have {len(columns)} cells, not shape {numbers.shape}.")
        numbers = numbers.reshape(-1, len(columns))
        blank = pd.DataFrame(np.nan, pd.RangeIndex(len(numbers)), columns)
        return Rows(self.schema, blank).completed(numbers.T)

    @torch.no_grad()
    def label_probabilities(self, x: Any, filled: Tensor) -> np.ndarray:
        """For events that complete `x`: each filled label's probability, and 1 in other cells."""
        events, sampler = self._read(x, None).events, self._sampler(self.samplers())
        return sampler.label_probabilities(events, events.isnan(), filled).numpy()

    def as_batch(self, x: Any, missing: Any) -> Batch:
        return Batch.to_fill(modelled(self.schema, self._read(x, missing).events))

    def events(
        self, x: Any, missing: Any, members: list[Member], own_size: bool = False
    ) -> tuple[Tensor, Sampler]:
        events = self._read(x, missing).events
        return events, replace(self._sampler(members), rows=len(events))

    def scored_events(
        self, truth: Any, missing: Any, members: list[Member], tiled: bool = False
    ) -> tuple[Tensor, Tensor, Sampler]:
        rows = self._read(truth, None)
        holes = as_mask(True if missing is None else missing, rows.frame)[:, rows.places]
        # A label never seen is a code that does not exist.
        known = torch.from_numpy(~np.transpose([cells.holes for cells in rows.cells]))
        events = rows.events.masked_fill(known & rows.events.isnan(), -1)
        if isinstance(truth, Tensor) and truth.requires_grad:
            given = truth.cpu().double()[:, rows.places].where(known, 0)
            events = events + (given - given.detach())
        return events, torch.from_numpy(holes), self._sampler(members)

    def _draws(
        self, x: Any, missing: Any, members: list[Member], count: int, seed: int | None
    ) -> Any:
        rows, seed = self._read(x, missing, filling=True), some_seed(seed)
        turns = (self._turn(members, seed, draw, 0) for draw in range(count))
        seeded = ((member, self._generator(own_seed)) for member, own_seed in turns)
        draws = self._sampler(members).draws_by(rows.events, rows.events.isnan(), seeded)
        return _together([rows.completed(each.numpy().T) for each in draws])

    def _best_guess(self, x: Any, missing: Any, members: list[Member]) -> Any:
        rows = self._read(x, missing, filling=True)
        means = self._sampler(members).mean(rows.events, rows.events.isnan())
        return rows.completed(means.numpy().T)

    def _quantiles(
        self,
        x: Any,
        missing: Any,
        members: list[Member],
        levels: Sequence[float],
        count: int,
        generator: Generator | None,
    ) -> Any:
        rows, sampler = self._read(x, missing, filling=True), self._sampler(members)
        found = sampler.quantiles(rows.events, rows.events.isnan(), levels, count, generator)
        return _together([rows.completed(each.numpy().T) for each in found])

    def _sampler(self, members: list[Member]) -> TableSampler:
        return TableSampler(members, self.schema, self.donors)

    def _read(self, x: Any, missing: Any, filling: bool = False) -> Rows:
        if isinstance(x, Rows):  # from a file, whose reader gives its own notices
            return x
        rows = Rows(self.schema, x, missing)
        for notice in notices(rows.strangers(), rows.holes_left() if filling else {}):
            warnings.warn(notice, stacklevel=5)
        return rows


def _together(tables: list[Any]) -> Any:
    """Arrays and tensors along a new first axis, and DataFrames in a list."""
    if isinstance(tables[0], np.ndarray):
        return np.array(tables, str if tables[0].dtype.kind == "U" else tables[0].dtype)
    return torch.stack(tables) if isinstance(tables[0], Tensor) else tables
