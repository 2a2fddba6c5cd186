"""The loader, the schedule and the optimiser."""

from functools import partial
from itertools import islice

import torch

from pyroimpute.kinds.grid.holes import mixed_holes
from pyroimpute.stages import Batch
from pyroimpute.training.loader import Loader
from pyroimpute.training.optimiser import Soap
from pyroimpute.training.schedule import EarlyStopping, Schedule, rate_factor


def test_batches_resume_anywhere_and_never_hold_a_validation_item():
    items = Batch.whole(torch.arange(50.0).view(50, 1, 1).expand(50, 1, 4))
    loader = Loader(items, 8, 0, lambda count, generator: mixed_holes(count, (4,), generator))
    whole = list(islice(loader.batches(0), 20))
    for batch, resumed in zip(whole[7:], loader.batches(7), strict=False):
        assert torch.equal(batch.values, resumed.values)
        assert torch.equal(batch.hidden, resumed.hidden)
    trained, validated = (
        set(torch.cat([batch.values for batch in batches]).unique().tolist())
        for batches in (whole, loader.validation())
    )
    assert len(validated) == 5
    assert not trained & validated


def test_the_learning_rate_fits_the_budget():
    schedule = partial(Schedule, steps=None, batch_size=1, learning_rate=1)
    assert schedule(steps=100).share_spent(25, 1e6) == 0.25
    assert schedule(minutes=2).share_spent(10**6, 60) == 0.5
    assert schedule(steps=100, minutes=2).share_spent(75, 60) == 0.75
    rates = [rate_factor(step, (step - 1) / 1000) for step in range(1, 1001)]
    assert max(rates) == 1
    assert 0 < rates[-1] < rates[0] < 0.05


def test_stopping_keeps_the_last_good_weights():
    rule = EarlyStopping(tolerance=0.1, patience=2)
    assert rule.keeps([3, 2, 2.05]) and not rule.keeps([3, 2, 2.2])
    assert rule.stops([3, 2, 2.2, 2.3]) and not rule.stops([3, 2, 2.3, 2.05, 2.3])


def test_the_optimiser_solves_an_ill_conditioned_regression():
    inputs = torch.randn(200, 8) * torch.logspace(-1.5, 1, 8) @ torch.linalg.qr(torch.randn(8, 8)).Q
    answer, weight = torch.randn(8, 3) / 3, torch.nn.Parameter(torch.zeros(8, 3))
    optimiser = Soap(torch.nn.ParameterList([weight]))
    for step in range(1, 301):
        optimiser.step, optimiser.rate = step, 0.05 * rate_factor(step, step / 300)
        (inputs @ (weight - answer)).square().sum().backward()
        optimiser(None)
    assert (weight - answer).norm() < 0.15 * answer.norm()
