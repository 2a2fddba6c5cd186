"""The training commands, and the loop behind them."""

import json
import signal
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file

import pyroimpute
from pyroimpute.training import loop
from pyroimpute.training.optimiser import Soap

TINY = ("--data", "blobs.npy", "--steps", 4, "--latent-dim", 2)


@pytest.fixture
def blobs(blobs):
    """Grey figures on black, which get a critic too."""
    return blobs[:, :1] * (blobs[:, 1:2] > 0.5)


@pytest.fixture(autouse=True)
def blobs_file(blobs, clean_slate):
    np.save("blobs.npy", blobs)


@pytest.fixture
def at_update(monkeypatch):
    """Arranges for something to happen just before the optimiser's nth update from now."""

    def arrange(nth, action):
        update, calls = Soap.__call__, iter(range(1, 10**6))

        def watched(self, params):
            if next(calls) == nth:
                action(self)
            update(self, params)

        monkeypatch.setattr(Soap, "__call__", watched)

    return arrange


def ctrl_c(_):
    signal.raise_signal(signal.SIGINT)


def test_one_stage_and_then_the_other(run):
    output = run("train-full", *TINY)
    assert all(word in output for word in ("100%", "validation", "reconstruction", "kl"))
    assert "stage one only" in run("info", "full.safetensors")
    with pytest.raises(pyroimpute.ModelFileError, match="train-partial"):
        pyroimpute.load("full.safetensors")
    output = run("train-partial", "--steps", 4)
    assert all(word in output for word in ("blobs.npy", "reconstruction", "flow_kl", "base_kl"))
    full, model = load_file("full.safetensors"), load_file("model.safetensors")
    assert all(torch.equal(weight, model[name]) for name, weight in full.items())
    run("train", *TINY, "--out", "both.safetensors")
    torch.testing.assert_close(load_file("both.safetensors"), model, atol=0, rtol=0)
    assert "pyroimpute train-partial --steps 4" in run("info", "model.safetensors")


def test_flow_and_preset_are_kept(run, blobs):
    run("train", *TINY, "--flow", "none", "--preset", "paper")
    imputer = pyroimpute.load("model.safetensors")
    assert imputer.posterior(blobs).transforms == []
    assert imputer.model.partial[0].term_weights["base_kl"] == 1
    assert not imputer.model.critic


@pytest.mark.parametrize("update", [2, 4, 6, 10, 12])
def test_ctrl_c_and_resume_end_as_an_unbroken_run_does(run, at_update, update):
    run("train", *TINY, "--out", "unbroken.safetensors")
    at_update(update, ctrl_c)
    assert "--resume" in run("train", *TINY, fails=True)
    assert not Path("model.safetensors").exists()
    steps = []
    at_update(1, lambda optimiser: steps.append(optimiser.step))
    run("train", "--resume")
    assert steps == ([] if update == 12 else [update % 4 + 1])
    resumed, unbroken = load_file("model.safetensors"), load_file("unbroken.safetensors")
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
    assert not Path("model.safetensors.resume").exists()


def test_a_killed_run_goes_on_from_its_last_snapshot(run, at_update, monkeypatch):
    monkeypatch.setattr(loop, "SNAPSHOT_SECONDS", 0)
    at_update(3, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run("train-full", *TINY)
    updates = []
    at_update(1, lambda optimiser: updates.append(optimiser.step))
    run("train-full", *TINY, "--resume")
    assert updates == [3]


def test_a_stopped_run_is_protected(run, at_update, blobs):
    at_update(2, ctrl_c)
    run("train", *TINY, fails=True)
    assert "holds a stopped run" in run("train", *TINY, fails=True)
    assert "had --seed 0, not 1" in run("train", "--resume", "--seed", 1, fails=True)
    np.save("blobs.npy", 1 - blobs)
    assert "has changed" in run("train", "--resume", fails=True)


@pytest.mark.filterwarnings("ignore:Encountered NaN")
@pytest.mark.parametrize("update", [1, 8, 12])
def test_a_non_finite_run_saves_no_model(run, at_update, update):
    at_update(update, lambda optimiser: optimiser.parameters[0].data.fill_(torch.nan))
    assert "non-finite" in run("train", *TINY, fails=True)
    assert not Path("model.safetensors").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("train", "--out", "blobs.npy"), "--overwrite"),
        (("train", "--out", "nowhere/model.safetensors"), "no folder nowhere"),
        (("train", "--out", "."), "is a folder"),
        (("train", "--data", "typo"), "There is no typo"),
        (("train", "--flow", "radial"), "Unknown flow"),
        (("train", "--minutes", "nan"), "minutes must be"),
        (("train-partial",), "no model file full.safetensors"),
        (("train-partial", "--full", "mnist", "--data", "blobs.npy"), "was trained on 28 x 28"),
        (("train-partial", "--full", "mnist", "--latent-dim", 1), "fixed --latent-dim"),
    ],
)
def test_mistakes_are_reported_before_training(run, words, message):
    output = run(*words, fails=True)
    assert message in output
    assert "step" not in output


def test_mnist_comes_through_torchvision(run, digits, monkeypatch):
    def offline(*_, **__):
        raise RuntimeError("no network")

    monkeypatch.setattr(torchvision.datasets.MNIST, "download", offline)
    monkeypatch.setenv("PYROIMPUTE_DATA", "store")
    raw = Path("store/MNIST/raw")
    output = run("train-full", "--data", "mnist", fails=True)
    assert str(raw) in output
    assert "train-images-idx3-ubyte.gz" in output
    monkeypatch.setattr(torchvision.datasets.MNIST, "download", lambda _: None)
    raw.mkdir(parents=True)
    for split, count in (("train", 30), ("t10k", 10)):
        images = struct.pack(">4i", 2051, count, 28, 28) + digits[:count].tobytes()
        (raw / f"{split}-images-idx3-ubyte").write_bytes(images)
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, count) + bytes(count)
        )
    assert "30 items" in run("train-full", "--data", "mnist", "--steps", 1)
    scores = run("evaluate", "--model", "mnist", "--data", "mnist", "--particles", 2, "--json")
    assert json.loads(scores)["items"] <= 10


def test_a_folder_trains_as_its_array_does(run, digits):
    Path("folder").mkdir()
    for index, digit in enumerate(digits[:6]):
        Image.fromarray(digit[0]).convert("RGB" if index else "L").save(f"folder/{index}.PNG")
    Path("folder/notes.txt").write_text("a stray")
    np.save("digits.npy", digits[:6])
    for data in ("folder", "digits.npy"):
        run("train-full", "--data", data, "--steps", 2, "--out", f"{data}.safetensors")
    torch.testing.assert_close(load_file("folder.safetensors"), load_file("digits.npy.safetensors"))
    Image.new("L", (9, 9)).save("folder/odd.png")
    assert "7 items; 28 x 28" in run("train-full", "--data", "folder", "--steps", 1)
