"""What every estimator shares: parameter checks, input checks, safe fits and stored state."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fastnn._arrays import Array, readable
from fastnn._rules import Rule
from fastnn._stored import defaults_of, stored, upgraded


class Estimator(BaseEstimator):
    _rules: ClassVar[dict[str, Rule]] = {}

    def _check_parameters(self) -> None:
        kind: type = type(self)
        defaults = defaults_of(kind)  # to check them would take as long as a small step
        for name, rule in self._rules.items():
            if (value := getattr(self, name)) is not defaults.get(name, rule):
                rule.check(value, name, kind.__name__)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Check the parameters, and undo the block if it fails.

        The block must replace attributes, not change them in place.
        """
        self._check_parameters()
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _validate_rows(self, X: Any, *, reset: bool, accept_sparse: bool = False) -> Any:
        """Return X as a 2-D array of any real dtype and order, or as a checked CSR matrix.

        Values are not read here: the kernel that reads them reports NaN and infinity.
        """
        if (
            type(X) is np.ndarray
            and X.ndim == 2
            and X.size
            and X.dtype.kind in "biuf"
            and "feature_names_in_" not in self.__dict__
            and (reset or X.shape[1] == self.__dict__.get("n_features_in_"))
        ):
            if reset:
                self.n_features_in_ = X.shape[1]
            return readable(X, "X")
        if (values := _frame_values(X)) is not None:
            # The full check of a frame takes far longer than a few rows do.
            names = X.columns if isinstance(X.columns, list) else np.asarray(X.columns).tolist()
            if reset or names != list(getattr(self, "feature_names_in_", ())):
                check_columns(self, X, reset=reset)
            return values
        if sparse.issparse(X):
            check_structure(X)
        options = {"accept_sparse": accept_sparse and "csr", "ensure_all_finite": False}
        X = validate_data(self, _named(X), reset=reset, **options)
        return X if sparse.issparse(X) else readable(X, "X")

    def __getstate__(self) -> dict[str, Any]:
        return stored(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded(state, type(self)))


def check_parameters(estimator: Estimator) -> None:
    """For those who would refuse a mistake before they call `fit`."""
    estimator._check_parameters()


def check_columns(estimator: BaseEstimator, X: Any, *, reset: bool) -> None:
    """Record the number and names of X's columns, or compare them with the record."""
    validate_data(estimator, _named(X), reset=reset, skip_check_array=True)


def _named(X: Any) -> Any:
    """scikit-learn 1.7 finds a polars frame's names by a method that polars 2 has dropped."""
    if hasattr(type(X), "get_columns"):
        X, protocol = X.clone(), SimpleNamespace(column_names=X.columns.copy)
        X.__dataframe__ = lambda: protocol
    return X


def in_configured_interface(X: Any) -> Any:
    """Return a CSR result as a sparse array, if scikit-learn's `sparse_interface` asks for one."""
    wants_array = get_config().get("sparse_interface") == "sparray"  # a setting from 1.9 on
    return sparse.csr_array(X) if wants_array and sparse.isspmatrix(X) else X


def check_structure(X: Any) -> None:
    """Refuse a sparse matrix whose indices point outside it, before compiled code follows them."""
    if X.format in ("csr", "csc", "bsr"):
        # check_format may replace the arrays of its matrix, so it gets a matrix of its own.
        type(X)((X.data, X.indices, X.indptr), shape=X.shape).check_format(full_check=True)
        if X.indptr[-1] <= 0 and X.indptr.any():  # SciPy checks no further without entries
            raise ValueError("The indptr of a sparse matrix must not decrease.")
    elif X.format == "coo":
        type(X)((X.data, X.coords), shape=X.shape)


def _frame_values(frame: Any) -> Array | None:
    """Return the values of a polars frame of numbers, or a pandas one of real NumPy dtypes."""
    if hasattr(type(frame), "get_columns"):
        values = frame.to_numpy()
        return values if values.size and values.dtype.kind in "biuf" else None
    if not hasattr(frame, "iloc"):
        return None
    dtypes: set = set(frame.dtypes.tolist()) if frame.ndim == 2 and frame.size else {None}
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return None
    return readable(frame.to_numpy(np.result_type(*dtypes)), "X")
