"""The user's validation set, and early stopping."""

import numpy as np
import pytest
import reference
from problems import arrays_of, bits, problem, small

X, y = problem()


@pytest.mark.parametrize("kind", ["classes", "binary", "multilabel", "numbers", "counts"])
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_the_curve_is_the_weighted_loss_without_l2_and_changes_no_weight(kind, solver):
    X, y = problem(kind)
    weights = np.linspace(0, 2, 100)
    model = small(kind, solver=solver, alpha=1, batch_norm=True)
    model.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:], sample_weight_val=weights)
    truth = y[200:] if kind == "classes" else y[200:].reshape(100, -1).astype(float)
    loss = reference.LOSSES[reference.loss_name(model)]
    losses = loss(reference.logits(arrays_of(model), X[200:], "relu"), truth)
    want = np.average(losses, weights=weights) / (4 if kind == "numbers" else 1)
    assert len(model.validation_loss_curve_) == 3
    assert model.validation_loss_curve_[-1] == pytest.approx(want, rel=1e-5)
    watched = bits(model)
    assert bits(model.fit(X[:200], y[:200])) == watched
    assert not hasattr(model, "validation_loss_curve_")


def test_only_early_stopping_stops_on_it():
    wrong = {"X_val": X, "y_val": (y + 1) % 4}
    model = small(max_iter=40, learning_rate_init=0.01, n_iter_no_change=2)
    assert model.fit(X, y, **wrong).n_iter_ == 40
    model.set_params(early_stopping=True).fit(X, y, **wrong)
    assert model.n_iter_ < 15
    assert model.t_ == model.n_iter_ * len(X)  # no rows are held out


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_early_stopping_keeps_the_best_epoch_with_its_running_statistics(kind):
    X, y = problem(kind)
    options = {"batch_norm": True, "dropout": 0.2, "learning_rate_init": 0.05, "tol": 0}
    model = small(kind, early_stopping=True, max_iter=200, **options)
    model.fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    best = model.best_epoch_
    assert best < model.n_iter_
    assert model.best_validation_score_ == model.validation_scores_[best - 1]
    assert model.score(X[60:], y[60:]) == pytest.approx(model.best_validation_score_, abs=1e-6)
    stopped = small(kind, max_iter=best, n_iter_no_change=np.inf, **options).fit(X[:60], y[:60])
    assert bits(stopped) == bits(model)


def test_it_may_lack_classes():
    names, last = np.array(list("abcd"))[y], y == 3
    model = small(early_stopping=True).fit(X, names, X_val=X[last], y_val=names[last])
    assert model.best_validation_score_ == model.score(X[last], names[last])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X_val": X}, "both"),
        ({"sample_weight_val": y}, "both"),
        ({"X_val": X[:, 1:], "y_val": y}, "features"),
        ({"X_val": X[1:], "y_val": y}, "X_val and y_val"),
        ({"X_val": X, "y_val": y + 1}, "not in classes_"),
        ({"X_val": X * np.nan, "y_val": y}, "NaN"),
        ({"X_val": X, "y_val": y, "sample_weight_val": 0 * y}, "zero"),
        ({"X_val": X[:1], "y_val": y[:1]}, "2 rows"),
        ({"sample_weight": np.arange(300) == 7}, "weight is not zero"),
    ],
)
def test_bad_validation_sets(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        small(early_stopping=True).fit(X, y, **arguments)
