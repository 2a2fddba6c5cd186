"""The file from which a stopped run goes on."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pyroimpute.errors import InputError
from pyroimpute.files.tensors import FORMAT_VERSION, read_tensors, write_tensors
from pyroimpute.model import Model, Record
from pyroimpute.training.loop import Progress, Trainer


class ResumeFile:
    """The weights and the trainer's state, with the options that the run was started with."""

    def __init__(self, path: Path, resuming: bool) -> None:
        self.path, self.resuming = path, resuming
        self.options: dict[str, Any] = {}
        self.fingerprint = ""

    @cached_property
    def _saved(self) -> tuple[dict[str, Tensor], Any]:
        tensors, settings, version = read_tensors(self.path, "resume file")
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
        write_tensors(self.path, "resume file", tensors, settings)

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
