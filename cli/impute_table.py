"""impute --table."""

import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyroimpute.config import DataOptions
from pyroimpute.errors import InputError
from pyroimpute.io import TABLE_SUFFIXES, TEXT_SUFFIXES, parquet_files, unpacked
from pyroimpute.writing import check_output, protect_inputs

from . import options
from .models import FITTING, check_saved_model, fitted_model, given_model
from .options import say

if TYPE_CHECKING:
    from pyroimpute.imputer import Imputer
    from pyroimpute.io.tables import TableFile

PIPE = Path("-")
FITTING_OPTIONS = (*options.COLUMN_OPTIONS, *FITTING)
ONE_DRAW = (
    "This table is one random draw. For an analysis, use --draws 20 and pool the results; for "
    "prediction, use --best-guess."
)


def impute_table(table: Path, out: Path | None, **given: Any) -> None:
    if given["with_original"] and not given["draws"]:
        raise InputError("--with-original is for the long format. Add --draws.")
    if given["interval"] and given["draws"]:
        raise InputError(
            "--interval sums up many draws in one table. Leave out either it or --draws."
        )
    with ExitStack() as stack:
        to_pipe = out == PIPE or (table == PIPE and out is None)
        if table == PIPE or to_pipe:  # a table is read more than once, and written whole or not
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if table == PIPE:
            with (table := folder / "stdin.txt").open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
        if to_pipe:
            suffix = unpacked(table).suffix.lower()
            out = folder / f"stdout{suffix if suffix in TEXT_SUFFIXES else '.csv'}"
        out = _checked_out(table, out, given)
        _fill(table, out, "standard output" if to_pipe else str(out), given)
        if to_pipe:
            with out.open("rb") as written:
                shutil.copyfileobj(written, sys.stdout.buffer)


def _fill(table: Path, out: Path, where: str, given: dict[str, Any]) -> None:

    from pyroimpute.io.table_filling import TableFiller, TableRequest
    from pyroimpute.io.tables import check_destination
    from pyroimpute.randomness import some_seed

    asked = ("draws", "best_guess", "with_original", "indicators", "interval", "only", "fill_all")
    request = TableRequest(seed=some_seed(given["seed"]), **{name: given[name] for name in asked})
    passes = (request.draws or 1) + request.with_original

    def check(source: "TableFile") -> None:
        request.check(source.names)
        check_destination(out, source, passes)

    source, imputer = table_and_imputer(table, given, check)
    filler = TableFiller(imputer, source, request)
    with options.progress(
        passes * source.rows, "Filling", source.rows > source.chunk_rows
    ) as advance:
        filler.write(out, advance)
    for notice in filler.notices:
        say(notice)
    each = f" in each of {request.draws} draws" if (request.draws or 1) > 1 else ""
    cells = f"{filler.filled_cells:,} cell{'s' * (filler.filled_cells != 1)}"
    say(f"Wrote {where}, with {cells} filled{each}.")
    if not (request.draws or request.best_guess):
        say(ONE_DRAW)


def _checked_out(table: Path, out: Path | None, given: dict[str, Any]) -> Path:
    if out is None or out.is_dir():
        suffix = ".parquet" if table.is_dir() else table.suffix or ".csv"
        name = Path(table.resolve().name)
        inner = unpacked(name).suffix if unpacked(name) != name else ""
        out = (out or Path()) / f"{unpacked(name).stem}-imputed{inner}{suffix}"
    check_output(out, (*TABLE_SUFFIXES, *filter(None, [table.suffix.lower()])))
    if not given["overwrite"]:
        inputs = parquet_files(table) if table.is_dir() else [table]
        protect_inputs(inputs, [out], "Choose another --out, or add --overwrite.")
    check_saved_model(given, table, out)
    return out


def table_and_imputer(
    path: Path, given: dict[str, Any], check: Any = None, sampled: bool = False
) -> tuple["TableFile", "Imputer"]:
    """The file, and the model given or else one fitted on it. `check` sees the file first."""
    from pyroimpute.io.tables import open_table

    table = options.table_options(given)
    imputer = given_model(given, FITTING_OPTIONS)
    source = open_table(path, table, imputer.schema if imputer else None, sampled or not imputer)
    if check:
        check(source)
    if imputer:
        for note in source.notes:
            say(note)
        return source, imputer
    some = f", fitted on {len(source.sample):,} at random" * (len(source.sample) < source.rows)
    size = f"{source.rows:,} rows{some}"
    return source, fitted_model(
        path, source.training_rows(), None, DataOptions(table=table), given, size
    )
