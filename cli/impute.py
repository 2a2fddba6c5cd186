"""impute: its options, and which of them go with which kind of input."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pyroimpute.errors import InputError
from pyroimpute.writing import check_output, protect_inputs

from . import options
from .impute_images import impute_images
from .impute_table import FITTING_OPTIONS, impute_table
from .options import COUNT, EXISTING, PATH, SEED, say

COMMON = ("model", "out", "draws", "best_guess", "seed", "device", "overwrite")
OWN_OPTIONS = {
    "table": (
        "with_original",
        "indicators",
        "interval",
        *options.READING_OPTIONS,
        *FITTING_OPTIONS,
    ),
    "image": ("mask", "invert_mask", "dilate", "candidates", "sheet"),
    "array": ("mask", "invert_mask", "candidates"),
}


@click.command()
@click.option("--table", type=EXISTING, help="A CSV, TSV or Parquet file.")
@click.option("--image", type=EXISTING, help="An image, or a folder of them.")
@click.option("--array", type=options.EXISTING_FILE, help="A .npy file, with NaN or a --mask.")
@click.option(
    "--model",
    help="A model file.  [default: for a table, one fitted on it; for an image, mnist, which "
    "knows digits only]",
)
@click.option(
    "--out",
    type=PATH,
    help="A file; for several draws of images, a folder.  [default: NAME-imputed]",
)
@click.option(
    "--draws", type=COUNT, help="Several completions. A table's go in mice's long format."
)
@click.option("--best-guess", is_flag=True, help="Means and likeliest labels, not a random draw.")
@click.option("--seed", type=SEED, help="Makes the draws repeatable.")
@options.device
@click.option("--overwrite", is_flag=True, help="Let an output replace an input or a model.")
@click.option(
    "--mask",
    type=EXISTING,
    help="White or True where values are missing; a file, or a folder paired by name.  "
    "[default: the transparent pixels]",
)
@options.invert_mask
@click.option(
    "--dilate",
    type=click.IntRange(min=0),
    default=0,
    help="Grow an image's holes by this many pixels.",
)
@options.candidates
@click.option("--sheet", type=PATH, help="Also write one picture of the input beside its draws.")
@click.option("--with-original", is_flag=True, help="With --draws, add the table itself as .imp 0.")
@click.option("--indicators", is_flag=True, help="Add columns that say which cells were filled.")
@click.option(
    "--interval",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="LEVEL",
    help="Add an interval, such as 0.9, for each filled number, and each label's probability.",
)
@options.columns
@options.budget
@click.option("--save-model", type=PATH, help="Keep the model fitted on the table.")
def impute(**given: Any) -> None:
    """Fill the holes in a table, images or an array. Observed values come back exactly."""
    if len(inputs := [option for option in OWN_OPTIONS if given[option]]) != 1:
        raise InputError(f"Give one of {', '.join(map(options.flag, OWN_OPTIONS))}.")
    own = (option := inputs[0], *COMMON, *OWN_OPTIONS[option])
    options.refuse_options(given.keys() - own, f"does not go with {options.flag(option)}")
    if given["best_guess"] and (given["draws"] or 1) > 1:
        raise InputError("--best-guess gives one completion. Leave out either it or --draws.")
    if given["invert_mask"] and not given["mask"]:
        raise InputError("--invert-mask needs a --mask.")
    commands: dict[str, Callable[..., None]] = {
        "table": impute_table,
        "image": impute_images,
        "array": _impute_array,
    }
    commands[option](**{name: given[name] for name in own})


def _impute_array(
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
    from pyroimpute.io.filling import CELLS_AT_ONCE, ArrayFiller, Request
    from pyroimpute.randomness import some_seed

    filler = ArrayFiller(load(model, device), array, mask, invert_mask)
    request = Request(
        seed=some_seed(seed), draws=draws, best_guess=best_guess, candidates=candidates
    )
    cells = math.prod(filler.shape)
    with options.progress(
        total := cells * (draws or 1), "Filling", total > CELLS_AT_ONCE
    ) as advance:
        filler.write(out, request, advance)
    say(f"{array}: {filler.missing_cells / cells:.1%} of the values are missing. Wrote {out}.")
