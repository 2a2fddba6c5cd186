"""What the benchmarks share: MNIST, and a way to run another imputer beside this one."""

import runpy
from collections.abc import Callable

import numpy as np

import pyroimpute
from pyroimpute.io.datasets import read_dataset

# From float32 images (n, 1, 28, 28), NaN where missing, and a count m, to (m, n, 1, 28, 28).
Draw = Callable[[np.ndarray, int], np.ndarray]
ROWS, COLUMNS = np.mgrid[:28, :28]


def mnist(test: bool) -> tuple[np.ndarray, np.ndarray]:
    """Images in [0, 1], and their labels."""
    dataset = read_dataset("mnist", test=test)
    return dataset.images.astype(np.float32) / 255, dataset.labels


def contender(name: str) -> Draw:
    """A model's name or file, or a Python file that defines a `Draw` named `draw`."""
    if name.endswith(".py"):
        return runpy.run_path(name)["draw"]
    imputer = pyroimpute.load(name)
    return lambda holed, count: imputer.impute(holed, draws=count, seed=0)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
