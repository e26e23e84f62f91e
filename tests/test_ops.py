import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from fastnn import ops

quick = settings(max_examples=60)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


class Fenced:
    """Hands out arrays with NaN on both sides, and checks that it stays there."""

    def __init__(self):
        self.frames = []

    def __call__(self, values):
        self.frames.append(np.full(values.size + 34, np.nan, np.float32))
        array = self.frames[-1][17:-17].reshape(values.shape)
        array[...] = values
        return array

    def check(self):
        assert all(np.isnan(f[:17]).all() and np.isnan(f[-17:]).all() for f in self.frames)


def check_batch_norm(x, fenced=np.copy):
    rows, width = x.shape
    gamma, beta, dy = normal(width, seed=1), normal(width, seed=2), normal(rows, width, seed=3)
    mean, var = fenced(np.zeros_like(beta)), fenced(np.ones_like(beta))
    y, cache = ops.batch_norm_forward(
        fenced(x), fenced(gamma), fenced(beta), running_mean=mean, running_var=var, out=fenced(dy)
    )
    assert_allclose(y, reference.batch_norm(x, gamma, beta), atol=1e-5, rtol=1e-5)
    exact = x.astype(float)
    assert_allclose(mean, 0.1 * exact.mean(axis=0), rtol=1e-6, atol=1e-12 * np.abs(x).max())
    assert_allclose(var, 0.9 + 0.1 * exact.var(axis=0, ddof=1), rtol=1e-6)
    dx, dgamma, dbeta = ops.batch_norm_backward(fenced(dy), cache, out=fenced(dy))
    want = reference.batch_norm_backward(dy, x, gamma)
    spread = np.sqrt(exact.var(axis=0) + 1e-5)
    assert_allclose(dx * spread, want[0] * spread, atol=2e-5)
    assert_allclose([dgamma, dbeta], want[1:], atol=2e-6 * rows)


def test_every_small_shape_stays_inside_its_arrays():
    for rows in range(2, 21):
        for width in range(1, 71):
            fenced = Fenced()
            check_batch_norm(normal(rows, width), fenced)
            fenced.check()
    for size in range(141):
        fenced, x = Fenced(), normal(size)
        ops.dropout_forward(fenced(x), 0.5, out=fenced(x))
        ops.sgd_momentum_step(fenced(x), fenced(x), fenced(x), lr=0.1)
        ops.adam_step(fenced(x), fenced(x), fenced(x), fenced(x * x), step=1)
        fenced.check()
        assert all(np.isfinite(frame[17:-17]).all() for frame in fenced.frames)


@quick
@given(
    st.sampled_from([(2, 1500), (33, 2100), (150, 65), (1031, 17), (5000, 3)]),
    st.integers(-12, 12),
    st.sampled_from([0, 1, 1e3, 1e6]),
)
def test_batch_norm_at_any_scale_and_offset(shape, exponent, offset):
    check_batch_norm(np.float32((normal(*shape) + offset) * 10.0**exponent))


@pytest.mark.parametrize("rows", [5, 16, 31, 300])
def test_batch_norm_of_values_that_differ_in_their_last_bit(rows):
    centres = np.float32([2**24, 2**24 - 2, 1.5e7, 2.0**100, 1.2345e30])
    steps = np.random.default_rng(0).integers(-1, 2, (rows, len(centres)), np.int32)
    x = (centres.view(np.int32) + steps).view(np.float32)
    y, _ = ops.batch_norm_forward(x, np.ones(5), np.zeros(5))
    assert_allclose(y, reference.batch_norm(x, 1, 0), atol=1e-6)


def test_batch_norm_of_rows_a_page_apart():
    check_batch_norm(normal(71, 1024))


def test_batch_norm_at_the_ends_of_float32():
    x = np.float32([[3e38, 1e-44], [-3e38, 0], [3.4e38, 1e-45], [3.3e38, 0]])
    y, _ = ops.batch_norm_forward(x, [1, 1], [0, 0])
    assert_allclose(y, reference.batch_norm(x, 1, 0), rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("rows", [3, 1000])
def test_constant_feature_gives_exactly_beta(rows):
    y, _ = ops.batch_norm_forward(np.full((rows, 2), 100.1), [3, 4], [0.3, -7])
    assert (y == np.float32([0.3, -7])).all()


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_against_finite_differences(training):
    x, gamma, beta, dy = (normal(*s, seed=i) for i, s in enumerate([(7, 5), (5,), (5,), (7, 5)]))
    running = {} if training else {"running_mean": gamma, "running_var": beta**2}
    y, cache = ops.batch_norm_forward(x, gamma, beta, training=training, **running)
    exact = [array.astype(float) for array in (x, gamma, beta)]
    assert_allclose(y, reference.batch_norm(*exact, *running.values()), atol=1e-5)
    for got, array in zip(ops.batch_norm_backward(dy, cache), exact, strict=True):
        want = reference.finite_differences(
            lambda: (reference.batch_norm(*exact, *running.values()) * dy).sum(), array
        )
        assert_allclose(got, want, atol=1e-5, rtol=1e-5)


def test_batch_norm_takes_features_on_the_last_axis():
    x = normal(4, 5, 3)
    flat, _ = ops.batch_norm_forward(x.reshape(20, 3), [1, 2, 3], [0, 0, 0])
    assert_array_equal(ops.batch_norm_forward(x, [1, 2, 3], [0, 0, 0])[0], flat.reshape(x.shape))


def test_batch_norm_in_place_and_after_gamma_is_updated():
    x, dy, gamma = normal(40, 9), normal(40, 9, seed=1), normal(9)
    y, cache = ops.batch_norm_forward(x, gamma, gamma)
    gradients = ops.batch_norm_backward(dy, cache)
    same, cache = ops.batch_norm_forward(x, gamma, gamma, out=x)
    assert same is x
    assert_array_equal(x, y)
    gamma += 1
    for got, want in zip(ops.batch_norm_backward(dy, cache, out=dy), gradients, strict=True):
        assert_array_equal(got, want)


@pytest.mark.parametrize("p", [0, 0.1, 0.5, 0.97, 1])
def test_dropout_drops_independently_and_keeps_the_mean(p):
    x = normal(500, 1024)
    y, cache = ops.dropout_forward(x, p, seed=3)
    dropped = y == 0
    assert abs(dropped.mean() - p) <= 4 * np.sqrt(p * (1 - p) / x.size) + 1e-5
    assert_allclose(y[~dropped] * (1 - p), x[~dropped], rtol=1e-6)
    for lag in (1, 2, 16, 1024):
        assert abs((dropped.ravel()[lag:] & dropped.ravel()[:-lag]).mean() - p * p) < 0.005
    assert_array_equal(ops.dropout_backward(x, cache), y)  # it is linear


def test_dropout_seeds():
    x, rng = np.ones(200), np.random.default_rng(0)
    masks = [ops.dropout_forward(x, 0.5, seed=s)[0].tobytes() for s in (0, 0, 1, rng, rng, None)]
    assert masks[0] == masks[1]
    assert len(set(masks)) == 5
    y, cache = ops.dropout_forward(x, 0.5, training=False)
    assert_array_equal([y, ops.dropout_backward(x, cache)], [x, x])


def test_overlapping_out_gives_the_right_answer():
    memory = normal(5000)
    want, _ = ops.dropout_forward(memory[:-3], 0.3, seed=0)
    assert_array_equal(ops.dropout_forward(memory[:-3], 0.3, seed=0, out=memory[3:])[0], want)


@quick
@given(st.lists(st.integers(0, 40), max_size=3), st.booleans(), st.sampled_from([0, 0.01]))
def test_steps_match_their_twins(shape, nesterov, l2):
    w, grad, m, v = (np.asarray(normal(*shape, seed=i)) for i in range(4))
    want = reference.momentum_step(w, grad, m, 0.1, 0.8, l2, nesterov)
    ops.sgd_momentum_step(w, grad, m, lr=0.1, momentum=0.8, l2=l2, nesterov=nesterov)
    assert_allclose([w, m], want, atol=1e-6)
    v *= v
    want = reference.adam_step(w, grad, m, v, 3, 0.01, 0.9, 0.999, 1e-8, l2)
    ops.adam_step(w, grad, m, v, step=3, lr=0.01, l2=l2)
    assert_allclose([w, m, v], want, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("shape", [(1001, 333), (7, 40_000)])
def test_same_bits_at_any_thread_count(shape):
    def results(threads):
        x, w, m, v = normal(*shape), normal(*shape, seed=1), *np.zeros((2, *shape), np.float32)
        with threadpool_limits(threads):
            y, cache = ops.batch_norm_forward(x, x[0], x[1])
            gradients = ops.batch_norm_backward(w, cache)
            ops.adam_step(w, x, m, v, step=1)
            ops.sgd_momentum_step(w, x, m, lr=0.1)
            return [a.tobytes() for a in (y, *gradients, w, ops.dropout_forward(x, 0.3, seed=0)[0])]

    assert results(1) == results(2) == results(7)


@pytest.mark.parametrize(
    "held",
    [np.asfortranarray, np.ndarray.tolist, lambda x: np.repeat(x, 2, axis=1)[:, ::2]]
    + [lambda x, t=t: x.astype(t) for t in ("f2", "f8", ">f4", "i1", "u8", "g", "O")],
)
def test_any_dtype_and_layout(held):
    x = np.float32(np.random.default_rng(0).integers(100, size=(9, 5)))
    want = ops.batch_norm_forward(x, x[0], x[1])[0], ops.dropout_forward(x, 0.5, seed=0)[0]
    assert_array_equal(ops.batch_norm_forward(held(x), x[0], x[1])[0], want[0])
    assert_array_equal(ops.dropout_forward(held(x), 0.5, seed=0)[0], want[1])


X, ROW = normal(4, 3), normal(3)
CACHE = ops.batch_norm_forward(X, ROW, ROW)[1]
FROZEN = np.broadcast_to(X, X.shape)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda w: ops.batch_norm_forward(X[:1], ROW, ROW), "one row"),
        (lambda w: ops.batch_norm_forward(X[:0], ROW, ROW), "x must"),
        (lambda w: ops.batch_norm_forward(X, ROW[:2], ROW), "gamma"),
        (lambda w: ops.batch_norm_forward(X, ROW, ROW, training=False), "running_mean"),
        (lambda w: ops.batch_norm_forward(X, ROW, ROW, running_mean=w[0]), "running_var"),
        (
            lambda w: ops.batch_norm_forward(X, ROW, ROW, running_mean=w[0], running_var=w[0]),
            "share",
        ),
        (lambda w: ops.batch_norm_forward(X, ROW, ROW, eps=0), "eps"),
        (lambda w: ops.batch_norm_forward(X * 1j, ROW, ROW), "real"),
        (lambda w: ops.batch_norm_backward(X[:3], CACHE), "dy"),
        (lambda w: ops.batch_norm_backward(X, None), "cache"),
        (lambda w: ops.batch_norm_backward(X, CACHE._replace(statistics=ROW)), "cache"),
        (lambda w: ops.dropout_forward(X, 1.5), "'p'"),
        (lambda w: ops.dropout_forward([1e300], 0.5), "too large"),
        (lambda w: ops.dropout_forward(X, 0.5, out=FROZEN), "out"),
        (lambda w: ops.dropout_backward(X, CACHE), "cache"),
        (lambda w: ops.sgd_momentum_step(w[:, ::2], X[:, ::2], X[:, ::2].copy(), lr=1), "param"),
        (lambda w: ops.sgd_momentum_step(w, X, X.astype(float), lr=1), "velocity"),
        (lambda w: ops.sgd_momentum_step(w, ROW, X.copy(), lr=1), "grad"),
        (lambda w: ops.sgd_momentum_step(w, X, w, lr=1), "share"),
        (lambda w: ops.sgd_momentum_step(w, X, X.copy(), lr=np.nan), "lr"),
        (lambda w: ops.adam_step(w, X, X.copy(), X.copy(), step=0), "step"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, cause):
    w = X.copy()
    with pytest.raises(ValueError, match=cause):
        call(w)
    assert_array_equal(w, X)
