from pathlib import Path

import numpy as np
import pyro
import pytest
import torch
from click.testing import CliRunner
from pyroimpute.cli import main

import pyroimpute
from pyroimpute.files.datasets import read_dataset


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    torch.manual_seed(0)
    pyro.clear_param_store()
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).resolve().parent.parent / "examples"


@pytest.fixture(scope="session")
def digits():
    """200 digits as uint8, (n, 1, 28, 28)."""
    return read_dataset("mnist-sample").images[:200]


@pytest.fixture(scope="session")
def lower_half():
    return np.broadcast_to(np.arange(28)[:, None] >= 14, (28, 28))


@pytest.fixture(scope="session")
def mnist():
    return pyroimpute.load("mnist")


@pytest.fixture(scope="session")
def blobs():
    """Small random colour images, of a size that no stride divides."""
    return np.random.default_rng(0).random((24, 3, 5, 7), np.float32)


@pytest.fixture(scope="session")
def two_members(blobs):
    return pyroimpute.fit(blobs, steps=3, members=2, latent_dim=3, verbose=False)


@pytest.fixture
def run():
    """Runs a command and returns its output. With `fails`, it must fail, and without a crash."""

    def invoke(*words, fails=False):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return invoke
