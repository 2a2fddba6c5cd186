"""The model that a command fills with: the one given, or one fitted on its input."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyroimpute.config import DataOptions, FitOptions
from pyroimpute.errors import InputError
from pyroimpute.writing import check_model_output

from . import options
from .options import say

if TYPE_CHECKING:
    from pyroimpute.imputer import Imputer

FITTING = ("steps", "minutes", "save_model")


def check_saved_model(given: dict[str, Any], *others: Path) -> None:
    if saved := given["save_model"]:
        check_model_output(saved, given["overwrite"])
        if saved.resolve() in (each.resolve() for each in others):
            raise InputError(f"--save-model needs a file of its own, not {saved}.")


def given_model(given: dict[str, Any], fitting: Iterable[str]) -> "Imputer | None":
    from pyroimpute.api import load

    if not given["model"]:
        return None
    options.refuse_options(given.keys() & fitting, "is for fitting, not for a --model")
    return load(given["model"], given["device"])


def fitted_model(
    path: Path,
    data: Any,
    missing: Any,
    data_options: DataOptions,
    given: dict[str, Any],
    size: str = "",
) -> "Imputer":
    """`size` describes the input, if the model's schema would not."""
    from pyroimpute.api import Run, fit_model
    from pyroimpute.imputer import Imputer
    from pyroimpute.io.datasets import lasting_name

    def announce(plan: Any) -> None:
        for line in (f"{path}: {size or plan.schema}.", *plan.notes):
            say(line)

    fit_options = FitOptions(
        steps=given["steps"],
        minutes=given["minutes"],
        seed=given["seed"] or 0,
        device=given["device"],
    )
    run = Run(announce=announce, data_name=lasting_name(str(path)))
    imputer = Imputer(fit_model(data, missing, data_options, fit_options, run))
    if saved := given.get("save_model"):
        imputer.save(saved, given["overwrite"])
        say(f"Saved the model as {saved}.")
    return imputer
