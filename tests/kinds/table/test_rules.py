"""Rules: that they are found, that filled rows keep them, and that this biases nothing."""

import numpy as np
import pandas as pd
import pytest
import torch

import pyroimpute
from pyroimpute import InputError
from pyroimpute.analysis.table_checks import plot_checks, table_checks
from pyroimpute.config import TableOptions
from pyroimpute.kinds.table.data import FileRows
from pyroimpute.kinds.table.schema import TableSchema

pytestmark = pytest.mark.filterwarnings("ignore:Column .* (censored|not applicable)")
N = 300


def holed(frame, share=0.2, seed=1):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < share)


def found(frame, **options):
    options = TableOptions(**options)
    schema = TableSchema.describe(frame, options, None)
    return schema.with_rules(FileRows(frame), options).rule_texts


def days(numbers):
    return pd.Timestamp("2021-01-01") + pd.to_timedelta(numbers, "D")


def invoice(random):
    count, price = random.integers(1, 13, N), random.lognormal(2.5, 0.7, N).round(2)
    net, post = (count * price).round(2), random.uniform(0, 12, N).round(2)
    return {"n": count, "price": price, "net": net, "post": post, "total": (net + post).round(2)}


def margins(random):
    a, b, c, d = random.poisson([[20], [12], [7], [30]], (4, N))
    return {"a": a, "b": b, "c": c, "d": d, "top": a + b, "low": c + d, "left": a + c}


def shares(random):
    return dict(zip("abcd", random.dirichlet([3, 2, 5, 1], N).T, strict=True))


def indicators(random):
    level = random.choice(4, N, p=[0.5, 0.3, 0.17, 0.03])
    return {name: pd.array(level == k, "boolean") for k, name in enumerate("abcd")}


def body(random):
    height, weight = random.normal(172, 9, N).round(), random.normal(75, 11, N).round(1)
    bmi = (weight / (height / 100) ** 2).round(1)
    return {"height": height, "weight": weight, "bmi": bmi, "lb": (2.2 * weight).round(1)}


def stays(random):
    start = random.integers(0, 900, N)
    return {"admitted": days(start), "left": days(start + random.poisson(2.5, N))}


def places(random):
    town = random.integers(0, 24, N)
    sizes = {"town": 1, "county": 4, "region": 12}
    return {name: [f"{name}{k}" for k in town // size] for name, size in sizes.items()}


def ages(random):
    age = random.integers(0, 90, N)
    smokes = np.where(random.random(N) < 0.4, "yes", "no")
    daily = (smokes == "yes") * random.poisson(2, N)
    return {"age": age, "band": band_of(age), "smokes": smokes, "daily": daily}


def band_of(age):
    return np.array(["child", "adult", "old"])[np.digitize(age, [18, 65])]


def number(column):
    return column.str.extract(r"(\d+)")[0].astype(int)


KINDS = {
    invoice: lambda t: (
        ((t.n * t.price - t.net).abs() < 0.0051) & ((t.net + t.post - t.total).abs() < 1e-9)
    ),
    margins: lambda t: (t.a + t.b == t.top) & (t.c + t.d == t.low) & (t.a + t.c == t.left),
    shares: lambda t: ((t.sum(axis=1) - 1).abs() < 1e-9) & (t >= 0).all(axis=1),
    indicators: lambda t: t.sum(axis=1) == 1,
    body: lambda t: (
        ((t.weight / (t.height / 100) ** 2 - t.bmi).abs() < 0.0501)
        & ((2.2 * t.weight - t.lb).abs() < 0.0501)
    ),
    stays: lambda t: t.left >= t.admitted,
    places: lambda t: (
        (number(t.town) // 4 == number(t.county)) & (number(t.county) // 3 == number(t.region))
    ),
    ages: lambda t: (t.band == band_of(t.age)) & ((t.smokes == "yes") | (t.daily == 0)),
}


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_found_rules_hold_in_every_view_for_any_holes(kind):
    whole, holds = pd.DataFrame(kind(np.random.default_rng(0))), KINDS[kind]
    pyroimpute.fit(holed(whole), steps=15, members=2).save("model.safetensors")
    imputer = pyroimpute.load("model.safetensors")
    x = holed(whole, np.linspace(0, 1, N)[:, None], seed=2)
    predictive = imputer.predictive(x, particles=4)
    sample = predictive.sample()
    for filled in imputer.impute(x, seed=0), imputer.best_guess(x), imputer.to_frame(sample):
        assert filled.notna().all().all() and holds(filled).all()
    assert predictive.log_prob(sample).isfinite().all()
    # With one column shuffled, most rows could not exist.
    name = whole.columns[1]
    shuffled = whole.assign(**{name: whole[name].sample(frac=1, random_state=0).array})
    impossible = np.isneginf(imputer.log_prob(shuffled, particles=4))
    assert impossible[~holds(shuffled).to_numpy(bool)].all()
    assert np.isfinite(imputer.log_prob(whole, particles=4)).all()


def test_rules_are_written_as_a_person_would_despite_mistyped_rows():
    random = np.random.default_rng(3)
    celsius = random.normal(15, 8, N).round(1)
    table = pd.DataFrame(invoice(random) | {"°C": celsius, "F": (1.8 * celsius + 32).round(1)})
    table.loc[:2, ["net", "°C"]] *= 10
    assert set(found(holed(table, 0.1))) == {
        "net == n * price",
        "total == net + post",
        "F == 1.8 * `°C` + 32",
    }


def random_table(seed):
    """Related columns of many types, with no rule among them."""
    random = np.random.default_rng(seed)
    rows, columns = int(np.exp(random.uniform(np.log(25), np.log(5000)))), random.integers(3, 12)
    scores = random.normal(size=(rows, 2)) @ random.normal(size=(2, columns)) * random.uniform(0, 2)
    scores += random.normal(size=scores.shape)
    types = [
        lambda z: z,
        lambda z: (random.uniform(20, 100) + random.uniform(3, 20) * z).round(random.integers(3)),
        lambda z: np.exp(random.uniform(0, 3) + z / 2).round(2),
        lambda z: random.poisson(np.exp(random.uniform(-1, 2.5) + z / 2)),
        lambda z: 1 * (z > random.uniform(-1.5, 1.5)),
        lambda z: np.digitize(z, [-1.3, -0.5, 0.4, 1.2]) + 1,
        lambda z: np.array(list("abcd"))[np.digitize(z, np.sort(random.normal(size=3)))],
        lambda z: np.where(z > 0, np.exp(z + 5).round(), 0),
    ]
    table = {f"c{k}": random.choice(types)(z / z.std()) for k, z in enumerate(scores.T)}
    return holed(pd.DataFrame(table), random.choice([0, 0.1, 0.3]), seed)


def test_chance_seldom_gives_a_rule():
    assert sum(bool(found(random_table(seed))) for seed in range(200)) <= 4


@pytest.fixture(scope="module")
def trips():
    bus, car, bike = np.random.default_rng(0).poisson([[3], [2], [1.5]], (3, 600))
    whole = pd.DataFrame({"bus": bus, "car": car, "bike": bike, "total": bus + car + bike})
    return pyroimpute.fit(holed(whole), steps=150, members=1)


def test_parts_given_their_total_are_multinomial_in_draws_and_in_density(trips):
    row = pd.DataFrame({"bus": [np.nan], "car": np.nan, "bike": np.nan, "total": 6})
    splits = torch.tensor([[a, b, 6 - a - b, 6.0] for a in range(7) for b in range(7 - a)])
    predictive = trips.predictive(row, particles=200)
    chances = predictive.log_prob(splits[:, None])[:, 0].exp()
    drawn = (predictive.sample((4000,)) == splits).all(-1).double().mean(0)
    truth = torch.distributions.Multinomial(6, torch.tensor([3, 2, 1.5])).log_prob(splits[:, :3])
    assert chances.sum() == pytest.approx(1, abs=0.03)
    assert (chances - drawn).abs().sum() / 2 < 0.05
    assert (chances - truth.exp()).abs().sum() / 2 < 0.15


def test_a_cell_that_the_others_determine_is_certain_and_a_broken_row_stays(trips):
    rows = pd.DataFrame({"bus": [3, 9, 30], "car": 1, "bike": [2, 2, 40], "total": [6, 7, 71]})
    assert trips.log_prob(rows, ["total"]).tolist() == [0, -np.inf, 0]
    x = rows.assign(total=[6, 7, np.nan], bike=[np.nan, np.nan, 40])
    with pytest.warns(UserWarning, match="broken by the observed cells of 1 row"):
        filled = trips.impute(x, seed=0)
    assert filled.total.tolist() == [6, 7, 71] and filled.bike[0] == 2 and filled.bike[1] >= 0
    with pytest.raises(InputError, match="under a rule"):
        torch.distributions.biject_to(trips.predictive(rows, ["bike"]).support)


def test_a_short_stay_between_far_dates_has_its_true_distribution():
    whole = pd.DataFrame(stays(np.random.default_rng(0)))
    x = holed(whole)
    filled = pd.concat(pyroimpute.fit(x, steps=100).impute(x, draws=20, seed=0))
    stay = (filled.left - filled.admitted).dt.days[x.isna().any(axis=1)]
    assert stay.mean() == pytest.approx(2.5, abs=0.3)
    assert (stay == 0).mean() == pytest.approx(np.exp(-2.5), abs=0.04)


def test_a_regression_on_a_derived_column_is_unbiased():
    random = np.random.default_rng(0)
    height = random.normal(1.72, 0.09, 1200).round(2)
    weight = (height**2 * random.normal(25, 3.5, 1200)).round(1)
    bmi = (weight / height**2).round(1)
    whole = pd.DataFrame({"height": height, "weight": weight, "bmi": bmi})
    whole["y"] = 0.5 * bmi + random.normal(0, 2, 1200)
    holes = random.random((1200, 2)) < np.where(whole.y > 12.5, 0.4, 0.1)[:, None]
    x = whole.mask(np.c_[holes, holes.any(1), np.zeros(1200, bool)])
    tables = pyroimpute.fit(x).impute(x, draws=10, seed=0)
    slopes = [np.polyfit(table.bmi, table.y, 1)[0] for table in (whole, *tables)]
    assert np.mean(slopes[1:]) == pytest.approx(slopes[0], abs=0.025)


def test_censored_values_are_drawn_beyond_their_limits_without_bias():
    random = np.random.default_rng(0)
    dose = random.normal(size=2000)
    lead = np.exp(0.8 * dose + 0.6 * random.normal(size=2000)).round(2)
    limit = random.choice([0.8, 1.2], 2000)
    cells = np.where(lead < limit, [f"<{each}" for each in limit], lead.astype(str))
    x = pd.DataFrame({"dose": dose, "lead": np.where(lead > 6, "> 6", cells)})
    x.loc[::4, "dose"] = np.nan
    imputer = pyroimpute.fit(x, steps=120)
    tables = [each.astype(float) for each in imputer.impute(x, draws=5, seed=0)]
    low, high = lead < limit, lead > 6
    for table in (*tables, imputer.best_guess(x).astype(float)):
        assert (table.lead[low] < limit[low]).all() and (table.lead[high] > 6).all()
        assert (table.lead[~low & ~high] == lead[~low & ~high]).all()
    drawn = pd.concat(tables).groupby(level=0).mean()
    assert drawn.lead.mean() == pytest.approx(lead.mean(), rel=0.04)
    assert drawn.lead[low].mean() == pytest.approx(lead[low].mean(), rel=0.06)
    # A low reading says that the missing dose was low.
    both = low & x.dose.isna()
    assert drawn.dose[both].mean() == pytest.approx(dose[both].mean(), abs=0.15)
    values = torch.arange(1, 200).double() / 100
    one = imputer.predictive(pd.DataFrame({"dose": [0.5], "lead": "<0.8"}))
    densities = one.log_prob(torch.stack([0 * values + 0.5, values], 1)[:, None]).exp()[:, 0]
    assert densities[values < 0.8].sum() / 100 == pytest.approx(1, abs=0.1)
    assert not densities[values >= 0.8].any()


def test_a_last_answer_such_as_over_two_is_a_label():
    x = pd.DataFrame({"children": ["0", "1", "2", ">2"] * 10, "age": np.arange(40) % 7})
    assert TableSchema.describe(x, TableOptions(), None).columns[0].type == "label"


@pytest.fixture
def smokers():
    random = np.random.default_rng(0)
    smokes = np.where(random.random(600) < 0.3, "yes", "no")
    daily = np.where(smokes == "yes", 1 + random.poisson(12, 600), np.nan)
    whole = pd.DataFrame({"age": random.integers(18, 80, 600), "smokes": smokes, "daily": daily})
    return holed(whole).astype({"age": "Int64", "daily": "Int64"})


def test_a_skipped_question_stays_empty_and_says_which_answer_was_given(smokers):
    imputer = pyroimpute.fit(smokers, steps=40)
    assert imputer.rules == ["if smokes == 'no' then daily does not apply"]
    with pytest.warns(UserWarning, match="not applicable"):
        filled = pd.concat(
            [*imputer.impute(smokers, draws=20, seed=0), imputer.best_guess(smokers)]
        )
    assert (filled.daily.isna() == (filled.smokes == "no")).all()
    # A row with no value at all is drawn from the model alone.
    unanswered = smokers.smokes.isna() & smokers.daily.isna() & smokers.age.notna()
    neither = filled[: 20 * 600].smokes[unanswered]
    assert (neither == "yes").mean() == pytest.approx(0.06 / 0.76, abs=0.04)
    low, _ = imputer.quantiles(smokers, [0.1, 0.9])
    assert low.daily[smokers.smokes == "no"].isna().all()
    assert low.daily[smokers.smokes == "yes"].notna().all()
    only = imputer.impute(smokers, where=["age"], seed=0)
    assert only.age.notna().all() and only.iloc[:, 1:].equals(smokers.iloc[:, 1:])
    cells = imputer.impute(smokers, where=(np.arange(600) < 300)[:, None], seed=0)
    assert cells.age[:300].notna().all() and cells[300:].equals(smokers[300:])


def test_the_command_prints_rules_and_fills_only_what_is_asked(run, smokers):
    smokers.to_csv("in.csv", index=False, na_rep="NA")
    words = ["impute", "--table", "in.csv", "--out", "out.csv"]
    fitting = ["--steps", 5, "--save-model", "m.safetensors", "--rule", "daily <= 40"]
    output = run(*words, *fitting, "--only", "daily", "--indicators")
    assert "daily <= 40" in output and "does not apply" in output and "not applicable" in output
    filled = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert ((filled.age == "NA") == smokers.age.isna()).all()
    assert (filled.daily[filled.smokes == "no"] == "NA").all()
    assert ((filled.imputed_daily == "1") == (smokers.daily.isna() & (filled.daily != "NA"))).all()
    run(*words, "--model", "m.safetensors", "--fill-all", "--interval", 0.8)
    assert pd.read_csv("out.csv").notna().all().all()
    run(*words, "--model", "m.safetensors", "--interval", 0.8)
    assert pd.read_csv("out.csv").query("smokes == 'no'").daily.isna().all()
    assert "does not apply" not in run(*words, "--steps", 2, "--no-found-rules")
    assert "'dialy'" in run(*words, "--only", "dialy", fails=True)


def test_given_rules_hold_even_in_a_loop():
    random = np.random.default_rng(0)
    a, b = random.integers(1, 400, (2, 120))
    kind = np.where((a > 100) & (random.random(120) < 0.5), "big one", "other")
    whole = pd.DataFrame({"a": a, "b": b, "a.b sum": a + b, "in": a - b, "kind": kind})
    whole["when"] = days(random.integers(0, 99, 120))
    rules = [
        "a.b sum = a + b",
        "`in` == a - b",
        "if kind == 'big one' then a > 100",
        "'2021-01-01' <= when < '2021-04-20'",
    ]
    x = holed(whole, 0.45)
    imputer = pyroimpute.fit(x, rules=rules, found_rules=False, steps=5, time=False)
    assert imputer.rules == rules
    for t in imputer.impute(x, seed=0), imputer.best_guess(x):
        assert ((t["a.b sum"] == t.a + t.b) & (t["in"] == t.a - t.b)).all()
        assert (t.a[t.kind == "big one"] > 100).all()
        assert t.when.between("2021-01-01", "2021-04-19").all()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["hieght > 0"], "names 'hieght'"),
        (["1 < 2"], "names no column"),
        (["height"], "compares nothing"),
        (["__import__('os').getcwd() == height"], "names '__import__'"),
        (["height.real > 0"], "cannot be read"),
        (["height ** weight > 0"], "cannot be read"),
        (["height > 9 ** 9 ** 9"], "cannot be read"),
        (["weight > height"], "contradicts the data"),
        (["height >= 100", "height < 100"], "contradicts 'height >= 100'"),
        (["sex == 'x'"], "one of its labels"),
        (["sex + 1 > height"], "holds labels"),
        ([3], "must be text"),
    ],
)
def test_a_bad_rule_is_refused(rules, message):
    table = pd.DataFrame(body(np.random.default_rng(0))).assign(sex=["f", "m"] * (N // 2))
    with pytest.raises(InputError, match=message):
        found(table, rules=rules)


def test_bounds_never_make_a_constant_and_bind_a_copy():
    values = np.arange(100) % 50 + 0.5
    x = pd.DataFrame({"a": values, "b": values, "c": np.arange(100) % 7})
    for bounds in (49, 80), (60, 80):
        with pytest.raises(InputError, match="bounds"):
            pyroimpute.fit(x, bounds={"c": (0, 9), "a": bounds})
    filled = pyroimpute.fit(x, bounds={"b": (10, 30)}, steps=5).impute(x * np.nan, seed=0)
    assert filled.b.between(10, 30).all() and filled.a.equals(filled.b) and filled.b.nunique() > 10


def test_totals_run_along_each_series_and_rules_hold_across_its_rows():
    random = np.random.default_rng(0)
    amount, trip = random.normal(0, 40, (6, 60)).round(2), random.poisson(30, (6, 60))
    whole = pd.DataFrame(
        {
            "car_id": np.repeat(list("abcdef"), 60),
            "day": np.tile(np.arange(60), 6),
            "km": (trip.cumsum(1) + random.integers(0, 900, (6, 1))).ravel(),
            "amount": amount.ravel(),
            "balance": amount.cumsum(1).round(2).ravel(),
            "town": (town := random.poisson(9, 360)),
            "road": (road := random.poisson(14, 360)),
            "both": town + road,
        }
    )
    x = whole.join(holed(whole.iloc[:, 2:], 0.3), lsuffix="_")[whole.columns]
    x = x.sample(frac=1, random_state=0)
    imputer = pyroimpute.fit(x, time="day", group="car_id", steps=30, members=1)
    assert "balance == previous(balance) + amount" in imputer.rules
    for filled in imputer.best_guess(x), imputer.impute(x, seed=0):
        moves = filled.sort_index().groupby("car_id")[["km", "balance"]].diff().dropna()
        assert (moves.km >= 0).all() and (moves.km == 0).mean() < 0.04
        assert (moves.balance - filled.amount).abs().max() < 1e-6
        assert (filled.town + filled.road == filled.both).all()
    assert np.isfinite(imputer.log_prob(filled, x.isna())).all()
    assert np.isneginf(imputer.log_prob(filled.assign(km=x.km.fillna(5000)), x.isna()).sum())


def test_a_meter_is_found_in_time_and_a_censored_reading_stays_below_its_limit():
    random = np.random.default_rng(0)
    when = days(np.sort(random.uniform(0, 90, N))).round("s")
    x = pd.DataFrame({"when": when, "meter": holed(pd.Series(random.poisson(20, N).cumsum()))})
    level = random.lognormal(0, 0.7, N).round(2)
    x["level"] = np.where(level < 0.7, "<0.7", level.astype(str))
    imputer = pyroimpute.fit(x, steps=30, members=1)
    assert imputer.rules == ["meter >= previous(meter)"]
    filled = imputer.impute(x, seed=0)
    drawn = filled.level.astype(float)[level < 0.7]
    assert filled.meter.is_monotonic_increasing and drawn.max() < 0.7
    assert drawn.mean() == pytest.approx(level[level < 0.7].mean(), abs=0.06)


def test_an_equation_among_rounded_cells_does_not_throw_the_draws_off():
    random = np.random.default_rng(0)
    side = random.uniform(100, 250, 400)
    ratio = 7000 / side * random.normal(1, 0.01, 400)
    whole = pd.DataFrame({"side": side, "ratio": ratio, "area": 99 * side / ratio}).round()
    imputer = pyroimpute.fit(
        holed(whole, 0.1), steps=100, members=1, rules="area == 99 * side / ratio"
    )
    filled = imputer.impute(whole, ["side", "ratio"], seed=0)
    assert (filled.side - whole.side).abs().mean() < 2.5
    assert (imputer.impute(whole, ["area"]).area - 99 * whole.side / whole.ratio).abs().max() <= 0.5


def test_a_mostly_censored_file_and_its_plot(run, smokers):
    level = np.random.default_rng(0).lognormal(0, 1, 600).round(2)
    cells = pd.Series(np.where(level < 2, "<2", level.astype(str))).mask(smokers.age.isna())
    smokers.assign(level=cells).to_csv("in.csv", index=False, na_rep="NA")
    words = ["--table", "in.csv", "--steps", 5]
    run(
        "impute",
        *words,
        "--out",
        "out.csv",
        "--save-model",
        "m.safetensors",
        "--draws",
        2,
        "--with-original",
    )
    original, *draws = (own for _, own in pd.read_csv("out.csv", dtype=str).groupby(".imp"))
    assert original.level.fillna("").tolist() == cells.fillna("").tolist()
    assert all((each.level.astype(float)[(cells == "<2").to_numpy()] < 2).all() for each in draws)
    checks = table_checks(pyroimpute.load("m.safetensors"), smokers.assign(level=cells)[:120])
    assert "daily" in [
        axes.get_title().split()[0] for axes in plot_checks(checks).axes if axes.get_title()
    ]
