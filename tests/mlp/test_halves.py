"""Shapes for which a step cuts its sums in halves: by features, or by rows."""

import numpy as np
import pytest
from problems import bits, problem, small
from scipy import sparse
from threadpoolctl import threadpool_limits

SHAPES = {  # features, hidden layers, batch size
    "features": (525, (100,), 150),
    "features, two panels": (700, (200, 20), 70),
    "features, no hidden layer": (2000, (), 200),
    "rows": (54, (100,), 201),
    "rows, two panels": (40, (250, 30), 300),
    "rows, in blocks": (20, (70, 9), 700),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("density", [0.03, 0.5])
def test_threads_and_storage_change_no_bit(shape, extras, density):
    features, hidden, batch_size = SHAPES[shape]
    X, y = problem(rows=750, features=features, density=density)
    model = small(hidden_layer_sizes=hidden, batch_size=batch_size, max_iter=1)
    if extras:
        model.set_params(batch_norm=True, dropout=0.2, input_dropout=0.1, input_l1=1e-4)

    def fitted(held, threads):
        with threadpool_limits(threads):
            return bits(model.fit(held(X), y)), model.loss_

    want = fitted(np.asarray, 1)
    for threads in (2, 3, 4):
        assert fitted(np.asarray, threads) == want
        assert fitted(sparse.csr_array, threads) == want


@pytest.mark.parametrize("column", [0, 271, 272, 524])
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_nan_is_found_in_either_half(column, threads):
    X, y = problem(features=525)
    X[-1, column] = np.nan
    with threadpool_limits(threads), pytest.raises(ValueError, match="NaN"):
        small(hidden_layer_sizes=(100,)).fit(X, y)
