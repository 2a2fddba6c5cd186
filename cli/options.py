"""Options and output that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pyroimpute.recipe import MAX_CANDIDATES

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)
SEED = click.IntRange(min=0)
DATA_HELP = "mnist-sample, mnist, fashion-mnist, a folder of images or a .npy array."


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def say(message: str) -> None:
    click.echo(message, err=True)


data_dir = click.option(
    "--data-dir",
    type=PATH,
    help="Where downloads are kept.  [default: $PYROIMPUTE_DATA, or ~/.cache/pyroimpute]",
)
kind = click.option("--kind", type=click.Choice(["image"]), help="What a three-axis array holds.")
candidates = click.option(
    "--candidates",
    type=click.IntRange(1, MAX_CANDIDATES),
    help="Latents that each draw is chosen from; 1 is the flow alone.  [default: the model's]",
)
invert_mask = click.option("--invert-mask", is_flag=True, help="Black is missing, not white.")
