"""The imputer for tables."""

import warnings
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyroimpute import inference
from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.imputers.base import Imputer
from pyroimpute.member import Member
from pyroimpute.predictive import Units
from pyroimpute.randomness import private_generator, some_seed
from pyroimpute.schema.rows import Rows, notices
from pyroimpute.schema.tables import TableSchema


class TableImputer(Imputer):
    """Tables are DataFrames, whose columns are found by name, or 2-D arrays."""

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

    def as_batch(self, x: Any, missing: Any) -> Batch:
        return self._read(x, missing).batch

    def in_units(self, x: Any, missing: Any, in_pieces: bool = False) -> tuple[Tensor, Units]:
        return torch.from_numpy(self._read(x, missing).numbers.T.copy()), self.schema

    @torch.no_grad()
    def drawn(
        self, rows: Rows, members: Sequence[Member], seed: int, draw: int, part: int = 0
    ) -> Any:
        """That draw of that part of a table. Every part's draw k comes from the same member."""
        member = members[(seed + draw) % len(members)]
        generator = private_generator(seed, draw, part, device=self.device)
        values = inference.draw([member], rows.holed.to(self.device), 1, generator)[0]
        return rows.filled(values)

    @torch.no_grad()
    def guessed(self, rows: Rows, members: Sequence[Member]) -> Any:
        return rows.filled(inference.mean(members, rows.holed.to(self.device)), means=True)

    def _draws(
        self, x: Any, missing: Any, members: list[Member], count: int, seed: int | None
    ) -> Any:
        rows, seed = self._read(x, missing, filling=True), some_seed(seed)
        tables = [self.drawn(rows, members, seed, draw) for draw in range(count)]
        if isinstance(x, pd.DataFrame):
            return tables
        return (
            torch.stack(tables)
            if isinstance(x, Tensor)
            else np.array(tables, tables[0].dtype if tables[0].dtype.kind != "U" else str)
        )

    def _best_guess(self, x: Any, missing: Any, members: list[Member]) -> Any:
        return self.guessed(self._read(x, missing, filling=True), members)

    def _read(self, x: Any, missing: Any, filling: bool = False) -> Rows:
        rows = x if isinstance(x, Rows) else Rows(self.schema, x, missing)
        for notice in notices(rows.strangers(), rows.holes_left() if filling else {}):
            warnings.warn(notice, stacklevel=5)
        return rows
