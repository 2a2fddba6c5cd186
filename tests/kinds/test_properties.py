"""What must hold for any schema, shape and mask."""

import warnings

import numpy as np
import pandas as pd
import pytest

import pyroimpute

COLUMNS = [
    lambda random, n: random.normal(size=n) * 10.0 ** random.integers(-12, 13),
    lambda random, n: random.standard_cauchy(n),
    lambda random, n: random.lognormal(0, 5, n),
    lambda random, n: -random.exponential(size=n).round(random.integers(4)),
    lambda random, n: random.poisson(random.choice([0.1, 3, 500]), n),
    lambda random, n: random.random(n).astype(np.float32),
    lambda random, n: np.where(random.random(n) < 0.8, 0, random.gamma(2, 1e4, n)),
    lambda random, n: np.where(random.random(n) < 0.1, -999, random.random(n).round(2)),
    lambda random, n: pd.array(random.integers(120, 128, n), "Int8"),
    lambda random, n: pd.array(random.random(n) < 0.3, "boolean"),
    lambda random, n: random.choice(
        list("abcdefghijklmnopqrstuvwxyz")[: random.integers(1, 27)], n
    ),
    lambda random, n: pd.Categorical(random.integers(3, size=n)),
    lambda random, n: (
        pd.Timestamp("1950")
        + pd.to_timedelta(random.integers(30_000, size=n), "Ds"[random.integers(2)])
    ),
    lambda random, n: [f"note {k}" for k in range(n)],
    lambda random, n: np.full(n, random.choice([0.1, np.nan])),
]


def saved_and_loaded(imputer):
    imputer.save("model.safetensors")
    return pyroimpute.load("model.safetensors")


@pytest.mark.parametrize("seed", range(40))
def test_tables(seed):
    random = np.random.default_rng(seed)
    rows = random.choice([6, 25, 300])
    kinds = random.integers(len(COLUMNS), size=random.integers(1, 9))
    table = pd.DataFrame({f"c{k}": COLUMNS[kind](random, rows) for k, kind in enumerate(kinds)})
    table = table.mask(random.random(table.shape) < random.random(len(kinds)) ** 2)
    table["whole"] = random.choice([0.5, 1.5, 2.25], rows) + np.arange(rows) % 2
    imputer = pyroimpute.fit(
        table, steps=2, members=random.integers(1, 3), size=random.choice(["small", "large"])
    )
    with warnings.catch_warnings(record=True, action="always") as said:
        filled, guess = imputer.impute(table, seed=1), imputer.best_guess(table)
        assert saved_and_loaded(imputer).impute(table, seed=1).equals(filled)
    assert all(each.category is UserWarning for each in said)
    for result in (filled, guess):
        pd.testing.assert_frame_equal(result.mask(table.isna()), table)
        for name in table:
            known, values = table[name].dropna(), result[name].dropna()
            assert len(values) == rows or any(repr(name) in str(each.message) for each in said)
            if known.dtype.kind not in "fiM":
                assert set(values) <= set(known)
            elif known.dtype.kind != "M" and len(known):
                assert np.isfinite(values).all()
                for legal in (
                    lambda x: x >= 0,
                    lambda x: x > 0,
                    lambda x: x <= 0,
                    lambda x: x % 1 == 0,
                ):
                    assert legal(values).all() or not legal(known).all()
    assert np.isfinite(imputer.log_prob(table, table.columns == "whole", 2)).all()


@pytest.mark.parametrize("seed", range(20))
def test_grids(seed):
    random = np.random.default_rng(seed)
    kind, axes = [("image", 2), ("signal", 1), ("volume", 3), ("array", 2), ("tokens", 1)][seed % 5]
    dtype = random.choice(["u1", "u2"] if kind == "image" else ["u1", "i2", "f2", "f4", ">f8"])
    channels, longest = random.choice([1, 3]), (400, 80, 20)[axes - 1]

    def items(count):
        shape = (count, channels, *random.integers(5, longest, axes))
        return random.integers(3, 50, shape).astype(dtype), random.random(
            shape[2:]
        ) < random.random()

    layout = random.choice(["whole", "patches"])
    imputer = pyroimpute.fit(*items(4), kind=kind, layout=layout, steps=1, verbose=False)
    x, missing = items(2)
    filled = imputer.impute(x, missing, seed=1)
    assert np.array_equal(
        saved_and_loaded(imputer).impute(np.where(missing, 7, x).astype(dtype), missing, seed=1),
        filled,
    )
    for result in (filled, imputer.best_guess(x, missing)):
        assert (result.dtype, result.shape) == (x.dtype, x.shape)
        assert (result == x)[..., ~missing].all()
        assert (result >= 0).all()
        assert kind != "tokens" or np.isin(result, range(3, 50)).all()
