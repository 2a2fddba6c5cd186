"""Cells that are missing together, against known answers."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import pyroimpute
from pyroimpute.sklearn import FlowImputer

TRAITS = np.kron(np.ones((2, 2)), np.eye(6)) + 0.04 * np.eye(12)


def traits(count, seed):
    """Six traits measured twice, related at 0.96, after one column that says nothing."""
    random = np.random.default_rng(seed)
    return np.c_[random.normal(size=count), random.multivariate_normal(np.zeros(12), TRAITS, count)]


def pair_correlations(rows):
    return np.corrcoef(np.asarray(rows)[:, 1:].T).diagonal(6)


@pytest.fixture(scope="module")
def twice():
    x = traits(2000, 0)
    x[:800, 1:] = np.nan
    return pyroimpute.fit(x, steps=100), x[:800]


def test_a_missing_block_comes_back_related(twice):
    imputer, holed = twice
    for drawn in (imputer.impute(holed, seed=0), imputer.predictive(holed).sample()):
        assert pair_correlations(drawn) == pytest.approx([1 / 1.04] * 6, abs=0.02)


def test_the_latent_alone_carries_the_relations(twice):
    """Each column is drawn apart from the others, and shares only z with them."""
    imputer, holed = twice
    given = imputer.decode(imputer.posterior(holed).sample(), holed)
    apart = torch.stack([given.sample()[:, column] for column in range(13)], 1)
    assert imputer.model.full_settings.latent_dim == 6
    assert (pair_correlations(apart) > 0.9).all()


def test_a_block_scores_its_exact_density(twice):
    fresh, block = traits(400, 1), np.arange(13) > 0
    exact = stats.multivariate_normal(np.zeros(12), TRAITS).logpdf(fresh[:, 1:])
    assert -0.05 < (exact - twice[0].log_prob(fresh, block)).mean() < 0.3
    whole = exact + stats.norm.logpdf(fresh[:, 0])
    assert -0.05 < (whole - twice[0].log_prob(fresh)).mean() < 0.35


def test_decoding_the_posterior_gives_the_predictive(twice):
    imputer, fresh, hidden = twice[0], traits(20, 1), np.arange(13) % 6 == 1
    given = [
        imputer.decode(
            imputer.posterior(fresh, hidden, member=k).sample((500,)), fresh, hidden, member=k
        )
        for k in range(5)
    ]
    assert given[0].batch_shape == (500, 20)
    mixed = torch.cat([each.log_prob(torch.tensor(fresh)) for each in given]).logsumexp(0) - np.log(
        2500
    )
    assert mixed.numpy() == pytest.approx(imputer.log_prob(fresh, hidden, 1000), abs=0.3)


def test_quantiles_and_variance_are_the_exact_ones(twice):
    imputer, fresh, hidden = twice[0], traits(60, 1), np.arange(13) == 1
    mean, spread = fresh[:, 7] / 1.04, (1.04 - 1 / 1.04) ** 0.5
    low, middle, high = imputer.quantiles(fresh, [0.05, 0.5, 0.95], hidden)
    assert np.array_equal(low[:, ~hidden], fresh[:, ~hidden])
    assert (middle[:, 1] - mean).std() < 0.25 * spread
    assert (high - low)[:, 1].mean() == pytest.approx(2 * 1.645 * spread, rel=0.08)
    variance = imputer.predictive(fresh, hidden).variance
    assert not variance[:, ~hidden].any()
    assert variance[:, 1].mean() == pytest.approx(spread**2, rel=0.15)


def test_the_flow_shows_two_modes_that_a_gaussian_cannot():
    random = np.random.default_rng(0)
    x = np.where(random.random((1500, 1)) < 0.3, 2, -2) + 0.4 * random.normal(size=(1500, 5))
    x[:, 0] = random.normal(size=1500)
    block, fresh = np.arange(5) > 0, x[1200:]
    holes = block & (np.arange(1200) < 400)[:, None]
    flow, none = (pyroimpute.fit(x[:1200], holes, flow=each) for each in ("planar,iaf", "none"))
    assert (flow.log_prob(fresh, block) - none.log_prob(fresh, block)).mean() > 0.3

    assert flow.best_guess(fresh, block)[:, 1:].mean() == pytest.approx(0.3 * 2 - 0.7 * 2, abs=0.2)

    up = fresh[:, 1:].mean(1) > 0
    places = flow.posterior(fresh).sample()[:, 0].numpy()
    low, high = places[~up].mean(), places[up].mean()
    along = ((flow.posterior(fresh, block).sample((10,))[..., 0] - low) / (high - low)).numpy()
    assert (along > 0.5).mean() == pytest.approx(0.3, abs=0.08)
    assert (np.abs(along - 0.5) < 0.15).mean() < 0.05


@pytest.fixture(scope="module")
def product_slopes():
    """Of a column on the product of two others, without holes and filled."""
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 13))
    x[:, 0] = x[:, 1] * x[:, 2] + 0.7 * random.normal(size=1000)
    holes = (random.random(x.shape) < 0.1) | (
        (np.arange(13) == 1) & (random.random((1000, 1)) < 0.35)
    )
    tables = [x, *pyroimpute.fit(x, holes).impute(x, holes, draws=5, seed=0)]
    whole, *filled = (np.polyfit(each[:, 1] * each[:, 2], each[:, 0], 1)[0] for each in tables)
    return whole, np.mean(filled)


def test_an_interaction_survives_unrelated_columns(product_slopes):
    whole, filled = product_slopes
    assert filled == pytest.approx(whole, abs=0.15)  # a linear model gives about 0.5


@pytest.mark.xfail(reason="An interaction is still shrunk by about a tenth.")
def test_an_interaction_keeps_its_size(product_slopes):
    whole, filled = product_slopes
    assert filled == pytest.approx(whole, abs=0.1)


def test_a_wide_table_keeps_relations_that_the_latent_cannot_hold():
    random = np.random.default_rng(0)
    x = np.tile(random.normal(size=(400, 160)), 2) + 0.3 * random.normal(size=(400, 320))
    imputer = pyroimpute.fit(x, random.random(x.shape) < 0.1, steps=2, members=1, latent_dim=4)
    drawn = imputer.impute(np.full((300, 320), np.nan), seed=0)
    assert np.corrcoef(drawn.T).diagonal(160).min() > 0.8


@pytest.fixture(scope="module")
def recipes():
    """Each of 150 recipes is tried four times, and nothing but its twins tells its amounts."""
    random = np.random.default_rng(0)
    truth = pd.DataFrame(
        random.uniform(0, 100, (150, 4)).round(1).repeat(4, 0), columns=list("abcd")
    )
    holed = truth.mask(random.random(truth.shape) < 0.2)
    return pyroimpute.fit(holed, steps=40), holed, truth


def test_twins_lend_their_values_in_draws_and_in_the_density(recipes):
    imputer, holed, truth = recipes
    alone = holed.isna().sum(axis=1) == 1
    right = (imputer.impute(holed, seed=0) == truth).all(axis=1)[alone]
    chances = np.exp(imputer.log_prob(truth, holed.isna()))[alone] * 0.1
    assert right.mean() > 0.85
    assert chances.mean() == pytest.approx(right.mean(), abs=0.05)
    assert np.median(np.abs(imputer.best_guess(holed) - truth).to_numpy()[holed.isna()]) < 1


def test_a_row_with_no_twin_at_hand_copies_nothing(recipes):
    imputer, _, truth = recipes
    strangers = truth[::4].assign(a=np.nan)
    assert (imputer.impute(strangers, seed=0).a == truth.a[::4]).mean() < 0.03


def test_the_transformer_fills_each_row_by_itself(recipes):
    holed = recipes[1]
    transformer = FlowImputer(steps=40, random_state=0).fit(holed)
    assert transformer.transform(holed[:1].assign(a=np.nan))[0] == pytest.approx(
        transformer.transform(holed.assign(a=holed.a.mask(holed.index == 0)))[0], abs=0.11
    )
