"""Options and output that several commands share."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pyroimpute.config import KINDS, MAX_CANDIDATES, FileOptions, TableOptions
from pyroimpute.errors import InputError, printable

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)
SEED = click.IntRange(min=0)
DATA_HELP = "mnist-sample, mnist, fashion-mnist, images, a .npy array, or a table's file."
data_dir = click.option(
    "--data-dir",
    type=PATH,
    help="Where downloads are kept.  [default: $PYROIMPUTE_DATA, or ~/.cache/pyroimpute]",
)
kind = click.option(
    "--kind",
    type=click.Choice(KINDS),
    help="What an array holds, if its shape could mean two things.",
)
candidates = click.option(
    "--candidates",
    type=click.IntRange(1, MAX_CANDIDATES),
    help="Latents that each draw is chosen from; 1 is the flow alone.  [default: the model's]",
)
channels_last = click.option(
    "--channels-last",
    is_flag=True,
    help="Series are (n, time, features), or one is (time, features).",
)
invert_mask = click.option("--invert-mask", is_flag=True, help="Black is missing, not white.")
device = click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
FILE_OPTIONS = ("header", "sep", "decimal", "encoding", "worksheet")
READING_OPTIONS = ("missing", "day_first", *FILE_OPTIONS)
COLUMN_OPTIONS = (
    "categorical",
    "numeric",
    "ignore",
    "bounds",
    "time",
    "group",
    "independent",
    "rule",
    "no_found_rules",
)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def say(message: str) -> None:
    show(message, err=True)


def show(text: str, err: bool = False) -> None:
    """With whatever the console could not show, or would obey, escaped."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "ascii"
    click.echo(printable(text, "\n").encode(encoding, "backslashreplace").decode(encoding), err=err)


budget = together(
    click.option("--steps", type=COUNT, help="Training steps for each stage."),
    click.option("--minutes", type=float, help="Time for all the training."),
)
reading = together(
    click.option(
        "--missing", multiple=True, metavar="TOKEN", help="What a table's holes are written as."
    ),
    click.option(
        "--day-first/--month-first", default=None, help="How to read a date such as 01/02/2024."
    ),
    click.option(
        "--header/--no-header", default=None, help="Whether a first row names the columns."
    ),
    click.option(
        "--sep", help="What is between cells: a character, tab or space.  [default: found]"
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="[default: found]"),
    click.option("--encoding", help="Of a text file, such as cp1252 or utf-16."),
    click.option("--worksheet", metavar="NAME", help="Of a workbook.  [default: the largest]"),
)
columns = together(
    click.option("--categorical", multiple=True, metavar="A,B", help="Columns that hold labels."),
    click.option("--numeric", multiple=True, metavar="A,B", help="Columns that hold numbers."),
    click.option("--ignore", multiple=True, metavar="A,B", help="Columns to pass through."),
    click.option(
        "--bounds", multiple=True, metavar="A=LOW:HIGH", help="Limits for a column's draws."
    ),
    click.option("--time", metavar="COLUMN", help="Rows are moments in time.  [default: found]"),
    click.option("--group", metavar="A,B", help="Rows belong together.  [default: found]"),
    click.option("--independent", is_flag=True, help="Rows are neither in time nor in groups."),
    click.option(
        "--rule",
        multiple=True,
        metavar="TEXT",
        help='One that filled rows keep, such as "end >= start".',
    ),
    click.option("--no-found-rules", is_flag=True, help="Keep only the rules given."),
    reading,
)


def table_options(given: dict[str, Any]) -> TableOptions:
    """What the table options among a command's values say."""
    bounds = {}
    for entry in given.get("bounds", ()):
        name, _, limits = entry.rpartition("=")
        if not name or limits.count(":") != 1:
            raise InputError(f"--bounds takes COLUMN=LOW:HIGH, as in age=0:120, not {entry!r}.")
        low, high = limits.split(":")
        bounds[name] = low or None, high or None
    keys = {name: given.get(name) for name in ("time", "group")}
    if given.get("independent"):
        if any(keys.values()):
            raise InputError(
                "--independent turns off --time and --group. Leave out either it or them."
            )
        keys = dict.fromkeys(keys, False)
    return TableOptions(
        **keys,
        categorical=tuple(given.get("categorical", ())),
        numeric=tuple(given.get("numeric", ())),
        ignore=tuple(given.get("ignore", ())),
        bounds=bounds,
        rules=tuple(given.get("rule", ())) or None,
        found_rules=not given.get("no_found_rules"),
        day_first=given["day_first"],
        file=FileOptions(
            missing_tokens=tuple(given["missing"]),
            **{name: given.get(name) for name in FILE_OPTIONS},
        ),
    )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse_options(names: Iterable[str], reason: str) -> None:
    context = click.get_current_context()
    for name in names:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise InputError(f"{flag(name)} {reason}.")


@contextmanager
def progress(total: int, label: str, shown: bool) -> Iterator[Callable[[int], object]]:
    """Gives a function to tell how many more of the `total` are done."""
    from tqdm import tqdm

    with tqdm(total=total, desc=label, disable=None if shown else True, unit_scale=True) as bar:
        yield bar.update
