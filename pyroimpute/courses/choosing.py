"""From the user's data to the course for its kind."""

import sys
from os import PathLike
from pathlib import Path
from typing import Any

from pyroimpute.blueprints import Schema
from pyroimpute.courses.base import Course
from pyroimpute.courses.grid import GridCourse
from pyroimpute.errors import InputError
from pyroimpute.files.datasets import read_dataset
from pyroimpute.files.suffixes import is_table_file
from pyroimpute.recipe import KINDS, SIZES, choose
from pyroimpute.schema.images import ImageSchema, training_pixels
from pyroimpute.schema.overrides import Overrides


def course_for(
    data: Any,
    missing: Any,
    kind: str | None,
    size: str | None,
    overrides: Overrides,
    schema: Schema | None = None,
    data_dir: Path | None = None,
) -> Course:
    """`schema` is stage one's, if that is already trained."""
    kind = schema.kind if schema else kind and choose("kind", kind, KINDS)
    size = size and choose("size", size, SIZES)
    if isinstance(data, str | PathLike) and not is_table_file(str(data)):
        dataset = read_dataset(str(data), data_dir)
        data, missing = dataset.images, dataset.missing if missing is None else missing
    if _is_table(data) if kind is None else kind == "table":
        from pyroimpute.courses.table import table_course  # imports pandas

        return table_course(data, missing, size, overrides, schema)
    if isinstance(data, str | PathLike):
        raise InputError(f"{data} is a table, not {schema or f'data of kind {kind}'}.")
    if overrides != Overrides():
        raise InputError("Options that name columns are for tables, and this data is not one.")
    known = schema if isinstance(schema, ImageSchema) else None
    return GridCourse(training_pixels(data, missing, kind), size, known)


def _is_table(data: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if isinstance(data, str | PathLike) or (pandas and isinstance(data, pandas.Series)):
        return True
    axes = 0
    while isinstance(data, list | tuple) and data:
        data, axes = data[0], axes + 1
    return axes + getattr(data, "ndim", 0) in (1, 2)
