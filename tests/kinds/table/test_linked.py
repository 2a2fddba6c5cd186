"""Rows in time and in groups, against processes whose answers are known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import pyroimpute
from pyroimpute import InputError
from pyroimpute.analysis.table_checks import plot_checks, table_checks
from pyroimpute.io import table_filling
from pyroimpute.io.tables import base

CARRY = 0.9
GAP = slice(1000, 1012)


def log(rows=3000, seed=0):
    """An AR(1) process of unit variance, a noisy twin of it, and a label that seldom changes."""
    random = np.random.default_rng(seed)
    level = random.normal(size=rows)
    for row in range(1, rows):
        level[row] = CARRY * level[row - 1] + (1 - CARRY**2) ** 0.5 * level[row]
    return pd.DataFrame(
        {
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows), "h"),
            "level": level,
            "twin": level + 0.3 * random.normal(size=rows),
            "state": np.array(["idle", "busy", "off"])[(random.random(rows) < 0.02).cumsum() % 3],
        }
    )


def schools(count=80, pupils=10, seed=0):
    """Of a mark's variance, half lies between schools."""
    random = np.random.default_rng(seed)
    school = np.repeat(np.arange(count), pupils)
    return pd.DataFrame(
        {
            "school": [f"Academy {seed}-{each}" for each in school],
            "sector": random.choice(["public", "private"], count)[school],
            "funding": random.normal(size=count).round(3)[school],
            "mark": random.normal(size=count)[school] + random.normal(size=len(school)),
        }
    )


def punched(table, names, share=0.15):
    holes = np.random.default_rng(1).random(table.shape) < share
    return table.mask(holes & table.columns.isin(names))


def roles(imputer):
    return imputer.summary().role.to_dict()


@pytest.fixture(scope="module")
def in_time():
    return pyroimpute.fit(punched(log(), ["level", "twin", "state"]), verbose=False)


@pytest.fixture(scope="module")
def in_groups():
    return pyroimpute.fit(punched(schools(), ["sector", "funding", "mark"], 0.25), verbose=False)


@pytest.fixture(scope="module")
def gap():
    """Later times than those fitted, with twelve hours lost, and their exact distribution."""
    truth = log(1200, seed=5).assign(when=lambda table: table.when + pd.Timedelta(days=400))
    holed = truth.copy()
    holed.iloc[GAP, 1:] = None
    covariance = CARRY ** np.abs(np.subtract.outer(range(14), range(14)))
    slopes = covariance[1:-1][:, [0, -1]] @ np.linalg.inv(covariance[[0, -1]][:, [0, -1]])
    mean = slopes @ truth.level[[GAP.start - 1, GAP.stop]]
    return truth, holed, mean, covariance[1:-1, 1:-1] - slopes @ covariance[[0, -1], 1:-1]


def test_a_gap_is_drawn_as_one_path(in_time, gap):
    _, holed, mean, covariance = gap
    tables = in_time.impute(holed[900:1100], draws=300, seed=0)
    level, twin, state = (
        np.array([each[name].loc[1000:1011] for each in tables]) for name in holed.columns[1:]
    )
    assert level.mean(0) == pytest.approx(mean, abs=0.3)
    assert level.std(0) == pytest.approx(covariance.diagonal() ** 0.5, rel=0.25)
    steps = np.diff(np.eye(12)).T
    assert np.diff(level).var(0).mean() == pytest.approx(
        np.diag(steps @ covariance @ steps.T).mean(), rel=0.3
    )
    assert (twin - level).std() == pytest.approx(0.3, rel=0.35)
    assert (state[:, 1:] != state[:, :-1]).mean() < 0.06
    assert in_time.best_guess(holed).level[GAP].to_numpy() == pytest.approx(mean, abs=0.3)


def test_a_gap_is_scored_as_one_path(in_time):
    truth = log(1200, seed=5).assign(twin=np.nan)
    hidden = np.zeros(truth.shape, bool)
    hidden[:, 1] = (np.arange(1200) % 40 > 5) & (np.arange(1200) % 40 < 18)
    precision = np.linalg.inv(CARRY ** np.abs(np.subtract.outer(range(14), range(14))))[1:-1, 1:-1]
    exact = (np.linalg.slogdet(precision)[1] - 12 * np.log(2 * np.pi * np.e)) / 2
    scores = in_time.log_prob(truth, hidden)
    assert scores.sum() / 30 == pytest.approx(exact, abs=1.5)
    assert not scores[~hidden[:, 1]].any()


def test_draws_and_probabilities_are_of_one_distribution(in_time, gap):
    holed = gap[0][990:1010].copy()
    holed.loc[[1000, 1001], "level"] = np.nan
    predictive = in_time.predictive(holed)
    drawn = predictive.sample((2000,))[:, [10, 11], 0]
    ticks = torch.linspace(-1.5, 1.5, 31)
    points = drawn.mean(0) + torch.cartesian_prod(ticks, ticks)
    tables = predictive.sample().repeat(len(points), 1, 1)
    tables[:, [10, 11], 0] = points
    mass = predictive.log_prob(tables).sum(1).exp() * 0.1**2
    assert mass.sum() == pytest.approx(1, abs=0.03)
    assert points.T.cov(aweights=mass).numpy() == pytest.approx(drawn.T.cov().numpy(), abs=0.008)


def test_a_label_in_a_gap_has_the_probability_with_which_it_is_drawn(in_time):
    table = log(30).assign(state=["idle"] * 14 + [None] * 2 + ["busy"] * 14)
    drawn = pd.Series(
        [tuple(each.state[14:16]) for each in in_time.impute(table, draws=500, seed=0)]
    )
    for pair, share in drawn.value_counts(normalize=True).head(3).items():
        table.loc[[14, 15], "state"] = pair
        hidden = np.outer(np.isin(range(30), [14, 15]), table.columns == "state")
        assert np.exp(in_time.log_prob(table, hidden).sum()) == pytest.approx(share, abs=0.06)


def test_an_odd_moment_stands_out(in_time):
    table = log(300, seed=3)
    table.loc[150, ["level", "twin"]] -= 3 * np.sign(table.level[150])
    assert in_time.log_prob(table).argmin() == 150


def test_the_order_of_the_rows_does_not_matter(in_time, gap):
    holed = gap[1]
    shuffled = holed.sample(frac=1, random_state=0)
    filled = in_time.impute(shuffled, seed=0)
    assert filled.index.equals(shuffled.index)
    assert filled.sort_index().equals(in_time.impute(holed, seed=0))


TIMES = {
    "index": lambda table: table.set_index("when").rename_axis(None),
    "number": lambda table: table.assign(when=np.arange(len(table))).rename(columns={"when": "t"}),
    "text": lambda table: table.assign(when=table.when.dt.strftime("%d.%m.%Y %H:%M")),
    "date and clock": lambda table: table.assign(when=table.when.dt.date, clock=table.when.dt.time),
    "date and hour": lambda table: table.assign(when=table.when.dt.date, hour=table.when.dt.hour),
    "calendar": lambda table: table.drop(columns="when").assign(
        Month=table.when.dt.month, Day=table.when.dt.day, Hour=table.when.dt.hour
    ),
    "uneven": lambda table: table.sample(frac=0.7, random_state=0),
    "repeated": lambda table: table.assign(when=table.when.dt.floor("90min")),
    "with holes": lambda table: punched(table, ["when"], 0.03),
    "interleaved": lambda table: pd.concat(
        [table.assign(place="north"), table.assign(place="south", level=-table.level)]
    ).sort_values("when", kind="stable"),
}


@pytest.mark.parametrize("form", TIMES)
def test_time_is_found_in_any_form(form):
    truth = TIMES[form](log(600)[["when", "level"]])
    holed = truth.assign(level=truth.level.mask(np.random.default_rng(2).random(len(truth)) < 0.2))
    imputer = pyroimpute.fit(holed, members=1, verbose=False)
    imputer.save("model.safetensors")
    errors = pyroimpute.load("model.safetensors").best_guess(holed).level - truth.level
    # A cell between two seen neighbours is known to 0.32, and one without any to 1.
    assert errors[holed.level.isna()].std() < 0.5


def test_a_date_or_an_id_that_says_nothing_is_not_used():
    random = np.random.default_rng(0)
    table = (
        log(500)
        .assign(
            level=random.normal(size=500),
            twin=random.normal(size=500),
            patient_id=random.permutation(500) // 5,
        )
        .drop(columns="state")
    )
    table["trend"] = np.arange(500) / 100 + random.normal(size=500)
    said = roles(pyroimpute.fit(table, steps=1, members=1, verbose=False))
    assert (said["when"], said["patient_id"]) == ("modelled", "passed through")
    said = roles(
        pyroimpute.fit(table, time="when", group="patient_id", steps=1, members=1, verbose=False)
    )
    assert (said["when"], said["patient_id"]) == ("time", "group")
    assert roles(pyroimpute.fit(log(200), time=False, steps=1, members=1))["when"] == "modelled"


def test_runs_of_a_code_are_groups_but_those_of_a_sorted_amount_are_not():
    table = schools()[["mark"]].assign(sch=np.arange(800) // 10 * 3)
    assert roles(pyroimpute.fit(table, steps=1, members=1))["sch"] == "group"
    table["mark"] = np.sqrt(table.sch) + np.random.default_rng(0).normal(size=800)
    assert roles(pyroimpute.fit(table, steps=1, members=1))["sch"] == "modelled"


def test_what_a_group_shares_is_copied_or_drawn_once(in_groups):
    truth = schools(seed=1)
    holed = punched(truth, ["sector", "funding"], 0.3)
    holed.loc[:19, ["sector", "funding"]] = None
    tables = [*in_groups.impute(holed, draws=20, seed=0), in_groups.best_guess(holed)]
    for table in tables:
        assert table[20:].equals(truth[20:])
        assert (table.groupby("school")[["sector", "funding"]].nunique() == 1).all(axis=None)
    assert np.std([table.funding[0] for table in tables]) == pytest.approx(1, abs=0.4)
    torn = truth.assign(funding=truth.funding.mask(truth.index == 25, 0.5))
    assert np.isneginf(in_groups.log_prob(torn, holed.isna() | (torn != truth))).nonzero()[
        0
    ].tolist() == [25]


def test_a_new_groups_effect_is_drawn_once_for_all_its_rows(in_groups):
    holed = schools(seed=1).assign(mark=lambda table: table.mark.mask(table.index < 200))
    marks = np.array(
        [each.mark[:200] for each in in_groups.impute(holed, draws=40, seed=0)]
    ).reshape(-1, 10)
    within = marks.var(1, ddof=1).mean()
    assert within == pytest.approx(1, rel=0.25)
    assert marks.mean(1).var() - within / 10 == pytest.approx(1, rel=0.4)


def test_a_model_holds_no_ids(in_groups):
    in_groups.save("model.safetensors")
    assert b"Academy" not in Path("model.safetensors").read_bytes()
    alone = schools(seed=2)[:1].assign(mark=np.nan)
    assert (
        pyroimpute.load("model.safetensors")
        .impute(alone, seed=0)
        .equals(in_groups.impute(alone, seed=0))
    )


def test_nested_groups_with_numbers_that_start_again():
    table = schools(30, 12).assign(class_id=np.arange(360) // 4 % 3)
    table["teacher_age"] = np.random.default_rng(3).integers(25, 65, 90).repeat(4)
    said = roles(
        pyroimpute.fit(
            punched(table, ["funding", "teacher_age"]), steps=1, members=1, verbose=False
        )
    )
    assert (said["funding"], said["teacher_age"]) == (
        "one for each school",
        "one for each class_id",
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.impute(log(9).drop(columns="when")), "no column 'when'"),
        (lambda m: m.posterior(log(9)), "time=False"),
        (lambda m: m.decode(torch.zeros(1), log(9)), "time=False"),
        (lambda m: pyroimpute.fit(log(50), time="hour"), "time names 'hour'"),
        (lambda m: pyroimpute.fit(log(50), time="state"), "dates or numbers"),
        (lambda m: pyroimpute.fit(log(50), time="when", latent_dim=2), "no latent"),
    ],
)
def test_bad_input_names_its_cause(in_time, call, message):
    with pytest.raises(InputError, match=message):
        call(in_time)


def test_the_command_prints_its_choice_and_can_be_overruled(run):
    punched(log(300), ["level"]).to_csv("log.csv", index=False)
    words = ("impute", "--table", "log.csv", "--steps", 2)
    assert "Rows are in time by 'when'" in run(*words, "--interval", 0.9)
    assert pd.read_csv("log-imputed.csv").notna().all(axis=None)
    assert "Rows are" not in run(*words, "--independent")
    assert "Leave out either" in run(*words, "--independent", "--time", "when", fails=True)


def test_a_large_file_is_filled_in_parts_with_no_seam(run, in_time, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_CELLS", 400)
    monkeypatch.setattr(table_filling, "WHOLE_CELLS", 1000)
    monkeypatch.setattr(table_filling, "PART_CELLS", 400)
    monkeypatch.setattr(type(in_time.schema), "context_rows", 50)
    in_time.save("model.safetensors")
    truth = log(10_000, seed=4).drop(columns="state").assign(state="idle")
    holed = truth.copy()
    holed.loc[(truth.index + 10) % 500 < 20, ["level", "twin"]] = np.nan
    holed.to_csv("log.csv", index=False)
    words = ("impute", "--table", "log.csv", "--model", "model.safetensors", "--seed", 0)
    run(*words)
    filled = pd.read_csv("log-imputed.csv", parse_dates=["when"], float_precision="round_trip")
    assert filled.level[holed.level.notna()].equals(holed.level.dropna())
    assert filled.level.diff()[500::500].std() < 0.65  # 0.45 within a path, and over 1 between two
    holed.sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    assert "Sort it by 'when'" in run(*words, fails=True)


def test_a_sampled_file_is_fitted_on_neighbouring_rows(run, monkeypatch):
    monkeypatch.setattr(base, "SAMPLED_ROWS", 400)
    log(8000).to_csv("log.csv", index=False)
    run("train", "--data", "log.csv", "--steps", 1, "--members", 1)
    assert pyroimpute.load("model.safetensors").schema.clock.step == 3600


def test_scores_and_plots_follow(run, in_time):
    in_time.save("model.safetensors")
    log(2000, seed=6).to_csv("log.csv", index=False)
    scores = pyroimpute.evaluate(in_time, log(500, seed=6), np.arange(500)[:, None] % 5 == 2)
    assert scores["model"]["rmse"] < 0.5 * scores["mean_fill"]["rmse"]
    assert "nll" in run("evaluate", "--model", "model.safetensors", "--data", "log.csv")
    holed = punched(log(300), ["level"])
    axes = plot_checks(table_checks(in_time, holed)).axes[-1]
    assert len(axes.collections) == 1
    assert np.isin(axes.lines[1].get_ydata(), holed.level).mean() > 0.7
