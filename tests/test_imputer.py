"""The Python interface's promises."""

import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import pyroimpute
from pyroimpute import InputError
from pyroimpute.sampling import inference

FORMS = {
    "uint8": lambda x: x,
    "uint16": lambda x: x.astype(np.uint16) * 256 + x // 3,
    "big-endian": lambda x: (x.astype(np.uint16) * 257).astype(">u2"),
    "float16": lambda x: (x / 255).astype(np.float16),
    "float64": lambda x: x / 255.1,
    "bool": lambda x: x > 127,
    "tensor": lambda x: torch.tensor(x / 255.1),
    "bfloat16": lambda x: torch.tensor(x / 255).bfloat16(),
    "no channel axis": lambda x: x[:, 0],
    "one image": lambda x: x[0, 0],
    "reversed view": lambda x: x[::-1],
    "no images": lambda x: x[:0],
}


@pytest.mark.parametrize("form", FORMS)
def test_what_goes_in_comes_out(mnist, digits, lower_half, form):
    x = FORMS[form](digits[:3])
    draws = mnist.impute(x, lower_half, draws=2, seed=0)
    assert draws.shape == (2, *x.shape)
    for filled in (*draws, mnist.impute(x, lower_half), mnist.best_guess(x, lower_half)):
        assert (type(filled), filled.dtype, filled.shape) == (type(x), x.dtype, x.shape)
        assert (filled[..., :14, :] == x[..., :14, :]).all()


def test_values_under_the_mask_have_no_effect(mnist, digits, lower_half):
    x = digits[:4] / 255
    wanted = mnist.impute(x, lower_half, seed=1)
    for junk in (0.0, 1.0, np.nan, np.inf, -7.0):
        spoilt = np.where(lower_half, junk, x)
        assert np.array_equal(mnist.impute(spoilt, lower_half, seed=1), wanted)
    assert np.array_equal(mnist.impute(np.where(lower_half, np.nan, x), seed=1), wanted)
    masked = np.ma.masked_array(x, np.broadcast_to(lower_half, x.shape))
    assert np.array_equal(mnist.impute(masked, seed=1), wanted)


def test_seeds_reproduce_and_differ(mnist, digits, lower_half):
    first, again, other = (mnist.impute(digits[:2], lower_half, seed=seed) for seed in (3, 3, 4))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_the_callers_state_is_left_alone(blobs):
    pyro.param("mine", torch.ones(2))
    state, validating = torch.get_rng_state(), pyro.infer.is_validation_enabled()
    with pyro.poutine.trace() as traced, torch.no_grad():
        imputer = pyroimpute.fit(blobs, steps=2, seed=5, verbose=False)
        imputer.impute(blobs, blobs > 0.5, seed=0)
        imputer.best_guess(blobs, blobs > 0.5)
        imputer.log_prob(blobs, blobs > 0.5, 2, seed=0)
        pyroimpute.load("mnist")
    assert torch.equal(torch.get_rng_state(), state)
    assert list(pyro.get_param_store().keys()) == ["mine"]
    assert pyro.infer.is_validation_enabled() == validating
    assert not traced.trace.nodes


def test_fits_follow_their_seed_alone(blobs):
    first, other, again = (
        pyroimpute.fit(blobs, steps=2, seed=seed, verbose=False).best_guess(blobs, blobs > 0.5)
        for seed in (0, 1, 0)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_training_images_may_have_holes(blobs):
    holes = blobs > 0.8
    as_nan = pyroimpute.fit(np.where(holes, np.nan, blobs), steps=2, verbose=False)
    as_mask = pyroimpute.fit(blobs, holes, steps=2, verbose=False)
    assert np.array_equal(as_nan.best_guess(blobs, holes), as_mask.best_guess(blobs, holes))


def test_black_and_white_images_get_true_probabilities():
    bits = np.random.default_rng(0).random((400, 1, 1, 2)) < 0.25
    imputer = pyroimpute.fit(bits.astype(np.float32), steps=100, latent_dim=1, verbose=False)
    every = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32).reshape(4, 1, 1, 2)
    chances = np.exp(imputer.log_prob(every, True, particles=5000, seed=0))
    assert chances.sum() == pytest.approx(1, abs=0.03)
    assert chances == pytest.approx([9 / 16, 3 / 16, 3 / 16, 1 / 16], abs=0.08)
    assert set(np.unique(imputer.impute(every, True, draws=20, seed=0))) == {0, 1}
    assert not imputer.predictive(every, True).has_rsample


def test_the_default_dtype_may_be_double(blobs):
    torch.set_default_dtype(torch.float64)
    try:
        grey = blobs[:, :1]
        filled = pyroimpute.fit(grey, steps=2, verbose=False).impute(grey, grey > 0.5)
    finally:
        torch.set_default_dtype(torch.float32)
    assert np.array_equal(filled[grey <= 0.5], grey[grey <= 0.5])


def test_an_imputer_survives_pickling(two_members, blobs):
    copy = pickle.loads(pickle.dumps(two_members))
    assert np.array_equal(copy.impute(blobs, True, seed=0), two_members.impute(blobs, True, seed=0))


def test_posterior_has_an_exact_density_at_foreign_points(mnist, digits, lower_half):
    posterior = mnist.posterior(digits[:1], lower_half)
    assert isinstance(posterior, dist.TransformedDistribution)
    assert (posterior.batch_shape, posterior.has_rsample) == ((1,), True)
    forward = dist.transforms.ComposeTransform(posterior.transforms)
    start = posterior.base_dist.sample()
    log_det = torch.autograd.functional.jacobian(forward, start).squeeze().slogdet().logabsdet
    density = mnist.posterior(digits[:1], lower_half).log_prob(forward(start).clone())
    torch.testing.assert_close(
        density, posterior.base_dist.log_prob(start) - log_det, atol=0.01, rtol=0
    )


def test_each_member_has_its_own_posterior(two_members, blobs):
    first, second = (two_members.posterior(blobs, member=k).log_prob(torch.ones(3)) for k in (0, 1))
    assert not torch.allclose(first, second)
    with pytest.raises(InputError, match="member must be from 0 to 1"):
        two_members.posterior(blobs, member=2)


def test_predictive_works_in_a_pyro_model(mnist, digits, lower_half):
    truth = torch.tensor(digits[:3] / 255)
    predictive = mnist.predictive(truth, lower_half)
    assert (predictive.batch_shape, predictive.event_shape) == ((3,), (1, 28, 28))

    def model():
        with pyro.plate("draws", 2, dim=-2), pyro.plate("items", 3):
            drawn = pyro.sample("drawn", predictive)
        with pyro.plate("observed", 3):
            pyro.sample("truth", predictive, obs=truth)
        return drawn

    trace = pyro.poutine.trace(model).get_trace()
    trace.compute_log_prob()
    drawn = trace.nodes["_RETURN"]["value"]
    assert torch.equal(drawn[..., :14, :], truth[..., :14, :].expand(2, -1, -1, -1, -1))
    assert not torch.equal(drawn[0], drawn[1])
    assert trace.nodes["drawn"]["log_prob"].shape == (2, 3)
    bound = mnist.log_prob(truth, lower_half)
    torch.testing.assert_close(trace.nodes["truth"]["log_prob"], bound, atol=2, rtol=0)


def test_predictive_is_in_the_datas_own_units(mnist, digits, lower_half):
    predictive = mnist.predictive(digits[:2], lower_half)
    best_guess = torch.tensor(mnist.best_guess(digits[:2], lower_half, candidates=1)).float()
    torch.testing.assert_close(predictive.mean, best_guess, atol=0.501, rtol=0)
    torch.testing.assert_close(predictive.sample((300,)).mean(0), best_guess, atol=50, rtol=0)
    assert predictive.support.check(predictive.sample()).all()
    assert predictive.log_prob(torch.tensor(digits[:2])).isfinite().all()
    assert predictive.log_prob(torch.tensor(digits[2:4])).isneginf().all()


@pytest.mark.parametrize("candidates", [1, None])
def test_predictive_draws_as_impute_does(mnist, digits, lower_half, candidates):
    x = torch.tensor(digits[:2] / 255)
    predictive = mnist.predictive(x, lower_half, candidates=candidates)
    torch.manual_seed(1)
    drawn = predictive.sample((3,))
    torch.manual_seed(1)
    assert torch.equal(drawn, mnist.impute(x, lower_half, draws=3, candidates=candidates))
    assert predictive.has_rsample == (candidates == 1)


def test_a_best_guess_does_not_depend_on_the_other_images(mnist, digits, lower_half):
    x = digits[:3] / 255
    together, alone = mnist.best_guess(x, lower_half), mnist.best_guess(x[2:], lower_half)
    assert np.allclose(together[2:], alone, atol=1e-3)


def test_rsample_carries_gradients_to_the_observed_part(mnist, digits, lower_half):
    x = torch.tensor(digits[:1] / 255, requires_grad=True)
    mnist.predictive(x, lower_half).rsample()[..., 14:, :].sum().backward()
    assert x.grad[..., :14, :].abs().sum() > 0
    assert x.grad[..., 14:, :].abs().sum() == 0


def test_log_prob_prefers_the_truth_and_is_zero_without_holes(mnist, digits, lower_half):
    truth = digits[:20]
    swapped = np.where(lower_half, np.roll(truth, 1, 0), truth)
    assert (
        mnist.log_prob(truth, lower_half, 10) > mnist.log_prob(swapped, lower_half, 10)
    ).mean() >= 0.85
    assert not mnist.log_prob(truth, False).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.impute(x * 1.0), r"in \[0, 1\]"),
        (lambda m, x: m.impute(x.astype(int)), "white level"),
        (lambda m, x: m.impute(x.reshape(3, 784)), r"\(n, 1, 28, 28\)"),
        (lambda m, x: m.impute(x.reshape(3, 28, 28, 1)), "channels first"),
        (lambda m, x: m.impute("digit.png"), "array or a tensor"),
        (lambda m, x: m.impute(x, np.ones((5, 5), bool)), "does not fit"),
        (lambda m, x: m.impute(x, x), "only True"),
        (lambda m, x: m.impute(x, draws=0), "draws must be"),
        (lambda m, x: m.impute(x, seed=-1), "seed must be"),
        (lambda m, x: pyroimpute.fit(x[:, 0]), "kind="),
        (lambda m, x: pyroimpute.fit(x[:1]), "at least two"),
        (lambda m, x: pyroimpute.fit(x, True), "nothing to learn"),
        (lambda m, x: pyroimpute.fit(x // 200), "all 0 or 1"),
        (lambda m, x: pyroimpute.fit(x, flow="radial"), "Unknown flow"),
        (lambda m, x: pyroimpute.fit(x, minutes=0), "minutes must be"),
        (lambda m, x: pyroimpute.fit(x, device="cuda:99"), "no device"),
    ],
)
def test_bad_input_names_its_cause(mnist, digits, call, message):
    with pytest.raises(InputError, match=message):
        call(mnist, digits[:3])


@pytest.mark.filterwarnings("ignore:Column")
def test_a_posterior_can_be_pickled(mnist, digits, lower_half, table_model, holed):
    for posterior in mnist.posterior(digits[:2], lower_half), table_model.posterior(holed[:2]):
        z = posterior.sample()
        assert torch.equal(pickle.loads(pickle.dumps(posterior)).log_prob(z), posterior.log_prob(z))


def test_a_table_takes_one_thread_and_leaves_the_users_number(survey, monkeypatch):
    counts = set()
    draw = inference.draw
    monkeypatch.setattr(
        inference, "draw", lambda *a: counts.add(torch.get_num_threads()) or draw(*a)
    )
    torch.set_num_threads(3)
    try:
        x = survey[["age", "height"]]
        pyroimpute.fit(x, steps=1).impute(x, ["age"])
        assert counts == {1} and torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)
