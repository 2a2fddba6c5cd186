"""The model file and the resume file. Each is one safetensors file, with its settings as JSON."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import msgspec
import safetensors.torch
import torch
from msgspec import Meta
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from pyroimpute.config import MAX_MEMBERS, FullSettings, PartialSettings
from pyroimpute.errors import InputError, ModelFileError
from pyroimpute.kinds import kind_named
from pyroimpute.kinds.model import Model, Record
from pyroimpute.training.loop import Progress, Trainer
from pyroimpute.writing import atomic_file, check_model_output

FORMAT_VERSION = 3
PACKAGED = {
    name: Path(__file__).parent / "assets" / f"{name}.safetensors" for name in ("mnist", "photo")
}


@dataclass(frozen=True, kw_only=True)
class _Settings:
    members: Annotated[int, Meta(ge=1, le=MAX_MEMBERS)]
    full: FullSettings
    partial: PartialSettings | None
    history: list[Record]


def model_path(model: str | PathLike[str]) -> Path:
    """The file of a packaged model's name, or else the path given."""
    return PACKAGED.get(model, Path(model).expanduser()) if isinstance(model, str) else Path(model)


def settings_of(model: Model) -> dict[str, Any]:
    settings = _Settings(
        members=model.ensemble_size,
        full=model.full_settings,
        partial=model.partial_settings,
        history=[record.without_paths() for record in model.history],
    )
    return {"kind": model.schema.name, "schema": model.schema.settings(), **asdict(settings)}


def save_model(model: Model, path: Path, overwrite: bool) -> None:
    check_model_output(path, overwrite)
    weights = model.state_dict()
    if not _all_finite(weights):
        raise InputError("The model has non-finite weights, so it was not saved.")
    packed = {name: _smallest(tensor) for name, tensor in weights.items()}
    _write_tensors(path, "model", packed, settings_of(model))


def load_model(source: str | PathLike[str]) -> Model:
    """A frozen model on the CPU, with or without stage two."""
    path = model_path(source)
    packed, saved, version = _read_tensors(path, "model")
    weights = {
        name: each.float() if each.is_floating_point() else each for name, each in packed.items()
    }
    try:
        # On the meta device nothing is allocated, and no random number is used up.
        with torch.device("meta"):
            model = _empty_model(saved, version)
        weights = model.schema.migrate_weights(weights, model.full_settings, version)
        model.load_state_dict(weights, assign=True)
    except InputError as error:
        raise ModelFileError(f"Cannot open {path}: {error}") from error
    except msgspec.ValidationError as error:
        raise ModelFileError(f"{path} is damaged, in its settings: {error}.") from error
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, RuntimeError) as error:
        raise ModelFileError(f"{path} is damaged: its weights do not fit its settings.") from error
    if not _all_finite(weights):
        raise ModelFileError(f"{path} is damaged: it holds non-finite weights.")
    return model.requires_grad_(False).eval()


def _empty_model(saved: dict[str, Any], version: int) -> Model:
    """Every size is checked against its limit before anything is built."""
    if version < FORMAT_VERSION:
        kind_named(saved["kind"]).migrate_settings(saved, version)
    schema = kind_named(saved["kind"]).from_settings(saved["schema"])
    for stage in filter(None, (saved["full"], saved["partial"])):
        stage["networks"] = msgspec.convert(stage["networks"], schema.network_size)
    settings = msgspec.convert(saved, _Settings)
    model = Model(schema, settings.full, settings.members)
    if settings.partial:
        model.add_stage_two(settings.partial)
    model.history = settings.history
    return model


def _all_finite(weights: dict[str, Tensor]) -> bool:
    return all(tensor.sum().isfinite() for tensor in weights.values())


def _smallest(tensor: Tensor) -> Tensor:
    """In half precision where that loses nothing, as it does not for freshly trained weights."""
    if tensor.is_floating_point() and torch.equal(tensor.half().float(), tensor):
        return tensor.half()
    return tensor


class ResumeFile:
    """The weights and the trainer's state, with the options that the run was started with."""

    def __init__(self, path: Path, resuming: bool) -> None:
        self.path = path
        self.resuming = resuming
        self.options: dict[str, Any] = {}
        self.fingerprint = ""

    @cached_property
    def _saved(self) -> tuple[dict[str, Tensor], Any]:
        tensors, settings, version = _read_tensors(self.path, "resume file")
        if version < FORMAT_VERSION:
            raise InputError(
                f"{self.path} is from an earlier pyroimpute, which trained other networks. Finish "
                "the run with that version, or start afresh with --overwrite."
            )
        return tensors, settings

    @property
    def saved_options(self) -> dict[str, Any]:
        return self._saved[1]["options"]

    def save(self, model: Model, trainer: Trainer) -> None:
        tensors = model.state_dict(prefix="model.") | trainer.state_dict(prefix="trainer.")
        settings = {
            "options": self.options,
            "fingerprint": self.fingerprint,
            "history": [asdict(record) for record in model.history],
            "progress": asdict(trainer.progress),
        }
        _write_tensors(self.path, "resume file", tensors, settings)

    def restore_model(self, model: Model, fingerprint: str) -> None:
        """`fingerprint` stands for the data and the starting weights, which must not change."""
        self.fingerprint = fingerprint
        if not self.resuming:
            return
        if self._saved[1]["fingerprint"] != fingerprint:
            raise InputError(
                f"The data or the stage-one model has changed since {self.path} was written. "
                "Put it back, or start afresh with --overwrite."
            )
        self._restore(model, "model.")
        model.history = [Record(**record) for record in self._saved[1]["history"]]

    def restore_trainer(self, trainer: Trainer) -> None:
        """Only the first trainer of a resumed run has a state to take up."""
        if self.resuming:
            self._restore(trainer, "trainer.")
            trainer.progress = Progress(**self._saved[1]["progress"])
            self.resuming = False

    def _restore(self, module: nn.Module, prefix: str) -> None:
        module.load_state_dict(
            {name: self._saved[0][prefix + name] for name in module.state_dict()}
        )


def _write_tensors(path: Path, form: str, tensors: dict[str, Tensor], settings: Any) -> None:
    metadata = {
        "format": f"pyroimpute {form}",
        "format_version": str(FORMAT_VERSION),
        "settings": json.dumps(settings),
    }
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with atomic_file(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def _read_tensors(path: Path, form: str) -> tuple[dict[str, Tensor], Any, int]:
    """What `_write_tensors` put in a file of this form, and its version."""
    if not path.is_file():
        raise ModelFileError(f"There is no {form} file {path}.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"pyroimpute {form}":
                raise ModelFileError(f"{path} is a safetensors file, but not a pyroimpute {form}.")
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has format version {metadata['format_version']}, newer than this "
                    f"pyroimpute reads ({FORMAT_VERSION}). Upgrade pyroimpute."
                )
            # Copies, so that nothing depends on the file once it is read.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return tensors, json.loads(metadata["settings"]), int(metadata["format_version"])
    except ModelFileError:
        raise
    except (SafetensorError, KeyError, ValueError) as error:
        raise ModelFileError(
            f"{path} is truncated, damaged or not a pyroimpute {form} ({error})."
        ) from error
