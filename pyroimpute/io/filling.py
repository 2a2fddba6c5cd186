"""The one loop that fills a file a part at a time, and the parts of a .npy file."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyroimpute.errors import InputError
from pyroimpute.imputer import Imputer
from pyroimpute.io.datasets import read_array
from pyroimpute.kinds.data import as_mask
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
            drawn = imputer.impute(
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
    def __init__(self, imputer: Imputer, path: Path, mask: Path | None, invert: bool) -> None:
        self.imputer = imputer
        self.path = path
        self.mask = mask
        self.invert = invert
        self.shape = read_array(path).shape
        self.dtype = read_array(path).dtype
        if not self.shape or not math.prod(self.shape):
            raise InputError(f"{path} has shape {self.shape}, and so nothing to fill.")
        if mask is None and self.dtype.kind != "f":
            raise InputError(f"{path} cannot hold NaN. Give --mask, True where values are missing.")
        item = imputer.schema.shape
        has_items = len(self.shape) > len(item) - (item[0] == 1 and len(item) > 1)
        self.items_at_once = self.shape[0]
        if has_items:
            self.items_at_once = max(1, CELLS_AT_ONCE // math.prod(self.shape[1:]))
        self.missing_cells = 0

    def write(self, out: Path, request: Request, advance: Advance) -> None:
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

        def write(number: int, filled: np.ndarray) -> None:
            file.write(np.ascontiguousarray(filled, self.dtype).data)
            advance(filled.size)

        def parts() -> Iterator[Part]:
            for own in passes:
                self.missing_cells = 0
                for index, start in enumerate(range(0, self.shape[0], self.items_at_once)):
                    x, missing = self._read(slice(start, start + self.items_at_once))
                    self.missing_cells += int((missing | (x != x)).sum())
                    yield Part(x=x, missing=missing, index=index, draws=own, write=write)

        with atomic_file(out) as file:
            np.lib.format.write_array_header_1_0(file, header)
            fill_parts(self.imputer, parts(), request)

    def _read(self, items: slice) -> tuple[np.ndarray, Any]:
        """Mapped afresh each time, so that pages already used leave memory."""
        x = np.array(read_array(self.path)[items])
        if self.mask is None:
            return x, False
        mask = read_array(self.mask)
        if mask.shape == self.shape:
            mask = mask[items]
        else:
            channelled = len(self.shape) > max(2, len(self.imputer.schema.shape))
            mask = as_mask(mask, self.shape, channelled)[items].numpy()
        return x, as_mask(mask, x.shape, False).numpy() ^ self.invert
