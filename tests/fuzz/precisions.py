"""Scenarios for mixed precision and float64, at sizes that the other scenarios rarely reach."""

from itertools import pairwise

import numpy as np
import reference

from fastnn import MLPClassifier
from fastnn._core.gemm import gemm, gemm64
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.kronecker import Preconditioner
from fastnn._core.nn.network import NetworkView
from fastnn._core.nn.prediction import predict
from fuzz.case import assert_close


def products(case):
    rows, depth, columns = (case.size(1, case.pick(70, 700)) for _ in range(3))
    depth += 2100 * case.chance(0.02)  # more passes than are kept
    a = case.floats(rows, depth) * (case.rng.random((rows, depth)) < case.pick(0, 0.3, 1, 1))
    b = case.floats(depth, columns) * (case.rng.random((depth, columns)) < case.pick(0, 0.3, 1))
    a, b = (np.asarray(x, order=case.pick(*"CF")) for x in (a, b))
    assert_close(case.valid(gemm.matmul, a, b), gemm.matmul(a, b, skip_zeros=False), 0)
    mixed = case.valid(gemm.matmul, a, b, mixed=True)
    assert_close(mixed, reference.mixed_matmul(a, b), 1e-5 * depth**0.5)
    case.invalid(gemm.matmul, a, case.pick(b[1:], b.astype(float), b[0]), mixed=True)
    a, b = a.astype(float), b.astype(float)
    assert_close(case.valid(gemm64.matmul, a, b), a @ b, 1e-14 * depth)


def kronecker_products(case):
    inputs, units = (case.size(1, case.pick(70, 400)) for _ in range(2))
    weights, gradient = case.floats(2, inputs, units + case.pick(0, 5))[..., :units]
    inverses = [case.floats(*case.pick((n,), (n, n))) for n in (inputs, units)]
    layer = [weights, gradient, case.floats(units), case.floats(inputs), *inverses, case.floats(1)]
    expected, _ = reference.precondition(*layer, 0.1)
    case.valid(Preconditioner().apply, *layer, l2=0.1, writes=True)
    assert_close(np.vstack(layer[1:3]), expected, 1e-5 * (inputs + abs(expected).max()))
    place = case.random.randrange(len(layer))
    layer[place] = case.pick(layer[place][1:], layer[place].astype(float))
    case.invalid(lambda *arrays: Preconditioner().apply(*arrays, l2=0.1), *layer)


def mixed_fits(case):
    X = case.floats(case.random.randint(64, 400), case.random.randint(40, 600))
    y = case.rng.permutation(len(X)) % case.pick(2, 60)
    model = MLPClassifier(
        [case.random.randint(40, 200) for _ in range(case.pick(1, 2))],
        case.pick("relu", case.pick(*reference.ACTIVATIONS)),  # its zero deltas are skipped
        solver=case.pick("adam", "sgd", "sparse_adam"),
        batch_norm=case.chance(),
        batch_size=case.pick("auto", len(X), 77),
        learning_rate_init=1e-4,
        max_iter=1,
        random_state=0,
    )
    exact = model.fit(X, y).loss_
    case.valid(model.set_params(precision="mixed").fit, case.held(X), y)
    assert_close(model.loss_, exact, 0.01 * exact)
    case.invalid(model.partial_fit, case.bad_table(X), y)


def float64_predictions(case):
    units = [case.size(1, 200) for _ in range(case.pick(2, 3, 4))]
    coefs = [case.floats(m, n).astype(case.pick(*"fd")) / m**0.5 for m, n in pairwise(units)]
    arrays = {"coefs_": coefs, "intercepts_": [case.floats(n) for n in units[1:]]}
    activation = case.pick(*reference.ACTIVATIONS)
    held = [np.asarray(w, order=case.pick(*"CF")) for w in coefs]
    network = NetworkView(held, arrays["intercepts_"], [], activation, "huber", dtype=float)
    X = case.rng.normal(size=(case.size(1, 500), units[0]))
    X *= case.rng.random(X.shape) < case.pick(0, 0.03, 0.5, 1)
    given = case.pick(X, np.asfortranarray(X), X.repeat(2, axis=0)[::2], case.csr(X))
    result = case.valid(predict, network, Dataset(given), "logits")
    assert_close(result, reference.logits(arrays, X, activation), 1e-12)
    gradient = case.valid(predict, network, Dataset(X[:9]), "input_gradient")
    if "relu" not in activation:
        way = case.rng.normal(size=units[0])
        above, below = (
            reference.logits(arrays, X[:9] + h * way, activation) for h in (1e-6, -1e-6)
        )
        assert_close(gradient @ way, (above - below) / 2e-6, 1e-7)
    X[case.random.randrange(len(X)), -1] = case.pick(np.nan, np.inf)
    case.invalid(predict, network, Dataset(case.pick(X, X[:, 1:], case.csr(X))), "logits")
