import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

from pyroimpute.sklearn import FlowImputer


def quick(**options):
    return FlowImputer(steps=2, members=2, random_state=0, **options)


@estimator_checks.parametrize_with_checks([quick()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_transformer_get_feature_names_out_pandas",
        "check_dataframe_column_names_consistency",
    ],
)
def test_checks_on_names_and_output(name):
    getattr(estimator_checks, name)("FlowImputer", quick())


def test_parallel_cross_validation_of_a_pipeline():
    random = np.random.default_rng(0)
    y = random.normal(size=200)
    x = y[:, None] + 0.1 * random.normal(size=(200, 4))
    x[random.random(x.shape) < 0.3] = np.nan
    assert (
        cross_val_score(make_pipeline(quick(), LinearRegression()), x, y, cv=2, n_jobs=2).min()
        > 0.9
    )


def test_labels_and_empty_columns_in_a_column_transformer(holed):
    names = ["age", "person_id", "region", "blank"]
    columns = ColumnTransformer([("fill", quick(), names)], verbose_feature_names_out=False)
    with pytest.warns(UserWarning, match="Dropping features.*'blank'"):
        filled = columns.set_output(transform="pandas").fit_transform(holed)
    assert filled.dtypes.equals(holed.dtypes[names[:3]])
    assert filled.notna().all(axis=None)
    coded = make_pipeline(quick(), OneHotEncoder()).fit(holed[["region", "member"]])
    assert len(coded.get_feature_names_out()) == 6
    assert not quick(keep_empty_features=True).fit_transform(holed[["age", "blank"]])[:, 1].any()


def test_it_guesses_unless_asked_to_draw(holed):
    x = holed[["height", "price"]]
    guessing, drawing, again = (quick(sample_posterior=each).fit(x) for each in (False, True, True))
    assert np.array_equal(guessing.transform(x), guessing.imputer_.best_guess(x))
    assert np.array_equal(first := drawing.transform(x), again.transform(x))
    assert not np.array_equal(first, drawing.transform(x))
    assert isinstance(drawing.set_output(transform="pandas").transform(x), pd.DataFrame)


@pytest.mark.filterwarnings("ignore:Dropping features")
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("varied", [False, True])
def test_constants_and_indicators_are_as_for_simple_imputer(keep, varied):
    x = pd.DataFrame({"one": [1, np.nan, np.nan, np.nan] * 3, "none": np.nan, "whole": 7.0})
    x["whole"] += varied * np.arange(12) ** 2
    options = {"add_indicator": True, "keep_empty_features": keep}
    ours, theirs = quick(**options).fit(x), SimpleImputer(**options).fit(x)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(ours.transform(x), theirs.transform(x))
