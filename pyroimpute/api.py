"""fit and load."""

import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import torch

from pyroimpute import fitting
from pyroimpute.checkpoint import load_model
from pyroimpute.courses.choosing import Wishes, course_for
from pyroimpute.devices import choose_device
from pyroimpute.errors import ModelFileError
from pyroimpute.files.datasets import lasting_name
from pyroimpute.imputers.base import Imputer
from pyroimpute.imputers.grid import GridImputer
from pyroimpute.model import Model
from pyroimpute.schema.overrides import Bounds, Overrides
from pyroimpute.training.budget import Budget


def imputer_for(model: Model) -> Imputer:
    if model.schema.kind != "table":
        return GridImputer(model)
    from pyroimpute.imputers.table import TableImputer  # imports pandas

    return TableImputer(model)


def load(model: str | PathLike[str], device: str | torch.device = "cpu") -> Imputer:
    """The imputer in a model file, or the packaged one named "mnist"."""
    loaded = load_model(model)
    if not loaded.partial:
        raise ModelFileError(
            f"{model} holds stage one only, which cannot impute. Finish it with: "
            f"pyroimpute train-partial --full {model}"
        )
    return imputer_for(loaded.to(choose_device(device)))


def load_grid_imputer(model: str, device: str = "auto") -> GridImputer:
    if not isinstance(imputer := load(model, device), GridImputer):
        raise ModelFileError(f"{model} is a model of a table. Use it with --table.")
    return imputer


def fit(
    data: Any,
    missing: Any = None,
    *,
    kind: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    size: str | None = None,
    layout: str | None = None,
    latent_dim: int | None = None,
    flow: str | Sequence[str] | None = "planar,iaf",
    preset: str = "default",
    members: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    verbose: bool | None = None,
    categorical: Iterable[Hashable] = (),
    numeric: Iterable[Hashable] = (),
    ignore: Iterable[Hashable] = (),
    bounds: Mapping[Any, Bounds] | None = None,
    day_first: bool | None = None,
) -> Imputer:
    """Train both stages on a table or an array, or on anything that the commands' `--data` takes.

    `steps` is for each stage of each member, and `minutes` for the whole fit. The last five
    options are for tables. By default, progress is shown once a fit has taken some seconds. The
    caller's param store and random state are left as they were.
    """
    name = lasting_name(str(data)) if isinstance(data, str | PathLike) else None
    run = fitting.Run(Budget(steps, minutes), seed, choose_device(device), verbose, name)
    overrides = Overrides(categorical, numeric, ignore, bounds or {}, day_first)
    course = course_for(data, missing, Wishes(kind, size, layout, overrides))
    for note in course.notes if verbose else ():
        print(note, file=sys.stderr)
    return imputer_for(fitting.fitted(course, run, latent_dim, members, flow, preset))
