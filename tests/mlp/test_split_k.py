"""Shapes whose step cuts its sums in parts, by features or by rows, or its layers in strips."""

import numpy as np
import pytest
import reference
from problems import bits, problem, small
from scipy import sparse
from threadpoolctl import threadpool_limits

from fastnn._core.runtime import team

TRAINED = ("coefs_", "intercepts_")
SHAPES = {  # features, hidden layers, batch size
    "features": (525, (100,), 150),
    "few features, a small batch": (261, (90, 20), 100),
    "features, two panels": (700, (200, 20), 70),
    "features in four, no hidden layer": (2000, (), 200),
    "features in eight": (2053, (30,), 250),
    "rows": (54, (100,), 201),
    "rows in four, two panels": (40, (250, 30), 300),
    "rows in eight, in blocks": (20, (70, 9), 700),
    "strips": (90, (512, 256), 375),
}


@pytest.fixture(autouse=True)
def exact_teams():
    team.measure_only(1)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("density", [0.03, 0.5])
def test_threads_and_storage_change_no_bit(shape, extras, density):
    features, hidden, batch_size = SHAPES[shape]
    X, y = problem(rows=750, features=features, density=density)
    model = small(hidden_layer_sizes=hidden, batch_size=batch_size, max_iter=1, standardize=False)
    if extras:
        model.set_params(batch_norm=True, dropout=0.2, input_dropout=0.1, input_l1=1e-4)

    def fitted(held, threads):
        with threadpool_limits(threads):
            return bits(model.fit(held(X), y)), model.loss_

    want = fitted(np.asarray, 1)
    for threads in (2, 3, 4, 16) if extras else (2, 6, 8):
        assert fitted(np.asarray, threads) == want
        assert fitted(sparse.csr_array, threads) == want


@pytest.mark.parametrize("shape", SHAPES)
def test_the_parts_add_up_to_the_whole(shape):
    features, hidden, batch_size = SHAPES[shape]
    X, y = problem(rows=batch_size, features=features)
    model = small(hidden_layer_sizes=hidden, batch_size=batch_size, max_iter=1, activation="tanh")
    model.set_params(solver="sgd", momentum=0, alpha=0, warm_start=True).fit(X, y)
    arrays = {name: [a.astype(float) for a in getattr(model, name)] for name in TRAINED}
    model.set_params(learning_rate_init=1).fit(X, y)

    def loss():
        return reference.LOSSES["softmax_log"](reference.logits(arrays, X, "tanh"), y).mean()

    assert model.loss_ == pytest.approx(loss(), rel=1e-5)
    for name in TRAINED:
        for old, new in zip(arrays[name], getattr(model, name), strict=True):
            corner = (slice(-2, None),) * old.ndim
            gradient = reference.finite_differences(loss, old[corner])
            np.testing.assert_allclose((old - new)[corner], gradient, atol=1e-6)


@pytest.mark.parametrize("column", [0, 271, 272, 524])
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_nan_is_found_in_any_part(column, threads):
    X, y = problem(features=525)
    X[-1, column] = np.nan
    with threadpool_limits(threads), pytest.raises(ValueError, match="NaN"):
        small(hidden_layer_sizes=(100,)).fit(X, y)
