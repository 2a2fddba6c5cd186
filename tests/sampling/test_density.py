"""For each kind of data, the density is that of the draws. It holds however little is trained."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch

import pyroimpute

pytestmark = pytest.mark.filterwarnings("ignore:Column .*")


def assert_frequencies(chances, outcomes, drawn):
    """`outcomes` and `drawn` are rows of the hidden cells' values."""
    counts = (np.asarray(drawn)[:, None] == np.asarray(outcomes)).all(-1).sum(0)
    expected = len(drawn) * chances
    assert chances.sum() == pytest.approx(1, abs=0.02)
    assert counts.sum() == len(drawn)
    assert (np.abs(counts - expected) < 4.5 * expected**0.5 + 0.05 * expected + 2).all()


def test_a_rows_label_flag_and_count(table_model, survey):
    names = ["region", "smoker", "visits"]
    outcomes = list(product(sorted(set(survey.region)), (0, 1), range(12)))
    rivals = survey.iloc[[3] * len(outcomes)].assign(
        **dict(zip(names, zip(*outcomes, strict=True), strict=True))
    )
    chances = np.exp(table_model.log_prob(rivals, names, 400))
    drawn = pd.concat(table_model.impute(survey.iloc[[3] * 2000], names, draws=5, seed=0))
    assert_frequencies(chances, np.array(outcomes, object), drawn[names].to_numpy(object))


@pytest.mark.parametrize(("name", "step", "top"), [("price", 0.01, 60), ("income", 1, 200_000)])
def test_a_bounded_number_and_a_spike(table_model, survey, name, step, top):
    values = np.unique((np.r_[0:60, np.geomspace(60, top / step, 500)].round() * step).round(2))
    rivals = survey.iloc[[3] * len(values)].assign(**{name: values})
    densities = np.exp(table_model.log_prob(rivals, name, 200).astype(float))
    rising = (densities * np.r_[step, (values[2:] - values[:-2]) / 2, 0]).cumsum()
    drawn = pd.concat(table_model.impute(survey.iloc[[3] * 2000], name, draws=5, seed=0))[name]
    assert rising[-1] == pytest.approx(1, abs=0.02)
    assert rising == pytest.approx(
        np.searchsorted(np.sort(drawn), values, "right") / len(drawn), abs=0.03
    )


@pytest.mark.parametrize(
    "change",
    [
        {"region": "moon"},
        {"smoker": 0.9},
        {"age": 30.5, "years": 30.5},
        {"price": -1.0},
        {"planet": "Mars"},
        {"years": 17},
    ],
)
def test_a_value_that_cannot_occur_scores_worst(table_model, survey, change):
    rows = pd.concat([survey[:1], survey[:1].assign(**change)])
    for scores in (table_model.log_prob(rows), table_model.log_prob(rows, list(change))):
        assert np.isfinite(scores[0])
        assert np.isneginf(scores[1])


def test_an_odd_row_scores_below_the_others(table_model, survey):
    rows = survey[:100].copy()
    rows.loc[7, "height"], rows.loc[9, "price"] = 250.0, 1e6
    scores = table_model.log_prob(rows)
    assert np.isfinite(scores).all()
    assert set(scores.argsort()[:2]) == {7, 9}


def test_the_views_of_a_table_agree(table_model, survey):
    names, rows = ["height", "region"], survey[:30]
    predictive = table_model.predictive(rows, names)
    truth = table_model.predictive(rows).sample()
    scores = table_model.log_prob(rows, names)
    assert predictive.log_prob(truth).numpy() == pytest.approx(scores, abs=1e-4)
    assert table_model.log_prob(rows[5:6], names) == pytest.approx(scores[5], abs=1e-3)
    nll = pyroimpute.evaluate(table_model, rows, names)["model"]["nll"]
    assert nll == pytest.approx(-scores.mean(), abs=0.05)
    heights = predictive.sample((1000,))[..., table_model.event_columns.index("height")]
    assert table_model.best_guess(rows, names).height.to_numpy() == pytest.approx(
        heights.mean(0), abs=0.7
    )


def test_tokens_drawn_in_several_rounds():
    x = (np.arange(16) + np.arange(300)[:, None]) % 3
    imputer, missing = pyroimpute.fit(x, kind="tokens", steps=8, verbose=False), np.arange(16) > 12
    outcomes = list(product(range(3), repeat=3))
    chances = np.exp(imputer.log_prob(np.c_[x[[0] * 27, :13], outcomes], missing, 200))
    assert_frequencies(
        chances, outcomes, imputer.impute(x[:1], missing, draws=2000, seed=0)[:, 0, missing]
    )
    assert np.isneginf(imputer.log_prob(np.where(missing, 9, x[:1]), missing))


def walks(count, length, seed):
    """Two sensors on one random walk, each with a little noise of its own."""
    random = np.random.default_rng(seed)
    return random.normal(size=(count, 1, length)).cumsum(-1) + 0.3 * random.normal(
        size=(count, 2, length)
    )


@pytest.fixture(scope="module")
def walker():
    return pyroimpute.fit(walks(2000, 16, 0), steps=400, verbose=False)


def moments_by_density(imputer, x, missing, drawn):
    """The mass, mean and covariance of the hidden cells, by importance sampling round the draws."""
    mean, covariance = drawn.mean(0), np.cov(drawn.T)
    wide = torch.distributions.MultivariateNormal(
        torch.tensor(mean), torch.tensor(1.8 * covariance)
    )
    points = wide.sample((len(drawn),))
    rivals = np.repeat(x[None], len(points), 0)
    rivals[:, missing] = points.numpy()
    weights = np.exp(imputer.log_prob(rivals, missing, 8, seed=0) - wide.log_prob(points).numpy())
    return weights.mean(), np.average(points, 0, weights), np.cov(points.T, aweights=weights)


@pytest.mark.parametrize(
    ("length", "gap"), [(16, slice(6, 8)), (30, slice(15, 17))], ids=["whole", "in windows"]
)
def test_a_gap_in_two_channels(walker, length, gap):
    x, missing = walks(1, length, 1)[0], np.zeros((2, length), bool)
    missing[:, gap] = True
    drawn = walker.impute(np.repeat(x[None], 1500, 0), missing, seed=0)[:, missing]
    mass, mean, covariance = moments_by_density(walker, x, missing, drawn)
    assert mass == pytest.approx(1, abs=0.1)
    assert mean == pytest.approx(drawn.mean(0), abs=0.12)
    assert covariance == pytest.approx(np.cov(drawn.T), abs=0.15)
    assert np.corrcoef(drawn.T)[0, 2] > 0.7  # exactly, 0.88


def test_a_gap_is_a_path_and_scores_as_one(walker):
    truth, gap = walks(300, 16, 1), (np.arange(16) > 3) & (np.arange(16) < 12)
    for drawn in (
        walker.impute(truth, gap, seed=0),
        walker.predictive(truth, gap).sample().numpy(),
    ):
        assert np.diff(drawn[..., gap]).std() == pytest.approx(np.diff(truth).std(), rel=0.15)
    steps = np.minimum.outer(np.arange(16), np.arange(16)) + 1.0
    covariance, hidden = np.kron(np.ones((2, 2)), steps) + 0.09 * np.eye(32), np.tile(gap, 2)
    left = np.linalg.inv(np.linalg.inv(covariance)[hidden][:, hidden])
    exact = -np.linalg.slogdet(2 * np.pi * np.e * left)[1] / 2
    # Independent cells would score about 12 less.
    assert walker.log_prob(truth, gap, 8).mean() == pytest.approx(exact, abs=2.5)


def test_a_photographs_colours_and_its_white():
    random = np.random.default_rng(0)
    x = (
        0.9 + 0.1 * random.normal(size=(300, 1, 8, 8)) + 0.03 * random.normal(size=(300, 3, 8, 8))
    ).clip(0, 1)
    imputer, missing = pyroimpute.fit(x, steps=60, verbose=False), np.zeros((3, 8, 8), bool)
    missing[:, 3, 3] = True
    drawn = imputer.impute(np.repeat(x[:1], 4000, 0), missing, seed=0)[:, missing]
    assert np.corrcoef(drawn.T)[0, 1] > 0.8
    white = np.exp(imputer.log_prob(np.where(missing, 1, x[:1]), missing))
    # With red at white, the others are a density, so only the first channel is checked that way.
    red = missing & (np.arange(3) == 0)[:, None, None]
    unseen = np.where(missing & ~red, np.nan, x[:1])
    levels = np.r_[np.linspace(0.005, 0.995, 100), 1]
    chances = (
        np.exp(imputer.log_prob(np.where(red, levels[:, None, None, None], unseen), red, 1000))
        * np.r_[[0.01] * 100, 1]
    )
    assert chances.sum() == pytest.approx(1, abs=0.02)
    assert chances[-1] == pytest.approx((drawn[:, 0] == 1).mean(), abs=0.025)
    assert chances @ levels == pytest.approx(drawn[:, 0].mean(), abs=0.015)
    assert white < chances[-1]


def test_dark_ink_is_scored_as_it_is_drawn(mnist, digits, lower_half):
    light, dark = digits[:4], 255 - digits[:4]
    assert mnist.log_prob(dark, lower_half, 8) == pytest.approx(
        mnist.log_prob(light, lower_half, 8), abs=1.5
    )
    guess = mnist.best_guess(dark, lower_half, candidates=1)
    assert mnist.predictive(dark, lower_half).mean.numpy() == pytest.approx(guess, abs=0.501)
