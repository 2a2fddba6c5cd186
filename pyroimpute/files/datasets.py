"""Training and evaluation data by name or path."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyroimpute.errors import InputError
from pyroimpute.files.collections import Pictures
from pyroimpute.files.holed import paired_files
from pyroimpute.files.images import READABLE, read_mask

ASSETS = Path(__file__).parent.parent / "assets"
SAMPLE = "mnist-sample"
TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
NAMES = (SAMPLE, *TORCHVISION)


class Dataset(NamedTuple):
    images: np.ndarray
    labels: np.ndarray | None = None


def read_dataset(data: str, data_dir: Path | None = None, test: bool = False) -> Dataset:
    """A named set or a .npy array. `test` picks a named set's test split."""
    if data == SAMPLE:
        with np.load(ASSETS / "mnist-sample.npz") as sample:
            return Dataset(sample["images"], labels=sample["labels"])
    if data in TORCHVISION:
        return _from_torchvision(TORCHVISION[data], data_dir, test)
    path = Path(data).expanduser()
    if path.is_file() and path.suffix.lower() == ".npy":
        return Dataset(read_array(path))
    raise InputError(
        f"{'Cannot use' if path.exists() else 'There is no'} {data}. The data must be "
        f"{', '.join(NAMES)}, an image or a folder of them, a .npy array, or a CSV, TSV or "
        "Parquet table."
    )


def read_array(path: Path) -> np.ndarray:
    """Memory-mapped, so that only what is used is read."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} as a .npy array of numbers: {error}") from error


def open_data(
    data: Any,
    missing: Any = None,
    data_dir: Path | None = None,
    test: bool = False,
    invert: bool = False,
) -> tuple[Any, Any]:
    """Names and paths as arrays, or as `Pictures`. Anything else is returned as it is."""
    mask = Path(missing).expanduser() if isinstance(missing, str | os.PathLike) else None
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        if data not in NAMES and (
            path.is_dir() or (path.is_file() and path.suffix.lower() in READABLE)
        ):
            if missing is not None and mask is None:
                raise InputError(
                    "For image files, missing= must be a mask's file or a folder of them."
                )
            return Pictures(paired_files(path, mask), invert), None
        data = read_dataset(str(data), data_dir, test).images
    return data, read_holes(mask, invert) if mask else missing


def read_holes(path: Path, invert: bool) -> np.ndarray:
    if path.suffix.lower() != ".npy":
        return read_mask(path, invert)
    return read_array(path) == 0 if invert else read_array(path)


def lasting_name(data: str) -> str:
    """A name for the data that still finds it from another folder."""
    return data if data in NAMES else str(Path(data).expanduser().resolve())


def trained_on(training_data: str | None, test_data: str) -> bool:
    """Whether a model that learnt the one has seen the items that the other gives for testing."""
    if test_data in NAMES:
        return test_data == SAMPLE and training_data in (SAMPLE, "mnist")
    return training_data == lasting_name(test_data)


def _from_torchvision(name: str, data_dir: Path | None, test: bool) -> Dataset:
    import torchvision.datasets  # slow to import, and seldom needed

    root = Path(data_dir or os.environ.get("PYROIMPUTE_DATA") or "~/.cache/pyroimpute").expanduser()
    source = getattr(torchvision.datasets, name)
    try:
        with redirect_stdout(sys.stderr):
            split = source(root, train=not test, download=True)
    except (RuntimeError, OSError, ValueError, AssertionError) as error:
        files = ", ".join(file for file, _ in source.resources)
        raise InputError(
            f"Could not download or read {name}. Put {files} in {root / name / 'raw'}, in place of "
            f"anything there, and run this again. --data {SAMPLE} needs no download."
        ) from error
    return Dataset(split.data.numpy()[:, None], labels=split.targets.numpy())
