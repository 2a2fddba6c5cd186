import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from click.testing import CliRunner
from pyroimpute.cli import main

import pyroimpute
from pyroimpute.config import DataOptions
from pyroimpute.io.datasets import open_data, read_dataset
from pyroimpute.kinds import kind_named

torch.set_num_threads(1)  # the tests run in two processes, and their networks are small
# Those processes inherit these. Freed memory is kept, since mapping it afresh is slow.
os.environ.update(
    OMP_NUM_THREADS="1", MALLOC_TRIM_THRESHOLD_="1000000000", MALLOC_MMAP_THRESHOLD_="1000000000"
)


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


@pytest.fixture(scope="session")
def survey():
    """A table with a column of each type, and no holes."""
    random, n = np.random.default_rng(0), 600
    age = random.integers(18, 80, n)
    member = random.random(n) < age / 90
    return pd.DataFrame(
        {
            "person_id": 10**18 + np.arange(n),
            "name": [f"Person {k}" for k in range(n)],
            "age": age,
            "height": (150 + 0.3 * age + 4 * random.normal(size=n)).round(1),
            "price": (0.01 + random.exponential(3, n)).round(2),
            "income": np.where(random.random(n) < 0.6, 0, random.lognormal(8, 1, n).round()),
            "visits": random.poisson(1.5, n),
            "smoker": (random.random(n) < 0.25).astype(int),
            "member": member,
            "region": np.where(member, "north", random.choice(["south", "=east", "-"], n)),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(10 * age, "D"),
            "planet": "Earth",
            "years": age,
            "blank": np.nan,
        }
    )


@pytest.fixture(scope="session")
def holed(survey):
    """The survey without a fifth of its cells, in dtypes that can hold holes."""
    holes = np.random.default_rng(1).random(survey.shape) < 0.2
    holes[:, [0, 3]] = False
    dtypes = {"age": "Int64", "visits": "UInt8", "member": "boolean", "region": "category"}
    return survey.astype(dtypes | {"planet": "string"}).mask(holes)


@pytest.fixture(scope="session")
def table_model(holed):
    return pyroimpute.fit(holed, steps=200)


@pytest.fixture
def plan_for():
    """What a fit would make of a grid, without training."""

    def plan(data, **options):
        options = DataOptions(**options)
        return kind_named("grid").plan(*open_data(data, None, options), options, None)

    return plan
