"""The one way in for data frames and their columns, from pandas, polars and Arrow.

Narwhals hides most differences between them. Two are left, and both come from Arrow: a table may
hold a pandas index as a column, and some columns give wrong values when NumPy converts them.
"""

import re
import sys
from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastnn._common.arrays import Array, NotNumbersError, is_clean, readable

_FIT_FLOAT32 = {nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16, nw.Float32}
_WIDE_INTEGERS = {nw.Int128, nw.UInt128}  # NumPy has none, and polars panics at converting them.
_POLARS_NUMBERS = {"Boolean", "Float32", "Float64"}
_POLARS_NUMBERS |= {f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)}
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # as pandas stores one


def native_frame(X: Any) -> Any:
    """Return a data frame in memory as its own library's object, or None for anything else."""
    X = nw.to_native(X, pass_through=True)  # the user's wrapper may be of another version
    if type(X).__name__ == "RecordBatch":  # Arrow's, which narwhals reads only as a table
        return sys.modules["pyarrow"].Table.from_batches([X])
    return X if nw.dependencies.is_into_dataframe(X) else None


def without_stored_index(X: Any, known: Collection[str] = ()) -> Any:
    """Leave out an index that pandas stored as a column, since it can give the target away.

    It stays if it is `known`, because a model was fitted on it.
    """
    if nw.dependencies.is_pyarrow_table(X):
        names = X.column_names
        index = (X.schema.pandas_metadata or {}).get("index_columns", [])
    elif nw.dependencies.is_polars_dataframe(X):  # which does not keep pandas' metadata
        names, index = X.columns, []
    else:
        return X
    index = [*index, *filter(_UNNAMED_INDEX.fullmatch, names)]
    unwanted = {name for name in index if name in names and name not in known}
    return X.drop(list(unwanted)) if unwanted else X


def as_frame(X: Any, known: Collection[str] = ()) -> nw.DataFrame | None:
    """Wrap a data frame in memory, `without_stored_index`. Return None for anything else."""
    native = native_frame(X)
    return None if native is None else nw.from_native(without_stored_index(native, known))


def decoded(column: Any) -> Any:
    """Return a column that means the same, and that NumPy and narwhals convert rightly.

    NumPy would give a null in an Arrow dictionary some category's value. pandas' periods and
    intervals would come out of Arrow as bare numbers. Anything else is returned as it is.
    """
    arrow = _arrow_behind(column)
    if arrow is None:
        return column
    pyarrow = sys.modules["pyarrow"]
    if isinstance(column, pyarrow.Array):  # which narwhals does not take
        column = arrow
    if pyarrow.types.is_dictionary(arrow.type):
        column = arrow = _without_dictionary(arrow)
    # These two types exist only once pandas has been imported.
    extension = getattr(arrow.type, "extension_name", None)
    if extension == "pandas.period":
        return arrow.to_pandas()
    if extension == "pandas.interval":
        pandas, closed = sys.modules["pandas"], arrow.type.closed
        intervals = [ends and pandas.Interval(**ends, closed=closed) for ends in arrow.to_pylist()]
        return pandas.Series(intervals, dtype=object)
    return column


def _without_dictionary(arrow: Any) -> Any:
    pyarrow, kind = sys.modules["pyarrow"], arrow.type.value_type
    dictionaries = [chunk.dictionary for chunk in arrow.chunks]
    if pyarrow.types.is_string_view(kind):  # polars gives these, and Arrow cannot `take` from them.
        kind = pyarrow.large_string()
        dictionaries = [pyarrow.array(texts.to_pylist(), kind) for texts in dictionaries]
    pairs = zip(dictionaries, arrow.chunks, strict=True)
    return pyarrow.chunked_array([values.take(chunk.indices) for values, chunk in pairs], kind)


def _arrow_behind(column: Any) -> Any:
    """Return the ChunkedArray of a column that has one of Arrow's types, or None."""
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow is None:
        return None
    dtype = getattr(column, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):  # pandas
        column = pyarrow.array(column)
    elif hasattr(dtype, "ext_name"):  # polars
        column = column.to_arrow()
    if isinstance(column, pyarrow.Array):
        return pyarrow.chunked_array([column])
    return column if isinstance(column, pyarrow.ChunkedArray) else None


def is_column(values: Any) -> bool:
    """Whether this is a series of pandas or polars, or an Arrow array."""
    return nw.dependencies.is_into_series(values) or _arrow_behind(values) is not None


def as_series(column: Any) -> nw.Series:
    """Return a `decoded` column in a narwhals wrapper."""
    given = nw.to_native(column, pass_through=True)
    native = decoded(given)
    if native is not given or not isinstance(column, nw.Series):  # A new wrapper is slow to make.
        column = nw.from_native(native, series_only=True)
    # polars would take a name such as "^x$" for a pattern.
    return column.alias("values") if column.implementation.is_polars() else column


def values_in(column: Any) -> Array:
    """Return a column as an array, in which a missing value is NaN, NaT or None."""
    column = as_series(column)
    if type(column.dtype) in _WIDE_INTEGERS:
        column = column.cast(nw.Float64)
    values = column.to_numpy()
    if values.dtype == object:  # It may hold pandas' NA, which NumPy cannot compare or convert.
        values = np.where(column.is_null().to_numpy(), np.array(None), values)
    return values


def decoded_values(data: Any) -> Any:
    """Return a column or a frame in a form that NumPy converts rightly, and all else as it is."""
    native = None if hasattr(type(data), "dtype") else native_frame(data)  # A column has a dtype.
    if native is None:
        return decoded(data)
    native = without_stored_index(native)
    is_pandas = nw.dependencies.is_pandas_dataframe(native)
    if nw.dependencies.is_pyarrow_table(native):
        columns = native.columns
    elif is_pandas and any(hasattr(dtype, "pyarrow_dtype") for dtype in native.dtypes.tolist()):
        columns = [column for _, column in native.items()]
    else:
        return native
    return np.column_stack([values_in(column) for column in columns])


def check_weights(weights: Any, n_rows: int, dtype: DTypeLike = np.float32) -> Array | None:
    """Return `sample_weight` as a finite number of at least 0 for each row."""
    if weights is None:
        return None
    weights = readable(decoded_values(weights), "sample_weight")
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight must be {n_rows} numbers, got shape {weights.shape}.")
    with np.errstate(over="ignore", invalid="ignore"):
        weights = np.require(np.broadcast_to(weights, n_rows), dtype, ["C", "A"])
        if not np.isfinite(weights.sum(dtype=np.float64)):
            raise ValueError(
                f"sample_weight contains NaN, infinity or a value too large for {weights.dtype}."
            )
    if weights.min() < 0:
        raise ValueError("sample_weight must not be negative.")
    if 0 < weights.max() < np.finfo(weights.dtype).tiny:  # the core reads these as 0
        raise ValueError(f"sample_weight is too small for {weights.dtype}. Scale it up.")
    return weights


def numbers_in(frame: nw.DataFrame) -> Array | sparse.coo_matrix:
    """Return a frame's values as real numbers, with NaN for those that are missing."""
    native = frame.to_native()
    if is_clean(values := quick_numbers(native)):
        return values
    schema = frame.schema
    for name, dtype in schema.items():
        if dtype.is_temporal() or dtype.is_nested():  # polars would make numbers of these
            raise NotNumbersError(f"X must hold real numbers, but its column {name!r} is {dtype}.")
    if all(map(is_plain_number, schema.values())):
        fits_float32 = {type(dtype) for dtype in schema.values()} <= _FIT_FLOAT32
        return np.asarray(frame, np.float32 if fits_float32 else np.float64)
    if hasattr(native, "sparse"):
        return native.sparse.to_coo()
    return np.transpose([readable(values_in(frame.get_column(name)), "X") for name in schema])


def is_plain_number(dtype: Any) -> bool:
    """Whether a frame of such columns becomes an array of floats in one step."""
    kind = type(dtype)
    return (kind.is_numeric() or kind is nw.Boolean) and kind not in _WIDE_INTEGERS


def quick_numbers(X: Any) -> Any:
    """Return the values of the commonest frames, or None. Through narwhals a row is far slower."""
    kind = type(X).__module__.partition(".")[0], type(X).__name__
    if kind == ("pandas", "DataFrame") and (dtypes := set(X.dtypes.tolist())):
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return X.to_numpy(np.result_type(*dtypes))
    elif kind == ("polars", "DataFrame"):
        types = set(map(type, X.dtypes))  # polars is slow to hash the dtypes themselves
        if all(each.__name__ in _POLARS_NUMBERS for each in types):
            return X.to_numpy()
    return None
