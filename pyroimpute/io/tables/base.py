"""What is common to table files: a survey in one pass, with a random sample to fit on."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError
from pyroimpute.kinds.table.column import TextStyle
from pyroimpute.kinds.table.data import FileRows, check_width
from pyroimpute.kinds.table.hyperparameters import SAMPLED_ROWS, sampled_rows
from pyroimpute.kinds.table.schema import TableSchema

CHUNK_CELLS = 200_000


class Chunk(NamedTuple):
    """Some rows, indexed by their number in the file, from 1."""

    frame: pd.DataFrame  # with its holes missing
    as_written: pd.DataFrame  # with its holes as the file has them


class TableFile:
    path: Path
    names: list[str]
    rows: int  # without a sample, only roughly
    sample: pd.DataFrame  # if it was asked for
    footer: Sequence[Sequence[str]] = ()  # known once the file has been read through
    text: TextStyle | None = None
    notes: Sequence[str] = ()  # choices made in reading it, which the user should know of
    own_columns: Sequence[str] = ()  # the format's, not the user's

    def chunks(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def training_rows(self) -> FileRows:
        return FileRows(self.sample.drop(columns=list(self.own_columns)), self.text, self.notes)

    @property
    def chunk_rows(self) -> int:
        return max(1, CHUNK_CELLS // len(self.names))

    def _survey(
        self, frames: Iterable[pd.DataFrame], options: TableOptions, schema: TableSchema | None
    ) -> pd.DataFrame:
        """Counts the rows, and keeps those with the lowest random keys, in the file's order."""
        if schema is None:
            check_width(self.names, options.declared(self.names))
        most = sampled_rows(SAMPLED_ROWS, len(self.names))
        random = np.random.default_rng(0)
        kept: list[pd.DataFrame] = []
        keys = np.zeros(0)
        limit = 1.0
        self.rows = 0

        def thinned() -> tuple[list[pd.DataFrame], np.ndarray]:
            lowest = np.sort(keys.argsort()[:most])
            return [pd.concat(kept).iloc[lowest]], keys[lowest]

        for frame in frames:
            self.rows += len(frame)
            own = random.random(len(frame))
            kept.append(frame[own < limit])
            keys = np.r_[keys, own[own < limit]]
            if len(keys) > 1.25 * most:
                kept, keys = thinned()
                limit = keys.max()
        if not self.rows:
            raise InputError(f"{self.path} has no rows of data.")
        return thinned()[0][0]
