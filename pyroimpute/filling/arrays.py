"""Filling a .npy file, some items at a time."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pyroimpute.errors import InputError
from pyroimpute.files.datasets import read_array
from pyroimpute.files.writing import atomic_file
from pyroimpute.imputers.base import Imputer
from pyroimpute.randomness import some_seed
from pyroimpute.schema.grids import as_mask

CELLS_AT_ONCE = 1 << 21


class ArrayFiller:
    def __init__(self, imputer: Imputer, path: Path, mask: Path | None, invert: bool) -> None:
        self.imputer, self.path, self.mask, self.invert = imputer, path, mask, invert
        self.shape, self.dtype = read_array(path).shape, read_array(path).dtype
        if not self.shape or not math.prod(self.shape):
            raise InputError(f"{path} has shape {self.shape}, and so nothing to fill.")
        if mask is None and self.dtype.kind != "f":
            raise InputError(f"{path} cannot hold NaN. Give --mask, True where values are missing.")
        item = imputer.model.schema.shape
        has_items = len(self.shape) > len(item) - (item[0] == 1 and len(item) > 1)
        self.lot = self.shape[0]  # items at once
        if has_items:
            self.lot = max(1, CELLS_AT_ONCE // math.prod(self.shape[1:]))
        self.missing_cells = 0

    def write(
        self,
        out: Path,
        draws: int | None,
        best_guess: bool,
        seed: int | None,
        candidates: int | None,
        advance: Callable[[int], object],
    ) -> None:
        """With `draws`, they are the first axis. `advance` is told of each cell that is written."""
        shape = (draws, *self.shape) if draws else self.shape
        header = {
            "descr": np.lib.format.dtype_to_descr(self.dtype),
            "fortran_order": False,
            "shape": shape,
        }
        at_once = math.prod(shape) <= CELLS_AT_ONCE  # and then the draws are those of Python
        seed = some_seed(seed)
        with atomic_file(out) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for draw in range(1 if at_once else draws or 1):
                for part, start in enumerate(range(0, self.shape[0], self.lot)):
                    x, missing = self._read(slice(start, start + self.lot))
                    self.missing_cells += 0 if draw else int((missing | (x != x)).sum())
                    if best_guess:
                        filled = self.imputer.best_guess(x, missing, candidates=candidates)
                    elif at_once:
                        filled = self.imputer.impute(
                            x, missing, draws=draws, seed=seed, candidates=candidates
                        )
                    else:
                        filled = self.imputer.impute_part(
                            x, missing, seed=seed, draw=draw, part=part, candidates=candidates
                        )
                    file.write(np.ascontiguousarray(filled, self.dtype).data)
                    advance(filled.size)

    def _read(self, items: slice) -> tuple[np.ndarray, Any]:
        """Mapped afresh each time, so that pages already used leave memory."""
        x = np.array(read_array(self.path)[items])
        if self.mask is None:
            return x, False
        mask = read_array(self.mask)
        if mask.shape == self.shape:
            mask = mask[items]
        else:
            channelled = len(self.shape) > max(2, len(self.imputer.model.schema.shape))
            mask = as_mask(mask, self.shape, channelled)[items].numpy()
        return x, as_mask(mask, x.shape, False).numpy() ^ self.invert
