"""Each regression loss's held-out value, against scikit-learn's metrics."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from fastnn._common.losses import REGRESSION_LOSSES

Y, PREDICTED = np.random.default_rng(0).gamma(2, size=(2, 50, 1))


@pytest.mark.parametrize(
    ("name", "value", "metric"),
    [
        ("squared_error", None, metrics.mean_squared_error),
        ("absolute_error", None, metrics.mean_absolute_error),
        ("huber", 1e3, lambda *arrays: metrics.mean_squared_error(*arrays) / 2),
        ("quantile", 0.2, partial(metrics.mean_pinball_loss, alpha=0.2)),
        ("poisson", None, metrics.mean_poisson_deviance),
        ("gamma", None, metrics.mean_gamma_deviance),
        *(
            ("tweedie", power, partial(metrics.mean_tweedie_deviance, power=power))
            for power in (-1, 0, 1, 1.5, 2, 3)
        ),
    ],
)
def test_the_value_and_its_degree(name, value, metric):
    loss = REGRESSION_LOSSES[name](value)
    values = loss.held_out(Y, PREDICTED)
    assert values.mean() == pytest.approx(metric(Y, PREDICTED))
    assert loss.held_out(3 * Y, 3 * PREDICTED) == pytest.approx(3**loss.degree * values)
