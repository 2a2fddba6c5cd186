"""The commands: parse, call the library, print. Each imports torch only when it runs."""

from typing import Any

import click

from pyroimpute import __version__
from pyroimpute.errors import PyroimputeError, printable

from .evaluate import evaluate
from .impute import impute
from .info import info
from .plot import plot
from .train import train, train_full, train_partial


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (PyroimputeError, OSError) as error:
            raise click.ClickException(printable(str(error), "\n")) from error


@click.group(
    cls=_Commands,
    commands=[train_full, train_partial, train, impute, evaluate, plot, info],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="pyroimpute")
def main() -> None:
    """Draw many plausible completions of a partial table or image.

    \b
    Try:  pyroimpute impute --table survey.csv --out filled.csv
          pyroimpute impute --image digit.png --mask mask.png --draws 8
    """
