"""Model files of earlier formats, each beside the best guesses that its own release gave."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pyroimpute

FILES = Path(__file__).parent / "format1"


@pytest.fixture(scope="module")
def table():
    return pyroimpute.load(FILES / "table.safetensors")


@pytest.mark.parametrize("kind", ["figure", "photograph", "signal", "tokens"])
def test_a_grid_model_guesses_as_it_did(kind):
    imputer, saved = pyroimpute.load(FILES / f"{kind}.safetensors"), np.load(FILES / "grids.npz")
    x, missing, before = (saved[kind + part] for part in ("", "_missing", "_guess"))
    rounding = 1 if x.dtype == np.uint8 else 1e-4
    assert imputer.best_guess(x, missing) == pytest.approx(before.astype(float), abs=rounding)
    assert np.isfinite(imputer.log_prob(imputer.impute(x, missing, seed=0), missing, 4)).all()


def test_a_table_model_guesses_as_it_did(table):
    holed, truth, before = (
        pd.read_csv(FILES / f"table{each}.csv") for each in ("", "-truth", "-guess")
    )
    now, numbers = table.best_guess(holed), truth.select_dtypes("number").columns
    errors = [
        ((each[numbers] - truth[numbers]) / truth[numbers].std()).pow(2).mean()
        for each in (now, before)
    ]
    assert (errors[0] < 1.05 * errors[1]).all()
    assert errors[0].sum() < 1.01 * errors[1].sum()
    assert (now[["side", "town"]] == before[["side", "town"]]).all(axis=1).mean() > 0.97


def test_a_table_model_now_draws_and_scores_cells_together(table):
    blank = pd.DataFrame(np.nan, range(1000), table.event_columns)
    drawn = table.impute(blank, seed=0)
    assert drawn["first"].corr(drawn["second"]) > 0.9
    apart = drawn.assign(second=drawn["second"].to_numpy()[::-1])
    assert (
        np.median(table.log_prob(drawn[:50], particles=4) - table.log_prob(apart[:50], particles=4))
        > 2
    )


def test_a_migrated_model_can_be_saved_again(table):
    table.save("again.safetensors")
    holed = pd.read_csv(FILES / "table.csv")
    assert (
        pyroimpute.load("again.safetensors")
        .impute(holed, seed=0)
        .equals(table.impute(holed, seed=0))
    )


def test_stage_two_trains_over_an_old_stage_one(run):
    run(
        "train-partial",
        "--full",
        FILES / "table.safetensors",
        "--data",
        FILES / "table-truth.csv",
        "--steps",
        20,
    )
    blank = pd.DataFrame(np.nan, range(1000), pd.read_csv(FILES / "table.csv").columns)
    drawn = pyroimpute.load("model.safetensors").impute(blank, seed=0)
    assert drawn["first"].corr(drawn["second"]) > 0.9


@pytest.mark.parametrize("kind", ["photograph", "tokens"])
def test_a_grid_model_of_format_2_draws_as_it_did(kind):
    """These are the files of format 1, saved again by format 2's release."""
    saved = np.load(FILES / "grids.npz")
    first, second = (
        pyroimpute.load(folder / f"{kind}.safetensors").impute(
            saved[kind], saved[kind + "_missing"], seed=0
        )
        for folder in (FILES, FILES.with_name("format2"))
    )
    assert np.array_equal(first, second)


def test_a_table_model_of_format_2_guesses_as_it_did():
    folder = FILES.with_name("format2")
    holed = pd.read_csv(FILES / "table.csv").drop(columns="town")
    guess = pyroimpute.load(folder / "table.safetensors").best_guess(holed)
    pd.testing.assert_frame_equal(guess, pd.read_csv(folder / "table-guess.csv"), atol=0.02)
