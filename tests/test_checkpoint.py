import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import pyroimpute
from pyroimpute import InputError, ModelFileError
from pyroimpute.checkpoint import settings_of


@pytest.fixture
def saved(two_members):
    two_members.save(path := Path("model.safetensors"))
    return path


def rewrite(path, **metadata):
    with safe_open(path, "pt") as file:
        metadata = file.metadata() | metadata
    save_file({name: each.clone() for name, each in load_file(path).items()}, path, metadata)


def test_saving_and_loading_changes_nothing(two_members, saved, blobs):
    loaded = pyroimpute.load(saved)
    before, after = (
        each.impute(blobs, blobs > 0.5, draws=3, seed=0) for each in (two_members, loaded)
    )
    assert np.array_equal(before, after)
    assert json.dumps(settings_of(loaded.model)) == json.dumps(settings_of(two_members.model))


def test_weights_trained_further_keep_their_precision(saved):
    imputer = pyroimpute.load(saved)
    next(imputer.model.parameters()).fill_(1 / 3)
    imputer.save("tuned.safetensors")
    assert (next(pyroimpute.load("tuned.safetensors").model.parameters()) == 1 / 3).all()


def test_a_model_is_not_overwritten_unasked(mnist, saved):
    with pytest.raises(InputError, match="exists"):
        mnist.save(saved)
    assert len(pyroimpute.load(saved).model.members()) == 2
    mnist.save(saved, overwrite=True)
    assert len(pyroimpute.load(saved).model.members()) == 1


def test_a_failed_write_leaves_the_earlier_file(mnist, saved, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(InputError, match="No space"):
        mnist.save(saved, overwrite=True)
    assert saved.read_bytes() == before
    assert list(Path().iterdir()) == [saved]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "no model file"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: torch.save({"weight": torch.ones(1)}, path), "not a pyroimpute model"),
        (lambda path: save_file({"weight": torch.ones(1)}, path), "not a pyroimpute model"),
        (lambda path: rewrite(path, format_version="4"), "Upgrade pyroimpute"),
        (lambda path: rewrite(path, settings="{}"), "damaged"),
    ],
)
def test_a_bad_file_names_its_cause(saved, spoil, message):
    spoil(saved)
    with pytest.raises(ModelFileError, match=message):
        pyroimpute.load(saved)
