"""impute --table --interval."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


@pytest.fixture
def truth():
    """Given x, y is N(2 x, 1), and the label is "yes" with probability expit(2 x)."""
    random = np.random.default_rng(0)
    x = random.normal(size=800).round(2)
    y, label = (2 * x + random.normal(size=800)).round(2), random.random(800) < expit(2 * x)
    return pd.DataFrame({"x": x, "y": y, "label": np.where(label, "yes", "no")})


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_intervals_and_probabilities_are_the_true_ones(run, truth, out):
    holes = (np.arange(800)[:, None] % 4 == 0) & [False, True, True]
    truth.mask(holes).to_csv("in.csv", sep=";", decimal=",", index=False)
    run("impute", "--table", "in.csv", "--interval", 0.9, "--steps", 60, "--seed", 0, "--out", out)
    filled = pd.read_csv(out, sep=";", decimal=",") if out == "out.csv" else pd.read_parquet(out)
    assert list(filled) == ["x", "y", "label", "y_lower", "y_upper", "label_probability"]
    drawn, seen = filled[holes[:, 1]], filled[~holes[:, 1]]
    assert seen.y_lower.equals(seen.y) and seen.y_upper.equals(seen.y)
    assert (seen.label_probability == 1).all()
    assert (drawn.y_lower - 2 * drawn.x).mean() == pytest.approx(-1.645, abs=0.2)
    assert (drawn.y_upper - 2 * drawn.x).mean() == pytest.approx(1.645, abs=0.2)
    exact = expit(2 * drawn.x * np.where(drawn.label == "yes", 1, -1))
    assert (drawn.label_probability - exact).abs().mean() < 0.06


@pytest.mark.parametrize(
    ("columns", "words", "message"),
    [({"x": "y_lower"}, (), "adds 'y_lower'"), ({}, ("--draws", 3), "Leave out either")],
)
def test_mistakes_are_refused_before_training(run, truth, columns, words, message):
    truth.rename(columns=columns).to_csv("in.csv", index=False)
    assert message in run("impute", "--table", "in.csv", "--interval", 0.9, *words, fails=True)
