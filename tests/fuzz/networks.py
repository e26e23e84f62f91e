"""Scenarios for the MLPs and the pipeline for tables."""

import copy
import pickle

import numpy as np
import pandas as pd
import reference
from problems import arrays_of, bits, outputs
from scipy.special import expit, softmax
from sklearn.base import is_classifier

from fastnn import PCA, MLPClassifier, MLPRegressor, init, tabular_pipeline
from fuzz.case import assert_close, load
from fuzz.functions import bad_images, some_images, some_transform
from fuzz.transformers import refuse_parameter

LINKS = {"identity": lambda z: z, "exp": np.exp, "logistic": expit}
BY_BATCHES = ("adam", "sparse_adam", "sgd", "hogwild", "natural")
TRAINED = ("coefs_", "intercepts_", "bn_scales_", "bn_offsets_")


def some_network(case, rows, solvers=(*BY_BATCHES, "lbfgs")):
    """An unfitted model, with targets for it."""
    solver, batch_norm = case.pick(*solvers), case.chance(0.3)
    options = {
        "hidden_layer_sizes": [case.size() for _ in range(case.pick(0, 1, 1, 2, 3))],
        "activation": case.pick(*reference.ACTIVATIONS),
        "solver": solver,
        "batch_norm": batch_norm,
        "batch_size": case.pick("auto", case.size(1 + batch_norm)),
        "learning_rate": case.pick("constant", "invscaling", "adaptive"),
        "learning_rate_init": 1e-4,
        "init": case.pick(None, None, *init.__all__),
        "shuffle": case.chance(),
        "max_iter": case.pick(1, 2),
        "random_state": case.size(),
    }
    if solver != "lbfgs":
        options |= {"dropout": case.pick(0, 0.3), "input_dropout": case.pick(0, 0, 0.2)}
    if solver not in ("lbfgs", "natural"):
        options["input_l1"] = case.pick(0, 1e-3)
    if case.chance():
        y = abs(case.floats(rows, *case.pick((), (case.size(2, 20),))))
        loss = case.pick("squared_error", "absolute_error", "poisson")
        if loss == "poisson":  # large weights before an exponential would rightly diverge
            options["init"] = "gaussian"
        return MLPRegressor(loss, **options), y
    y = case.rng.permutation(rows) % case.pick(2, case.size(3, 40))
    y = case.rng.integers(2, size=(rows, case.size(2, 20))) if case.chance(0.2) else y
    return MLPClassifier(**options), y


def twin_outputs(model, z):
    expected = softmax(z, 1) if model.out_activation_ == "softmax" else z
    expected = LINKS.get(model.out_activation_, np.asarray)(expected)
    if model.n_outputs_ > 1:
        return expected
    return np.hstack([1 - expected, expected]) if is_classifier(model) else expected[:, 0]


def rounding_effect(model, X, expected):
    """How far the twin moves when each fitted value moves to a neighbouring float32.

    No float32 code can be held to less. It is usually near 1e-7, but each BatchNorm that has seen
    no variance multiplies it by 316.
    """
    rng, moves = np.random.default_rng(0), []
    for _ in range(4):
        moved = {
            name: [a + np.spacing(a) * rng.choice([-1, 1], a.shape) for a in getattr(model, name)]
            for name in (*TRAINED, "bn_means_", "bn_variances_")
            if hasattr(model, name)
        }
        moves.append(twin_outputs(model, reference.logits(moved, X, model.activation)) - expected)
    return np.abs(moves).max(axis=0)


def assert_predicts(case, model, given, exact):
    """`exact` is what reaches the first layer when the model is `given` its input."""
    z = reference.logits(arrays_of(model), exact, model.activation)
    expected = twin_outputs(model, z)
    result = case.valid(getattr(model, "predict_proba", model.predict), given)
    tolerance = 2e-4 * (1 + abs(z).max()) * (1 + abs(expected))
    if not np.allclose(result, expected, rtol=0, atol=tolerance):
        assert_close(result, expected, tolerance + rounding_effect(model, exact, expected))
    assert result.shape == expected.shape
    return result


def standardised(values, units):
    offset, factor = units.filled(values.shape[-1])
    scaled = ((values - offset) * factor).clip(-units.limit, units.limit)
    return values if units.factor is None else scaled


def assert_descends(case, model, X, y, held):
    """One plain step must follow the twin's slope, along a random direction."""
    model = copy.deepcopy(model).set_params(solver="sgd", momentum=0, alpha=0, batch_size="full")
    model.set_params(dropout=0, input_dropout=0, input_l1=0, max_iter=1, warm_start=True)
    model.set_params(learning_rate="constant", learning_rate_init=0.01)
    names = [name for name in TRAINED if hasattr(model, name)]
    scaling = model._network.scaling  # the step is in the standardised weights
    fixed = [units._replace(is_stream=False, unsettled=None) for units in scaling[:2]]
    model._network = model._network._replace(scaling=scaling._replace(x=fixed[0], y=fixed[1]))

    def trained():
        return {name: [a.astype(float) for a in model._network.arrays[name]] for name in names}

    before = trained()
    way = {name: [case.rng.normal(size=a.shape) for a in before[name]] for name in names}
    weights = case.rng.random(len(y)) + 0.1
    targets = y if model.out_activation_ == "softmax" else y.reshape(len(y), -1)
    rows, targets = standardised(X, scaling.x), standardised(targets, scaling.y)

    def loss(step):
        moved = {n: [a + step * d for a, d in zip(before[n], way[n], strict=True)] for n in names}
        z = reference.logits(moved, rows, model.activation, training=True)
        return np.average(reference.LOSSES[reference.loss_name(model)](z, targets), weights=weights)

    case.valid(model.fit, held(X), y, weights)
    terms = np.concatenate(
        [
            ((old - new) / 0.01 * d).ravel()
            for name in names
            for old, new, d in zip(before[name], trained()[name], way[name], strict=True)
        ]
    )
    tolerance = 2e-3 * np.linalg.norm(terms) + 2e-5 * len(terms) ** 0.5
    assert_close(terms.sum(), (loss(1e-7) - loss(-1e-7)) / 2e-7, tolerance)


def tables(case):
    rows, held = case.size(4, 600 if case.chance(0.1) else 70), case.held
    wide = case.pick(510, 1020, 2040) * case.chance(0.1)  # the first layer is then summed in parts
    X = case.numbers(rows, wide + case.size())
    X = X // 3 if X.dtype.kind in "iu" else X
    if case.chance(0.3):
        X = case.floats(rows, wide + case.size(20, 200))
        X, held = X * (case.rng.random(X.shape) < case.pick(0, 0.003, 0.03, 0.3)), case.csr
    model, y = some_network(case, rows)
    validation = {"X_val": held(X[:3]), "y_val": y[:3]} if case.chance(0.2) else {}
    weights = case.pick(None, np.arange(rows) % 3 + case.pick(0, 0.5))
    case.valid(model.fit, held(X), case.held(y), weights, **validation)
    if model.solver != "lbfgs":
        twin = pickle.loads(pickle.dumps(model))
        case.valid(model.partial_fit, held(X), y)
        if model.solver in ("adam", "sparse_adam", "sgd") and held == case.held:
            assert bits(case.valid(twin.partial_fit, X.astype(np.float32), y)) == bits(model)
        bad = case.pick((case.bad_table(X), y), (X, y[1:]), (X, y * np.nan), (X, y, -np.ones(rows)))
        case.invalid(model.partial_fit, *bad)
    whole = assert_predicts(case, model, held(X), X)
    for _ in range(8):  # a row's result does not depend on its company
        top = case.random.randrange(rows)
        part = slice(top, top + case.size())
        result = case.valid(getattr(model, "predict_proba", model.predict), held(X[part]))
        assert_close(result, whole[part], 1e-4 * (1 + abs(whole[part])) * (held == case.csr))
    if isinstance(model, MLPRegressor):
        gradient = case.valid(model.input_gradient, held(X[:3]))
        assert gradient.shape == (3, *y.shape[1:], X.shape[1]) and np.isfinite(gradient).all()
    else:
        assert case.valid(model.predict, held(X)).shape == y.shape
        assert_close(np.exp(case.valid(model.predict_log_proba, held(X))), whole, 1e-5)
    if model.batch_norm:
        assert_predicts(case, case.valid(model.fold_batch_norm), held(X), X)
    is_smooth = "relu" not in model.activation and model.loss != "absolute_error"
    if is_smooth and not (model.batch_norm and held == case.csr):  # columns of no variance
        assert_descends(case, model, X, y, held)
    case.invalid(model.predict, case.bad_table(X))
    refuse_parameter(case, model, X, y)


def image_stacks(case):
    X = some_images(case, ((), (3,)))
    X = np.concatenate([X, X[:, ::-1], X[:, :, ::-1], X // 2])[:, :8, :8]
    model, y = some_network(case, len(X), BY_BATCHES)
    model.set_params(augment=some_transform(case), preprocess=case.pick(None, PCA(1)))
    case.valid(model.fit, case.held(X), y)
    case.valid(model.partial_fit, case.held(X), y)
    flat = X.reshape(len(X), -1).astype(float) / (255 if X.dtype == np.uint8 else 1)
    exact = model.preprocess_.transform(flat) if model.preprocess else flat
    assert_predicts(case, model, case.held(X), exact)
    case.invalid(model.partial_fit, bad_images(case, X), y)


def damaged_networks(case):
    X = case.floats(case.size(4), case.size())
    model, y = some_network(case, len(X), BY_BATCHES)
    case.valid(case.valid(model.fit, X, y).partial_fit, X, y)
    for _ in range(6):
        state = copy.deepcopy(model.__getstate__())
        name = case.pick("_training", *[key for key in state if key not in model._rules])
        state = case.pick(case.damage(state), state | {name: case.damage(state[name])})
        loaded = case.damaged(load, type(model), state)
        if loaded is not None:
            case.damaged(loaded.predict, X)
            case.damaged(getattr(loaded, "partial_fit", loaded.fit), X, y)


def frames(case):
    rows, task = case.size(8, 40), case.pick("classifier", "regressor")
    columns = {
        "number": case.rng.normal(size=rows) * 10.0 ** case.random.randint(-200, 200),
        "gaps": np.where(case.rng.random(rows) < 0.3, np.nan, case.floats(rows)),
        "any": case.numbers(rows).astype(case.pick("f4", "i8", "?", "O")),
        "word": case.rng.choice(np.array(["a", "b", "", None]), rows),
        "day": pd.to_datetime(case.rng.integers(20_000, size=rows), unit="D"),
    }
    X = pd.DataFrame({name: v for name, v in columns.items() if name == "number" or case.chance()})
    y = np.arange(rows) % case.pick(2, 3)
    model = tabular_pipeline(task, random_state=0)
    model.set_params(model__n_networks=2, model__candidates=[{"max_iter": 2}])
    case.valid(model.fit, X, y)
    whole = outputs(model, X)
    assert whole.min() >= -1e-5 and whole.max() <= y.max() + 1e-5
    for _ in range(4):
        order = case.rng.permutation(rows)[: case.size(1, rows)]
        result = case.valid(getattr(model, "predict_proba", model.predict), X.iloc[order])
        assert_close(result, whole[order], 1e-5)
    case.invalid(model.predict, case.pick(X.rename(columns={"number": "other"}), X[:0], None))
    case.invalid(model.fit, X, case.pick(y[1:], y * np.nan, None))
