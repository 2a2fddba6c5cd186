"""impute --table."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyroimpute.config import DataOptions
from pyroimpute.errors import InputError
from pyroimpute.io import PARQUET_SUFFIXES, TABLE_SUFFIXES
from pyroimpute.writing import check_output, protect_inputs

from . import options
from .models import FITTING, check_saved_model, fitted_model, given_model
from .options import say

if TYPE_CHECKING:
    from pyroimpute.imputer import Imputer
    from pyroimpute.io.tables import TableFile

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
    out = _checked_out(table, out, given)

    from pyroimpute.io.table_filling import TableFiller, TableRequest
    from pyroimpute.randomness import some_seed

    asked = ("draws", "best_guess", "with_original", "indicators", "interval", "only", "fill_all")
    request = TableRequest(seed=some_seed(given["seed"]), **{name: given[name] for name in asked})
    if out.suffix.lower() in PARQUET_SUFFIXES:
        from pyroimpute.io.tables.parquet import arrow

        arrow()  # before the fit, not after it
    source, imputer = table_and_imputer(table, given, request.check)
    filler = TableFiller(imputer, source, request)
    passes = (request.draws or 1) + request.with_original
    with options.progress(
        passes * source.rows, "Filling", source.rows > source.chunk_rows
    ) as advance:
        filler.write(out, advance)
    for notice in filler.notices:
        say(notice)
    each = f" in each of {request.draws} draws" if (request.draws or 1) > 1 else ""
    cells = f"{filler.filled_cells:,} cell{'s' * (filler.filled_cells != 1)}"
    say(f"Wrote {out}, with {cells} filled{each}.")
    if not (request.draws or request.best_guess):
        say(ONE_DRAW)


def _checked_out(table: Path, out: Path | None, given: dict[str, Any]) -> Path:
    if out is None or out.is_dir():
        suffix = ".parquet" if table.is_dir() else table.suffix or ".csv"
        out = (out or Path()) / f"{table.resolve().stem}-imputed{suffix}"
    check_output(out, (*TABLE_SUFFIXES, *filter(None, [table.suffix.lower()])))
    if not given["overwrite"]:
        inputs = table.glob("*.parquet") if table.is_dir() else [table]
        protect_inputs(inputs, [out], "Choose another --out, or add --overwrite.")
    check_saved_model(given, table, out)
    return out


def table_and_imputer(
    path: Path, given: dict[str, Any], check: Any = None, sampled: bool = False
) -> tuple["TableFile", "Imputer"]:
    """The file, and the model given or else one fitted on it. `check` sees the columns' names."""
    from pyroimpute.io.tables import open_table

    table = options.table_options(given)
    imputer = given_model(given, FITTING_OPTIONS)
    source = open_table(path, table, imputer.schema if imputer else None, sampled or not imputer)
    if check:
        check(source.names)
    if imputer:
        for note in source.notes:
            say(note)
        return source, imputer
    some = f", fitted on {len(source.sample):,} at random" * (len(source.sample) < source.rows)
    size = f"{source.rows:,} rows{some}"
    return source, fitted_model(
        path, source.training_rows(), None, DataOptions(table=table), given, size
    )
