"""Small models and data for the tests on Dask."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from fastnn import (
    MLPClassifier,
)


def mlp(kind=MLPClassifier, **options):
    defaults = {"hidden_layer_sizes": (16,), "batch_size": 25, "learning_rate_init": 0.01}
    return kind(**defaults | {"max_iter": 6, "random_state": 0} | options)


def in_blocks(array, rows=250):
    return da.from_array(array, chunks=(rows, *array.shape[1:]), asarray=False)


def reordered(how):
    """A frame in which y and the weight follow from the column a, after an unordered step."""
    a = np.random.default_rng(0).normal(size=800)
    frame = pd.DataFrame({"a": a, "b": -a, "g": np.arange(800) % 37, "y": 2 * a, "w": a * a})
    frame = dd.from_pandas(frame, npartitions=8)
    groups = dd.from_pandas(pd.DataFrame({"g": np.arange(37), "c": 1.0}), npartitions=8)
    return {
        "merge": lambda: frame.merge(groups, on="g"),
        "shuffle": lambda: frame.shuffle("g"),
        "set_index": lambda: frame.set_index("g"),
        "unseeded": lambda: frame.map_partitions(lambda part: part.sample(frac=1)),
    }[how]()
