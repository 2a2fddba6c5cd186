"""plot latent, plot draws and plot table."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pyroimpute.config import DataOptions
from pyroimpute.errors import InputError
from pyroimpute.writing import atomic_file, check_output, protect_inputs

from . import options
from .impute_table import table_and_imputer
from .options import DATA_HELP, EXISTING_FILE, PATH, SEED, say, together

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pyroimpute.imputer import Imputer

FORMATS = (".png", ".pdf", ".svg")
PLOTTED_ITEMS = 5000


@click.group()
def plot() -> None:
    """Draw a model's latent space, its completions of an image, or checks on a table."""


def _shared(out: str, needs_image: bool) -> options.Decorator:
    return together(
        click.option(
            "--model",
            "models",
            multiple=True,
            default=["mnist"],
            help="A model file, or mnist. Repeat it to compare models.",
        ),
        click.option("--image", type=EXISTING_FILE, required=needs_image, help="A partial image."),
        click.option("--mask", type=EXISTING_FILE, help="White where pixels are missing."),
        options.invert_mask,
        click.option("--out", type=PATH, default=out, help=f"A {', '.join(FORMATS)} file."),
    )


@plot.command()
@_shared("latent.png", needs_image=False)
@click.option("--data", help=f"Shown under the density: {DATA_HELP}  [default: the training data]")
@options.data_dir
def latent(
    models: Sequence[str],
    image: Path | None,
    mask: Path | None,
    invert_mask: bool,
    out: Path,
    data: str | None,
    data_dir: Path | None,
) -> None:
    """Decoded grids of the latent space or, with --image, that image's posterior density."""
    _check_out(out, image, mask)
    if mask and not image:
        raise InputError("--mask needs an --image.")
    from pyroimpute.analysis import image_plots
    from pyroimpute.io.datasets import SAMPLE, sample_items
    from pyroimpute.io.images import read_holed

    imputers = _load(models)
    if image:
        first = next(iter(imputers.values())).model
        trained_on = first.history[0].data
        # The packaged sample is part of MNIST, and needs no download.
        if not (data := data or (SAMPLE if trained_on == "mnist" else trained_on)):
            raise InputError(f"{models[0]} does not name the data it learnt. Give --data.")
        items, labels = sample_items(
            data, first.schema, DataOptions(data_dir=data_dir), PLOTTED_ITEMS, 0
        )
        x, missing = read_holed(image, mask, invert_mask).arrays
        figure = image_plots.plot_posterior(imputers, x, missing, items, labels)
    else:
        figure = image_plots.plot_latent_grids(imputers)
    _save(figure, out)


@plot.command()
@_shared("draws.png", needs_image=True)
@click.option("--draws", "count", type=click.IntRange(1, 1024), default=64, help="For each model.")
@options.candidates
@click.option("--seed", type=SEED, default=0, help="For the draws.")
def draws(
    models: Sequence[str],
    image: Path,
    mask: Path | None,
    invert_mask: bool,
    out: Path,
    count: int,
    candidates: int | None,
    seed: int,
) -> None:
    """A partial image beside each model's draws for it, as the model sees them."""
    _check_out(out, image, mask)
    from pyroimpute.analysis import image_plots
    from pyroimpute.io.images import read_holed

    x, missing = read_holed(image, mask, invert_mask).arrays
    _save(image_plots.plot_draws(_load(models), x, missing, count, seed, candidates), out)


@plot.command()
@click.option(
    "--table", "path", type=options.EXISTING, required=True, help="A CSV, TSV or Parquet file."
)
@click.option("--model", help="A model file.  [default: one fitted on the table]")
@click.option("--out", type=PATH, default="table.png", help=f"A {', '.join(FORMATS)} file.")
@click.option(
    "--draws", "count", type=click.IntRange(1, 100), default=5, help="Shown for each column."
)
@click.option("--seed", type=SEED, default=0, help="For the fit and the draws.")
@options.device
@options.columns
@options.budget
def table(path: Path, out: Path, count: int, **given: Any) -> None:
    """A table's holes, observed against imputed values, and how well intervals hold the truth."""
    _check_out(out, path)
    from pyroimpute.analysis.table_checks import plot_checks, table_checks

    source, imputer = table_and_imputer(path, given, sampled=True)
    checks = table_checks(imputer, source.training_rows(), count, given["seed"])
    for level, share in checks.coverage.items():
        say(f"{level:.0%} intervals held {share:.0%} of {checks.hidden_cells:,} hidden cells.")
    _save(plot_checks(checks), out)


def _load(models: Sequence[str]) -> "dict[str, Imputer]":
    from pyroimpute.api import load
    from pyroimpute.kinds.grid.images import ImageSchema

    stems = [Path(model).stem for model in models]
    titles = stems if len(set(stems)) == len(stems) else models
    imputers = {title: load(model, "auto") for title, model in zip(titles, models, strict=True)}
    for imputer in imputers.values():
        ImageSchema.expect(imputer.schema)
    return imputers


def _check_out(out: Path, *inputs: Path | None) -> None:
    check_output(out, FORMATS)
    protect_inputs(inputs, [out], "Choose another --out.")


def _save(figure: "Figure", out: Path) -> None:
    with atomic_file(out) as file:
        figure.savefig(file, format=out.suffix[1:].lower(), dpi=110)
    say(f"Wrote {out}.")
