"""The safetensors container that model files and resume files share."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from pyroimpute.errors import ModelFileError
from pyroimpute.files.writing import write_atomically

FORMAT_VERSION = 2


def write_tensors(path: Path, form: str, tensors: dict[str, Tensor], settings: Any) -> None:
    metadata = {
        "format": f"pyroimpute {form}",
        "format_version": str(FORMAT_VERSION),
        "settings": json.dumps(settings),
    }
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def read_tensors(path: Path, form: str) -> tuple[dict[str, Tensor], Any, int]:
    """The tensors and settings that `write_tensors` put in a file of this form, and its version."""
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
