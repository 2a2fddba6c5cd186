"""From the user's data to the course for its kind."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from pyroimpute.blueprints import GridSchema, Schema
from pyroimpute.courses.base import Course
from pyroimpute.courses.gathering import gather
from pyroimpute.courses.grid import GridCourse
from pyroimpute.errors import InputError
from pyroimpute.files.collections import collection_of
from pyroimpute.files.datasets import open_data
from pyroimpute.files.suffixes import is_table_file
from pyroimpute.recipe import KINDS, LAYOUTS, SIZES, choose
from pyroimpute.schema.overrides import Overrides


@dataclass(frozen=True)
class Wishes:
    """What the user says about the data and the model for it. None leaves it to the data."""

    kind: str | None = None
    size: str | None = None
    layout: str | None = None
    overrides: Overrides = field(default_factory=Overrides)
    data_dir: Path | None = None
    invert_mask: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("kind", KINDS), ("size", SIZES), ("layout", LAYOUTS)):
            if getattr(self, name) is not None:
                choose(name, getattr(self, name), choices)


def course_for(data: Any, missing: Any, wishes: Wishes, schema: Schema | None = None) -> Course:
    """`schema` is stage one's, if that is already trained."""
    kind = schema.kind if schema else wishes.kind
    table_file = isinstance(data, str | PathLike) and is_table_file(str(data))
    if not table_file:
        data, missing = open_data(data, missing, wishes.data_dir, invert=wishes.invert_mask)
    if (table_file or _axes(data) in (1, 2)) if kind is None else kind == "table":
        from pyroimpute.courses.table import table_course  # imports pandas

        return table_course(data, missing, wishes.size, wishes.overrides, schema)
    if table_file:
        raise InputError(f"{data} is a table, not {schema or f'data of kind {kind}'}.")
    if wishes.overrides != Overrides():
        raise InputError("Options that name columns are for tables, and this data is not one.")
    known = schema if isinstance(schema, GridSchema) else None
    return GridCourse(gather(collection_of(data, missing), kind, wishes.layout, known), wishes.size)


def _axes(data: Any) -> int:
    if isinstance(data, Sequence) and not isinstance(data, str) and data:
        return 1 + _axes(data[0])
    return getattr(data, "ndim", 0)
