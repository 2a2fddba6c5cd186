"""The model file: one safetensors file that holds the weights and all the settings."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyroimpute.blueprints import schema_from_settings
from pyroimpute.errors import InputError, ModelFileError
from pyroimpute.files.tensors import read_tensors, write_tensors
from pyroimpute.files.writing import check_model_output
from pyroimpute.limits import absurd_sizes
from pyroimpute.migration import migrated
from pyroimpute.model import Model, Record
from pyroimpute.recipe import FullSettings, GridSize, PartialSettings, TableSize

PACKAGED = {"mnist": Path(__file__).parent / "assets" / "mnist.safetensors"}


def model_path(model: str | PathLike[str]) -> Path:
    """The file of a packaged model's name, or else the path given."""
    return PACKAGED.get(model, Path(model).expanduser()) if isinstance(model, str) else Path(model)


def settings_of(model: Model) -> dict[str, Any]:
    return {
        "kind": model.schema.kind,
        "schema": asdict(model.schema),
        "members": model.members,
        "full": asdict(model.full_settings),
        "partial": model.partial_settings and asdict(model.partial_settings),
        "history": [asdict(record) for record in model.history],
    }


def save_model(model: Model, path: Path, overwrite: bool) -> None:
    check_model_output(path, overwrite)
    weights = model.state_dict()
    if not _all_finite(weights):
        raise InputError("The model has non-finite weights, so it was not saved.")
    packed = {name: _smallest(tensor) for name, tensor in weights.items()}
    write_tensors(path, "model", packed, settings_of(model))


def load_model(source: str | PathLike[str]) -> Model:
    """A frozen model on the CPU, with or without stage two."""
    path = model_path(source)
    packed, settings, version = read_tensors(path, "model")
    if absurd := next(absurd_sizes(settings), None):
        raise ModelFileError(f"{path} is damaged: its settings ask for {absurd}.")
    weights = {
        name: each.float() if each.is_floating_point() else each for name, each in packed.items()
    }
    try:
        weights = migrated(weights, settings, version)
        # On the meta device nothing is allocated, and no random number is used up.
        with torch.device("meta"):
            model = _empty_model(settings)
        model.load_state_dict(weights, assign=True)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, RuntimeError) as error:
        raise ModelFileError(f"{path} is damaged: its weights do not fit its settings.") from error
    if not _all_finite(weights):
        raise ModelFileError(f"{path} is damaged: it holds non-finite weights.")
    return model.requires_grad_(False).eval()


def _empty_model(settings: dict[str, Any]) -> Model:
    def with_networks(stage: dict[str, Any]) -> dict[str, Any]:
        size = TableSize if settings["kind"] == "table" else GridSize
        return stage | {"networks": size(**stage["networks"])}

    schema = schema_from_settings(settings["kind"], settings["schema"])
    model = Model(schema, FullSettings(**with_networks(settings["full"])), settings["members"])
    if settings["partial"]:
        model.add_stage_two(PartialSettings(**with_networks(settings["partial"])))
    model.history = [Record(**record) for record in settings["history"]]
    return model


def _all_finite(weights: dict[str, Tensor]) -> bool:
    return all(tensor.sum().isfinite() for tensor in weights.values())


def _smallest(tensor: Tensor) -> Tensor:
    """In half precision where that loses nothing, as it does not for freshly trained weights."""
    if tensor.is_floating_point() and torch.equal(tensor.half().float(), tensor):
        return tensor.half()
    return tensor
