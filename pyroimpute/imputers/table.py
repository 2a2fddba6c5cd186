"""The imputer for tables."""

import warnings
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
from pyroimpute.randomness import some_seed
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

    def _draws(
        self, x: Any, missing: Any, members: list[Member], count: int, seed: int | None
    ) -> Any:
        rows, seed = self._read(x, missing, filling=True), some_seed(seed)
        holed, tables = rows.holed.to(self.device), []
        for draw in range(count):
            member, own_seed = self._turn(members, seed, draw, 0)
            tables.append(
                rows.filled(inference.draw([member], holed, 1, self._generator(own_seed))[0])
            )
        if isinstance(tables[0], np.ndarray):
            return np.array(tables, str if tables[0].dtype.kind == "U" else tables[0].dtype)
        return torch.stack(tables) if isinstance(tables[0], Tensor) else tables

    def _best_guess(self, x: Any, missing: Any, members: list[Member]) -> Any:
        rows = self._read(x, missing, filling=True)
        return rows.filled(inference.mean(members, rows.holed.to(self.device)), means=True)

    def _read(self, x: Any, missing: Any, filling: bool = False) -> Rows:
        if isinstance(x, Rows):  # from a file, whose reader gives its own notices
            return x
        rows = Rows(self.schema, x, missing)
        for notice in notices(rows.strangers(), rows.holes_left() if filling else {}):
            warnings.warn(notice, stacklevel=5)
        return rows
