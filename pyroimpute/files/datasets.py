"""Training and evaluation data by name or path."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyroimpute.errors import InputError
from pyroimpute.files.images import image_files, read_picture
from pyroimpute.schema.images import check_training_size

ASSETS = Path(__file__).parent.parent / "assets"
SAMPLE = "mnist-sample"
TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
NAMES = (SAMPLE, *TORCHVISION)


class Dataset(NamedTuple):
    images: np.ndarray
    missing: np.ndarray | None = None
    labels: np.ndarray | None = None

    def some(self, most: int, seed: int) -> "Dataset":
        """At most that many items, chosen at random."""
        chosen = np.sort(np.random.default_rng(seed).permutation(len(self.images))[:most])
        missing, labels = (None if each is None else each[chosen] for each in self[1:])
        return Dataset(self.images[chosen], missing, labels)

    def masked(self) -> np.ma.MaskedArray:
        """The images and their own holes, as one array."""
        missing = False if self.missing is None else self.missing
        return np.ma.masked_array(self.images, np.broadcast_to(missing, self.images.shape))


def read_dataset(data: str, data_dir: Path | None = None, test: bool = False) -> Dataset:
    """A named set, a folder of images or a .npy array. `test` picks a named set's test split."""
    if data == SAMPLE:
        with np.load(ASSETS / "mnist-sample.npz") as sample:
            return Dataset(sample["images"], labels=sample["labels"])
    if data in TORCHVISION:
        return _from_torchvision(TORCHVISION[data], data_dir, test)
    path = Path(data).expanduser()
    if path.is_dir():
        return _from_folder(path)
    if path.is_file() and path.suffix.lower() == ".npy":
        try:
            return Dataset(np.load(path, mmap_mode="c"))
        except (ValueError, EOFError) as error:
            raise InputError(f"Cannot read {path} as an array of numbers: {error}") from error
    raise InputError(
        f"{'Cannot use' if path.exists() else 'There is no'} {data}. The data must be "
        f"{', '.join(NAMES)}, a folder of images, a .npy array, or a CSV, TSV or Parquet table."
    )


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


def _from_folder(folder: Path) -> Dataset:
    files, pictures = image_files(folder), []
    for file in files:
        pictures.append(picture := read_picture(file, exact=False))
        check_training_size(*picture.colours.shape[1:])
        if picture.size != pictures[0].size:
            raise InputError(
                f"{file} is {picture.size}, but {files[0]} is {pictures[0].size}. "
                "The images in the folder must all have one size."
            )
    coloured = any((picture.colours != picture.colours[0]).any() for picture in pictures)
    depth = np.result_type(np.uint8, *{picture.colours.dtype for picture in pictures})
    images = np.empty((len(pictures), 3 if coloured else 1, *pictures[0].colours.shape[1:]), depth)
    for image, picture in zip(images, pictures, strict=True):
        image[:] = picture.colours[: len(image)].astype(depth) * (
            np.iinfo(depth).max // picture.white
        )
    return Dataset(images, np.stack([picture.transparent for picture in pictures])[:, None])
