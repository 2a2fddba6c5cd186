"""The one loop that fills a file a part at a time, and the parts of an array's file."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyroimpute.errors import InputError
from pyroimpute.imputer import Imputer
from pyroimpute.io.datasets import read_array, write_wav
from pyroimpute.kinds.data import Data
from pyroimpute.randomness import part_seed
from pyroimpute.writing import atomic_file

CELLS_AT_ONCE = 1 << 21  # of completions, so that memory does not grow with their number
Advance = Callable[[int], object]  # told how much more of the work is done


@dataclass(frozen=True, kw_only=True)
class Request:
    seed: int
    draws: int | None = None  # None is one completion, laid out as the input is
    best_guess: bool = False
    candidates: int | None = None


@dataclass(frozen=True, kw_only=True)
class Part:
    x: Any
    missing: Any = None
    index: int  # among the parts of a draw
    draws: int | range  # one draw of something larger, or several to make at once
    write: Callable[[int, Any], None]  # takes a draw's number, from 0, and its completion


def fill_parts(imputer: Imputer, parts: Iterable[Part], request: Request) -> None:
    seed = request.seed
    candidates = request.candidates
    for part in parts:
        given = part.x, part.missing
        if request.best_guess:
            part.write(0, imputer.best_guess(*given, candidates=candidates))
        elif isinstance(part.draws, range):
            own_seed = part_seed(seed, part.index)
            drawn = imputer.iter_draws(
                *given, draws=len(part.draws), seed=own_seed, candidates=candidates
            )
            for number, completion in zip(part.draws, drawn, strict=True):
                part.write(number, completion)
        else:
            completion = imputer.impute_part(
                *given, seed=seed, part=part.index, draw=part.draws, candidates=candidates
            )
            part.write(part.draws, completion)


class ArrayFiller:
    """Its file is checked at once, so that nothing is fitted in vain."""

    def __init__(self, path: Path, mask: Path | None, invert: bool) -> None:
        self.path = path
        self.mask = mask
        self.invert = invert
        self.shape = read_array(path).shape
        self.dtype = read_array(path).dtype
        if not self.shape or not math.prod(self.shape):
            raise InputError(f"{path} has shape {self.shape}, and so nothing to fill.")
        if mask is None and self.dtype.kind != "f":
            raise InputError(f"{path} cannot hold NaN. Give --mask, True where values are missing.")
        self.missing_cells = 0

    def write(self, imputer: Imputer, out: Path, request: Request, advance: Advance) -> None:
        """Any draws are the first axis."""
        shape = (request.draws, *self.shape) if request.draws else self.shape
        header = {
            "descr": np.lib.format.dtype_to_descr(self.dtype),
            "fortran_order": False,
            "shape": shape,
        }
        draws = range(request.draws or 1)
        # A small file is filled in one call, and then its draws are those of Python.
        passes: Sequence[int | range] = [draws] if math.prod(shape) <= CELLS_AT_ONCE else draws

        item = imputer.schema.shape
        has_items = len(self.shape) > len(item) - (item[0] == 1 and len(item) > 1)
        at_once = max(1, CELLS_AT_ONCE // math.prod(self.shape[1:])) if has_items else self.shape[0]
        sound = out.suffix.lower() == ".wav"

        def write(number: int, filled: np.ndarray) -> None:
            if sound:
                write_wav(file, filled, self.path)
            else:
                file.write(np.ascontiguousarray(filled, self.dtype).data)
            advance(filled.size)

        def parts() -> Iterator[Part]:
            for own in passes:
                self.missing_cells = 0
                for index, start in enumerate(range(0, self.shape[0], at_once)):
                    data = self._read(imputer, slice(start, start + at_once))
                    self.missing_cells += int(data.missing.sum())
                    yield Part(x=data, index=index, draws=own, write=write)

        with atomic_file(out) as file:
            if not sound:
                np.lib.format.write_array_header_1_0(file, header)
            fill_parts(imputer, parts(), request)

    def _read(self, imputer: Imputer, items: slice) -> Data:
        """Mapped afresh each time, so that pages already used leave memory."""
        x = np.array(read_array(self.path)[items])
        if self.mask is None:
            return imputer.schema.read(x)
        mask = read_array(self.mask)
        for_each_item = mask.ndim >= max(2, len(self.shape) - 1) and len(mask) == self.shape[0]
        mask = np.array(mask[items] if for_each_item else mask)
        return imputer.schema.read(x, mask == 0 if self.invert else mask)
