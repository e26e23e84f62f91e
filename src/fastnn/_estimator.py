"""What every estimator shares: parameter checks, input checks, safe fits and stored state."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fastnn._arrays import readable
from fastnn._rules import Rule

FORMAT = 1  # of stored estimators


class Estimator(BaseEstimator):
    _rules: ClassVar[dict[str, Rule]] = {}

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            rule.check(getattr(self, name), name, type(self).__name__)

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
        if sparse.issparse(X):
            check_structure(X)
        X = validate_data(
            self, X, reset=reset, accept_sparse=accept_sparse and "csr", ensure_all_finite=False
        )
        return X if sparse.issparse(X) else readable(X, "X")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format", None)
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"This stored {type(self).__name__} is damaged: it has no format.")
        if version > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, and this version of "
                f"fastnn reads formats up to {FORMAT}. Upgrade fastnn to open it."
            )
        super().__setstate__(state)


def check_structure(X: Any) -> None:
    """Refuse a sparse matrix whose indices point outside it, before compiled code follows them."""
    if X.format in ("csr", "csc", "bsr"):
        # check_format may replace the arrays of its matrix, so it gets a matrix of its own.
        type(X)((X.data, X.indices, X.indptr), shape=X.shape).check_format(full_check=True)
    elif X.format == "coo":
        type(X)((X.data, X.coords), shape=X.shape)
