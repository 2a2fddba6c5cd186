"""What is common to table files: a survey in one pass, with a random sample to fit on."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError
from pyroimpute.kinds.table.column import TextStyle
from pyroimpute.kinds.table.column_set import check_width
from pyroimpute.kinds.table.data import FileRows
from pyroimpute.kinds.table.hyperparameters import SAMPLED_ROWS, sampled_rows
from pyroimpute.kinds.table.schema import TableSchema

CHUNK_CELLS = 200_000
STRETCHES = 20
REFIT = "The model was fitted on text that was not UTF-8, unlike {}. Fit it again with --encoding."


def has_undecoded(text: str) -> bool:
    return not text.isascii() and bool(re.search("[\udc80-\udcff]", text))


def spellings_of(token: str) -> set[str]:
    """A number may be written with more decimals or fewer, and with either mark."""
    token = token.strip()
    if not (parts := re.fullmatch(r"(-?\d+)(?:[.,](\d*?)0*)?", token)):
        return {token}
    whole, fraction = parts[1], parts[2] or ""
    padded = {f"{whole}{mark}{fraction:0<{places}}" for mark in ".," for places in range(1, 9)}
    return {token, *padded, *[whole] * (not fraction)}


class Chunk(NamedTuple):
    """Some rows, indexed by their number in the file, from 1."""

    frame: pd.DataFrame  # with its holes missing
    as_written: pd.DataFrame  # with its holes as the file has them


class TableFile:
    path: Path
    options: TableOptions
    names: list[str]
    rows: int  # without a sample, only roughly
    sample: pd.DataFrame  # if it was asked for
    stretches: pd.DataFrame | None = None  # of neighbouring rows, if the sample lacks some
    aside_rows = 0  # totals, comments and the like; known once the file has been read through
    text: TextStyle | None = None
    notes: Sequence[str] = ()  # choices made in reading it, which the user should know of
    own_columns: Sequence[str] = ()  # the format's, not the user's
    matched: frozenset[str] = frozenset()  # those of the user's tokens that some cell holds

    def chunks(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def expect(self, schema: TableSchema) -> None:
        """Told of the model that will fill it, in case that lets it be read sooner."""

    def is_undecoded(self) -> bool:
        """Whether it has 8-bit text of no known encoding, which is carried through as it is."""
        return False

    def check_encoding(self, texts: Sequence[str]) -> None:
        """That a model's names and labels can stand beside the file's own text."""
        if has_undecoded("".join(texts)) and not self.text:
            raise InputError(REFIT.format(self.path))

    def _with_tokens_missing(self, frame: pd.DataFrame) -> pd.DataFrame:
        """For a file with types: the cells that equal what `--missing` names become holes."""
        tokens = self.options.file.missing_tokens
        for place, (_, cells) in enumerate(frame.items() if tokens else ()):
            if isinstance(cells.dtype, pd.ArrowDtype):
                continue
            texts = cells.astype(str).str.removesuffix(" 00:00:00")
            for token in tokens:
                if (holes := texts.isin(spellings_of(token)) & cells.notna()).any():
                    frame.isetitem(place, cells := cells.mask(holes))
                    self.matched |= {token}
        return frame

    def unmatched_notices(self) -> list[str]:
        """Known once the file has been read through."""
        tokens = [
            each for each in self.options.file.missing_tokens if each and each not in self.matched
        ]
        return [f"No cell is {token!r}, which --missing names." for token in tokens]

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
