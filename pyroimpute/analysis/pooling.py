"""Rubin's rules: one inference from the analyses of several completed tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pyroimpute.errors import InputError

LEAST_SHARE = 1e-4  # as in mice: it keeps the degrees of freedom finite when the draws all agree
Fit = tuple[Any, Any, float]  # estimates, standard errors and degrees of freedom


def pool(
    estimates: Any, variances: Any = None, df_complete: Any = None, level: float = 0.95
) -> pd.DataFrame:
    """Pool M analyses, with Barnard and Rubin's (1999) degrees of freedom. A row for each term.

    `estimates` and `variances` (squared standard errors) are (M,) or (M, terms). Or `estimates`
    is a list of fitted statsmodels or lifelines models, which hold the rest. `df_complete` is the
    residual degrees of freedom that a table without holes would have; None is a large sample.
    """
    if from_fits := variances is None:
        estimates, variances, own_df = _from_results(estimates)
        df_complete = own_df if df_complete is None else df_complete
    means = _by_term(estimates, "estimates")
    spreads = _by_term(variances, "variances")
    if set(means.columns) == set(spreads.columns):
        spreads = spreads[means.columns]
    elif not any(isinstance(each.columns, pd.RangeIndex) for each in (means, spreads)):
        raise InputError("The estimates and the variances name different terms.")
    if means.shape != spreads.shape:
        raise InputError(
            f"There are estimates of shape {means.shape} but variances of shape {spreads.shape}. "
            "Give one variance for each estimate: a covariance matrix's diagonal."
        )
    if (count := len(means)) < 2:
        raise InputError(f"Pooling needs at least two draws, not {count}. Impute with draws=20.")
    if from_fits and count > 1 and not np.ptp(means.to_numpy(), 0).any():
        raise InputError(
            "The fits are identical, so pooling would ignore the imputation. Fit each to a "
            "different draw. If the analysis uses no filled cell, one fit is its answer."
        )
    complete = np.asarray(np.inf if df_complete is None else df_complete, float)
    if (spreads.to_numpy() < 0).any() or not np.all(complete > 0) or not 0 < level < 1:
        raise InputError(
            "Variances must not be negative, df_complete must be above 0, and level must lie "
            "between 0 and 1."
        )
    estimate = means.to_numpy().mean(0)
    within = spreads.to_numpy().mean(0)
    between = (1 + 1 / count) * means.to_numpy().var(0, ddof=1)
    total = within + between
    with np.errstate(divide="ignore", invalid="ignore"):
        lost = np.where(total > 0, between / total, 0)
        share = np.maximum(lost, LEAST_SHARE)
        observed = np.where(
            np.isinf(complete), np.inf, (1 - 2 / (complete + 3)) * complete * (1 - share)
        )
        df = 1 / (share**2 / (count - 1) + 1 / observed)
        error = np.sqrt(total)
        reach = special.stdtrit(df, (1 + level) / 2) * error
        columns = {
            "estimate": estimate,
            "std_error": error,
            "df": df,
            "lower": estimate - reach,
            "upper": estimate + reach,
            "p_value": 2 * special.stdtr(df, -np.abs(estimate) / error),
            "fmi": lost + (1 - lost) * 2 / (df + 3),
        }
    terms = means.columns
    return pd.DataFrame(columns, terms if terms.nlevels > 1 else terms.rename("term"))


def _from_results(results: Any) -> tuple[list[Any], list[Any], float | None]:
    results = list(results) if np.iterable(results) else [results]
    fits = [
        _from_lifelines(each) if hasattr(each, "params_") else _from_statsmodels(each)
        for each in results
    ]
    return (
        [fit[0] for fit in fits],
        [fit[1] ** 2 for fit in fits],
        min((fit[2] for fit in fits), default=None),
    )


def _from_lifelines(fit: Any) -> Fit:
    """As in mice, a survival model's sample size is its number of events."""
    return fit.params_, fit.standard_errors_, max(1, np.sum(fit.event_observed) - len(fit.params_))


def _from_statsmodels(fit: Any) -> Fit:
    if not (hasattr(fit, "params") and hasattr(fit, "bse")):
        raise InputError(
            "Give a list of statsmodels or lifelines fits, or estimates and variances."
        )
    model: Any = getattr(fit, "model", None)
    estimates, errors = (_with_names(each, model) for each in (fit.params, fit.bse))
    if hasattr(fit, "cov_re"):  # a mixed model holds its variances over the residual one
        scales = np.where(np.arange(len(estimates)) < fit.k_fe, 1, fit.scale)
        estimates, errors = estimates * scales, errors * scales
    if hasattr(model, "status"):  # a Cox model
        return estimates, errors, max(1, model.status.sum() - len(estimates))
    return estimates, errors, getattr(fit, "df_resid_inference", getattr(fit, "df_resid", np.inf))


def _with_names(values: Any, model: Any) -> Any:
    """A model of arrays, or one of several equations, does not always label its results."""
    if isinstance(values, pd.Series | pd.DataFrame):
        return values
    names = list(getattr(model, "exog_names", None) or ())
    index = names if len(names) == len(values) else None
    return (pd.DataFrame if np.ndim(values) == 2 else pd.Series)(values, index)


def _by_term(values: Any, name: str) -> pd.DataFrame:
    """(M, terms). Series are matched by their labels, so the terms may come in any order."""
    if isinstance(values, Sequence) and values and isinstance(values[0], pd.DataFrame):
        values = [each.unstack() for each in values]  # a model with several equations
    try:
        labelled = isinstance(values, Sequence) and values and isinstance(values[0], pd.Series)
        plain = not labelled and not isinstance(values, pd.DataFrame)
        if labelled:
            values = pd.concat(values, axis=1, ignore_index=True, sort=False).T
        frame = pd.DataFrame(
            np.atleast_1d(np.asarray(values, float)) if plain else values, dtype=float
        )
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The {name} must be numbers shaped (draws,) or (draws, terms)."
        ) from error
    if len(wrong := frame.columns[~np.isfinite(frame).all()]):
        raise InputError(
            f"Term {wrong[0]!r} has no finite value among the {name} of some draw. Every analysis "
            "must estimate the same terms."
        )
    return frame
