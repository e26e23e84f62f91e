"""Early stopping, resuming, BatchNorm and weights, where a wrong answer would raise no error."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import bits, problem, small
from sklearn.metrics import roc_auc_score

from fastnn import MLPClassifier, MLPRegressor
from fastnn.mlp._training import engine, loop

X, y = problem("number", rows=600)


@pytest.mark.parametrize("scoring", ["f1", "recall", "balanced_accuracy"])
def test_early_stopping_on_a_rare_class(scoring):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30_000, 10))
    labels = rng.random(30_000) < 1 / (1 + np.exp(5.6 - 1.5 * rows[:, 0]))

    def auc(scoring):
        model = MLPClassifier(early_stopping=True, scoring=scoring, random_state=0)
        model.fit(rows[:5000], labels[:5000])
        return roc_auc_score(labels[5000:], model.predict_proba(rows[5000:])[:, 1])

    assert auc(scoring) > max(0.75, auc(None) - 0.01)


def stopped(**data):
    model = small("number", early_stopping=True, max_iter=40, learning_rate_init=0.01)
    model.fit(X[:300], y[:300], callback=lambda model: model.n_iter_ == 30, **data)
    return model.set_params(warm_start=True)


def test_a_stopped_fit_learns_other_rows_of_the_same_number():
    model = stopped().fit(X[300:], -y[300:])
    assert model.score(X[300:], -y[300:]) > 0.9 and len(model.loss_curve_) > 40


@pytest.mark.parametrize("change", [None, "a cell", "weights", "X_val", "coefs_"])
def test_only_the_same_fit_is_finished(change):
    data = {"X_val": X[300:], "y_val": y[300:], "sample_weight": np.linspace(1, 2, 300)}
    model, rows = stopped(**data), np.asfortranarray(X[:300])
    rows[77, 3] += change == "a cell"
    if change == "weights":
        data["sample_weight"] = data["sample_weight"][::-1]
    elif change == "X_val":
        data["X_val"] = X[300:][::-1]
    elif change == "coefs_":
        model.coefs_[0][:] = 0
    model.fit(rows, y[:300], **data)
    assert len(model.loss_curve_) == model.n_iter_ + (30 if change else 0)
    assert (model.loss_curve_[30] > 10 * model.loss_curve_[29]) == (change == "coefs_")


@pytest.mark.parametrize("epoch", [1, 2])
def test_ctrl_c_late_in_an_epoch(epoch, monkeypatch):
    def interrupt(settings, state, has_gained):
        if state.n_iter == epoch:
            raise KeyboardInterrupt
        return advance(settings, state, has_gained)

    options = {"solver": "sgd", "learning_rate": "invscaling", "warm_start": True}
    model, advance = small("number", **options), loop.advance
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "advance", interrupt)
        model.fit(X, y)
    assert bits(model.fit(X, y)) == bits(small("number", **options).fit(X, y))


@pytest.mark.parametrize(("even", "odd"), [(200, 202), (1000, 1003)])
def test_batch_norm_on_a_few_more_rows(even, odd):
    X, y = problem("number", rows=3000, features=5)

    def error(rows):
        models = (MLPRegressor(batch_norm=True, random_state=seed) for seed in range(3))
        return sum(1 - m.fit(X[:rows], y[:rows]).score(X[2000:], y[2000:]) for m in models)

    assert error(odd) < 1.25 * error(even)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_batch_norm_warns_once_of_a_stream_in_time_order(is_shuffled):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=(8000, 3)), 1.4 * np.sin(np.arange(8000) / 400)]
    model = MLPRegressor(batch_norm=True, random_state=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for batch in np.split(rng.permutation(rows) if is_shuffled else rows, 400):
            model.partial_fit(batch, batch[:, 0] + batch[:, 3])
    assert ["time order" in str(each.message) for each in caught] == [True] * (not is_shuffled)


@pytest.mark.parametrize("solver", ["lbfgs", "adam", "sgd", "natural"])
@pytest.mark.parametrize("batch_size", [1, 32, "full"])
def test_only_the_ratios_of_weights_matter(solver, batch_size):
    model = small("number", solver=solver, batch_size=batch_size, alpha=3, max_iter=2)
    assert bits(model.fit(X[:60], y[:60])) == bits(model.fit(X[:60], y[:60], 1000))


@pytest.mark.parametrize("class_weight", [None, {0: 5}])
@pytest.mark.parametrize("calls", list(itertools.product([False, True], repeat=2)))
def test_a_call_without_weights_gets_the_mean_weight(class_weight, calls):
    def trained(weight):
        model = small(class_weight=class_weight, solver="sgd", learning_rate_init=0.1, alpha=1)
        first, second = (weight if has_weights else None for has_weights in calls)
        model.fit(X, y > 0, first).partial_fit(X[:1], y[:1] > 0, second)
        return model.partial_fit(X, y > 0, second).predict_proba(X)

    assert_allclose(trained(1000), trained(None), atol=1e-6)


@pytest.mark.parametrize(
    ("solver", "default"), [("natural", 0.01), ("adam", 0.001), ("sgd", 0.001)]
)
def test_a_rate_is_used_as_given(solver, default):
    model = small("number", solver=solver)
    assert model.fit(X, y).learning_rate_init_ == default
    assert model.set_params(learning_rate_init=0.001).fit(X, y).learning_rate_curve_[0] == 0.001


def test_a_one_hot_y_gets_a_warning():
    with pytest.warns(UserWarning, match="one-hot.*label"):
        small().fit(X, np.eye(3)[np.arange(600) % 3])
    with warnings.catch_warnings(action="error", category=UserWarning):
        small(learning_rate="cosine").fit(*problem("multilabel"))


@pytest.mark.parametrize(("solver", "step"), [("adam", "train"), ("lbfgs", "gradient")])
def test_an_epoch_begins_before_its_steps(solver, step, monkeypatch):
    events = []

    class Timer(pytest.importorskip("sklearn.callback").FitCallback):
        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context):
            events.append(f"begin {context.task_name}")

        def on_fit_task_end(self, estimator, context):
            events.append(f"end {context.task_name}")

    def noted(trainer, *arguments):
        events.append("step")
        return getattr(super(Noting, trainer), step)(*arguments)

    Noting = type("Noting", (engine.Trainer,), {step: noted})
    monkeypatch.setattr(engine, "Trainer", Noting)
    small("number", solver=solver, max_iter=2).set_callbacks(Timer()).fit(X, y)
    seen = [event for event, _ in itertools.groupby(events)]
    assert seen[:7] == ["begin fit", *["begin epoch", "step", "end epoch"] * 2]


def test_natural_gradient_counts_its_factors_before_it_starts(monkeypatch):
    def refuse(n_bytes, purpose):
        raise MemoryError(n_bytes)

    monkeypatch.setattr(engine, "require_memory", refuse)
    with pytest.raises(MemoryError) as caught:
        small("number", solver="natural", hidden_layer_sizes=(1024,) * 90).fit(X, y)
    assert caught.value.args[0] > 3 * 2**30
