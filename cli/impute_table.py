"""impute --table."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyroimpute.errors import InputError
from pyroimpute.files.suffixes import PARQUET_SUFFIXES, TABLE_SUFFIXES
from pyroimpute.files.writing import check_model_output, check_output, protect_inputs

from . import options
from .options import say

if TYPE_CHECKING:
    from pyroimpute.files.tables import TableFile
    from pyroimpute.imputers.table import TableImputer

FITTING_OPTIONS = (*options.COLUMN_OPTIONS, "steps", "minutes", "save_model")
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

    from pyroimpute.filling.table import Layout, TableFiller

    layout = Layout(
        *(
            given[name]
            for name in ("draws", "best_guess", "with_original", "indicators", "interval")
        )
    )
    if out.suffix.lower() in PARQUET_SUFFIXES:
        from pyroimpute.files.tables.parquet import arrow

        arrow()  # before the fit, not after it
    source, imputer = table_and_imputer(table, given, layout.check)
    filler, passes = (
        TableFiller(imputer, source, layout),
        (layout.draws or 1) + layout.with_original,
    )
    with options.progress(
        passes * source.rows, "Filling", source.rows > source.part_rows
    ) as advance:
        filler.write(out, given["seed"], advance)
    for notice in filler.notices:
        say(notice)
    each = f" in each of {layout.draws} draws" if (layout.draws or 1) > 1 else ""
    cells = f"{filler.filled_cells:,} cell{'s' * (filler.filled_cells != 1)}"
    say(f"Wrote {out}, with {cells} filled{each}.")
    if not (layout.draws or layout.best_guess):
        say(ONE_DRAW)


def _checked_out(table: Path, out: Path | None, given: dict[str, Any]) -> Path:
    if out is None or out.is_dir():
        suffix = ".parquet" if table.is_dir() else table.suffix or ".csv"
        out = (out or Path()) / f"{table.resolve().stem}-imputed{suffix}"
    check_output(out, (*TABLE_SUFFIXES, *filter(None, [table.suffix.lower()])))
    if not given["overwrite"]:
        inputs = table.glob("*.parquet") if table.is_dir() else [table]
        protect_inputs(inputs, [out], "Choose another --out, or add --overwrite.")
    if saved := given["save_model"]:
        check_model_output(saved, given["overwrite"])
        if saved.resolve() in (table.resolve(), out.resolve()):
            raise InputError(f"--save-model needs a file of its own, not {saved}.")
    return out


def table_and_imputer(
    path: Path, given: dict[str, Any], check: Any = None, sampled: bool = False
) -> tuple["TableFile", "TableImputer"]:
    """The file, and the model given or else one fitted on it. `check` sees the columns' names."""
    from pyroimpute import fitting
    from pyroimpute.api import load
    from pyroimpute.courses.table import table_course
    from pyroimpute.files.datasets import lasting_name
    from pyroimpute.files.tables import open_table
    from pyroimpute.imputers.table import TableImputer
    from pyroimpute.training.budget import Budget

    imputer, overrides = None, options.overrides(given)
    if given["model"]:
        options.refuse_options(given.keys() & FITTING_OPTIONS, "is for fitting, not for a --model")
        if not isinstance(loaded := load(given["model"], given["device"]), TableImputer):
            raise InputError(f"{given['model']} is a model of {loaded.model.schema}, not a table.")
        imputer = loaded
    budget = Budget(given["steps"], given["minutes"])
    source = open_table(
        path, overrides, imputer.schema if imputer else None, sampled or not imputer
    )
    if check:
        check(source.names)
    if imputer:
        for note in source.notes:
            say(note)
        return source, imputer
    course = table_course(source, None, None, overrides, None)
    some = f", fitted on {len(source.sample):,} at random" * (len(source.sample) < source.rows)
    for line in (f"{path}: {source.rows:,} rows{some}.", *course.notes):
        say(line)
    name = lasting_name(str(path))
    run = fitting.Run(budget, given["seed"] or 0, given["device"], None, name)
    imputer = TableImputer(fitting.fitted(course, run))
    if saved := given.get("save_model"):
        imputer.save(saved, given["overwrite"])
        say(f"Saved the model as {saved}.")
    return source, imputer
