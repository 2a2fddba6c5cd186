import runpy
import sys

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def example(examples, monkeypatch):
    def ran(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(examples / name))

    return ran


def test_quickstart(example):
    results = example("quickstart.py")
    assert results["truth"] > results["smudge"]
    assert np.array_equal(
        np.asarray(Image.open("draws.png"))[:10, :28], results["digit"][0, 0, :10]
    )


def test_pyro_model(example):
    results = example("pyro_model.py")
    assert results["after"] < 0.8 * results["before"]


def test_own_networks(example):
    results = example("own_networks.py")
    assert min(results["above"], results["below"]) > 0.35


def test_paper_figures(example):
    example("paper_figures.py", "2")
    for name in ("latent-grids.png", "draws.png", "posterior.png"):
        panels = np.array_split(np.asarray(Image.open(name).convert("L")), 3, axis=1)
        assert all(panel.std() > 10 for panel in panels)
