"""impute --array."""

import math
from pathlib import Path

from pyroimpute.errors import InputError
from pyroimpute.files.writing import check_output, protect_inputs

from . import options
from .options import say


def impute_array(
    array: Path,
    mask: Path | None,
    invert_mask: bool,
    model: str | None,
    out: Path | None,
    draws: int | None,
    best_guess: bool,
    seed: int | None,
    candidates: int | None,
    device: str,
    overwrite: bool,
) -> None:
    if model is None:
        raise InputError(f"--array needs a --model. Make one with: pyroimpute train --data {array}")
    if out is None or out.is_dir():
        out = (out or Path()) / f"{array.stem}-imputed.npy"
    check_output(out, [".npy"])
    if not overwrite:
        protect_inputs([array, mask], [out], "Choose another --out, or add --overwrite.")

    from pyroimpute.api import load
    from pyroimpute.filling.arrays import CELLS_AT_ONCE, ArrayFiller

    filler = ArrayFiller(load(model, device), array, mask, invert_mask)
    cells = math.prod(filler.shape)
    with options.progress(
        total := cells * (draws or 1), "Filling", total > CELLS_AT_ONCE
    ) as advance:
        filler.write(out, draws, best_guess, seed, candidates, advance)
    say(f"{array}: {filler.missing_cells / cells:.1%} of the values are missing. Wrote {out}.")
