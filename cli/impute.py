"""impute: its options, and which of them go with which kind of input."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pyroimpute.config import DataOptions
from pyroimpute.errors import InputError
from pyroimpute.io import ARRAY_SUFFIXES
from pyroimpute.writing import check_output, protect_inputs

from . import options
from .impute_images import impute_images
from .impute_table import FITTING_OPTIONS, impute_table
from .models import FITTING, check_saved_model, fitted_model, given_model
from .options import COUNT, EXISTING, PATH, SEED, say

COMMON = ("model", "out", "draws", "best_guess", "seed", "device", "overwrite")
ARRAY_FITTING = ("kind", "channels_last", *FITTING)
OWN_OPTIONS = {
    "table": (
        "with_original",
        "indicators",
        "interval",
        "only",
        "fill_all",
        *options.READING_OPTIONS,
        *FITTING_OPTIONS,
    ),
    "image": ("mask", "invert_mask", "dilate", "candidates", "sheet"),
    "array": ("mask", "invert_mask", "candidates", *ARRAY_FITTING),
}


@click.command()
@click.option(
    "--table",
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
    help="A text, Excel, Parquet, Stata or SPSS file, or - for standard input.",
)
@click.option("--image", type=EXISTING, help="An image, or a folder of them.")
@click.option(
    "--array", type=options.EXISTING_FILE, help="A .npy or WAV file, with NaN or a --mask."
)
@click.option(
    "--model",
    help="A model file, photo or mnist.  [default: for an image, whichever of those two suits it; "
    "otherwise, one fitted on the input]",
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
@click.option("--only", multiple=True, metavar="A,B", help="Fill only these columns.")
@click.option("--fill-all", is_flag=True, help="Also fill cells that do not apply.")
@options.columns
@options.kind
@options.channels_last
@options.budget
@click.option("--save-model", type=PATH, help="Keep the model fitted on the input.")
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


def _impute_array(array: Path, mask: Path | None, out: Path | None, **given: Any) -> None:
    suffixes = ARRAY_SUFFIXES if array.suffix.lower() == ".wav" else (".npy",)
    if out is None or out.is_dir():
        out = (out or Path()) / f"{array.stem}-imputed{suffixes[-1]}"
    check_output(out, suffixes)
    if out.suffix.lower() == ".wav" and (given["draws"] or 1) > 1:
        raise InputError("A WAV file holds one draw. For several, end --out in .npy.")
    if not given["overwrite"]:
        protect_inputs([array, mask], [out], "Choose another --out, or add --overwrite.")
    check_saved_model(given, array, out)

    from pyroimpute.io.filling import CELLS_AT_ONCE, ArrayFiller, Request
    from pyroimpute.randomness import some_seed

    filler = ArrayFiller(array, mask, given["invert_mask"])
    data_options = DataOptions(
        kind=given["kind"] or ("signal" if array.suffix.lower() == ".wav" else None),
        channels_last=given["channels_last"],
        invert_mask=given["invert_mask"],
    )
    imputer = given_model(given, ARRAY_FITTING) or fitted_model(
        array, array, mask, data_options, given
    )
    asked = ("draws", "best_guess", "candidates")
    request = Request(seed=some_seed(given["seed"]), **{name: given[name] for name in asked})
    cells = math.prod(filler.shape)
    total = cells * (request.draws or 1)
    with options.progress(total, "Filling", total > CELLS_AT_ONCE) as advance:
        filler.write(imputer, out, request, advance)
    say(f"{array}: {filler.missing_cells / cells:.1%} of the values are missing. Wrote {out}.")
