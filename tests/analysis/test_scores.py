import json

import numpy as np
import pytest
import torch

import pyroimpute
from pyroimpute.analysis.scores import energy_score


@pytest.mark.parametrize("draws", [2, 20])
def test_energy_score_matches_the_closed_form_for_a_gaussian(draws):
    scores = energy_score(torch.randn(draws, 40_000, 1), torch.zeros(40_000, 1))
    assert scores.mean() == pytest.approx((2**0.5 - 1) / np.pi**0.5, abs=0.01)


def test_the_mean_fill_baseline_is_the_cells_spread(two_members, blobs):
    scores = pyroimpute.evaluate(two_members, blobs, True, particles=2)
    distances = np.linalg.norm((blobs - blobs.mean(0)).reshape(24, -1), axis=1)
    wanted = {"rmse": blobs.var(0).mean() ** 0.5, "energy": distances.mean()}
    assert scores["mean_fill"] == pytest.approx(wanted, rel=1e-4)


def test_evaluate_agrees_with_log_prob(run, mnist, digits, lower_half, examples):
    np.save("digits.npy", digits[:40])
    words = ("evaluate", "--model", "mnist", "--data", "digits.npy", "--particles", 10)
    scores = json.loads(run(*words, "--mask", examples / "mask.png", "--candidates", 1, "--json"))
    below = np.arange(28)[:, None] >= 10
    assert scores["model"]["nll"] == pytest.approx(
        -mnist.log_prob(digits[:40], below, 10).mean(), abs=1
    )
    assert "mean fill" in run(*words)


def test_the_packaged_model_is_far_better_than_the_mean(mnist, digits):
    scores = pyroimpute.evaluate(mnist, digits, particles=1)
    assert scores["model"]["energy"] < 0.5 * scores["mean_fill"]["energy"]


def test_scores_on_training_data_come_with_a_notice(run):
    assert "flatter" in run("evaluate", "--model", "mnist", "--data", "mnist-sample", "--items", 3)
