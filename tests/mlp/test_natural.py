import _thread
import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import reference
from problems import bits, problem, small
from reference import LOSSES, batch_norm, batch_norm_backward
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from fastnn import MLPClassifier, MLPRegressor
from fastnn._common.losses import REGRESSION_LOSSES, LogisticLog, SoftmaxLog
from fastnn.augment import Shift
from fastnn.mlp._solvers import natural

NORMS = ("bn_scales_", "bn_offsets_")
ERRORS = {  # the gradient of a row's loss in its logits
    "softmax_log": lambda z, y: softmax(z, axis=1) - np.eye(z.shape[1])[y],
    "logistic_log": lambda z, y: expit(z) - y,
    "squared_error": lambda z, y: z - y,
    "absolute_error": lambda z, y: np.sign(z - y),
    "poisson": lambda z, y: np.exp(z) - y,
}


def model_for(kind="classes", **options):
    defaults = {"hidden_layer_sizes": (12, 7), "batch_size": 50}
    return small(kind, solver="natural", **defaults | options)


def draw_targets(logits, loss, seed):
    kinds = REGRESSION_LOSSES | {kind.name: kind for kind in (SoftmaxLog, LogisticLog)}
    return kinds[loss]().sample(logits, np.random.default_rng(seed))


def length_of(layers):
    return np.sqrt(sum((layer[:-1] ** 2).sum() for layer in layers))


class Twin:
    """A tanh network in float64. A layer is one matrix, whose last row is the bias."""

    def __init__(self, model):
        self.model, self.loss = model, reference.loss_name(model)
        pairs = zip(model.coefs_, model.intercepts_, strict=True)
        self.layers = [np.vstack(pair).astype(float) for pair in pairs]
        self.norms = [np.array(pair, float) for pair in self.norms_of(model)]
        self.velocities = [0 * array for array in self.layers + self.norms]
        self.moments, self.steps, self.mean_loss, self.mean_dot = None, 0, 1, 1

    @staticmethod
    def norms_of(model):
        return zip(*(getattr(model, name, ()) for name in NORMS), strict=True)

    def run(self, X, errors_of):
        """Each layer's inputs and deltas, and the gradients of BatchNorm's parameters."""
        inputs, sums = [], []
        for i, layer in enumerate(self.layers):
            inputs.append(np.column_stack([X, np.ones(len(X))]))
            sums.append(z := inputs[i] @ layer)
            X = np.tanh(batch_norm(z, *self.norms[i]) if i < len(self.norms) else z)
        self.logits, deltas, by_norm = z, [errors_of(z)], []
        for i in reversed(range(len(self.layers) - 1)):
            delta = deltas[0] @ self.layers[i + 1][:-1].T * (1 - inputs[i + 1][:, :-1] ** 2)
            if self.norms:
                delta, *pair = batch_norm_backward(delta, sums[i], self.norms[i][0])
                by_norm.insert(0, np.array(pair))
            deltas.insert(0, delta)
        return inputs, deltas, by_norm

    def measure(self, X, weights):
        roots = np.sqrt(weights / weights.sum())[:, None]

        def errors(z):
            return roots * ERRORS[self.loss](z, draw_targets(z, self.loss, self.steps)[0])

        inputs, deltas, by_norm = self.run(X, errors)
        new = [[a.T @ (roots**2 * a) for a in inputs], [d.T @ d for d in deltas]]
        new.append([gradient**2 for gradient in by_norm])
        share = natural.NEW_SHARE
        self.moments = [
            [share * a + (1 - share) * b for a, b in zip(*groups, strict=True)]
            for groups in zip(new, self.moments or new, strict=True)
        ]

    def damp(self, damping):
        def kept(matrix):
            return matrix if len(matrix) <= natural.WIDEST else np.diag(matrix.diagonal())

        def damped(matrix, amount):
            return kept(matrix) + np.diag(natural.RIDGE * matrix.diagonal() + amount)

        self.fishers = []
        for A, G in zip(*self.moments[:2], strict=True):
            mean, root = A[-1], np.sqrt(damping)
            spread = (A - np.outer(mean, mean))[:-1, :-1]
            part = np.sqrt((spread.trace() + 1) / len(A) / G.diagonal().mean())
            A = np.pad(damped(spread, root * part), (0, 1))
            A += (1 + root * part) * np.outer(mean, mean)
            self.fishers.append(np.kron(A, damped(G, root / part)))
        for squares in self.moments[2]:
            self.fishers.append(np.diag((squares + squares.mean(1)[:, None] + damping).ravel()))

    def step(self, X, y, weights, rows):
        model, l2 = self.model, self.model.alpha / len(rows)
        if self.steps in (0, 1, 4, 16, 64):
            self.measure(X, weights)
            noise = 1 if model.loss == "log_loss" else min(1, self.mean_loss)
            self.damp(natural.DAMPING * noise * np.sum((weights / weights.sum()) ** 2) + l2)
        y, shares = y[rows], weights[rows] / weights.mean() / len(rows)
        inputs, deltas, by_norm = self.run(
            X[rows], lambda z: shares[:, None] * ERRORS[self.loss](z, y)
        )
        gradients = [a.T @ d for a, d in zip(inputs, deltas, strict=True)] + by_norm
        for gradient, layer in zip(gradients, self.layers, strict=False):
            gradient[:-1] += l2 * layer[:-1]
        directions = [
            np.linalg.solve(fisher, gradient.ravel()).reshape(gradient.shape)
            for fisher, gradient in zip(self.fishers, gradients, strict=True)
        ]
        loss, share = shares @ LOSSES[self.loss](self.logits, y), 1 / (self.steps + 1)
        share = max(share, len(rows) / 512)
        self.mean_loss += share * (loss - self.mean_loss)
        self.mean_dot += share * (sum(map(np.vdot, gradients, directions)) - self.mean_dot)
        rate = model.learning_rate_init * (share * len(rows) / len(X)) ** 0.25
        rate /= np.sqrt(self.mean_dot / max(1, self.mean_loss) + natural.EPSILON)
        size, length = length_of(self.layers), length_of(directions[: len(self.layers)])
        rate = min(rate, natural.REACH * (1 + size) / length)
        penalty, arrays = l2 / 2 * size**2, self.layers + self.norms
        for array, velocity, direction in zip(arrays, self.velocities, directions, strict=True):
            velocity[...] = 0.9 * velocity - rate * direction
            array += 0.9 * velocity - rate * direction
        self.steps += 1
        return loss * (1 / model.n_outputs_ if model.out_activation_ == "identity" else 1) + penalty


@pytest.mark.parametrize("rate", [0.005, 0.3], ids=["free", "bounded"])
@pytest.mark.parametrize(
    ("kind", "options", "widest"),
    [
        ("classes", {}, 1024),
        ("classes", {"batch_norm": True}, 1024),
        ("classes", {}, 5),
        ("multilabel", {}, 1024),
        ("numbers", {"batch_norm": True}, 4),
        ("numbers", {"loss": "absolute_error"}, 1024),
        ("counts", {"loss": "poisson"}, 1024),
    ],
)
def test_follows_its_twin(kind, options, widest, rate, monkeypatch):
    monkeypatch.setattr(natural, "WIDEST", widest)
    X, y = problem(kind, rows=120, features=8)
    weights = np.random.default_rng(0).uniform(0.2, 2, len(y))
    model = model_for(kind, hidden_layer_sizes=(6, 5), activation="tanh", **options)
    model.set_params(batch_size=30, shuffle=False, alpha=0.1, max_iter=1)
    twin = Twin(clone(model).set_params(solver="sgd", learning_rate=lambda _: 0).fit(X, y))
    epochs = 17 if rate < 0.1 else 3  # long steps amplify rounding
    twin.model = model.set_params(max_iter=epochs, learning_rate_init=rate, tol=0)
    model.fit(X, y, weights)

    y = y if kind == "classes" else y.reshape(len(y), -1)
    batches = np.split(np.arange(120), 4)
    curve = [np.mean([twin.step(X, y, weights, rows) for rows in batches]) for _ in range(epochs)]
    np.testing.assert_allclose(model.loss_curve_, curve, rtol=1e-4)
    found = [np.vstack(pair) for pair in zip(model.coefs_, model.intercepts_, strict=True)]
    for ours, its in zip([*found, *Twin.norms_of(model)], twin.layers + twin.norms, strict=True):
        np.testing.assert_allclose(ours, its, atol=2e-4)


@pytest.mark.parametrize("loss", ["softmax_log", "logistic_log", "squared_error", "poisson"])
def test_drawn_errors_have_the_hessian_as_covariance(loss):
    z = np.array([[0.5, -1, 1.5]])
    targets, size = draw_targets(z.repeat(100_000, axis=0), loss, seed=0)
    errors = ERRORS[loss](z.repeat(100_000, axis=0), targets) / size
    y = np.zeros(3, int)
    hessian = (ERRORS[loss](z + 1e-6 * np.eye(3), y) - ERRORS[loss](z, y[:1])) / 1e-6
    np.testing.assert_allclose(errors.T @ errors / len(errors), hessian, atol=0.02)


@pytest.mark.parametrize("kind", ["classes", "binary", "numbers"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_norm": True, "dropout": 0.1},
        {"learning_rate_init": "auto", "learning_rate": "cosine"},
        {"learning_rate_init": 100},
        {"batch_size": "full", "max_iter": 40},
    ],
)
def test_learns_faster_than_adam_at_its_default(kind, options):
    X, y = problem(kind, rows=1001)
    model = model_for(kind, **{"max_iter": 8} | options)
    adam = clone(model).set_params(solver="adam", learning_rate_init=0.001)
    assert model.fit(X, y).loss_ < adam.fit(X, y).loss_


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1, 1e4), (1e3, 1e8)])
def test_unscaled_data(x_scale, y_scale):
    X, y = problem("number", rows=1000)
    X, y = (X + 3) * x_scale, (y + 3) * y_scale
    assert model_for("number", max_iter=40).fit(X, y).score(X, y) > 0.9


def test_fits_a_smooth_function_far_closer_than_adam():
    X = np.random.default_rng(0).uniform(-2, 2, (4000, 3))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2
    model = MLPRegressor(hidden_layer_sizes=(32, 32), activation="silu", alpha=0, random_state=0)
    model.set_params(learning_rate="cosine", max_iter=50)
    adam = clone(model).set_params(learning_rate_init=0.01).fit(X, y)
    assert model.set_params(solver="natural").fit(X, y).loss_ < adam.loss_ / 30


def test_classes_that_it_has_separated_stay_separated():
    X, y = load_digits(return_X_y=True)
    model = MLPClassifier((32, 32), solver="natural", alpha=0, max_iter=300, random_state=0)
    model.set_params(n_iter_no_change=300).fit(X[:1200] / 16, y[:1200])
    assert max(model.loss_curve_[50:]) < 1e-4


@pytest.mark.parametrize("batch_size", [1, 4, 50])
def test_small_batches_fit_the_mean_of_skewed_noise(batch_size):
    """Steps that each had the same length would find the median, which is 0.31 lower."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = X[:, 0] + rng.exponential(size=1000) - 1
    model = model_for("number", hidden_layer_sizes=(), batch_size=batch_size, max_iter=6)
    model.set_params(learning_rate="cosine").fit(X, y)
    assert abs(np.mean(model.predict(X) - y)) < 0.05


def test_partial_fit_and_pickle_carry_on():
    X, y = problem(rows=301)
    whole = model_for(batch_norm=True, dropout=0.2, max_iter=12)
    pieces = clone(whole)
    for _ in range(12):
        pieces = pickle.loads(pickle.dumps(pieces.partial_fit(X, y, classes=range(4))))
    assert bits(pieces) == bits(whole.fit(X, y))


@pytest.mark.parametrize("task", ["classifier", "regressor"])
@pytest.mark.parametrize("folder", ["format_1", "format_2"])
def test_a_model_from_before_the_damping_adapted_trains_on(folder, task):
    path = Path(__file__).parents[1] / "stored" / folder / f"{task}_natural.pickle"
    model, X, y, _ = pickle.loads(path.read_bytes())
    before = model.loss_
    for _ in range(100):  # past several refreshes of its factors
        model.partial_fit(X, y)
    assert np.mean(model.loss_curve_[-20:]) < 0.9 * before


def test_one_row_at_a_time():
    X, y = problem("binary", rows=400, features=5)
    model = model_for(batch_size=1)
    for row in range(400):
        model.partial_fit(X[row : row + 1], y[row : row + 1], classes=[False, True])
    assert model.score(X, y) > 0.85


@pytest.mark.filterwarnings("ignore:batch_size=8 is larger")
def test_a_kept_solver_steps_as_a_rebuilt_one():
    X, y = problem("numbers", rows=700)
    kept = model_for("numbers", batch_norm=True, dropout=0.2, batch_size=8)
    rebuilt = clone(kept)
    for rows in np.split(np.arange(700), [2, 30, 33, 600, 690]):
        kept.partial_fit(X[rows], y[rows])
        rebuilt = copy.deepcopy(rebuilt.partial_fit(X[rows], y[rows]))
    assert bits(kept) == bits(rebuilt)


def test_a_failed_call_leaves_the_factors():
    X, y = problem(rows=3000)
    model = model_for(max_iter=1, shuffle=False).fit(X, y)
    untouched, bad = copy.deepcopy(model), X.copy()
    bad[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(bad, y)
    assert bits(model.partial_fit(X, y)) == bits(untouched.partial_fit(X, y))


@pytest.mark.parametrize("batch_size", [50, 600])
def test_rows_of_no_weight_have_no_say(batch_size):
    X, y = problem(rows=1200)
    weights = np.arange(1200) >= 550
    model = model_for(shuffle=False, batch_size=batch_size)
    other = clone(model).fit(np.where(weights[:, None], X, 7), np.where(weights, y, 0), weights)
    assert bits(model.fit(X, y, weights)) == bits(other)


@pytest.mark.parametrize("hidden", [(), (12,)])
@pytest.mark.parametrize("features", [200, 1500])
@pytest.mark.parametrize("input_dropout", [0, 0.3])
def test_sparse_equals_dense(features, hidden, input_dropout):
    X, y = problem("numbers", features=features, density=0.02)
    model = model_for("numbers", hidden_layer_sizes=hidden, activation="tanh")
    model.set_params(input_dropout=input_dropout)
    dense = clone(model).fit(X, y)
    model.fit(sparse.csr_array(X.astype(float)), y)
    np.testing.assert_allclose(model.coefs_[0], dense.coefs_[0], atol=1e-4)
    assert model.loss_ < 0.95 * model.loss_curve_[0]


def test_chunked_rows_keep_their_weights(monkeypatch):
    monkeypatch.setattr("fastnn.mlp._data.source.COPY_BYTES", 4 * 20 * 600)
    X, y = problem(rows=1800)
    weights = np.random.default_rng(0).exponential(size=1800)
    model = model_for(alpha=1, max_iter=1).set_params(batch_size=600)
    by_rows = clone(model).fit(X, y, weights)
    model.fit(np.asfortranarray(X), y, weights)
    np.testing.assert_allclose(model.coefs_[0], by_rows.coefs_[0], atol=1e-6)


def test_augmented_bytes():
    images = np.random.default_rng(0).integers(128, size=(400, 6, 6), dtype=np.uint8)
    y = np.arange(400) % 2
    images[y == 1, 2:4] += 100
    model = model_for(augment=Shift(x=(-1, 1), y=0), max_iter=10)
    assert model.fit(images, y).score(images, y) > 0.95


def test_same_bits_at_any_thread_count():
    X, y = problem(rows=600, features=200)
    model = model_for(hidden_layer_sizes=(100,), batch_size=200, batch_norm=True)
    with threadpool_limits(1):
        alone = bits(model.fit(X, y))
    with threadpool_limits(3):
        assert bits(model.fit(X, y)) == alone


def test_interrupt_keeps_the_model(monkeypatch):
    X, y = problem()
    invert = natural.Natural._invert

    def interrupted(solver, damping):
        if solver.trainer.steps[1] == 16:
            _thread.interrupt_main()
        invert(solver, damping)

    model = model_for(max_iter=50)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(natural.Natural, "_invert", interrupted)
        model.fit(X, y)
    assert model.n_iter_ == 2
    assert model.partial_fit(X, y).loss_ < model.loss_curve_[1]
