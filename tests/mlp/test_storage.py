"""Stored models, and fitted arrays that were replaced or damaged."""

import pickle

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_array_equal
from problems import ARRAYS, bits, images, outputs, problem, small

from fastnn import PCA, MLPClassifier
from fastnn.augment import Compose, Flip, Shift

X, y = problem()


def by_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def by_joblib(model, path, mmap_mode=None):
    return joblib.load(joblib.dump(model, path)[0], mmap_mode)


def by_memory_map(model, path):
    return by_joblib(model, path, "r")


def by_skops(model, path):
    skops.io.dump(model, path)
    unknown = skops.io.get_untrusted_types(file=path)
    assert all(name.startswith("fastnn.") for name in unknown)
    return skops.io.load(path, trusted=unknown)


@pytest.mark.parametrize("stored", [by_pickle, by_joblib, by_memory_map, by_skops])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("classes", {"batch_norm": True, "dropout": 0.2, "class_weight": {0: 2}}),
        ("classes", {"augment": Compose([Flip(), Shift(x=(0, 1), y=0)]), "preprocess": PCA(6)}),
        ("number", {"solver": "sgd", "learning_rate": "invscaling", "random_state": None}),
        ("counts", {"learning_rate_init": "auto", "init": "he"}),
    ],
)
def test_a_stored_model_predicts_and_resumes_exactly(stored, kind, options, tmp_path):
    X, y = images()
    model = small(kind, batch_size=32, **options).fit(X, y).partial_fit(X, y)
    loaded = stored(model, tmp_path / "model")
    assert_array_equal(outputs(loaded, X), outputs(model, X))
    assert bits(loaded.fold_batch_norm()) == bits(model.fold_batch_norm())
    for _ in range(2):
        assert bits(loaded.partial_fit(X, y)) == bits(model.partial_fit(X, y))
    assert loaded.loss_curve_ == model.loss_curve_


def test_the_state_holds_no_training_data():
    sizes = [
        len(pickle.dumps(small(early_stopping=True).fit(*problem(rows=rows))))
        for rows in (100, 10_000)
    ]
    assert sizes[1] - sizes[0] < 50


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda state: state.update(_format=99), "Upgrade"),
        *[
            (lambda state, name=name: state.pop(name), f"damaged.*{name.strip('_')}")
            for name in ("_format", "activation", "_network")
        ],
        (lambda state: state["_network"].pop("x"), "damaged.*network"),
        (lambda state: state["_network"]["arrays"].pop("intercepts_"), "intercepts_"),
        (lambda state: state["_network"]["arrays"].pop("bn_means_"), "bn_means_"),
        (lambda state: state.update(_training=None), "damaged"),
        (lambda state: state["_training"].pop("key"), "damaged.*key"),
        *[
            (lambda state, part=part: state["_training"].update([part]), f"damaged.*{part[0]}")
            for part in [
                ("sequence", None),
                ("key", 2**64),
                ("updates", 2**70),
                ("sequence", np.zeros(9)),
                ("steps", -1),
                ("order", np.zeros(300)),
                ("solver_slots", 1),
            ]
        ],
        (lambda state: state["_training"]["solver_slots"][0]["coefs_"].pop(), "shapes"),
        (lambda state: state.update(out_activation_="other"), "out_activation_"),
    ],
)
def test_damaged_state(damage, cause):
    state = small(batch_norm=True).fit(X, y).__getstate__()
    damage(state)
    model = MLPClassifier.__new__(MLPClassifier)
    with pytest.raises(ValueError, match=cause):
        model.__setstate__(state)
        model.partial_fit(X, y)


@pytest.mark.parametrize(
    "held",
    [
        np.float64,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda a: a.astype(">f4"),
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.repeat(2, axis=-1)[..., ::2],
    ],
)
def test_replaced_arrays_may_be_held_in_any_way(held):
    model, want = (small(batch_norm=True).fit(X, y) for _ in range(2))
    for name in ARRAYS:
        setattr(model, name, tuple(map(held, getattr(model, name))))
    assert_array_equal(model.predict_proba(X), want.predict_proba(X))
    assert bits(model.fold_batch_norm())[:2] == bits(want.fold_batch_norm())[:2]
    assert bits(model.partial_fit(X, y)) == bits(want.partial_fit(X, y))


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize(
    "damage",
    [
        lambda arrays: arrays[:-1],
        lambda arrays: [*arrays, arrays[-1]],
        lambda arrays: [a[1:] for a in arrays],
        lambda arrays: [a[..., :0] for a in arrays],
        lambda arrays: [a[None] for a in arrays],
        lambda arrays: [None for _ in arrays],
        lambda arrays: [arrays[0] * np.nan, *arrays[1:]],
    ],
)
def test_damaged_arrays(name, damage):
    model = small(batch_norm=True).fit(X, y)
    setattr(model, name, damage(getattr(model, name)))
    for call in (model.predict, lambda X: model.partial_fit(X, y)):
        with pytest.raises(ValueError):
            call(X)


@pytest.mark.parametrize("kind", ["classes", "binary"])
def test_outputs_and_classes_must_agree(kind):
    model = small().fit(*problem(kind))
    model.classes_ = np.arange(3)
    with pytest.raises(ValueError, match="classes_"):
        model.predict(X)
    model.coefs_[-1], model.intercepts_[-1] = np.ones((9, 7)), np.ones(7)
    with pytest.raises(ValueError, match="n_outputs_"):
        model.predict_proba(X)


def test_a_model_may_be_given_its_weights_by_hand():
    fitted, model = small().fit(X, y), small(learning_rate_init=1e-30)
    model.coefs_, model.intercepts_ = fitted.coefs_, fitted.intercepts_
    model.partial_fit(X, y, classes=range(4))
    assert_array_equal(model.predict(np.uint8(X > 0)), fitted.predict(X > 0))
