"""What every estimator shares: parameter checks, input checks, safe fits and stored state."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from fastnn._common.arrays import is_clean, readable
from fastnn._common.frames import as_frame, numbers_in, quick_numbers
from fastnn._common.rules import Rule, parameter
from fastnn._common.stored import defaults_of, stored, upgraded

_Kind = TypeVar("_Kind", bound=type["Estimator"])


@contextmanager
def fitting(estimator: "Estimator") -> Iterator[None]:
    """Check the parameters, and undo the block if it fails.

    The block must replace attributes, not change them in place.
    """
    estimator._check_parameters()
    before = vars(estimator).copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


class Estimator(BaseEstimator):
    _rules: ClassVar[dict[str, Rule]] = {}

    def _check_parameters(self) -> None:
        kind: type = type(self)
        defaults = defaults_of(kind)  # these need no check, which would slow a small partial_fit
        for name, rule in self._rules.items():
            if (value := getattr(self, name)) is not defaults.get(name, rule):
                rule.check(value, name, kind.__name__)

    _fitting = fitting

    def _validate_rows(self, X: Any, *, reset: bool, accept_sparse: bool = False) -> Any:
        """Return X as a 2-D array of any real dtype and order, or as a checked CSR matrix.

        Strings and dates raise NotNumbersError. NaN and infinity are left for the kernel that reads
        the values to report.
        """
        if type(X) is not np.ndarray and sparse.issparse(X):
            check_structure(X)
            is_ready = accept_sparse and X.format == "csr" and X.ndim == 2 and is_clean(X.data, 1)
        else:
            is_ready = is_clean(X)
        if is_ready and "feature_names_in_" not in self.__dict__:
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == self.__dict__.get("n_features_in_"):
                return X
        elif not reset and is_clean(values := quick_numbers(X)):
            names = X.columns
            names = names if isinstance(names, list) else np.asarray(names).tolist()
            if names == list(getattr(self, "feature_names_in_", ())):
                return values
        options = {"accept_sparse": accept_sparse and "csr", "ensure_all_finite": False}
        if (frame := as_frame(X, _known_columns(self, reset))) is not None:
            X = numbers_in(frame)
            check_columns(self, frame, reset=reset)
            return X if is_clean(X) else check_array(X, estimator=self, **options)
        X = validate_data(self, X, reset=reset, dtype=None, **options)
        return X if sparse.issparse(X) else readable(X, "X")

    def __getstate__(self) -> dict[str, Any]:
        return stored(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded(state, type(self)))


@dataclass_transform(eq_default=False, field_specifiers=(parameter,))
def with_parameters(kind: _Kind) -> _Kind:
    """Give an estimator its `__init__` and its `_rules`, from the parameters that it declares."""
    inherited = {each.name: each for each in getattr(kind, "_shared_fields", ())}
    kind.__annotations__ = {n: each.type for n, each in inherited.items()} | kind.__annotations__
    for name, each in inherited.items():
        setattr(kind, name, each)
    declared: Any = dataclass(eq=False, repr=False)(kind)
    declared._shared_fields = [each for each in fields(declared) if each.kw_only]  # with subclasses
    kind._rules = {each.name: each.metadata["rule"] for each in fields(declared) if each.metadata}
    # Dask would hash a dataclass by its fields alone, and so confuse two fits of one model.
    del declared.__dataclass_fields__
    return kind


def check_parameters(estimator: Estimator) -> None:
    """Refuse a wrong parameter now, as `fit` would later."""
    estimator._check_parameters()


def check_columns(estimator: BaseEstimator, X: Any, *, reset: bool) -> None:
    """Record the number and names of X's columns, or compare them with the record."""
    if (frame := as_frame(X, _known_columns(estimator, reset))) is not None:
        # scikit-learn before 1.9 reads names by the interchange protocol, which libraries dropped.
        X = frame  # a new wrapper, so the user's frame is not changed
        X.__dataframe__ = partial(SimpleNamespace, column_names=frame.columns.copy)
    validate_data(estimator, X, reset=reset, skip_check_array=True)


def _known_columns(estimator: BaseEstimator, reset: bool) -> Any:
    return () if reset else getattr(estimator, "feature_names_in_", ())


def in_configured_interface(X: Any) -> Any:
    """Return a CSR result as a sparse array, if scikit-learn's `sparse_interface` asks for one."""
    wants_array = get_config().get("sparse_interface") == "sparray"  # a setting from 1.9 on
    return sparse.csr_array(X) if wants_array and sparse.isspmatrix(X) else X


def check_structure(X: Any) -> None:
    """Refuse a sparse matrix whose indices point outside it, before compiled code follows them."""
    if X.format in ("csr", "csc", "bsr"):
        # check_format may replace the arrays of its matrix, so it is given a shallow copy.
        type(X)((X.data, X.indices, X.indptr), shape=X.shape).check_format(full_check=True)
        if X.indptr[-1] <= 0 and X.indptr.any():  # SciPy checks no further without entries
            raise ValueError("The indptr of a sparse matrix must not decrease.")
    elif X.format == "coo":
        type(X)((X.data, X.coords), shape=X.shape)
