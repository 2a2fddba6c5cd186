"""evaluate."""

import json
from pathlib import Path
from typing import Any

import click

from pyroimpute.config import DataOptions
from pyroimpute.io import is_table_file

from . import options
from .options import COUNT, DATA_HELP, EXISTING_FILE, SEED, say


@click.command()
@click.option("--model", required=True, help="A model file, or mnist.")
@click.option("--data", required=True, help=f"{DATA_HELP} A download's test split is used.")
@options.data_dir
@click.option(
    "--mask",
    type=EXISTING_FILE,
    help="White or True where to hide, at the model's size.  [default: the training mixture]",
)
@options.invert_mask
@click.option(
    "--items", type=COUNT, default=1000, help="Score at most this many, chosen at random."
)
@click.option("--draws", type=click.IntRange(min=2), default=10, help="For rmse and energy.")
@click.option("--particles", type=COUNT, default=100, help="Importance samples for nll.")
@options.candidates
@options.reading
@options.device
@click.option("--seed", type=SEED, default=0, help="For the items, holes and draws.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def evaluate(
    model: str,
    data: str,
    data_dir: Path | None,
    mask: Path | None,
    invert_mask: bool,
    items: int,
    draws: int,
    particles: int,
    candidates: int | None,
    seed: int,
    as_json: bool,
    device: str,
    **reading: Any,
) -> None:
    """Hide part of some data and score the model's fills. Lower is better."""
    import pyroimpute
    from pyroimpute.io.datasets import read_holes, sample_items, trained_on

    imputer = pyroimpute.load(model, device)
    if is_table_file(data):
        options.refuse_options(["mask", "invert_mask"], "is not for tables")
    data_options = DataOptions(table=options.table_options(reading), data_dir=data_dir)
    truth = sample_items(data, imputer.schema, data_options, items, seed, test=True)[0]
    if any(trained_on(record, data) for record in imputer.model.history):
        say(f"The model was trained on {data}, so these scores flatter it. Use held-out data.")
    holes = read_holes(mask, invert_mask) if mask else None
    scores = pyroimpute.evaluate(
        imputer,
        truth,
        holes,
        draws=draws,
        particles=particles,
        seed=seed,
        candidates=candidates,
    )
    if as_json:
        click.echo(json.dumps(scores))
        return
    click.echo(f"{scores['items']:,} items, {scores['hidden_share']:.0%} hidden")
    click.echo(f"{'':<12}{'model':>10}{'mean fill':>12}")
    for name, value in scores["model"].items():
        baseline = f"{scores['mean_fill'][name]:12.3f}" if name in scores["mean_fill"] else ""
        click.echo(f"{name:<12}{value:10.3f}{baseline}")
    if scores["impossible"]:
        click.echo(f"nll leaves out {scores['impossible']:,} with a value that cannot be drawn.")
