"""The method, on users' own networks, against answers known in closed form."""

import copy
import math

import pyro.distributions as dist
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import Adam
from torch import nn
from torch.distributions import kl_divergence

from pyroimpute.flows import Flow
from pyroimpute.likelihoods import Gaussian
from pyroimpute.sampling import inference
from pyroimpute.sampling.inference import Member
from pyroimpute.stages import Batch, CriticStage, FullStage, Objective, PartialStage
from pyroimpute.stages.critic import Critic
from pyroimpute.training.loader import Loader
from pyroimpute.training.loop import Trainer
from pyroimpute.training.schedule import EarlyStopping, Schedule


class Fixed(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def mlp(before, after):
    return nn.Sequential(nn.Linear(before, 32), nn.SiLU(), nn.Linear(32, after))


class Encoder(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.network = mlp(inputs, 12)

    def forward(self, values, seen=None):
        inputs = values if seen is None else torch.cat([values, seen], -1)
        loc, log_scale, context = self.network(inputs).split([2, 2, 8], -1)
        return (loc, log_scale.exp()) if seen is None else (loc, log_scale.exp(), context, [])


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = mlp(2, 2)

    def forward(self, latent, skips=()):
        return self.network(latent)


def stages(layers=("planar", "iaf"), literal=False):
    full = FullStage(Encoder(2), Decoder(), Gaussian(0.1), latent_dim=2)
    flow = Flow(2, 8, layers, depth=3, hidden=16)
    return full, PartialStage(full, Encoder(4), Decoder(), flow, Objective(literal))


def second_hidden(values):
    return Batch.hiding(values, torch.tensor([False, True]).expand(values.shape))


def changed(module, before):
    return [not torch.equal(a, b) for a, b in zip(module.parameters(), before, strict=True)]


def weights(module):
    return [parameter.detach().clone() for parameter in module.parameters()]


def test_sampled_kl_matches_the_closed_form_for_gaussians():
    full, partial = stages(layers=())
    batch = second_hidden(torch.tensor([0.5, -2.0]).expand(40_000, 2))
    with torch.no_grad():
        terms, base = partial.terms(batch), partial.encode(batch).posterior.base_dist
        exact = kl_divergence(full.posterior(batch.values), base)[0]
    assert list(terms) == ["reconstruction", "flow_kl", "base_kl"]
    assert exact > 0.05
    assert abs(terms["flow_kl"].mean() - exact) < 4 * terms["flow_kl"].std() / 200
    by_hand = (base.mean**2 + base.variance - 1 - base.variance.log()).sum(-1) / 2
    torch.testing.assert_close(terms["base_kl"], by_hand)


@pytest.mark.parametrize("literal", [False, True])
def test_stage_one_does_not_change_while_stage_two_trains(literal):
    full, partial = stages(literal=literal)
    assert not set(full.parameters()) & set(partial.parameters())
    trained = partial.encoder, partial.decoder, partial.flow
    before = {part: weights(part) for part in (full, *trained)}
    svi = SVI(partial.model, partial.guide, Adam({"lr": 0.01}), loss=partial.loss)
    for _ in range(3):
        svi.step(second_hidden(torch.randn(16, 2)))
    assert not any(changed(full, before[full]))
    assert all(parameter.grad is None for parameter in full.parameters())
    assert all(any(changed(part, before[part])) for part in trained)


def test_two_stages_train_in_one_param_store():
    first = stages()[0]
    for stage in (first, copy.deepcopy(first)):
        before = weights(stage)
        svi = SVI(stage.model, stage.guide, Adam({"lr": 0.01}), Trace_ELBO())
        svi.step(Batch.whole(torch.randn(16, 2)))
        assert all(changed(stage, before))


def test_unknown_cells_are_scored_by_neither_stage():
    full, partial = stages()
    full.encoder = Fixed(lambda values: (torch.zeros(len(values), 2), torch.ones(len(values), 2)))
    first_seen = torch.tensor([[True, False]])

    def terms(stand_in):
        torch.manual_seed(1)
        batch = Batch(torch.tensor([[1.0, stand_in]]), first_seen, torch.zeros_like(first_seen))
        return full.terms(batch), partial.terms(batch)

    assert terms(0.0) == terms(9.0)
    assert terms(0.0)[1]["reconstruction"] == 0


def test_the_flow_finds_both_modes_in_the_right_proportion():
    # The first cell says nothing. The second is near +1 three times in ten, and otherwise near -1.
    side = torch.where(torch.rand(4000) < 0.3, 1.0, -1.0)
    data = torch.stack([torch.zeros(4000), side], -1) + 0.1 * torch.randn(4000, 2)
    full, partial = stages()
    for stage, items in ((full, Batch.whole(data)), (partial, second_hidden(data))):
        trainer = Trainer(
            stage,
            Loader(items, 256, seed=0),
            Schedule(steps=400, batch_size=256, learning_rate=0.01),
            seed=0,
        )
        trainer.run(report=lambda _: None, snapshot=lambda: None)
    with torch.no_grad():
        drawn = inference.draw([Member(partial)], second_hidden(torch.zeros(1, 2)), 4000, None)[
            :, 0, 1
        ]
    assert ((drawn - 1).abs() < 0.4).float().mean() == pytest.approx(0.3, abs=0.04)
    assert ((drawn + 1).abs() < 0.4).float().mean() == pytest.approx(0.7, abs=0.04)


def linear_gaussian(slope):
    """z | first ~ N(slope * first, 1) and second | z ~ N(z, 0.5), with a poor proposal."""
    proposal = Fixed(lambda values: (0.5 * values[:, 1:], torch.ones(len(values), 1)))
    full = FullStage(proposal, nn.Identity(), Gaussian(0.5), latent_dim=1)
    encoder = Fixed(lambda x, seen: (slope * x[:, :1], torch.ones(len(x), 1), x, []))
    decoder = Fixed(lambda z, skips: z.expand(*z.shape[:-1], 2))
    return Member(PartialStage(full, encoder, decoder, Flow(1, 2, layers=())))


def exact_log_prob(values, slope):
    return dist.Normal(slope * values[:, 0], 1.25**0.5).log_prob(values[:, 1])


def test_log_likelihood_is_a_bound_that_tightens_to_the_closed_form():
    values = torch.randn(200, 2)
    exact = exact_log_prob(values, 0.8)
    one, ten, many = (
        inference.log_likelihood([linear_gaussian(0.8)], second_hidden(values), particles)
        for particles in (1, 10, 20_000)
    )
    assert one.mean() < ten.mean() - 0.5 < exact.mean() - 0.5
    torch.testing.assert_close(many, exact, atol=0.06, rtol=0)


def test_members_mix_in_likelihood_and_take_turns_to_draw():
    members, values = [linear_gaussian(10.0), linear_gaussian(-10.0)], 0.1 * torch.randn(20, 2)
    exact = ((exact_log_prob(values, 10).exp() + exact_log_prob(values, -10).exp()) / 2).log()
    bound = inference.log_likelihood(members, second_hidden(values), 20_000)
    torch.testing.assert_close(bound, exact, atol=0.05, rtol=0)
    batch = second_hidden(torch.ones(50, 2))
    signs = inference.draw(members, batch, 6, None)[..., 1].sign()
    assert signs.sum(0).eq(0).all()
    assert signs.sum(1).abs().eq(50).all()
    assert inference.mean(members, batch)[:, 1].abs().max() < 0.3


def test_the_critic_learns_to_correct_a_wrong_flow():
    # The flow says that z is N(0, 1). Stage one's z, half the second cell plus noise, is N(1, 1).
    stage, data = linear_gaussian(0.0).stage, torch.tensor([0.0, 2.0]).expand(2000, 2)
    critic = CriticStage(stage, Critic(1, 2, hidden=16))
    schedule = Schedule(
        steps=150, batch_size=256, learning_rate=0.01, stopping=EarlyStopping(tolerance=math.inf)
    )
    trainer = Trainer(critic, Loader(second_hidden(data), 256, 0), schedule, seed=0)
    trainer.run(report=lambda _: None, snapshot=lambda: None)
    with torch.no_grad():
        encoding = stage.encode(second_hidden(data[:1]))
        latents = Member(stage, critic.network, 64).latents(encoding, 3000, None)
    assert latents.mean() == pytest.approx(1, abs=0.12)
    assert latents.std() == pytest.approx(1, abs=0.1)


def test_the_likelihood_with_a_critic_is_that_of_its_draws():
    member = Member(linear_gaussian(0.0).stage, Fixed(lambda z, context: 2 * z[..., 0]), 3)
    ticks = torch.linspace(-5, 6, 23)
    batch = second_hidden(torch.stack([torch.zeros(23), ticks], -1))
    mass = inference.log_likelihood([member], batch, 20_000).exp() * 0.5
    drawn = inference.draw([member], batch[:1], 20_000, None)[:, 0, 1]
    assert mass.sum() == pytest.approx(1, abs=0.04)
    assert (mass * ticks).sum() == pytest.approx(float(drawn.mean()), abs=0.06)
    assert drawn.mean() > 0.5
