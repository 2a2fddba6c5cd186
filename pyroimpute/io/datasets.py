"""Training and evaluation data by name or path."""

import os
import struct
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pyroimpute.config import DataOptions
from pyroimpute.errors import InputError
from pyroimpute.io import ARRAY_SUFFIXES, is_table_file
from pyroimpute.io.images import (
    READABLE,
    paired_files,
    picture_size,
    read_mask,
    read_picture,
    read_training_holes,
)
from pyroimpute.kinds.base import Schema
from pyroimpute.kinds.data import ArrayData
from pyroimpute.kinds.grid.loading import Collection
from pyroimpute.kinds.model import Record

ASSETS = Path(__file__).parent.parent / "assets"
SAMPLE = "mnist-sample"
TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
NAMES = (SAMPLE, *TORCHVISION)


class Labelled(NamedTuple):
    images: np.ndarray
    labels: np.ndarray | None = None


def read_dataset(data: str, data_dir: Path | None = None, test: bool = False) -> Labelled:
    """A named set or a .npy array. `test` picks a named set's test split."""
    if data == SAMPLE:
        with np.load(ASSETS / "mnist-sample.npz") as sample:
            return Labelled(sample["images"], labels=sample["labels"])
    if data in TORCHVISION:
        return _from_torchvision(TORCHVISION[data], data_dir, test)
    path = Path(data).expanduser()
    if path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES:
        return Labelled(read_array(path))
    raise InputError(
        f"{'Cannot use' if path.exists() else 'There is no'} {data}. The data must be "
        f"{', '.join(NAMES)}, an image or a folder of them, a .npy array, a WAV file, or a "
        "table's file."
    )


def read_array(path: Path) -> np.ndarray:
    """Memory-mapped, so that only what is used is read. A WAV file is (1, channels, time)."""
    if path.suffix.lower() == ".wav":
        return np.atleast_2d(read_wav(path)[1].T)[None]
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} as a .npy array of numbers: {error}") from error


def read_wav(path: Path) -> tuple[int, np.ndarray]:
    from scipy.io import wavfile  # slow to import, and seldom needed

    try:
        with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
            return wavfile.read(path)
    except (ValueError, struct.error) as error:
        raise InputError(f"Cannot read {path} as a WAV file: {error}") from error


def write_wav(file: BinaryIO, samples: np.ndarray, like: Path) -> None:
    from scipy.io import wavfile

    wavfile.write(file, read_wav(like)[0], samples[0].T)


def read_holes(path: Path, invert: bool) -> np.ndarray:
    if path.suffix.lower() != ".npy":
        return read_mask(path, invert)
    return read_array(path) == 0 if invert else read_array(path)


def lasting_name(data: str) -> str:
    """A name for the data that still finds it from another folder."""
    return data if data in NAMES else str(Path(data).expanduser().resolve())


def trained_on(record: Record, test_data: str) -> bool:
    """Whether a model that learnt the one has seen the items that the other gives for testing."""
    if test_data in NAMES:
        return test_data == SAMPLE and record.data in (SAMPLE, "mnist")
    return record.is_of(lasting_name(test_data))


def _from_torchvision(name: str, data_dir: Path | None, test: bool) -> Labelled:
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
    return Labelled(split.data.numpy()[:, None], labels=split.targets.numpy())


class Pictures(Collection):
    """Image files, each with its mask if it has one. Transparent pixels are holes too."""

    is_pictures = True

    def __init__(self, pairs: Sequence[tuple[Path, Path | None]], invert: bool = False) -> None:
        self.pairs = pairs
        self.invert = invert
        self.shapes = [picture_size(file) for file, _ in pairs]

    def read(self, items: Sequence[int], least: int = 0) -> ArrayData:
        file, mask = self.pairs[items[0]]
        picture = read_picture(file, exact=False, least=0 if mask else least)
        colours = picture.colours
        grey = len(colours) == 1 or (colours[1:] == colours[0]).all()
        holes = read_training_holes(picture, file, mask, self.invert)
        return ArrayData(colours[None, : 1 if grey else 3], holes[None, None])


def open_data(
    data: Any, missing: Any, options: DataOptions, schema: Schema | None = None, test: bool = False
) -> tuple[Any, Any]:
    """Names and paths as arrays, pictures or rows. Anything else is returned as it is."""
    mask = Path(missing).expanduser() if isinstance(missing, str | os.PathLike) else None
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        if is_table_file(str(data)):
            from pyroimpute.io.tables import open_table  # imports pandas

            if options.kind not in (None, "table"):
                raise InputError(f"{data} is a table, not data of kind {options.kind}.")
            return open_table(path, options.table, schema).training_rows(), missing
        if data not in NAMES and (
            path.is_dir() or (path.is_file() and path.suffix.lower() in READABLE)
        ):
            if missing is not None and mask is None:
                raise InputError(
                    "For image files, missing= must be a mask's file or a folder of them."
                )
            return Pictures(paired_files(path, mask), options.invert_mask), None
        data = read_dataset(str(data), options.data_dir, test).images
    return data, read_holes(mask, options.invert_mask) if mask else missing


def sample_items(
    data: str, schema: Schema, options: DataOptions, most: int, seed: int, test: bool = False
) -> tuple[Any, np.ndarray | None]:
    """At most that many, at random and at the model's size, and their labels if they have any."""

    def choose(count: int) -> np.ndarray:
        return np.sort(np.random.default_rng(seed).permutation(count)[:most])

    if data not in NAMES:
        return schema.sample(open_data(data, None, options, schema, test)[0], choose), None
    images, labels = read_dataset(data, options.data_dir, test)
    items = schema.sample(images, choose)
    chosen = choose(len(images))
    whole = labels is not None and np.array_equal(items, images[chosen])  # not cut or resized
    return items, labels[chosen] if labels is not None and whole else None
