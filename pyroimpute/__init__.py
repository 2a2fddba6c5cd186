"""Draw many plausible completions of partial data, with probabilities."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyroimpute.analysis.scores import evaluate
    from pyroimpute.errors import InputError, ModelFileError, PyroimputeError, TrainingError
    from pyroimpute.imputer import Imputer, fit, load

__version__ = "0.1.0"
__all__ = [
    "Imputer",
    "InputError",
    "ModelFileError",
    "PyroimputeError",
    "TrainingError",
    "evaluate",
    "fit",
    "load",
]
_HOMES = {"Imputer": "imputer", "fit": "imputer", "load": "imputer", "evaluate": "analysis.scores"}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `pyroimpute --help` should not pay.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
