"""Some items of a data set, at a model's own size, to score or to plot."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyroimpute.blueprints import GridSchema, Schema
from pyroimpute.courses.choosing import Wishes
from pyroimpute.courses.gathering import gather
from pyroimpute.courses.grid import GridCourse
from pyroimpute.errors import InputError
from pyroimpute.files.collections import collection_of
from pyroimpute.files.datasets import NAMES, open_data, read_dataset
from pyroimpute.files.suffixes import is_table_file


def some_items(
    data: str, schema: Schema, wishes: Wishes, most: int, seed: int, test: bool = False
) -> tuple[Any, np.ndarray | None]:
    """At most that many, at random, and their labels if the data has any."""

    def chosen(count: int) -> np.ndarray:
        return np.sort(np.random.default_rng(seed).permutation(count)[:most])

    if is_table_file(data):
        if isinstance(schema, GridSchema):
            raise InputError(f"{data} is a table, but the model is of {schema}.")
        from pyroimpute.files.tables import open_table  # imports pandas
        from pyroimpute.schema.rows import Rows

        table = open_table(Path(data).expanduser(), wishes.overrides, schema)
        return Rows(schema, table.sample.iloc[chosen(len(table.sample))], None, table.text), None
    if not isinstance(schema, GridSchema) or (data in NAMES and not schema.windowed):
        dataset = read_dataset(data, wishes.data_dir, test)
        some = chosen(len(dataset.images))
        return dataset.images[some], None if dataset.labels is None else dataset.labels[some]
    collection = collection_of(*open_data(data, None, wishes.data_dir, test))
    items = GridCourse(gather(collection, None, None, schema), None).items
    batch = items[torch.from_numpy(chosen(len(items)))]
    values = schema.coding(torch.float64).decode(batch.values, torch.float64)
    return values.masked_fill(~batch.seen, torch.nan), None
