"""The rows that `PCA.partial_fit` has seen, and the fit that waits until it is read."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastnn._common.arrays import Array
from fastnn.preprocessing._blocks import dense
from fastnn.preprocessing._decomposition.checks import complete_moments, require_square_fits
from fastnn.preprocessing._decomposition.products import scatter_of, with_scatter
from fastnn.preprocessing._moments import Matrix, Moments


class Stream(NamedTuple):
    """The rows that `partial_fit` has seen, kept so that a call costs what its batch does.

    An update of the scatter matrix passes over all of it, however few the rows. So small batches
    wait until they are worth a pass, and the matrix is decomposed only when a result is read.
    Adding rows gives a new stream, so a call that fails has nothing to undo.
    """

    moments: Moments | None = None  # of all rows, without a scatter matrix
    summed: Moments | None = None  # of the rows that no longer wait, with their scatter matrix
    waiting: tuple[Array, ...] = ()  # copies of the other batches

    def plus(self, X: Matrix) -> "Stream":
        """Check a batch, and return the stream that includes it."""
        rows, width = X.shape
        require_square_fits(width, "features")
        batch = complete_moments(X)
        stream = self._replace(moments=_merged(self.moments, batch))
        most_waiting = width // 2  # they take at most half the memory of the scatter matrix
        if rows > most_waiting:
            batch = replace(batch, scatter=scatter_of(X, batch))
            return stream._replace(summed=_merged(self.summed, batch))
        stream = stream._replace(waiting=(*self.waiting, np.array(dense(X))))
        return stream.flushed() if sum(map(len, stream.waiting)) > most_waiting else stream

    def flushed(self) -> "Stream":
        """Return the same stream with all of its rows in the scatter matrix."""
        if not self.waiting:
            return self
        return Stream(self.moments, _merged(self.summed, with_scatter(np.vstack(self.waiting))))

    def total(self) -> Moments:
        """Return the moments of all rows, with their scatter matrix."""
        summed = self.flushed().summed
        assert self.moments and summed
        return replace(self.moments, scatter=summed.scatter)


def _merged(earlier: Moments | None, later: Moments) -> Moments:
    return earlier.merge(later) if earlier else later


class DeferredFit:
    """A stream and its fitted attributes, which the first thread to ask computes for all."""

    def __init__(self, stream: Stream, fit: Callable[[Moments], dict[str, Any]]) -> None:
        self.stream, self._fit = stream, fit
        self._attributes: dict[str, Any] = {}
        self._lock = threading.Lock()

    def attributes(self) -> dict[str, Any]:
        with self._lock:
            if not self._attributes:
                self.stream = self.stream.flushed()
                self._attributes = self._fit(self.stream.total())
            return self._attributes
