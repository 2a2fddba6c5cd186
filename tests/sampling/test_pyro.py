"""Pyro's gradient-based inference over a `predictive` site, against a posterior in closed form."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal
from torch.distributions import biject_to

import pyroimpute
from pyroimpute import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Column .*")
NOISE = 6.0


@pytest.fixture(scope="module")
def setting():
    """Given the first column, the second is N(50 + 8 x, 6²) and the third, whole, N(70 - 8 x, 6²).

    A sensor with the same noise reads each, so the posterior is halfway, with half the variance.
    """
    first, *noise = np.random.default_rng(0).normal(size=(3, 2000))
    table = np.c_[first, 50 + 8 * first + 6 * noise[0], (70 - 8 * first + 6 * noise[1]).round()]
    imputer = pyroimpute.fit(table, steps=40, members=1)
    prior = imputer.predictive(np.array([[1, np.nan, np.nan], [-0.5, np.nan, 75]]), particles=4)
    reading = torch.tensor([[68.0, 54.0], [40.0, 0.0]], dtype=torch.float64)

    def model():
        with pyro.plate("rows", 2):
            row = pyro.sample("row", prior)
            pyro.sample("reading", dist.Normal(row[..., 1:], NOISE).to_event(1), obs=reading)

    return model, prior


def assert_exact(rows, tolerance):
    assert (rows[:, :, 0] == torch.tensor([1, -0.5])).all()
    assert (rows[:, 1, 2] == 75).all()
    assert (rows[:, 0, 2] % 1 == 0).all()
    holes = rows[:, [0, 0, 1], [1, 2, 1]].detach()
    assert holes.mean(0).tolist() == pytest.approx([63, 58, 43], abs=tolerance)
    assert holes.std(0).tolist() == pytest.approx([NOISE / 2**0.5] * 3, abs=tolerance)


def test_an_autoguide_finds_the_exact_posterior(setting):
    guide = AutoNormal(model := setting[0], init_scale=0.5)
    optimiser = pyro.optim.ClippedAdam({"lr": 0.08, "lrd": 0.985})
    elbo = Trace_ELBO(num_particles=32, vectorize_particles=True, max_plate_nesting=1)
    svi = SVI(model, guide, optimiser, elbo)
    assert np.isfinite([svi.step() for _ in range(200)]).all()
    with pyro.plate("draws", 2000, dim=-2):
        assert_exact(guide()["row"], 0.7)


def test_nuts_finds_the_exact_posterior(setting):
    chain = MCMC(NUTS(setting[0], max_tree_depth=3), 300, 60, disable_progbar=True)
    chain.run()
    assert_exact(chain.get_samples()["row"], 1.1)


def test_log_prob_has_the_gaussians_gradient(setting):
    rows = torch.tensor([[1, 64, 62], [-0.5, 40, 75]], dtype=torch.float64, requires_grad=True)
    scores = setting[1].log_prob(rows)
    assert torch.equal(scores, setting[1].log_prob(rows))
    (gradient,) = torch.autograd.grad(scores.sum(), rows)
    assert gradient[:, 1].tolist() == pytest.approx([-6 / 36, 6 / 36], rel=0.3)


def test_a_tensors_log_prob_has_gradients_in_every_number():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
    imputer, rows = pyroimpute.fit(x, steps=30), torch.tensor(x[:300], requires_grad=True)
    imputer.log_prob(rows, [False, True]).sum().backward()
    exact = np.outer(x[:300, 1] - 0.8 * x[:300, 0], [0.8, -1]) / 0.36
    assert np.median(np.abs(rows.grad.numpy() - exact), 0) == pytest.approx([0, 0], abs=0.2)


def test_labels_get_a_clear_error(table_model, survey):
    def model(names):
        with pyro.plate("rows", 3):
            pyro.sample("row", table_model.predictive(survey[:3], names, particles=1))

    with pytest.raises(InputError, match="cannot move the holes of 'smoker', 'region'"):
        AutoNormal(model)(["height", "region", "smoker"])
    drawn = table_model.to_frame(AutoNormal(model)(["height", "price"])["row"])
    assert list(drawn.region) == list(survey.region[:3])


def test_an_autoguide_runs_on_a_picture(two_members, blobs):
    prior = two_members.predictive(blobs[:2], blobs[:2] > 0.5, particles=2)
    to_picture = biject_to(prior.support)
    noise = torch.randn(prior.shape()).clamp(-1, 1)
    picture = to_picture(noise)
    assert prior.support.check(picture).all()
    torch.testing.assert_close(
        to_picture.inv(picture), noise * torch.tensor(blobs[:2] > 0.5), atol=0.01, rtol=0
    )

    def model():
        with pyro.plate("pictures", 2):
            pyro.sample("picture", prior)

    svi = SVI(model, AutoNormal(model), pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
    losses = [svi.step() for _ in range(25)]
    assert np.mean(losses[-5:]) < losses[0] - 30
