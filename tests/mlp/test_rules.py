"""The five rules that make the defaults right, as properties and on the inputs that broke them."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import bits, problem, small
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.preprocessing import normalize, scale

from fastnn import MLPClassifier, MLPRegressor

RNG = np.random.default_rng(0)
X, TEST = RNG.normal(size=(1000, 4)), RNG.normal(size=(1000, 4))
few = settings(max_examples=15)
powers = st.floats(-4, 4).map(lambda power: 10**power)


def f(X):
    return (X[:, 0] + np.sin(X[:, 1]) + 0.5 * X[:, 2] * X[:, 3]) / 1.3


def regressor(**options):
    return MLPRegressor(**{"random_state": 0} | options)


def quick(**options):
    return regressor(hidden_layer_sizes=32, learning_rate_init=0.01, max_iter=40, **options)


def streamed(batches, **options):
    model = regressor(hidden_layer_sizes=32, learning_rate_init=0.01, **options)
    for batch in batches:
        model.partial_fit(*batch)
    return model


CLEAN = quick().fit(X, f(X)).score(TEST, f(TEST))


class TestUnitsDoNotMatter:
    @few
    @given(mean=st.just(0) | powers, deviation=powers, column=st.sampled_from([None, 0, 1, 2]))
    def test_of_y_or_a_column(self, mean, deviation, column):
        def data(X):
            moved = np.where(np.arange(4) == column, mean + deviation * X, X)
            return moved, mean + deviation * f(X) if column is None else f(X)

        assert quick().fit(*data(X)).score(*data(TEST)) > CLEAN - 0.03

    @pytest.mark.parametrize(("mean", "sd"), [(0, 0.06), (0.5, 0.1), (12, 0.5), (7.4, 0.06)])
    def test_log_prices(self, mean, sd):
        model = regressor().fit(mean + sd * X, mean + sd * f(X))
        assert model.score(mean + sd * TEST, mean + sd * f(TEST)) > 0.97

    @pytest.mark.parametrize(
        ("mean", "sd", "is_target"),
        [(0, 0.5, 0), (0.95, 0.5, 0), (2.4, 1, 0), (0, 3.9, 0), (0.65, 0.49, 1), (1.4, 1, 1)],
    )
    def test_there_is_no_cliff_at_the_limits(self, mean, sd, is_target):
        def score(mean, sd):
            def data(X, y):
                return (
                    (X, mean + sd * y)
                    if is_target
                    else (X + np.eye(4)[1] * (mean + (sd - 1) * X), y)
                )

            unit = scale(X)
            model = regressor().fit(*data(unit, scale(f(unit))))
            return model.standardized_, model.score(*data(unit, scale(f(unit))))

        further = (mean * 1.1, sd * (0.9 if sd < 1 else 1.1 if sd > 1 else 1))
        (before, inside), (after, outside) = score(mean, sd), score(*further)
        assert not before and after and abs(inside - outside) < 0.03

    @few
    @given(unit=st.floats(-30, 30), solver=st.sampled_from(["adam", "sgd", "natural"]))
    def test_of_the_weights(self, unit, solver):
        weights = np.linspace(0.1, 3, len(X))
        plain, scaled = (
            small("number", solver=solver).fit(X, f(X), weights * u) for u in (1, 10**unit)
        )
        assert_allclose(scaled.predict(X), plain.predict(X), atol=1e-3)

    @pytest.mark.parametrize("solver", ["adam", "lbfgs"])
    def test_tiny_weights(self, solver):
        assert regressor(solver=solver).fit(X, f(X), 1e-6).score(TEST, f(TEST)) > 0.98

    def test_a_constant_target_is_predicted(self):
        predicted = (
            quick().fit(np.float32(X), np.c_[f(X), np.full(len(X), 2500)]).predict(np.float32(TEST))
        )
        assert (predicted[:, 1] == 2500).all() and predicted.dtype == np.float32

    @pytest.mark.parametrize("kind", ["pixels", "embeddings", "tf-idf", "flags", "standardised"])
    @pytest.mark.parametrize("method", ["fit", "partial_fit"])
    def test_what_is_near_unit_scale_stays(self, kind, method):
        rng = np.random.default_rng(0)
        rows = {
            "pixels": lambda: load_digits().data[:600] / 16,
            "embeddings": lambda: normalize(rng.normal(0.5, 1, (600, 96))),
            "tf-idf": lambda: TfidfTransformer().fit_transform(rng.poisson(0.01, (600, 3000))),
            "flags": lambda: rng.random((600, 30)) < np.geomspace(0.002, 0.6, 30),
            "standardised": lambda: scale(np.c_[rng.lognormal(0, 2, (600, 3)), np.eye(600)[0]]),
        }[kind]()
        model = small("number")
        for part in [slice(None)] if method == "fit" else np.split(np.arange(600), [200, 400]):
            getattr(model, method)(rows[part], f(X)[:600][part])
        assert model.standardized_ == () or (kind, method) == ("standardised", "partial_fit")

    def test_bright_images_are_learnt_as_well_as_dim_ones(self):
        pixels, labels = load_digits(return_X_y=True)
        model, dim = (small(max_iter=40).fit(pixels * unit, labels) for unit in (16, 1 / 16))
        assert model.standardized_ == ("X",) and model.loss_ < 1.1 * dim.loss_


class TestAWeightIsARepetition:
    @few
    @given(
        seed=st.integers(0, 99),
        solver=st.sampled_from(["adam", "sgd", "lbfgs"]),
        unit=st.sampled_from([1, 50]),
    )
    def test_in_one_batch(self, seed, solver, unit):
        rows, y = unit * X[:60], unit * f(X[:60])
        counts = np.random.default_rng(seed).integers(0, 4, 60)
        options = {"solver": solver, "batch_size": "full", "standardize": unit > 1}
        # alpha is divided by the number of rows.
        weighted = small("number", alpha=np.count_nonzero(counts) / 60, **options)
        repeated = small("number", alpha=counts.sum() / 60, **options)
        weighted.fit(rows, y, counts)
        repeated.fit(rows.repeat(counts, axis=0), y.repeat(counts))
        assert_allclose(weighted.predict(rows), repeated.predict(rows), atol=1e-3 * unit)

    @few
    @given(
        seed=st.integers(0, 99),
        options=st.sampled_from(
            [
                {"batch_norm": True, "dropout": 0.2},
                {"early_stopping": True},
                {"solver": "lbfgs", "batch_norm": True},
                {"solver": "natural"},
                {"solver": "sparse_adam", "learning_rate_init": "auto"},
            ]
        ),
    )
    def test_a_weight_of_zero_is_an_absence(self, seed, options):
        rows, y = problem()
        counts = np.random.default_rng(seed).random(len(y)) < 0.8
        spoilt = np.where(counts[:, None], rows, -999)
        want = small(**options).fit(rows[counts], y[counts])
        assert bits(small(**options).fit(spoilt, y, counts)) == bits(want)

    def test_a_balanced_rare_class(self):
        rng = np.random.default_rng(0)
        rows = rng.normal(size=(220_000, 1))
        y = rng.random(len(rows)) < 1 / (1 + np.exp(7 - rows[:, 0]))
        ours, linear = (
            recall_score(y[20_000:], model.fit(rows[:20_000], y[:20_000]).predict(rows[20_000:]))
            for model in (
                MLPClassifier(class_weight="balanced", random_state=0),
                LogisticRegression(class_weight="balanced"),
            )
        )
        assert ours > linear - 0.05

    def test_rare_heavy_rows_count_in_full(self):
        is_heavy = np.arange(5000) % 250 == 0
        model = regressor(learning_rate="cosine", learning_rate_init=0.01, max_iter=60)
        model.fit(np.ones((5000, 1)), 10.0 * is_heavy, np.where(is_heavy, 250, 1))
        assert model.predict([[1]]) == pytest.approx(5, abs=0.2)

    def test_one_row_at_a_time(self):
        batches = [([[1.0]], [1.0], [9]), ([[1.0]], [0.0], [1])] * 500
        model = streamed(batches, learning_rate=lambda call: 0.01 / (1 + call / 50))
        assert model.predict([[1]]) == pytest.approx(0.9, abs=0.02)


class TestOneCellIsNotAColumn:
    @few
    @given(
        power=st.floats(1, 12), sign=st.sampled_from([-1, 1]), unit=powers, count=st.integers(1, 3)
    )
    def test_wild_cells(self, power, sign, unit, count):
        rows = X.copy()
        rows[:count, 0] = sign * 10**power
        assert quick().fit(unit * rows, f(X)).score(unit * TEST, f(TEST)) > 0.85

    @pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
    def test_a_cell_of_9999(self, held):
        rows = np.vstack([X, TEST])
        y, rows[7, 0] = f(rows), 9999
        assert regressor().fit(held(rows), y).score(TEST, f(TEST)) > 0.98

    @pytest.mark.parametrize("standardize", ["auto", True])
    def test_light_rows(self, standardize):
        rng = np.random.default_rng(0)
        age, flags = rng.normal(45, 12, 4000), rng.random((4000, 50)) < 0.001
        rows, y = np.c_[age, flags], (age - 45) / 12
        model = regressor(standardize=standardize).fit(rows, y, 0.99 ** np.arange(4000))
        assert model.score(rows, y) > (0.98 if standardize == "auto" else 0)

    def test_two_large_whole_numbers_are_not_noise(self):
        day = (X[:, :1] > 0) + 20240101
        assert quick().fit(day, day[:, 0] % 2).score(day, day[:, 0] % 2) > 0.99

    def test_rounding_noise(self):
        noise = np.where(X[:, 3] > 0, 0.3, float(np.float32(0.3)))
        model = regressor().fit(np.c_[50 + X[:, 0], noise], X[:, 0])
        assert model.score(np.c_[50 + TEST[:, 0], np.full(1000, 0.31)], TEST[:, 0]) > 0.99

    @pytest.mark.parametrize("size", [1, 50])
    def test_in_a_stream(self, size):
        rows = np.tile(X, (4 if size == 1 else 12, 1))
        y, rows[1500, 0] = f(rows), 1e6
        cuts = range(0, len(y), size)
        model = streamed(
            [(rows[i : i + size], y[i : i + size]) for i in cuts],
            learning_rate=lambda _: 0.003 * size**0.3,
        )
        assert model.score(TEST, f(TEST)) > 0.9

    @pytest.mark.parametrize("size", [1, 5, 10, 200])
    @pytest.mark.parametrize(
        ("loss", "column"), [("squared_error", 0), ("squared_error", 4), ("huber", 4)]
    )
    def test_after_a_fit(self, size, loss, column):
        model, batch = quick(loss=loss).fit(X, f(X)), np.c_[X, f(X)][:size]
        batch[0, column] = 9999
        model.set_params(learning_rate_init=0.001).partial_fit(batch[:, :4], batch[:, 4])
        assert model.score(TEST, f(TEST)) > CLEAN - 0.03


class TestTheFirstBatchIsNotSpecial:
    def test_nor_are_the_latest(self):
        normal = [(X[i : i + 50], f(X[i : i + 50])) for i in range(0, 1000, 50)] * 4
        quiet = [(rows := batch * [0.01, 1, 1, 1], f(rows)) for batch, _ in normal] * 3
        assert streamed(normal + quiet).score(TEST, f(TEST)) > 0.85

    def test_given_weights_are_kept(self):
        model, trained = streamed([(X[:2], f(X[:2]))]), quick().fit(X, f(X))
        model.coefs_, model.intercepts_ = trained.coefs_, trained.intercepts_
        model.set_params(learning_rate_init=1e-4).partial_fit(X[:50], f(X[:50]))
        assert model.score(TEST, f(TEST)) > CLEAN - 0.03

    def test_a_constant_target(self):
        assert streamed([(row[None], [2500.0]) for row in X]).predict(TEST) == pytest.approx(2500)

    def test_tiny_sparse_rows_one_at_a_time(self):
        batches = [(sparse.csr_array(1e-3 * row[None]), f(row[None])) for row in X]
        model = streamed(batches * 2, learning_rate=lambda _: 0.002)
        assert model.score(1e-3 * TEST, f(TEST)) > 0.85

    @few
    @given(
        power=st.floats(-17, 0),
        shift=st.sampled_from([0, 1]),
        size=st.sampled_from([1, 2, 10, 100]),
        column=st.sampled_from([None, 0, 1]),
    )
    def test_however_little_it_varies(self, power, shift, size, column):
        rows, y = X[:size].copy(), f(X[:size])
        if column is None:
            y = shift + 10**power * y
        else:
            rows[:, column] = shift + 10**power * rows[:, column]
        later = [(X[i : i + 50], f(X[i : i + 50])) for i in range(0, 1000, 50)] * 20
        assert streamed([(rows, y), *later]).score(TEST, f(TEST)) > 0.95

    @pytest.mark.parametrize("unit", [1, 1e-2, 1 / 4000])
    def test_a_growing_time_column(self, unit):
        def error(standardize):
            model, errors = regressor(standardize=standardize), []
            for start in range(0, 1000, 2):
                rows, y = (
                    np.c_[X, unit * np.arange(1000)][start : start + 2],
                    f(X[start : start + 2]),
                )
                if start >= 500:
                    errors.append(model.predict(rows) - y)
                model.partial_fit(rows, y)
            return np.mean(np.square(errors))

        assert error("auto") < min(1.1 * error(False), 0.5)

    def test_a_first_call_without_weight(self):
        model = streamed([(X, f(X), 0)] + [(50 + X, 50 + f(X))] * 40)
        assert model.score(50 + TEST, 50 + f(TEST)) > 0.95

    def test_a_warm_start_after_a_constant_target(self):
        model = quick(warm_start=True).fit(X, np.zeros(1000)).fit(X, f(X))
        assert model.score(TEST, f(TEST)) > 0.9


class TestStoppingAndGoingOn:
    @settings(max_examples=30)
    @given(
        stop=st.integers(1, 8),
        by=st.sampled_from(["checkpoint", "callback", "Ctrl-C"]),
        kind=st.sampled_from(["classes", "binary", "number"]),
        solver=st.sampled_from(["adam", "sgd", "natural"]),
        schedule=st.sampled_from(["cosine", "halving", "adaptive", "invscaling"]),
        early_stopping=st.booleans(),
        unit=st.sampled_from([1, 100]),
    )
    def test_is_not_stopping(self, stop, by, kind, solver, schedule, early_stopping, unit):
        rows, y = problem(kind)
        options = {"solver": solver, "learning_rate": schedule, "early_stopping": early_stopping}
        options |= {"max_iter": 8, "dropout": 0.1, "batch_norm": True, "batch_size": 32}
        options |= {"tol": 0.05, "n_iter_no_change": 3, "learning_rate_init": 0.03}
        seen = []
        whole = small(kind, **options).fit(unit * rows, y, callback=seen.append)
        stop = min(stop, whole.n_iter_ - (by != "checkpoint"))

        def halt(model):
            if model.n_iter_ == stop and by == "Ctrl-C":
                raise KeyboardInterrupt
            return model.n_iter_ == stop

        model = seen[stop - 1] if by == "checkpoint" else small(kind, **options)
        try:
            if by != "checkpoint":
                model.fit(unit * rows, y, callback=halt)
        except KeyboardInterrupt:
            assert by == "Ctrl-C"
        model = pickle.loads(pickle.dumps(model)).set_params(warm_start=True).fit(unit * rows, y)
        assert bits(model) == bits(whole)
        for name in (
            "loss_curve_",
            "learning_rate_curve_",
            "validation_scores_",
            "best_epoch_",
            "n_iter_",
            "t_",
        ):
            assert getattr(model, name) == getattr(whole, name)
        assert len(model.fit(unit * rows, y).loss_curve_) > len(whole.loss_curve_)  # a new fit

    def test_lbfgs_runs_the_iterations_that_are_left(self):
        seen = []
        small(solver="lbfgs", max_iter=9).fit(*problem(), callback=seen.append)
        model = seen[4].set_params(warm_start=True).fit(*problem(), callback=seen.append)
        assert [each.n_iter_ for each in seen[9:]] == [6, 7, 8, 9] and model.loss_ < seen[3].loss_

    @pytest.mark.parametrize("change", ["rows", "parameter"])
    def test_another_fit_is_not_resumed(self, change):
        (rows, y), seen = problem(), []
        small(max_iter=5).fit(rows, y, callback=seen.append)
        model = seen[2].set_params(warm_start=True, alpha=1e-4 if change == "rows" else 1)
        assert len(model.fit(rows[change == "rows" :], y[change == "rows" :]).loss_curve_) == 8

    @pytest.mark.parametrize("random_state", [0, None])
    def test_a_warm_start_holds_out_the_same_rows(self, random_state):
        held = []
        model = small(early_stopping=True, warm_start=True, random_state=random_state, max_iter=1)
        model.set_params(scoring=lambda _, rows, y: held.append(rows.tobytes()) or 0)
        model.fit(*problem()).fit(*problem()).fit(*problem(rows=301))
        assert held[0] == held[1] != held[2]
