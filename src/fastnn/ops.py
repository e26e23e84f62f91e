"""BatchNorm, dropout and optimiser steps on NumPy arrays.

Results are float32. Inputs may have any real dtype and layout, and are fastest as contiguous
float32. Arrays that are written in place (``out``, running statistics, parameters and optimiser
state) must be writable, C-contiguous float32. As in NumPy, NaN and infinity pass through.

A forward function returns its result and a `cache`. The backward function takes that cache, and
the gradient `dy` at the result. Both write into `out` if it is given, which may be `x` or `dy`.
In a step, `lr` is the learning rate, and `l2` a weight decay that is added to the gradient.
"""

from typing import NamedTuple

from numpy.typing import ArrayLike

from fastnn._common.arrays import Array, Floats, Seed, key_of
from fastnn._common.rules import BOOLEAN, integer, real
from fastnn._core.arrays.arguments import apart_from, floats, writable
from fastnn._core.nn import elementwise, normalize
from fastnn._core.runtime.buffers import empty_floats

__all__ = [
    "adam_step",
    "batch_norm_backward",
    "batch_norm_forward",
    "dropout_backward",
    "dropout_forward",
    "sgd_momentum_step",
]

_FRACTION = real(0, 1, "[]")
_DECAY = real(0, 1)
_AMOUNT = real(0, 1e38)
_EPS = real(1e-37, 1e38)
_COUNT = integer(1)
_KEY = real(0, 2**64)


class BatchNormCache(NamedTuple):
    """What `batch_norm_backward` needs."""

    x: Floats
    gamma: Floats
    statistics: Array
    training: bool


class DropoutCache(NamedTuple):
    """What `dropout_backward` needs. The mask is drawn again from the key."""

    shape: tuple[int, ...]
    p: float
    key: int


def batch_norm_forward(
    x: ArrayLike,
    gamma: ArrayLike,
    beta: ArrayLike,
    *,
    running_mean: Floats | None = None,
    running_var: Floats | None = None,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    out: Floats | None = None,
) -> tuple[Floats, BatchNormCache]:
    """Standardise each feature over the batch, then scale by `gamma` and shift by `beta`.

    Parameters
    ----------
    x : array-like of shape (..., n_features)
        The batch. The cache refers to it, so leave it unchanged until the backward pass.
    gamma, beta : array-like of shape (n_features,)
        Scale and shift.
    running_mean, running_var : ndarray of shape (n_features,), optional
        Updated in place in training, the variance unbiased. Inference needs and uses them.
    training : bool, default=True
        Whether to use the batch's statistics.
    momentum : float, default=0.1
        The weight of this batch in the running statistics.
    eps : float, default=1e-5
        Added to the variance.

    Examples
    --------
    >>> y, cache = batch_norm_forward([[1.0], [5.0]], gamma=[2.0], beta=[10.0])
    >>> y.round(3).tolist()
    [[8.0], [12.0]]
    """
    owner = "batch_norm_forward"
    BOOLEAN.check(training, "training", owner)
    _FRACTION.check(momentum, "momentum", owner)
    _EPS.check(eps, "eps", owner)
    x = floats(x, "x")
    if x.ndim < 2 or not x.size:
        raise ValueError(f"x must have rows and features, got shape {x.shape}.")
    if training and x.size == x.shape[-1]:
        raise ValueError("BatchNorm cannot train on one row of x, which has no variance.")
    gamma = floats(gamma, "gamma", x, -1).copy()  # the cache keeps it
    beta = floats(beta, "beta", x, -1)
    written = {} if out is None else {"out": writable(out, "out", x)}
    if running_mean is None or running_var is None:
        if not training or running_mean is not running_var:
            raise ValueError("Pass both running_mean and running_var; only training needs neither.")
    elif training:
        written["running_mean"] = writable(running_mean, "running_mean", x, -1)
        written["running_var"] = writable(running_var, "running_var", x, -1)
    else:
        running_mean = floats(running_mean, "running_mean", x, -1).copy()
        running_var = floats(running_var, "running_var", x, -1).copy()
        if (running_var < 0).any():
            raise ValueError("running_var must not be negative.")
    if written:
        x, beta = apart_from(written, x), apart_from(written, beta)
    y = empty_floats(x.shape) if out is None else out
    statistics = normalize.forward(
        x, gamma, beta, running_mean, running_var, training, momentum, eps, y
    )
    return y, BatchNormCache(x, gamma, statistics, training)


def batch_norm_backward(
    dy: ArrayLike, cache: BatchNormCache, *, out: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """Return `dx`, `dgamma` and `dbeta`: the gradients at BatchNorm's input, scale and shift.

    Examples
    --------
    >>> y, cache = batch_norm_forward([[1.0], [5.0]], gamma=[2.0], beta=[10.0])
    >>> dx, dgamma, dbeta = batch_norm_backward([[1.0], [2.0]], cache)
    >>> dgamma.round(3).tolist(), dbeta.tolist()
    ([1.0], [3.0])
    """
    if not isinstance(cache, BatchNormCache):
        raise ValueError("cache must come from batch_norm_forward.")
    x, gamma, statistics, training = cache
    x = floats(x, "cache.x")
    dy = floats(dy, "dy", x)
    if out is None:
        out = empty_floats(x.shape)
    else:
        written = {"out": writable(out, "out", x)}
        x = apart_from(written, x)
        if dy is not out:  # the kernel can work in place
            dy = apart_from(written, dy)
    dgamma, dbeta = normalize.backward(x, gamma, statistics, training, dy, out)
    return out, dgamma, dbeta


def dropout_forward(
    x: ArrayLike, p: float, *, training: bool = True, seed: Seed = None, out: Floats | None = None
) -> tuple[Floats, DropoutCache]:
    """Zero each element with probability `p`, and scale the rest by 1 / (1 - p).

    Parameters
    ----------
    x : array-like
        Of any shape.
    p : float
        From 0 to 1.
    training : bool, default=True
        If False, the result is a copy of `x`.
    seed : int, Generator or None, default=None
        The same int gives the same mask. A Generator advances.

    Examples
    --------
    >>> import numpy as np
    >>> y, cache = dropout_forward(np.ones(100), 0.5, seed=0)
    >>> np.unique(y).tolist()
    [0.0, 2.0]
    """
    _FRACTION.check(p, "p", "dropout_forward")
    BOOLEAN.check(training, "training", "dropout_forward")
    x = floats(x, "x")
    cache = DropoutCache(x.shape, p if training else 0.0, key_of(seed, "dropout_forward"))
    return _drop(x, cache, out), cache


def dropout_backward(dy: ArrayLike, cache: DropoutCache, *, out: Floats | None = None) -> Floats:
    """Return the gradient at dropout's input.

    Examples
    --------
    >>> import numpy as np
    >>> y, cache = dropout_forward(np.ones(100), 0.5)
    >>> bool((dropout_backward(np.ones(100), cache) == y).all())
    True
    """
    if not isinstance(cache, DropoutCache):
        raise ValueError("cache must come from dropout_forward.")
    _FRACTION.check(cache.p, "p", "the cache")
    _KEY.check(cache.key, "key", "the cache")
    dy = floats(dy, "dy")
    if dy.shape != cache.shape:
        raise ValueError(f"dy must have shape {cache.shape}, got {dy.shape}.")
    return _drop(dy, cache, out)


def sgd_momentum_step(
    param: Floats,
    grad: ArrayLike,
    velocity: Floats,
    *,
    lr: float,
    momentum: float = 0.9,
    l2: float = 0.0,
    nesterov: bool = False,
) -> None:
    """Take a momentum step in place: ``v = momentum * v - lr * (grad + l2 * w); w += v``.

    Parameters
    ----------
    param, grad, velocity : ndarray
        Of one shape. `param` and `velocity` are updated.
    momentum : float, default=0.9
        The share of the velocity that is kept.
    nesterov : bool, default=False
        Move by ``momentum * v - lr * (grad + l2 * w)``, with the new ``v``.

    Examples
    --------
    >>> import numpy as np
    >>> w, v = np.ones(2, np.float32), np.zeros(2, np.float32)
    >>> sgd_momentum_step(w, [1.0, -1.0], v, lr=0.5)
    >>> w.tolist()
    [0.5, 1.5]
    """
    owner = "sgd_momentum_step"
    _AMOUNT.check(lr, "lr", owner)
    _FRACTION.check(momentum, "momentum", owner)
    _AMOUNT.check(l2, "l2", owner)
    BOOLEAN.check(nesterov, "nesterov", owner)
    writable(param, "param")
    written = {"param": param, "velocity": writable(velocity, "velocity", param)}
    grad = apart_from(written, floats(grad, "grad", param))
    rule = "nesterov" if nesterov else "momentum"
    elementwise.step(param, grad, velocity, velocity, rule, 1.0, lr, l2, momentum)


def adam_step(
    param: Floats,
    grad: ArrayLike,
    m: Floats,
    v: Floats,
    *,
    step: int,
    lr: float = 1e-3,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    eps: float = 1e-8,
    l2: float = 0.0,
) -> None:
    """Take an Adam step in place, in scikit-learn's form: the bias correction scales the rate.

    Parameters
    ----------
    param, grad, m, v : ndarray
        Of one shape. `param` is updated, as are `m` and `v`, the running means of grad and grad².
    step : int
        The number of this step, from 1.
    beta_1, beta_2 : float, default=0.9, 0.999
        The shares of `m` and `v` that are kept.
    eps : float, default=1e-8
        Added to the root of `v`.

    Examples
    --------
    >>> import numpy as np
    >>> w, m, v = np.zeros((3, 2), np.float32)
    >>> adam_step(w, [3.0, -7.0], m, v, step=1, lr=0.5)
    >>> w.round(3).tolist()
    [-0.5, 0.5]
    """
    owner = "adam_step"
    _COUNT.check(step, "step", owner)
    _AMOUNT.check(lr, "lr", owner)
    _DECAY.check(beta_1, "beta_1", owner)
    _DECAY.check(beta_2, "beta_2", owner)
    _EPS.check(eps, "eps", owner)
    _AMOUNT.check(l2, "l2", owner)
    writable(param, "param")
    written = {"param": param, "m": writable(m, "m", param), "v": writable(v, "v", param)}
    grad = apart_from(written, floats(grad, "grad", param))
    elementwise.step(param, grad, m, v, "adam", step, lr, l2, beta_1, beta_2, eps)


def _drop(x: Floats, cache: DropoutCache, out: Floats | None) -> Floats:
    if out is None:
        out = empty_floats(x.shape)
    else:
        writable(out, "out", x)
        if out is not x:  # the kernel can work in place
            x = apart_from({"out": out}, x)
    elementwise.dropout(x, out, cache.p, cache.key)
    return out
