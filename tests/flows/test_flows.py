"""Every stack of layers is held to the same contract."""

import pyro.distributions as dist
import pytest
import torch

from pyroimpute.flows import Flow
from pyroimpute.flows.planar import InvertiblePlanar

STACKS = [(), ("planar",), ("iaf",), ("planar", "iaf"), ("iaf", "planar", "planar")]
stacks = pytest.mark.parametrize("kinds", STACKS, ids=lambda kinds: ",".join(kinds) or "none")
dimensions = pytest.mark.parametrize("latent_dim", [1, 2, 7])


def bent(kinds, latent_dim):
    """A flow moved well away from the identity that it starts as."""
    flow = Flow(latent_dim, 3, kinds, depth=2, hidden=8).double()
    for parameter in flow.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return flow


def distribution(flow, context, latent_dim):
    base = dist.Normal(context.new_zeros(len(context), latent_dim), 1.0).to_event(1)
    return dist.TransformedDistribution(base, flow(context))


@stacks
@dimensions
def test_inverts(kinds, latent_dim):
    flow, context = bent(kinds, latent_dim), torch.randn(5, 3).double()
    x = 2 * torch.randn(4, 5, latent_dim).double()
    y = dist.transforms.ComposeTransform(flow(context))(x)
    assert not kinds or (y - x).abs().max() > 0.1
    back = dist.transforms.ComposeTransform(flow(context)).inv(y.clone())
    torch.testing.assert_close(back, x)


@stacks
@dimensions
def test_density_matches_autograds_jacobian(kinds, latent_dim):
    flow, context = bent(kinds, latent_dim), torch.randn(1, 3).double()
    forward = dist.transforms.ComposeTransform(flow(context))
    for x in torch.randn(3, 1, latent_dim).double():
        jacobian = torch.autograd.functional.jacobian(forward, x).view(latent_dim, latent_dim)
        log_det = jacobian.slogdet().logabsdet
        density = distribution(flow, context, latent_dim).log_prob(forward(x).clone())
        torch.testing.assert_close(density[0], dist.Normal(0, 1).log_prob(x).sum() - log_det)
        torch.testing.assert_close(forward.log_abs_det_jacobian(x, forward(x)).sum(), log_det)


@stacks
@torch.no_grad()
def test_integrates_to_one_in_two_dimensions(kinds):
    q = distribution(bent(kinds, 2), torch.randn(1, 3).double(), 2)
    ticks = torch.linspace(-20, 20, 501).double()
    mass = q.log_prob(torch.cartesian_prod(ticks, ticks)[:, None]).exp().sum() * 0.08**2
    assert mass == pytest.approx(1, abs=2e-3)


@stacks
def test_density_has_the_right_gradients(kinds):
    flow = bent(kinds, 3)
    inputs = [torch.randn(2, 3).double().requires_grad_() for _ in range(2)]
    assert torch.autograd.gradcheck(lambda c, z: distribution(flow, c, 3).log_prob(z), inputs)


def test_density_of_an_own_sample_has_the_gradient_of_a_foreign_point():
    context = torch.randn(2, 3).double().requires_grad_()
    q = distribution(bent(("planar", "iaf"), 3), context, 3)
    z = q.sample()
    own, foreign = (
        torch.autograd.grad(q.log_prob(point).sum(), context, retain_graph=True)
        for point in (z, z.clone())
    )
    torch.testing.assert_close(own, foreign)


def test_an_iaf_layer_is_autoregressive():
    (layer,) = bent(("iaf",), 4)(torch.randn(1, 3).double())[:1]
    jacobian = torch.autograd.functional.jacobian(layer, torch.randn(1, 4).double()).view(4, 4)
    assert torch.equal(jacobian[layer.order][:, layer.order] != 0, torch.ones(4, 4).tril().bool())


@pytest.mark.parametrize("strength", [-50.0, -12.0, -1.0, 0.0, 5.0, 200.0])
@pytest.mark.parametrize("w", [1.0, 0.0])
def test_planar_inverts_in_float32_at_the_extremes(strength, w):
    planar = InvertiblePlanar(torch.zeros(1), torch.tensor([strength, 0]), torch.tensor([w, 0]))
    x = torch.stack([torch.linspace(-6, 6, 2001), torch.ones(2001)], -1)
    torch.testing.assert_close(planar.inv(planar(x)), x, atol=1e-3, rtol=0)
    assert planar.log_abs_det_jacobian(x, planar(x)).isfinite().all()
