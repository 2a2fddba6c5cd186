"""Tables through Python, as people bring them."""

import datetime
import decimal
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from safetensors.torch import load_file

import pyroimpute
from pyroimpute import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Column .* is not in the model")
FILLED = ["age", "height", "price", "income", "visits", "smoker", "member", "region", "joined"]


@pytest.fixture(scope="module")
def draws(table_model, holed):
    return table_model.impute(holed, draws=10, seed=0)


def drawn(draws, holed, name):
    return pd.concat([draw[name][holed[name].isna()] for draw in draws])


def quick(data, **options):
    return pyroimpute.fit(data, steps=3, members=2, **options)


def test_columns_are_recognised(table_model):
    summary = table_model.summary()
    assert list(summary.type) == [
        *("id", "text", "integer", "number", "number", "integer", "integer", "flag", "flag"),
        *("label (4)", "date", "label (1)", "integer", "empty"),
    ]
    assert list(summary.role[summary.role == "modelled"].index) == FILLED
    assert list(summary.role[["planet", "years"]]) == ["constant", "copy of age"]
    assert summary.missing["price"] == pytest.approx(0.2, abs=0.04)


def test_observed_cells_index_and_dtypes_come_back(table_model, holed):
    given = holed.set_axis(["a", "b"] * 300).rename_axis("key")
    before = given.copy(deep=True)
    for filled in (table_model.impute(given), table_model.best_guess(given)):
        pd.testing.assert_frame_equal(filled.mask(given.isna().to_numpy()), given)
        assert filled.dtypes.equals(given.dtypes)
        assert filled[[*FILLED, "planet", "years"]].notna().all(axis=None)
        filled.iloc[0, 3] = 0
    pd.testing.assert_frame_equal(given, before)


def test_holes_that_stay_are_reported(table_model, holed):
    with pytest.warns(UserWarning) as caught:
        filled = table_model.impute(holed)
    assert filled[["name", "blank"]].equals(holed[["name", "blank"]])
    assert [str(each.message).split("'")[1] for each in caught] == ["name", "blank"]


def test_every_drawn_value_is_legal(draws, holed):
    price, visits = drawn(draws, holed, "price"), drawn(draws, holed, "visits")
    assert (price.round(2) == price).all()
    assert price.min() > 0
    assert (price == price.min()).mean() < 0.015
    assert (visits == 0).mean() == pytest.approx((holed.visits == 0).mean(), abs=0.05)
    assert set(drawn(draws, holed, "smoker")) == {0, 1}
    assert (drawn(draws, holed, "joined").dt.hour == 0).all()
    assert set(drawn(draws, holed, "planet")) == {"Earth"}
    assert all((draw.age == draw.years).all() for draw in draws)


def test_a_spike_is_hit_about_as_often(draws, holed):
    income = drawn(draws, holed, "income")
    assert (income == 0).mean() == pytest.approx((holed.income.dropna() == 0).mean(), abs=0.06)
    assert income[income > 0].median() == pytest.approx(np.exp(8), rel=0.4)


def test_relations_are_learnt(table_model, holed, survey):
    guess = table_model.best_guess(holed)
    dated = holed.joined.isna() & holed.age.notna()
    assert (guess.joined - survey.joined)[dated].abs().mean() < pd.Timedelta(days=25)
    placed = holed.member.isna() & holed.region.notna()
    assert (guess.member == survey.member)[placed].mean() > 0.95


def test_a_row_with_no_value_comes_from_the_model_alone(table_model, survey):
    blank = pd.DataFrame(np.nan, range(2000), survey.columns)
    filled = table_model.impute(blank, seed=0)
    assert filled.age.mean() == pytest.approx(survey.age.mean(), abs=4)
    assert filled.age.std() == pytest.approx(survey.age.std(), rel=0.2)
    assert filled.age.corr(filled.height) == pytest.approx(survey.age.corr(survey.height), abs=0.2)
    assert set(filled.region) == set(survey.region)
    assert filled.joined.dt.year.between(2018, 2024).all()


def test_new_rows(table_model, survey):
    one = survey.iloc[[5], ::-1].assign(height=np.nan, region=None, extra="kept")
    filled = table_model.impute(one, seed=0)
    assert list(filled) == list(one)
    assert abs(filled.height.item() - survey.height[5]) < 20
    assert filled.region.item() in set(survey.region)
    few = survey[:50].assign(region=pd.Categorical(["south"] + [None] * 49))
    assert "north" in set(table_model.impute(few, seed=0).region)
    assert table_model.impute(survey[:0]).empty


def test_a_label_never_seen_is_kept_and_not_used(table_model, survey):
    rows = survey[:20].assign(height=np.nan)
    with pytest.warns(UserWarning, match="never saw: 'moon'"):
        filled = table_model.best_guess(rows.assign(region="moon"))
    assert set(filled.region) == {"moon"}
    assert filled.height.equals(table_model.best_guess(rows.assign(region=None)).height)


def test_values_under_the_mask_have_no_effect(table_model, survey):
    missing = survey.columns.isin(["age", "years", "region", "joined"])
    junk = survey.assign(age=-7, years=10**17, region="moon")
    first, second = (table_model.impute(each, missing, seed=0) for each in (survey, junk))
    pd.testing.assert_frame_equal(first, second)
    assert first.dtypes.equals(survey.dtypes)


def test_a_saved_model_draws_the_same_and_holds_no_rows(table_model, holed, draws):
    table_model.save("model.safetensors")
    for copy in (pyroimpute.load("model.safetensors"), pickle.loads(pickle.dumps(table_model))):
        pd.testing.assert_frame_equal(copy.impute(holed, draws=10, seed=0)[7], draws[7])
    assert b"Person " not in Path("model.safetensors").read_bytes()
    assert all(max(each.shape) < 100 for each in load_file("model.safetensors").values())
    assert max(len(scale.knots) for scale in table_model.schema.scales) < len(holed) / 3


def test_draw_k_of_every_row_comes_from_one_member():
    x = np.random.default_rng(0).normal(size=(50, 2))
    imputer = quick(x)
    for member, shift in zip(imputer.model.partial, (-2, 2), strict=True):
        member.decoder.columns[0].head.bias.view(2, -1)[:, :2] = torch.tensor([shift, -3])
    signs = np.sign(imputer.impute(np.full((9000, 2), np.nan), draws=4, seed=0))
    assert sorted(signs.mean((1, 2)).round(1)) == [-1, -1, 1, 1]


@pytest.mark.parametrize(
    "form", [np.float32, np.float64, torch.tensor, np.ndarray.tolist, lambda x: x.astype(">f8")]
)
def test_arrays_come_back_as_they_came(form):
    x = np.random.default_rng(0).normal(size=(40, 3))
    x[::3, 1] = np.nan
    given = form(x)
    filled = quick(given).impute(given, draws=2)
    assert filled.shape == (2, 40, 3)
    assert filled.dtype == getattr(given, "dtype", float)
    assert np.array_equal(np.where(np.isnan(x), np.nan, filled[1]), given, equal_nan=True)
    assert np.isfinite(np.asarray(filled)).all()


DAYS = pd.date_range("2021-03-01", periods=40, freq="5D")
COLUMNS = {
    "zoned": pd.Series(DAYS.tz_localize("Europe/Paris")),
    "seconds": pd.Series(DAYS.as_unit("s")),
    "dates": pd.Series(DAYS.date),
    "dates as text": pd.Series(DAYS.strftime("%d/%m/%Y")),
    "durations": pd.Series(DAYS - DAYS[0]),
    "decimals": pd.Series(
        [decimal.Decimal(k * k) / 100 + decimal.Decimal("1.00") for k in range(40)]
    ),
    "Float32": pd.Series(np.linspace(-1, 1, 40), dtype="Float32"),
    "arrow": pd.Series(np.arange(40) ** 2, dtype="int64[pyarrow]"),
    "objects": pd.Series([True, False] * 20, dtype=object),
    "intervals": pd.cut(pd.Series(range(40)), 3),
    "times": pd.Series([datetime.time(k % 3) for k in range(40)]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_other_dtypes(name):
    whole = COLUMNS[name]
    table = pd.DataFrame({"x": np.linspace(0, 3, 40), name: whole.mask(whole.index % 4 == 1)})
    filled = quick(table).impute(table)[name]
    assert filled.dtype == table[name].dtype
    assert filled.notna().all()
    assert {type(each) for each in filled} == {type(each) for each in table[name].dropna()}
    assert filled.mask(table[name].isna()).equals(table[name])


def test_options_override_what_is_recognised(holed):
    imputer = quick(
        holed.assign(person_id=holed.index),
        categorical=["visits"],
        ignore="smoker",
        numeric="person_id",
        bounds={"price": (1, 2)},
    )
    summary, filled = imputer.summary(), imputer.impute(holed)
    assert summary.type["visits"].startswith("label")
    assert list(summary.role[["smoker", "person_id"]]) == ["ignored", "modelled"]
    assert filled.price[holed.price.isna()].between(1, 2).all()
    assert filled.price.max() == holed.price.max()


def test_an_array_has_no_ids_and_bounds_need_not_be_legal_values():
    x = np.column_stack([np.arange(40.0), np.arange(40) % 30 + 1])
    imputer = quick(x, bounds={1: (0.3, 30.7)})
    filled = imputer.impute(np.full((5000, 2), np.nan), seed=0)
    assert np.isfinite(filled).all()
    assert (filled[:, 1].min(), filled[:, 1].max()) == (1, 30)


def test_hundreds_of_levels():
    level = np.random.default_rng(0).integers(0, 300, 2400)
    table = pd.DataFrame({"x": level % 2 + level / 1e4, "level": [f"L{each}" for each in level]})
    imputer = pyroimpute.fit(
        table.mask(np.random.default_rng(1).random(table.shape) < 0.1), steps=250, members=1
    )
    assert (imputer.best_guess(table.assign(x=np.nan)).x - table.x).abs().mean() < 0.15


def test_no_row_need_be_complete():
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 1)) + 0.3 * random.normal(size=(400, 3))
    holes = np.arange(400)[:, None] % 3 == np.arange(3)
    guess = pyroimpute.fit(x, holes, steps=60).best_guess(x, holes)
    assert (guess - x)[holes].std() == pytest.approx(0.3 * 1.5**0.5, rel=0.15)


def test_a_tiny_table_stops_before_it_overfits():
    x = np.random.default_rng(0).normal(size=(25, 4))
    imputer = pyroimpute.fit(x)
    assert imputer.model.history[-1].steps < 60
    spread = imputer.impute(x, np.arange(4) == 0, draws=200, seed=0)[..., 0].std(0).mean()
    assert spread == pytest.approx(x[:, 0].std(), rel=0.25)


@pytest.fixture(scope="module")
def gaussian():
    """A model of a 1,000 x 10 table with holes, fresh rows, and their exact conditional."""
    random = np.random.default_rng(0)
    covariance = 0.75 ** np.abs(np.arange(10) - np.arange(10)[:, None]) * 4
    x, fresh = np.split(random.multivariate_normal(np.zeros(10), covariance, 1200), [1000])
    hidden = np.isin(np.arange(10), [2, 3, 7])
    slopes = np.linalg.solve(covariance[~hidden][:, ~hidden], covariance[~hidden][:, hidden])
    left = covariance[hidden][:, hidden] - covariance[hidden][:, ~hidden] @ slopes
    imputer = pyroimpute.fit(x + 50, random.random(x.shape) < 0.3)
    return imputer, fresh + 50, hidden, fresh[:, ~hidden] @ slopes + 50, left


def test_draws_match_the_exact_conditional(gaussian):
    imputer, fresh, hidden, mean, covariance = gaussian
    draws, spread = (
        imputer.impute(fresh, hidden, draws=200, seed=0)[..., hidden],
        np.diag(covariance) ** 0.5,
    )
    assert ((draws.mean(0) - mean).std(0) < 0.27 * spread).all()
    assert draws.std(0).mean(0) == pytest.approx(spread, rel=0.1)
    centred = (draws - draws.mean(0)).reshape(-1, 3)
    assert np.corrcoef(centred.T) == pytest.approx(covariance / np.outer(spread, spread), abs=0.1)
    assert ((imputer.best_guess(fresh, hidden)[:, hidden] - mean).std(0) < 0.25 * spread).all()


def test_log_prob_is_in_the_tables_own_units(gaussian):
    imputer, fresh, hidden, mean, covariance = gaussian
    exact = torch.distributions.MultivariateNormal(torch.tensor(mean), torch.tensor(covariance))
    gap = exact.log_prob(torch.tensor(fresh[:, hidden])).numpy() - imputer.log_prob(
        fresh, hidden, seed=0
    )
    assert -0.05 < gap.mean() < 0.3


@pytest.mark.parametrize(
    ("name", "values"),
    [("region", ["north", "south", "=east", "-"]), ("smoker", [0, 1]), ("visits", range(12))],
)
def test_probabilities_sum_to_one(table_model, survey, name, values):
    rows = survey.iloc[[3] * len(values)].assign(**{name: values})
    chances = np.exp(table_model.log_prob(rows, rows.columns == name, 400, seed=0))
    assert chances.sum() == pytest.approx(1, abs=0.06)


def test_the_distributions_work_in_a_pyro_model(table_model, holed, survey):
    predictive = table_model.predictive(holed[:8])
    assert (predictive.batch_shape, predictive.event_shape) == ((8,), (11,))
    with pyro.poutine.trace() as traced, pyro.plate("rows", 8):
        rows = pyro.sample("rows drawn", predictive)
    assert traced.trace.log_prob_sum().isfinite()
    frame, seen = table_model.to_frame(rows), holed[:8].notna()
    for name in table_model.event_columns:
        assert list(frame[name][seen[name]]) == list(survey[name][:8][seen[name]])
    guess = table_model.best_guess(holed[:8])
    assert list(table_model.to_frame(predictive.mean).price) == list(guess.price)
    assert table_model.posterior(holed[:8], member=4).rsample().shape == (8, 1)


def test_evaluate_beats_the_mean(table_model, survey):
    scores = pyroimpute.evaluate(table_model, survey[:200], particles=2)
    assert scores["mean_fill"]["rmse"] == pytest.approx(1, abs=0.15)
    for name, baseline in scores["mean_fill"].items():
        assert scores["model"][name] < 0.9 * baseline


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, t: m.impute(t.drop(columns="price")), "no column 'price'"),
        (
            lambda m, t: m.impute(t.assign(price=np.where(t.index == 7, np.inf, 1))),
            "Row 7 of column 'price' is infinite",
        ),
        (
            lambda m, t: quick(t.assign(price=np.where(t.index == 7, -np.inf, 1))),
            "Row 7 of column 'price' is infinite",
        ),
        (lambda m, t: m.impute(t.assign(price="cheap")), "'cheap', which is not a number"),
        (lambda m, t: m.impute(np.zeros((2, 3))), "rows of 14 columns"),
        (lambda m, t: m.impute(t.iloc[0]), "DataFrame or a 2-D array"),
        (lambda m, t: quick(t[["age", "age"]]), "More than one column is named 'age'"),
        (lambda m, t: quick(t[:2]), "at least 3"),
        (lambda m, t: quick(t[["name", "planet"]]), "nothing to learn"),
        (lambda m, t: quick(t, ignore="agee"), "ignore names 'agee'"),
        (lambda m, t: quick(t, numeric="region"), "not a number"),
        (lambda m, t: quick(t, bounds={"region": (0, 1)}), "cannot have bounds"),
        (lambda m, t: quick(np.zeros((5, 5001))), "over the limit of 5,000"),
        (
            lambda m, t: quick(
                pd.DataFrame({"a": [f"L{k // 3}" for k in range(3300)]}), categorical="a"
            ),
            "limit of 1,000",
        ),
        (lambda m, t: quick(np.zeros((9, 1, 4, 4)), ignore="a"), "are for tables"),
    ],
)
def test_bad_input_names_its_cause(table_model, survey, call, message):
    with pytest.raises(InputError, match=message):
        call(table_model, survey)


@pytest.mark.parametrize("options", [{"preset": "paper"}, {"flow": "none"}, {"latent_dim": 40}])
def test_other_models_of_a_table_draw_what_they_can_score(holed, options):
    imputer = quick(holed, **options)
    assert np.isfinite(imputer.log_prob(imputer.impute(holed[:30], seed=0), particles=4)).all()


def test_quantiles_are_legal_values_and_likeliest_labels(table_model, holed):
    rows = holed[:80]
    low, high = table_model.quantiles(rows, [0.1, 0.9])
    assert low.dtypes.equals(rows.dtypes)
    pd.testing.assert_frame_equal(high.mask(rows.isna()), rows)
    assert (low.price < high.price)[rows.price.isna()].all()
    assert low.region.equals(table_model.best_guess(rows).region)
    assert table_model.quantiles(rows, 0.9).equals(high)
    with pytest.raises(InputError, match="between 0 and 1"):
        table_model.quantiles(rows, [5, 95])


def test_evaluate_counts_rows_that_cannot_occur(table_model, survey):
    rows = survey[:40].assign(region=["moon", *survey.region[1:40]])
    with pytest.warns(UserWarning, match="never saw"):
        scores = pyroimpute.evaluate(table_model, rows, "region", particles=5)
    assert scores["impossible"] == 1
    assert 0 < scores["model"]["nll"] < 1.5


def test_draws_keep_to_modes_that_lie_far_apart():
    random = np.random.default_rng(0)
    x = np.c_[100 * (random.random(1000) < 0.5), np.zeros(1000)] + random.normal(size=(1000, 2))
    drawn = pyroimpute.fit(x, steps=150).impute(np.full((5000, 2), np.nan), seed=0)[:, 0]
    assert (drawn > 50).mean() == pytest.approx(0.5, abs=0.06)
    assert (np.abs(drawn - 50) < 44).mean() < 0.003
    assert (drawn - 100 * (drawn > 50))[np.abs(drawn - 50) > 44].std() == pytest.approx(1, rel=0.3)
