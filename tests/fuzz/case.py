"""The draws of one scenario, and the three ways in which it makes a call."""

import pickle
import random
from collections import Counter

import numpy as np
from scipy import sparse

CLEAN_ERRORS = (ValueError, TypeError, MemoryError)
DTYPES = ["f4"] * 6 + ["f8"] * 3 + ["f2", "g", "?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
NOT_NUMBERS = ("many", np.nan, 1j, [[1]], {})
NOT_AMOUNTS = (*NOT_NUMBERS, -1, -np.inf, np.inf)


class Case:
    def __init__(self, seed):
        self.rng, self.random = np.random.default_rng(seed), random.Random(seed)
        self.calls = Counter()

    def valid(self, function, *args, writes=False, **options):
        """The call must succeed, and unless it `writes`, leave its arrays as they were."""
        self._count(function, "valid")
        before = None if writes else _contents(args)
        result = function(*args, **options)
        assert writes or _contents(args) == before, "an input changed"
        return result

    def invalid(self, function, *args, **options):
        """The call must raise a clean error, and change neither its arrays nor its model."""
        self._count(function, "invalid")
        model, arrays = getattr(function, "__self__", None), (*args, *options.values())
        before = pickle.dumps(model), _contents(arrays)
        try:
            function(*args, **options)
        except CLEAN_ERRORS:
            assert (pickle.dumps(model), _contents(arrays)) == before, "a refused call had effects"
        else:
            raise AssertionError(f"{function} accepted {args} and {options}")

    def damaged(self, function, *args, **options):
        """Damage may leave something usable, so the call may succeed or raise a clean error."""
        self._count(function, "damaged")
        try:
            return function(*args, **options)
        except CLEAN_ERRORS:
            return None

    def _count(self, function, kind):
        owner = getattr(function, "__self__", function)
        self.calls[getattr(owner, "__name__", type(owner).__name__), kind] += 1

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, p=0.5):
        return self.random.random() < p

    def size(self, low=1, high=70):
        """Mostly small, and now and then past several vectors."""
        return self.random.randint(low, high if self.chance(0.25) else min(high, low + 8))

    def floats(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def numbers(self, *shape, digits=0):
        """Of any dtype. Wide floats get a scale within 10 ** ±digits, and perhaps an offset."""
        dtype, values = np.dtype(self.pick(*DTYPES)), self.rng.standard_normal(shape)
        if dtype.kind == "b":
            return np.asarray(values > 0)
        if dtype.kind != "f":
            values = 3 * (abs(values) if dtype.kind == "u" else values)
        elif dtype.itemsize > 2 and digits:
            values = (values + self.pick(0, 0, 1000)) * 10 ** self.random.uniform(-digits, digits)
        return np.asarray(values).astype(dtype)

    def held(self, array):
        """The same values in another layout."""
        way = self.random.randrange(9) if array.ndim and array.size else 0
        if way == 1:
            return np.asfortranarray(array)
        if way == 2:
            axis = self.random.randrange(array.ndim)
            return np.flip(np.flip(array, axis).copy(), axis)
        if way == 3:
            return array.repeat(2, axis=-1)[..., ::2]
        if way == 4:
            return array.astype(array.dtype.newbyteorder())
        if way == 5:  # unaligned and read-only
            return np.frombuffer(b"0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
        if way == 6:
            return array.repeat(2, axis=0)[1::2]
        return array

    def csr(self, X):
        """The same values, perhaps unsorted, in duplicate entries, or with 64-bit indices."""
        rows, columns = np.nonzero(X)
        data = X[rows, columns]
        if X.dtype.kind == "f" and self.chance():
            rows, columns, data = rows.repeat(2), columns.repeat(2), data.repeat(2) / 2
        order = np.lexsort((self.rng.random(len(rows)) if self.chance() else columns, rows))
        starts = np.searchsorted(rows, np.arange(len(X) + 1))
        kind, index = self.pick(sparse.csr_matrix, sparse.csr_array), self.pick("i4", "i8")
        matrix = kind((data[order], columns[order], starts), shape=X.shape)
        matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
        matrix.data = self.pick(matrix.data, matrix.data.repeat(2)[::2])
        return matrix

    def broken_sparse(self, shape):
        matrix = self.csr(np.ones(shape, np.float32))
        matrix = matrix.tocsc() if self.chance(0.2) else matrix
        way = self.random.randrange(5)
        if way == 0:
            place = self.random.randrange(matrix.nnz)
            matrix.indices[place] = self.pick(-1, max(shape), 2**31 - 1, -(2**31))
        elif way == 1:
            matrix.indptr[self.random.randrange(len(matrix.indptr))] = self.pick(-1, 2**30)
        else:
            name = ("data", "indices", "indptr")[way - 2]
            setattr(matrix, name, getattr(matrix, name)[:-1])
        return matrix

    def misshapen(self, array):
        """Numbers of another shape, or of that shape but not real."""
        return self.pick(
            lambda: np.ones((*array.shape[:-1], array.shape[-1] + 1), np.float32),
            lambda: array[..., :-1],
            lambda: array.astype(complex),
            lambda: np.full(array.shape, "a"),
            lambda: np.float32(1),
        )()

    def bad_table(self, X, allows_nan=False):
        """What a model that was fitted on X must refuse."""
        if self.chance(0.15):
            return self.broken_sparse(X.shape)
        if self.chance():
            return self.pick(X[:0], X[0], None) if self.chance(0.3) else self.misshapen(X)
        bad = X.astype(self.pick("f2", "f4", "f8"))
        value = self.pick(np.inf, -np.inf, np.inf if allows_nan else np.nan)
        bad.flat[self.random.randrange(bad.size)] = value
        return self.held(bad)

    def unwritable(self, array):
        """What cannot be updated in place of this float32 array."""
        return self.pick(
            lambda: array.astype(self.pick("f8", ">f4", "i4")),
            lambda: np.broadcast_to(array, array.shape),
            lambda: np.zeros(array.size + 1, np.float32),
            lambda: array.tolist(),
        )()

    def damage(self, value):
        """Something else in the place of a stored value, or of a part of it."""
        if isinstance(value, dict) and value and self.chance(0.9):
            key = self.pick(*value)
            rest = {name: part for name, part in value.items() if name != key}
            return rest if self.chance(0.2) else value | {key: self.damage(value[key])}
        if isinstance(value, (list, tuple)) and value and self.chance(0.8):
            parts, place = list(value), self.random.randrange(len(value))
            parts[place : place + 1] = self.pick(
                [], [parts[place]] * 2, [self.damage(parts[place])]
            )
            return type(value)(parts)
        if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "fiu":
            return self.pick(
                lambda: self.misshapen(value),
                lambda: value[: self.pick(0, -1)],
                lambda: self.pick(value.T, value[None], value.ravel(), value.repeat(2, axis=0)),
                lambda: value * self.pick(0.0, -1.0, np.nan, np.inf, 1e30),
                lambda: None,
            )()
        return self.pick(None, -1, 0, 3, 2**70, 0.5, np.nan, "other", [], np.ones(3))


def assert_close(result, expected, tolerance):
    """Within an absolute tolerance, which may be an array. NumPy's own check takes longer."""
    assert np.shape(result) == np.shape(expected), (np.shape(result), np.shape(expected))
    error = np.abs(np.subtract(result, expected, dtype=float))
    if not (error <= tolerance).all():
        is_right = (error <= tolerance) | (np.isnan(result) & np.isnan(expected))
        assert is_right.all(), f"off by {np.max(error / tolerance, where=~is_right, initial=0)} x"


def _contents(values):
    arrays = [value.data if sparse.issparse(value) else value for value in values]
    return [array.tobytes() for array in arrays if isinstance(array, np.ndarray)]


def load(kind, state):
    """What unpickling does."""
    model = object.__new__(kind)
    model.__setstate__(state)
    return model
