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
STRETCHES = 20


class Chunk(NamedTuple):
    """Some rows, indexed by their number in the file, from 1."""

    frame: pd.DataFrame  # with its holes missing
    as_written: pd.DataFrame  # with its holes as the file has them


class TableFile:
    path: Path
    names: list[str]
    rows: int  # without a sample, only roughly
    sample: pd.DataFrame  # if it was asked for
    stretches: pd.DataFrame | None = None  # of neighbouring rows, if the sample lacks some
    footer: Sequence[Sequence[str]] = ()  # known once the file has been read through
    text: TextStyle | None = None
    notes: Sequence[str] = ()  # choices made in reading it, which the user should know of
    own_columns: Sequence[str] = ()  # the format's, not the user's

    def chunks(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def training_rows(self) -> FileRows:
        def indexed(frame: pd.DataFrame) -> pd.DataFrame:
            return frame.set_index(list(self.own_columns)) if self.own_columns else frame

        stretches = None if self.stretches is None else indexed(self.stretches)
        return FileRows(indexed(self.sample), self.text, self.notes, stretches)

    @property
    def chunk_rows(self) -> int:
        return max(1, CHUNK_CELLS // len(self.names))

    def _survey(
        self, frames: Iterable[pd.DataFrame], options: TableOptions, schema: TableSchema | None
    ) -> pd.DataFrame:
        """Counts the rows, and samples them: singly, and in stretches."""
        if schema is None:
            check_width(self.names, options.declared(self.names))
        most = sampled_rows(SAMPLED_ROWS, len(self.names))
        singly = _Reservoir(most, 1)
        in_stretches = _Reservoir(most, max(1, most // STRETCHES))
        self.rows = 0
        for frame in frames:
            singly.add(frame, self.rows)
            in_stretches.add(frame, self.rows)
            self.rows += len(frame)
        if not self.rows:
            raise InputError(f"{self.path} has no rows of data.")
        self.stretches = in_stretches.sample() if self.rows > most else None
        return singly.sample()


class _Reservoir:
    """Keeps the stretches of rows with the lowest random keys, in the file's order."""

    def __init__(self, most: int, stretch: int) -> None:
        self.most = most
        self.stretch = stretch
        self.random = np.random.default_rng(0)
        self.frames: list[pd.DataFrame] = []
        self.keys = np.zeros(0)
        self.limit = 1.0
        self.last_key = 0.0

    def add(self, frame: pd.DataFrame, first: int) -> None:
        starts = np.arange(first, first + len(frame)) % self.stretch == 0
        keys = np.r_[self.last_key, self.random.random(starts.sum())][starts.cumsum()]
        self.last_key = keys[-1]
        self.frames.append(frame[keys < self.limit])
        self.keys = np.r_[self.keys, keys[keys < self.limit]]
        if len(self.keys) > 1.25 * self.most:
            self.sample()
            self.limit = self.keys.max()

    def sample(self) -> pd.DataFrame:
        lowest = np.sort(self.keys.argsort(kind="stable")[: self.most])
        self.frames = [pd.concat(self.frames).iloc[lowest]]
        self.keys = self.keys[lowest]
        return self.frames[0]
