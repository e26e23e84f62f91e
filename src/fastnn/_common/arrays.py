"""Checks users' arrays and seeds, and converts them for the core. Imports only NumPy."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnn._common.rules import SEED

Array = NDArray[Any]
Floats = NDArray[np.float32]
Seed = int | np.random.Generator | None

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
SMALL_JOB_BYTES = 2**28  # a job that needs less soon fails by itself, if memory is short
_CORE_DTYPES = frozenset(map(np.dtype, "?bhilqBHILQefd"))  # in this machine's byte order
_RESULT_DTYPES = {dtype: np.promote_types(dtype, FLOAT32) for dtype in _CORE_DTYPES}


class NotNumbersError(ValueError, TypeError):
    """An input holds strings, dates or other values that are not real numbers."""


@dataclass(eq=False)
class LazyRows:
    """A table that is made a few rows at a time. The MLPs take one in place of X."""

    take: Callable[[Array], Any]  # from positions to those rows, as a float32 array or CSR matrix
    shape: tuple[int, int]

    def __len__(self) -> int:
        return self.shape[0]


def is_clean(values: object, ndim: int = 2) -> bool:
    """Whether this is a non-empty NumPy array that the core can read as it is.

    Such an array can skip scikit-learn's checks, which take longer than predicting a row.
    """
    return (
        type(values) is np.ndarray
        and values.ndim == ndim
        and values.size > 0
        and values.dtype in _CORE_DTYPES
        and values.flags.aligned
    )


def readable(values: ArrayLike, name: str) -> Array:
    """Return real numbers that the core can read, with a copy only where it cannot."""
    array = np.asarray(values)
    dtype = array.dtype
    if dtype.kind == "O" or (dtype.kind == "f" and dtype.itemsize > 8):
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise NotNumbersError(f"{name} must hold real numbers: {error}") from error
    if dtype.kind not in "biuf":
        raise NotNumbersError(f"{name} must hold real numbers, got dtype {dtype}.")
    if not (dtype.isnative and array.flags.aligned):
        return array.astype(dtype.newbyteorder("="))
    return array


def result_dtype(X: Any) -> np.dtype:
    """Return float32 if it holds every value of X's dtype, else float64."""
    if X.dtype in _RESULT_DTYPES:  # NumPy's own test would slow the transform of a row
        return _RESULT_DTYPES[X.dtype]
    return FLOAT32 if np.can_cast(X.dtype, FLOAT32) else FLOAT64


def block_slices(count: int, most: int) -> list[slice]:
    """Split `count` items evenly into the fewest slices of at most `most` items, or of one."""
    blocks = -(-count // max(most, 1))  # rounded up
    return [slice(count * i // blocks, count * (i + 1) // blocks) for i in range(blocks)]


def key_of(seed: Seed, owner: str) -> int:
    """Return the 64-bit key of the core's generator for a seed. A Generator is advanced."""
    SEED.check(seed, "seed", owner)
    if seed is None:
        return int.from_bytes(os.urandom(8))
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**64, dtype=np.uint64))
    return int.from_bytes(hashlib.blake2b(b"%d" % seed, digest_size=8).digest())


def require_memory(n_bytes: float, purpose: str) -> None:
    """Raise MemoryError now if the system would refuse this much in one piece."""
    if n_bytes < SMALL_JOB_BYTES:
        return
    try:
        np.empty(int(n_bytes), np.uint8)  # reserves addresses and touches no page
    except (MemoryError, ValueError, OverflowError):
        raise MemoryError(
            f"{purpose} needs {n_bytes / 2**30:,.1f} GiB, more memory than is available."
        ) from None
