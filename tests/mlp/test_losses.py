"""The regression losses, through the estimator. Their kernels' twins are in tests/core."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from problems import bits, problem, small
from sklearn.linear_model import QuantileRegressor, TweedieRegressor
from sklearn.metrics import d2_pinball_score, mean_pinball_loss, mean_tweedie_deviance

from fastnn import MLPRegressor

X, SCORE = problem("number", rows=1000, features=4)
RNG = np.random.default_rng(0)
AMOUNTS = RNG.gamma(2, np.exp(SCORE / 2) / 2)
WEIGHTS = RNG.integers(1, 4, size=1000)
LINEAR = {"hidden_layer_sizes": (), "alpha": 0, "random_state": 0, "max_iter": 300}
SOLVERS = [
    {"solver": "lbfgs", "tol": 1e-7},
    {"learning_rate": "cosine", "learning_rate_init": 0.02},
]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("unit", [1, 500])
@pytest.mark.parametrize("power", ["gamma", -1, 0, 1, 1.3, 1.9, 2, 3])
def test_deviances_reach_the_linear_models(power, unit, solver):
    options = {"loss": "gamma"} if power == "gamma" else {"loss": "tweedie", "tweedie_power": power}
    power = 2 if power == "gamma" else power
    y = unit * AMOUNTS * (1 if power >= 2 else np.arange(1000) % 3 > 0)
    ours = MLPRegressor(**LINEAR, **solver, **options).fit(X, y, WEIGHTS)
    theirs = TweedieRegressor(power=power, link="log", alpha=0, max_iter=1000)
    theirs.fit(X.astype(float), y / unit, WEIGHTS)
    got, want = (
        mean_tweedie_deviance(y, predicted, sample_weight=WEIGHTS, power=power)
        for predicted in (ours.predict(X), unit * theirs.predict(X))
    )
    assert got < 1.002 * want
    if unit == 1 and "solver" in solver:
        assert ours.loss_ == pytest.approx(got / 2, rel=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_quantiles_reach_the_linear_models(solver):
    levels, y = [0.9, 0.1, 0.5], SCORE + AMOUNTS
    ours = MLPRegressor("quantile", quantile=levels, **LINEAR, **solver).fit(X, y, WEIGHTS)
    for level, predicted in zip(levels, ours.predict(X).T, strict=True):
        theirs = QuantileRegressor(quantile=level, alpha=0).fit(X, y, WEIGHTS).predict(X)
        got, want = (
            mean_pinball_loss(y, p, sample_weight=WEIGHTS, alpha=level) for p in (predicted, theirs)
        )
        assert got < 1.005 * want


def test_a_band_covers_noise_that_grows_with_x():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (25_000, 1))
    y = 3 * np.sin(x[:, 0]) + (0.1 + x[:, 0] / 3) * rng.normal(size=len(x))
    model = MLPRegressor("quantile", quantile=[0.05, 0.95], random_state=0).fit(x[:5000], y[:5000])
    low, high = model.predict(x[5000:]).T
    covered = (low <= y[5000:]) & (y[5000:] <= high)
    assert 0.88 <= covered.mean() <= 0.92
    assert covered[x[5000:, 0] > 8].mean() >= 0.85


def test_quantiles_never_cross_and_keep_the_users_order():
    levels = np.array([0.52, 0.48, 0.5, 0.49])
    model = small("number", loss="quantile", quantile=levels, activation="tanh").fit(X, SCORE)
    rows = 30 * X.astype(float)
    assert (np.diff(model.predict(rows)[:, levels.argsort()]) >= 0).all()
    row = X[:1].astype(float)
    for column in range(4):
        want = reference.finite_differences(lambda c=column: model.predict(row)[0, c], row)
        assert_allclose(model.input_gradient(row)[:, column], want, atol=1e-7)
    assert model.set_params(quantile=0.3).predict(X).shape == (1000, 4)  # until the next fit


@pytest.mark.parametrize(
    ("level", "y", "shape"),
    [(0.8, SCORE, ()), ([0.8], SCORE, (1,)), (0.8, np.c_[SCORE, AMOUNTS], (2,))],
)
def test_a_quantiles_score_is_d2(level, y, shape):
    model = small("number", loss="quantile", quantile=level, early_stopping=True)
    model.fit(X, y, X_val=X, y_val=y, sample_weight_val=WEIGHTS)
    assert model.predict(X).shape == (1000, *shape)
    want = d2_pinball_score(y, model.predict(X), sample_weight=WEIGHTS, alpha=0.8)
    assert model.score(X, y, WEIGHTS) == pytest.approx(want, abs=1e-6)
    assert model.best_validation_score_ == pytest.approx(want, abs=1e-6)


def test_hubers_delta_is_in_deviations_of_a_standardised_target():
    y = 1000 * SCORE.astype(float)
    model = small("number", loss="huber", huber_delta=0.3).fit(X, y)
    want = small("number", loss="huber", huber_delta=0.3).fit(X, (y - y.mean()) / y.std())
    assert_allclose(model.loss_curve_, want.loss_curve_, rtol=1e-5)
    wide = small("number", loss="huber", huber_delta=1e9).fit(X, SCORE)
    assert bits(wide) == bits(small("number").fit(X, SCORE))


@pytest.mark.parametrize("loss", ["huber", "quantile", "gamma", "tweedie"])
def test_a_weight_is_a_repeated_row(loss):
    model = small("number", loss=loss, batch_size="full", solver="sgd", learning_rate_init=0.1)
    want = model.fit(X.repeat(WEIGHTS, axis=0), AMOUNTS.repeat(WEIGHTS)).predict(X)
    assert_allclose(model.fit(X, AMOUNTS, WEIGHTS).predict(X), want, atol=1e-5)
    model.set_params(early_stopping=True, max_iter=30).fit(X, AMOUNTS)
    assert model.validation_loss_curve_[model.best_epoch_ - 1] < model.validation_loss_curve_[0]


@pytest.mark.parametrize(
    ("options", "y", "cause"),
    [
        *[
            ({"loss": "quantile", "quantile": level}, SCORE, "'quantile' parameter")
            for level in (0, 1, 95, np.nan, [], [0.5, 1.5], "median", [[0.5]])
        ],
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, np.c_[SCORE, SCORE], "one target"),
        ({"loss": "huber", "huber_delta": 0}, SCORE, "huber_delta"),
        ({"loss": "tweedie", "tweedie_power": 0.5}, AMOUNTS, "tweedie_power"),
        ({"loss": "gamma"}, np.r_[0, AMOUNTS[1:]], "'gamma' needs y that is positive"),
        ({"loss": "tweedie"}, -AMOUNTS, "'tweedie' needs y that is not negative"),
        ({"loss": "tweedie", "tweedie_power": 2.5}, 0 * AMOUNTS, "positive at tweedie_power=2.5"),
        *[
            ({"loss": loss, "solver": "natural"}, AMOUNTS, f"solver='natural'.*loss='{loss}'")
            for loss in ("huber", "quantile", "gamma", "tweedie")
        ],
    ],
)
def test_what_is_impossible_is_named(options, y, cause):
    with pytest.raises(ValueError, match=cause):
        small("number", **options).fit(X, y)


def test_a_new_loss_forgets_the_levels():
    model = small("number", loss="quantile", quantile=[0.5], warm_start=True).fit(X, SCORE)
    model.set_params(loss="squared_error").fit(X, SCORE)
    assert not hasattr(model, "quantiles_")
    assert_array_equal(model.predict(X).shape, 1000)
