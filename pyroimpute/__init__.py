"""Draw many plausible completions of partial data, with probabilities."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyroimpute.analysis.pooling import pool
    from pyroimpute.analysis.scores import evaluate
    from pyroimpute.api import fit, load
    from pyroimpute.errors import InputError, ModelFileError, PyroimputeError, TrainingError
    from pyroimpute.imputer import Imputer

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
    "pool",
]
_HOMES = {
    "Imputer": "imputer",
    "fit": "api",
    "load": "api",
    "evaluate": "analysis.scores",
    "pool": "analysis.pooling",
}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `pyroimpute --help` should not pay.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
