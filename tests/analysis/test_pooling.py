import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from PIL import Image

import pyroimpute
from pyroimpute import InputError, pool
from pyroimpute.analysis.table_checks import table_checks

COLUMNS = ["estimate", "std_error", "df", "lower", "p_value", "fmi"]
# From pool.scalar in R's mice 3.15.
RISING, EQUAL = ([13, 14, 15, 16, 17], [3, 4, 5, 6, 7]), ([2, 2, 2], [1, 2, 3])
TWO = [0.1, -0.3], [0.04, 0.05]
FROM_MICE = [
    (*RISING, None, [15, 2.828427125, 28.44444444, 9.210305359, 1.15580431e-5, 0.4147526502]),
    (*RISING, 20, [15, 2.828427125, 8.144960911, 8.497785944, 6.83957922e-4, 0.4871583117]),
    (*EQUAL, None, [2, 1.414213562, 2e8, -0.7718076655, 0.1572992086, 9.99999985e-9]),
    (*EQUAL, 30, [2, 1.414213562, 28.17899603, -0.8960563776, 0.1682536197, 0.06414574729]),
    (*TWO, 5, [-0.1, 0.4062019202, 0.6637006338, -18.27589268, 0.8602589423, 0.8761534902]),
]


@pytest.mark.parametrize(("estimates", "variances", "df", "wanted"), FROM_MICE)
def test_it_agrees_with_mice(estimates, variances, df, wanted):
    (pooled,) = pool(estimates, variances, df).to_dict("records")
    assert [pooled[name] for name in COLUMNS] == pytest.approx(wanted, rel=1e-7)
    assert pooled["upper"] + pooled["lower"] == pytest.approx(2 * pooled["estimate"])


def test_results_pool_as_their_arrays_do_whatever_the_order_of_terms():
    random = np.random.default_rng(0)
    tables = [pd.DataFrame(random.normal(size=(30, 3)), columns=list("yab")) for _ in range(3)]
    fits = [smf.ols("y ~ a + b", table).fit() for table in tables]
    arrays = pool(np.array([f.params for f in fits]), np.array([f.bse**2 for f in fits]), 27)
    pooled = pool([*fits[:2], smf.ols("y ~ b + a", tables[2]).fit()])
    assert list(pooled.index) == ["Intercept", "a", "b"]
    assert pooled.to_numpy() == pytest.approx(arrays.to_numpy())
    with pytest.raises(InputError, match="same terms"):
        pool([fits[0], smf.ols("y ~ a", tables[1]).fit()])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], [1]), "at least two"),
        (([],), "at least two"),
        (([1, 2], [1, 2, 3]), "shape"),
        (([1, 2], [1, -1]), "negative"),
        (([1, np.nan], [1, 1]), "no finite value"),
        (([1, 2], [1, 1], 0), "df_complete"),
        (([1, 2],), "statsmodels"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        pool(*arguments)


@pytest.mark.parametrize("size", ["small", "large"])
def test_members_differ_about_as_fits_to_fresh_data_would(size):
    """With y missing in nine rows of ten, its mean is as uncertain as the tenth row's own."""
    x = np.random.default_rng(0).normal(size=(3000, 2))
    missing = (np.arange(3000) >= 300)[:, None] & [False, True]
    imputer = pyroimpute.fit(x, missing, size=size, steps=40, members=12)
    means = imputer.impute(x, missing, draws=12, seed=0)[:, 300:, 1].mean(1)
    assert 0.55 < means.std(ddof=1) * 300**0.5 < 1.8


def test_intervals_hold_the_truth_as_often_as_they_say():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 1)) + random.normal(size=(1500, 4))
    table = pd.DataFrame(x).assign(
        count=random.poisson(1, 1500), label=np.where(x[:, 0] > 0, "a", "b")
    )
    table = table.mask(random.random(table.shape) < 0.1)
    checks = table_checks(pyroimpute.fit(table, steps=2, members=2), table)
    assert checks.hidden_cells == pytest.approx(0.1 * table.count().sum(), rel=0.15)
    assert list(checks.coverage.values()) == pytest.approx([0.5, 0.8, 0.95], abs=0.05)


def test_plot_table(run, holed):
    holed[:40].rename(columns={"price": "$ or $"}).to_csv("in.csv", index=False)
    assert "95% intervals held" in run("plot", "table", "--table", "in.csv", "--steps", 2)
    colours = np.asarray(Image.open("table.png").convert("RGB")).reshape(-1, 3)
    assert all((colours == colour).all(1).any() for colour in ((70, 130, 200), (209, 73, 91)))


def tables(count=4):
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(6), 30)
    base = pd.DataFrame({"g": group, "x": random.normal(size=180), "k": random.integers(0, 3, 180)})
    base["y"] = base.x + 4 * random.normal(size=6)[group] + 3 * random.normal(size=180)
    base["t"], base["dead"] = random.exponential(size=180), np.arange(180) % 9 == 0
    return [base.assign(x=base.x + 0.01 * random.normal(size=180)) for _ in range(count)]


def test_each_kind_of_fit_gives_its_own_terms_and_degrees_of_freedom():
    clustered = [
        smf.ols("y ~ x", each).fit(cov_type="cluster", cov_kwds={"groups": each.g}, use_t=True)
        for each in tables()
    ]
    assert pool(clustered).df.between(3, 5).all()
    cox = [smf.phreg("t ~ x", each, status=each.dead).fit() for each in tables()]
    assert list(pool(cox).index) == ["x"] and 15 < pool(cox).df["x"] < 19
    mixed = [smf.mixedlm("y ~ x", each, groups=each.g).fit() for each in tables()]
    assert pool(mixed).estimate["Group Var"] == pytest.approx(mixed[0].cov_re.iloc[0, 0], rel=0.01)
    several = [smf.mnlogit("k ~ x", each).fit(disp=0) for each in tables()]
    pooled = pool(several)
    assert pooled.estimate[1, "x"] == pytest.approx(several[0].params.loc["x", 1], abs=0.01)
    assert pooled.std_error[0, "x"] == pytest.approx(several[0].bse.loc["x", 0], rel=0.01)
    with pytest.raises(InputError, match="identical"):
        pool([clustered[0]] * 3)


def test_a_lifelines_fit_counts_its_events():
    lifelines = pytest.importorskip("lifelines")  # it would hold pandas back in every test
    fits = [lifelines.CoxPHFitter().fit(each[["t", "dead", "x"]], "t", "dead") for each in tables()]
    assert list(pool(fits).index) == ["x"] and 15 < pool(fits).df["x"] < 19
