"""Small columns with gaps, for the tests of tables."""

from datetime import date, datetime, time

import numpy as np
import pandas as pd
import polars as pl

FLAGS = [True, False, None, True, True, False]
WORDS = ["b", "a", None, "b", "a", None]
DAYS = [date(2024, 3, 1), date(1969, 12, 31), None, date(2024, 3, 4)]
MOMENTS = [day and datetime.combine(day, time(6, 30)) for day in DAYS]


def frame(values):
    """A table of this one column."""
    if isinstance(values, pd.Series | pl.Series):
        return values.to_frame("c")
    return np.array(values, object)[:, None]
