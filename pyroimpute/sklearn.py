"""The table imputer as a scikit-learn transformer."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from pyroimpute.api import fit
from pyroimpute.config import Bounds, TableOptions, column_name
from pyroimpute.errors import MissingExtraError, NothingToLearnError, some_of
from pyroimpute.imputer import Imputer
from pyroimpute.kinds.table.column import form_of
from pyroimpute.kinds.table.frames import as_frame, is_foreign

try:
    from sklearn import get_config
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError:
    raise MissingExtraError("pyroimpute.sklearn", "sklearn") from None

INDICATOR = "missingindicator_"  # as scikit-learn names them


def _is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or is_foreign(X)


class FlowImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills NaN with the best guess or, with `sample_posterior`, with a new random draw each call.

    A DataFrame may hold labels and dates. Columns with no value at all in `fit` are dropped or,
    with `keep_empty_features`, filled with 0. `add_indicator` adds a column that marks the holes
    of each that had any in `fit`. The other options are those of `pyroimpute.fit`,
    whose result is `imputer_`.
    """

    def __init__(
        self,
        *,
        sample_posterior: bool = False,
        keep_empty_features: bool = False,
        add_indicator: bool = False,
        categorical: Iterable[Hashable] | None = None,
        numeric: Iterable[Hashable] | None = None,
        ignore: Iterable[Hashable] | None = None,
        day_first: bool | None = None,
        rules: Iterable[str] | bool | None = None,
        found_rules: bool = True,
        bounds: Mapping[Any, Bounds] | None = None,
        time: Any = False,
        group: Any = False,
        steps: int | None = None,
        members: int | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.sample_posterior = sample_posterior
        self.keep_empty_features = keep_empty_features
        self.add_indicator = add_indicator
        self.categorical = categorical
        self.numeric = numeric
        self.ignore = ignore
        self.day_first = day_first
        self.rules = rules
        self.found_rules = found_rules
        self.bounds = bounds
        self.time = time
        self.group = group
        self.steps = steps
        self.members = members
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.sample_posterior
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        frame = self._checked(X, reset=True)
        names = list(frame.columns)
        listed = {name: getattr(self, name) for name in ("categorical", "numeric", "ignore")}
        listed = {name: () if own is None else own for name, own in listed.items()}
        declared = TableOptions(**listed).declared(names)
        self.random_state_ = np.random.RandomState(
            check_random_state(self.random_state).randint(2**31)
        )
        self.empty_ = frame.isna().all().to_numpy()
        self.indicated_ = frame.isna().any().to_numpy() & self.add_indicator
        if self.empty_.any() and not self.keep_empty_features:
            empty = some_of(list(frame.columns[self.empty_]))
            warnings.warn(f"Dropping features without any observed value: {empty}.", stacklevel=2)
        # An estimator downstream needs every hole filled, so no number is taken for an id.
        for name in names:
            if form_of(frame[name].dropna()) == "number":
                declared.setdefault(name, "numeric")
        listed = {
            option: [name for name in declared if declared[name] == option] for option in listed
        }
        self.imputer_: Imputer | None = None
        self.constants_ = {
            name: own.dropna().iloc[0] for name, own in frame.items() if own.nunique() == 1
        }
        if (frame.nunique() <= 1).all():
            return self
        try:
            self.imputer_ = fit(
                frame,
                steps=self.steps,
                members=self.members,
                seed=self.random_state_.randint(2**31),
                device=self.device,
                verbose=False,
                **listed,
                day_first=self.day_first,
                rules=self.rules,
                found_rules=self.found_rules,
                bounds=self.bounds,
                time=self.time,
                group=self.group,
            )
        except NothingToLearnError as error:
            raise ValueError(
                f"{error} X has n_samples={len(frame)}, n_features={len(names)}."
            ) from None
        # A row's result must not depend on which others are given.
        self.imputer_.donors = False
        self.imputer_.fill_all = True
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self, "imputer_")
        frame = self._checked(X, reset=False)
        marks = frame.loc[:, self.indicated_].isna().astype(np.float32).add_prefix(INDICATOR)
        empty = frame.columns[self.empty_]
        frame = (
            frame.astype(dict.fromkeys(empty, float)).fillna(dict.fromkeys(empty, 0))
            if self.keep_empty_features
            else frame.drop(columns=empty)
        )
        if not self.imputer_:
            filled = frame.fillna(self.constants_)
        elif self.sample_posterior:
            filled = self.imputer_.impute(frame, seed=self.random_state_.randint(2**31))
        else:
            filled = self.imputer_.best_guess(frame)
        filled = pd.concat([filled, marks], axis=1) if self.add_indicator else filled
        if not _is_frame(X):
            return filled.to_numpy(copy=True)
        # A frame keeps each column's dtype for `set_output`, which an array of objects would not.
        if all(map(pd.api.types.is_numeric_dtype, filled.dtypes)) and not self._gives_frames():
            return filled.to_numpy(
                np.float32 if set(filled.dtypes) == {np.dtype("f4")} else float, copy=True
            )
        return filled

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        names = super().get_feature_names_out(input_features)
        kept = names if self.keep_empty_features else names[~self.empty_]
        return np.array([*kept, *(INDICATOR + name for name in names[self.indicated_])], object)

    def _gives_frames(self) -> bool:
        chosen = getattr(self, "_sklearn_output_config", {}).get("transform")
        return (chosen or get_config()["transform_output"]) in ("pandas", "polars")

    def _checked(self, X: Any, reset: bool) -> pd.DataFrame:
        """With the names of `fit`'s columns, whichever of an array and a frame each call gets."""
        if _is_frame(X):
            frame = as_frame(validate_data(self, X, reset=reset, skip_check_array=True))
        else:
            dtypes = [np.float64, np.float32]
            checked = validate_data(
                self, X, reset=reset, dtype=dtypes, ensure_all_finite="allow-nan"
            )
            frame = pd.DataFrame(checked)
        if reset:
            self.columns_ = list(map(column_name, frame.columns))
        return frame.set_axis(self.columns_, axis=1)
