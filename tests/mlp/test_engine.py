"""The engine that `partial_fit` keeps is only a cache, whatever a user does between calls."""

import copy
import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import bits, problem, small
from sklearn.base import clone

X, y = problem("number")
both_units = pytest.mark.parametrize("unit", [1, 100], ids=["as given", "standardised"])


def streaming(unit=1, **options):
    model = small("number", batch_norm=True, dropout=[0.1, 0.1], **options)
    return model.partial_fit(unit * X, unit * y).partial_fit(unit * X, unit * y)


def stored(model):
    """It has no engine, and so builds one from its attributes."""
    return pickle.loads(pickle.dumps(model))


def edit(model):
    if model.standardized_:
        model.intercepts_ = [*model.intercepts_[:-1], model.intercepts_[-1] + 1]
    else:
        model.coefs_[0][3] = 0.25
        model.intercepts_[-1] += 1


def replace_array(model):
    model.bn_offsets_[1] = np.full(9, 0.1)


def replace_item(model):
    model.dropout[0] = 0.5


CHANGES = [
    edit,
    replace_array,
    replace_item,
    lambda model: setattr(model, "coefs_", [w / 2 for w in model.coefs_]),
    lambda model: model.bn_scales_[0].fill(2),
    lambda model: model.set_params(learning_rate_init=0.03),
    lambda model: model.set_params(solver="sgd"),
    lambda model: model.set_params(frozen_layers=1, activation="tanh"),
    lambda model: vars(model).update(alpha=5),
]


@both_units
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_effect(change, unit):
    model, unchanged = streaming(unit), streaming(unit)
    change(model)
    rebuilt = stored(model)
    for each in (model, rebuilt, unchanged) * 2:
        each.partial_fit(unit * X, unit * y)
    assert bits(model) == bits(rebuilt) != bits(unchanged)


@both_units
@pytest.mark.parametrize("solver", ["adam", "natural"])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, stored])
def test_a_copy_goes_its_own_way(duplicate, solver, unit):
    model = streaming(unit, solver=solver)
    other, before = duplicate(model), bits(model)
    model.partial_fit(unit * X, unit * y)
    assert (bits(other), len(other.loss_curve_)) == (before, 2)
    assert bits(other.partial_fit(unit * X, unit * y)) == bits(model)
    assert other.loss_curve_ == model.loss_curve_
    assert not hasattr(clone(model), "coefs_")


@pytest.mark.parametrize("solver", ["adam", "sgd", "sparse_adam", "natural"])
@pytest.mark.parametrize("between", [stored, lambda model: model], ids=["stored", "kept"])
def test_five_calls_are_five_epochs(solver, between):
    options = {"solver": solver, "max_iter": 5, "batch_size": 64, "dropout": 0.1}
    model, weights = small("number", **options), np.arange(300) % 3
    for _ in range(5):
        model = between(model.partial_fit(X, y, weights))
    assert bits(model) == bits(small("number", **options).fit(X, y, weights))


@pytest.mark.parametrize("held", [dict, np.array])
def test_a_parameter_is_compared_by_value(held):
    X, y = problem()
    options = {"class_weight": {0: 5}} if held is dict else {"dropout": np.array([0.1, 0.1])}
    model = small(**options).partial_fit(X, y, classes=range(4))
    if held is dict:
        model.class_weight[1] = model.class_weight.pop(0)
    else:
        model.dropout[0] = 0.5
    assert bits(stored(model).partial_fit(X, y)) == bits(model.partial_fit(X, y))


def test_it_is_kept_and_holds_no_rows():
    model, rows = streaming(), X.copy()
    arrays, reference = list(model.coefs_), weakref.ref(rows)
    model.partial_fit(rows, y).set_params(alpha=1).partial_fit(rows, y)
    assert list(map(id, arrays)) == list(map(id, model.coefs_))
    del rows
    gc.collect()
    assert reference() is None


@both_units
@pytest.mark.parametrize("failure", ["NaN", "late NaN", "y", "divergence", "new scale"])
def test_a_failed_call_leaves_the_old_model(failure, unit):
    model = streaming(unit, batch_size=20, learning_rate=rate)
    want, rows, targets = stored(model), unit * X.copy(), unit * y
    if "NaN" in failure:
        rows[-1 if failure == "late NaN" else slice(None), 0] = np.nan
    rows *= 1e6 if failure == "new scale" else 1
    rate.value = 1e38 if failure in ("divergence", "new scale") else 0.01
    with pytest.raises(ValueError):
        model.partial_fit(rows, targets[failure == "y" :])
    rate.value = 0.01
    assert pickle.dumps(stored(model)) == pickle.dumps(stored(want))
    assert bits(model.partial_fit(unit * X, unit * y)) == bits(want.partial_fit(unit * X, unit * y))


def rate(epoch):
    return rate.value


rate.value = 0.01


@both_units
@pytest.mark.parametrize("rebuilds", [False, True])
@pytest.mark.usefixtures("no_collector")
def test_ctrl_c_at_any_call_leaves_the_old_model_or_the_new(unit, rebuilds):
    def whole(model):
        counts = model.t_, model.loss_curve_, model.loss_
        return bits(model), copy.deepcopy(counts), bits(model.partial_fit(unit * X, unit * y))

    old, new = whole(streaming(unit)), whole(streaming(unit).partial_fit(unit * X, unit * y))
    seen = []
    for moment in range(1, 10_000):
        model, calls = streaming(unit), iter(range(1, 10_000))
        if rebuilds:
            model.note_ = "replaced"

        def interrupt(frame, event, _, moment=moment, calls=calls):
            if event in ("call", "c_return") and next(calls) == moment:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            model.partial_fit(unit * X, unit * y)
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            sys.setprofile(None)
            seen.append([old, new].index(whole(model)))
    assert seen == sorted(seen) and set(seen) == ({0} if rebuilds else {0, 1})


def test_threads_predict_between_and_during_calls():
    model = streaming(100)
    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            during = [pool.submit(model.predict, 100 * X) for _ in range(3)]
            model.partial_fit(100 * X, 100 * y)
            assert all(np.isfinite(each.result()).all() for each in during)
            for between in pool.map(model.predict, [100 * X] * 3):
                assert_array_equal(between, stored(model).predict(100 * X))
