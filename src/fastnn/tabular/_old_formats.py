"""Opens the table models of earlier formats, and lets them read as they did when they were fitted.

Such a model's reader has that format in `old_format_`. The rest of the package knows only today's
reading, so the functions here change what it is given.
"""

import math
import re
import sys
from contextlib import suppress
from dataclasses import fields, replace
from datetime import time, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from fastnn._common.arrays import Array
from fastnn._common.frames import native_frame
from fastnn.tabular import _dates, _numbers
from fastnn.tabular._category_encoder import CategoryEncoder
from fastnn.tabular._columns import Column, Parsed, Spelling
from fastnn.tabular._kinds import number_columns, parse
from fastnn.tabular._text import MISSING, NUMBERS, TEXT, fold, is_missing, label, tidy

State = dict[str, Any]  # a stored object's attributes, which an upgrade edits in place

KNOWN_SHARE = 0.2  # of a category's rows. Format 1 kept no counts, so this is a cautious guess.
MOST_ROWS_BY_VALUE = 3200  # Format 3 read a longer Arrow dictionary as text.
_STRAY = "unread"  # in place of a value that today's parser reads, and format 2's did not
_OCTOBER = re.compile(r"\d\d?OCT\d\d:")  # Format 2 took this T for the one before a time.


def upgrade_encoder(state: State, version: int, reader: Any) -> None:
    """In format 1 the encoder read its columns itself. That state moves to the new `reader`."""
    if version > 1 or "kinds_" not in state:
        return
    for name in state.keys() & {"kinds_", "n_features_in_", "feature_names_in_"}:
        setattr(reader, name, state.pop(name))
    reader.is_of_format_1_ = True
    reader.columns_ = list(getattr(reader, "feature_names_in_", ())) or None
    reader.number_columns_ = number_columns(reader.kinds_)
    reader.category_columns_ = [i for i, kind in enumerate(reader.kinds_) if kind == "category"]
    reader.labels_ = state.pop("one_hot_") or []
    reader.codes_ = [{name: code for code, name in enumerate(names)} for names in reader.labels_]
    upgrade_reader(vars(reader), version)

    n_numbers = len(reader.number_columns_)
    width = state["numbers_"].transform(np.zeros((1, n_numbers))).shape[1] if n_numbers else 0
    categories = CategoryEncoder().set_outputs([np.ones(len(x), bool) for x in reader.labels_])
    state["reader_"] = reader
    state["kept_numbers_"] = np.arange(n_numbers)
    state["categories_"] = categories
    state["whitener_"] = None
    state["whole_numbers_"] = {}
    state["n_features_out_"] = width + categories.n_outputs_


def upgrade_reader(state: State, version: int) -> None:
    if version > 3 or "kinds_" not in state:
        return
    if version <= 2:
        _upgrade_reader_of_format_2(state)
    # A model of an earlier format may have been stored again in a later one.
    if state.pop("is_of_format_1_"):
        version = 1
    elif any(vars(spelling).get("is_of_format_2") for spelling in state["spellings_"]):
        version = 2
    state["old_format_"] = version
    state["spellings_"] = [
        Spelling(**{field.name: getattr(spelling, field.name) for field in fields(Spelling)})
        for spelling in state["spellings_"]
    ]


def _upgrade_reader_of_format_2(state: State) -> None:
    kinds, spellings = np.array(state["kinds_"]), state.get("spellings_", {})
    state["is_plain_"] = (kinds == "number") & ~np.isin(np.arange(len(kinds)), list(spellings))
    state["spellings_"] = [_spelling_of(spellings.get(i, {}), kind) for i, kind in enumerate(kinds)]
    state["known_shares_"] = np.zeros(len(kinds))
    counts, n_rows = state.pop("counts_", None), state.pop("n_rows_", None)
    for j, i in enumerate(state["category_columns_"]):
        known = np.not_equal(state["labels_"][j], MISSING)
        share = counts[j] @ known / n_rows if counts else KNOWN_SHARE * known.any()
        state["known_shares_"][i] = share


def _spelling_of(stored: dict[str, Any], kind: str) -> Spelling:
    values: Any = {name: tuple(v) if type(v) is list else v for name, v in stored.items()}
    values.pop("padded", None)
    guessed = values.pop("open", None)
    return Spelling(has_strays="text" in kind, guessed=guessed, **values)


def upgrade_ensemble(state: State, version: int) -> None:
    if version > 2:
        return
    if "estimators_" in state:
        state["validation_loss_"] = state["baseline_loss_"] = None
    if "target_range_" in state:
        state["center_"], state["scale_"] = np.zeros(1), np.ones(1)


def upgrade_scaled_target(state: State, version: int) -> None:
    """In format 2 an estimator held the ensemble and scaled its target. The two become one."""
    if version > 2:
        return
    unfitted, fitted = state.pop("regressor"), state.pop("regressor_", None)
    state |= vars(fitted or unfitted) | vars(unfitted) | state
    if fitted:
        scaled_range = fitted.target_range_.reshape(2, -1)
        state["target_range_"] = scaled_range * state["scale_"] + state["center_"]


def old_code_of(value: Any, codes: dict[str, int], version: int) -> int:
    """Format 1 knew only exact spellings. Formats 2 and 3 did not look for another case first."""
    if version == 1:
        return codes.get(label(value), -1)
    if type(value) is str and value in codes:
        return codes[value]
    text = label(tidy(value))
    return codes[text] if text in codes else codes.get(fold(text), -1)


def table_of_format_3(X: Any) -> Any:
    """Format 3 knew the floats and times of a long dictionary by Arrow's spelling of them."""
    table = native_frame(X)
    if not nw.dependencies.is_pyarrow_table(table) or len(table) <= MOST_ROWS_BY_VALUE:
        return X
    pyarrow = sys.modules["pyarrow"]
    for i, field in enumerate(table.schema):
        if not pyarrow.types.is_dictionary(field.type):
            continue
        kind = field.type.value_type
        if pyarrow.types.is_floating(kind) or pyarrow.types.is_temporal(kind):
            with suppress(NotImplementedError):
                table = table.set_column(i, field.name, table.column(i).cast("string"))
    return table


def numbers_of_format_1(kind: str, column: Column) -> list[Array]:
    """Format 1 knew Python's spelling of numbers and ISO dates, and worked in UTC."""
    is_date = kind.startswith("date")

    def convert(value: Any) -> float:
        if is_date:
            if when := _dates.datetime_of(value.strip() if isinstance(value, str) else value):
                return _dates.timestamp(when)
        elif isinstance(value, timedelta | np.timedelta64 | time):
            return _numbers.seconds_of(value)
        elif isinstance(value, TEXT + NUMBERS):
            with suppress(ValueError, OverflowError):
                return float(value)
        if kind.endswith("as text") and isinstance(value, TEXT):
            return math.nan
        raise ValueError(
            f"Column {column.name!r} is read as {kind.split()[0]}s, as most of its training "
            f"values were, but it holds {value!r:.50}."
        )

    values = column.cells if column.is_temporal else column.values
    numbers = np.array([math.nan if is_missing(v) else convert(v) for v in values], np.float64)
    return _dates.date_parts(numbers, numbers) if is_date else [numbers]


def parse_as_format_2(kind: str, column: Column, spelling: Spelling) -> Parsed:
    """Format 2 read fewer spellings, and let each batch settle what training had left open."""
    if not column.is_temporal:
        restate = _dates_of_format_2 if kind.startswith("date") else _numbers_of_format_2
        cells, spelling = restate(column, spelling)
        column = replace(column, values=cells)
    return parse(kind, column, spelling)


def _numbers_of_format_2(column: Column, spelling: Spelling) -> tuple[list[Any], Spelling]:
    cells = list(column.cells)  # These are tidy, so "10⁶" is 106, as it was.
    _, units, amounts = _numbers.sort_cells(replace(column, values=cells))

    # Durations were read only as clock times and days.
    unread = [i for i in units[_numbers.SECONDS] if type(cells[i]) is str and ":" not in cells[i]]
    if _numbers.SECONDS in spelling.units:
        for unit in _numbers.SECONDS_IN.keys() - {"day", *spelling.units}:
            unread += units[unit]

    numerals = _numbers.Numerals(cells, amounts)
    shown, _ = numerals.learn_mark()
    if shown.mark and not shown.guessed and (numerals.sure or not spelling.mark):
        spelling = replace(spelling, mark=shown.mark)
    for i in unread:
        cells[i] = _STRAY
    return cells, spelling


def _dates_of_format_2(column: Column, spelling: Spelling) -> tuple[list[Any], Spelling]:
    cells = list(column.cells)
    for i, cell in enumerate(cells):
        if type(cell) is str:  # All that Python takes for ISO 8601 was read, as "2020-03-05 17.45".
            cells[i] = _STRAY if _OCTOBER.match(cell) else _dates.datetime_of(cell) or cell
    days = {i: _dates.day_and_clock(cell)[0] for i, cell in enumerate(cells) if type(cell) is str}
    _, months, by_separator = _dates.sort_days(set(days.values()))

    orders, unread = dict(spelling.orders), set()
    for separator, texts in by_separator.items():
        learnt, readings = orders.get(separator), _dates.readings_of(texts, separator)
        n_read = {order: len(dates) for order, dates in readings.items()}
        if learnt != "ymd" and n_read["ymd"] <= max(n_read["mdy"], n_read["dmy"]):
            del readings["ymd"]
        order, dates, doubt = _dates.best_order(readings, learnt)
        if not doubt:
            orders[separator] = order
            unread |= set(texts) - set(dates)
    for i, day in days.items():
        if day in unread:
            cells[i] = _STRAY
    are_months = spelling.short_months or len(_dates.unclear_months(months)) < len(months)
    return cells, replace(spelling, orders=orders, short_months=are_months)
