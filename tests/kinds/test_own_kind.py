"""A kind of data from outside the package: one class, and one registration."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import pyroimpute
from pyroimpute.config import FullSettings, PartialSettings
from pyroimpute.kinds import Hyperparameters, Schema, TrainingPlan, register_kind
from pyroimpute.likelihoods import Gaussian
from pyroimpute.stages import Batch
from pyroimpute.training.schedule import Schedule

NOISE = 0.1


class Dense(nn.Sequential):
    """`wiring(network, *inputs)` makes it an encoder or a decoder."""

    def __init__(self, before, after, wiring):
        super().__init__(nn.Linear(before, 32), nn.SiLU(), nn.Linear(32, after))
        self.wiring = wiring

    def forward(self, *inputs):
        return self.wiring(super().forward, *inputs)


def encode(network, values, seen=None):
    output = network(values if seen is None else torch.cat([values, seen], 1))
    gaussian = output[:, :1], output[:, 1:2].exp()
    return gaussian if seen is None else (*gaussian, output, [])


def decode(network, latent, skips=()):
    return network(latent)


@register_kind
@dataclass(frozen=True)
class Points(Schema):
    name = "points"
    shape: tuple[int]

    @classmethod
    def plan(cls, data, missing, options, schema):
        schedule = Schedule(steps=400, batch_size=128, learning_rate=0.01)
        hyperparameters = Hyperparameters(
            full=FullSettings(networks=None, latent_dim=1),
            partial=PartialSettings(networks=None, context_dim=8, flow_depth=2, flow_hidden=8),
            schedules={"full": schedule, "partial": schedule},
        )
        schema = schema or cls(data.shape[1:])
        points = schema.read(data, missing)
        dataset = Batch.with_unknown(points.values.float(), points.missing)
        return TrainingPlan(schema=schema, dataset=dataset, hyperparameters=hyperparameters)

    def likelihood(self, settings):
        return Gaussian(NOISE)

    def full_networks(self, likelihood, settings):
        return Dense(*self.shape, 2, encode), Dense(1, *self.shape, decode)

    def partial_networks(self, likelihood, settings, latent_dim):
        return Dense(2 * self.shape[0], 8, encode), Dense(1, *self.shape, decode)


@pytest.fixture(scope="module")
def line():
    """Points whose second coordinate is minus the first."""
    random = np.random.default_rng(0)
    points = random.normal(size=(2000, 1)) * [1, -1] + NOISE * random.normal(size=(2000, 2))
    return pyroimpute.fit(points, kind="points", verbose=False)


def test_it_is_drawn_and_scored_as_the_closed_form_says(line):
    x = np.array([[0.8, np.nan]])
    drawn = line.impute(x, draws=2000, seed=0)[:, 0]
    spread = 2**0.5 * NOISE
    assert (drawn[:, 0] == 0.8).all()
    assert drawn[:, 1].mean() == pytest.approx(-0.8, abs=0.06)
    assert drawn[:, 1].std() == pytest.approx(spread, rel=0.3)
    assert line.best_guess(x)[0, 1] == pytest.approx(-0.8, abs=0.06)
    exact = -np.log(spread * (2 * np.pi) ** 0.5)
    assert line.log_prob(np.array([[0.8, -0.8]]), [False, True]) == pytest.approx(exact, abs=0.3)
    assert line.predictive(x).log_prob(torch.tensor([0.8, 0.0])) < exact - 3


def test_its_model_file_opens_and_the_commands_take_it(line, run):
    line.save("line.safetensors")
    np.save("x.npy", x := np.array([[0.8, np.nan], [np.nan, 0.1]]))
    run("impute", "--array", "x.npy", "--model", "line.safetensors", "--seed", 0)
    assert np.array_equal(np.load("x-imputed.npy"), line.impute(x, seed=0))
    np.save("truth.npy", np.linspace(-1, 1, 50)[:, None] * [1, -1])
    assert "rmse" in run("evaluate", "--model", "line.safetensors", "--data", "truth.npy")


def test_an_unknown_kind_is_named():
    with pytest.raises(pyroimpute.InputError, match=r"kind must be table or .* or points"):
        pyroimpute.fit(np.zeros((9, 2)), kind="dots")
