import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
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


def test_survey(example):
    pooled = example("survey.py", "60")["pooled"]
    assert ((pooled.estimate - pooled["without holes"]).abs() < 3 * pooled.std_error).all()


def test_recording(example):
    assert example("recording.py", "250")["ratio"] < 0.8


@pytest.mark.parametrize(("name", "start"), [("clip.py", "squared error"), ("text.py", "hidden")])
def test_slow_examples_run_and_keep_what_was_seen(example, capsys, name, start):
    results = example(name, "2")
    assert ((results["guess"] == results["truth"]) | results["missing"]).all()
    assert capsys.readouterr().out.splitlines()[-1].startswith(start)


def test_partitions(examples):
    subprocess.run([sys.executable, examples / "partitions.py"], check=True)
    holed, filled = pd.read_parquet("holed"), pd.read_parquet("filled")
    assert filled.where(holed.notna()).equals(holed)
    same = filled[:400].to_numpy() == filled[400:].to_numpy()  # the partitions have equal rows
    assert np.array_equal(same, holed[:400].notna())
    assert filled.notna().all(axis=None)


def test_table_prior(example):
    results = example("table_prior.py", "100")
    assert results["after"] < 0.6 * results["before"]
