"""`fastnn.ops` beside the kernels that PyTorch's layers and optimisers call, and compiled JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from numpy.testing import assert_allclose

from bench.benchmarks.data import gaussian
from bench.compare import jax_peer
from bench.compare.limits import note_memory_share
from bench.compare.recipe import MOMENTUM
from bench.compare.timing import Call, Row, race
from fastnn import ops

SHAPES = [(32, 64), (128, 256), (1024, 1024), (16384, 1024)]
ODD_SHAPE = (1003, 77)
EPS, DROPOUT, RATE, L2 = 1e-5, 0.2, 1e-3, 1e-4


def tensors(*arrays: np.ndarray) -> list[torch.Tensor]:
    return [torch.tensor(array) for array in arrays]


def jitted(function: Callable, *inputs: Any) -> Call:
    compiled, inputs = jax.jit(function), jax.device_put(inputs)
    return lambda: jax.block_until_ready(compiled(*inputs))


def jitted_in_place(step: Callable, w: np.ndarray, g: np.ndarray, *state: np.ndarray) -> Call:
    """Donated buffers are JAX's way to update in place."""
    compiled = jax.jit(lambda held, g: step(held[0], g + L2 * held[0], *held[1:]), donate_argnums=0)
    held, g = tuple(jnp.array(array) for array in (w, *state)), jnp.array(g)

    def call() -> None:
        nonlocal held
        held = jax.block_until_ready(compiled(held, g))

    return call


def standardised(x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float64)
    return (x - x.mean(axis=0)) / np.sqrt(x.var(axis=0) + EPS)


def batch_norm_forward(shape: tuple[int, int]) -> Row:
    x, (gamma, beta) = gaussian(*shape), gaussian(2, shape[1], seed=1)
    mean, var = np.ones((2, shape[1]), np.float32)
    inputs = tensors(x, gamma, beta, mean, var)
    row = race(
        lambda: ops.batch_norm_forward(x, gamma, beta, running_mean=mean, running_var=var),
        {
            "PyTorch": lambda: torch.native_batch_norm(*inputs, True, 0.1, EPS),
            "JAX": jitted(jax_peer.batch_norm, x, gamma, beta, (mean, var)),
        },
        lambda result: assert_allclose(result[0], standardised(x) * gamma + beta, atol=1e-4),
    )
    return note_memory_share(row, 2 * x.nbytes)


def batch_norm_backward(shape: tuple[int, int]) -> Row:
    def gradients(dy: Any, x: Any, gamma: Any, mean: Any, scale: Any) -> tuple:
        unit = (x - mean) * scale
        dgamma, dbeta = (dy * unit).sum(axis=0), dy.sum(axis=0)
        return gamma * scale * (dy - (dbeta + unit * dgamma) / len(x)), dgamma, dbeta

    def check(result: tuple) -> None:
        expected = gradients(*(array.astype(np.float64) for array in arrays))
        for got, wanted in zip(result, expected, strict=True):
            assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())

    (x, dy), (gamma, beta) = gaussian(2, *shape), gaussian(2, shape[1], seed=1)
    arrays = dy, x, gamma, x.mean(axis=0), (x.var(axis=0) + EPS) ** -0.5
    inputs = (*tensors(*arrays[:3]), None, None, *tensors(*arrays[3:]), True, EPS, [True] * 3)
    cache = ops.batch_norm_forward(x, gamma, beta)[1]
    peers = {
        "PyTorch": partial(torch.ops.aten.native_batch_norm_backward.default, *inputs),
        "JAX": jitted(gradients, *arrays),
    }
    row = race(lambda: ops.batch_norm_backward(dy, cache), peers, check)
    return note_memory_share(row, 3 * x.nbytes)


def dropout(shape: tuple[int, int]) -> Row:
    def check(result: tuple) -> None:
        kept = result[0] != 0
        assert_allclose(result[0][kept], x[kept] / (1 - DROPOUT), rtol=1e-4)
        assert_allclose(kept.mean(), 1 - DROPOUT, atol=2 / x.size**0.5)  # five deviations

    x, rng = gaussian(*shape), np.random.default_rng(0)
    peers = {
        "PyTorch": partial(torch.dropout, *tensors(x), DROPOUT, True),
        "JAX": jitted(lambda x, key: jax_peer.dropout(x, DROPOUT, key), x, jax.random.key(0)),
    }
    row = race(lambda: ops.dropout_forward(x, DROPOUT, seed=rng), peers, check)
    return note_memory_share(row, 2 * x.nbytes)


def momentum_step(shape: tuple[int, int]) -> Row:
    w, g, velocity = (gaussian(*shape, seed=seed) for seed in range(3))
    step = partial(jax_peer.nesterov, rate=RATE)
    expected = step(w, g + L2 * w.astype(np.float64), velocity)[0]
    fused = partial(
        torch._fused_sgd_,
        *([tensor] for tensor in tensors(w, g, velocity)),
        **{"lr": RATE, "momentum": MOMENTUM, "weight_decay": L2, "dampening": 0.0},
        **{"nesterov": True, "maximize": False, "is_first_step": False},
    )
    row = race(
        lambda: ops.sgd_momentum_step(w, g, velocity, lr=RATE, l2=L2, nesterov=True),
        {"PyTorch": fused, "JAX": jitted_in_place(step, w, g, velocity)},
        lambda _: assert_allclose(w, expected, atol=1e-5),
    )
    return note_memory_share(row, 5 * w.nbytes)


def adam_step(shape: tuple[int, int]) -> Row:
    w, g, m = (gaussian(*shape, seed=seed) for seed in range(3))
    v = np.ones_like(w)
    step = partial(jax_peer.adam, step=10, rate=RATE)
    expected = np.array(step(w, g + L2 * w, m, v)[0])
    fused = partial(
        torch._fused_adam_,
        *([tensor] for tensor in tensors(w, g, m, v)),
        *([], [torch.tensor(10.0)]),
        **{"lr": RATE, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": L2},
        **{"amsgrad": False, "maximize": False},
    )
    row = race(
        lambda: ops.adam_step(w, g, m, v, step=10, lr=RATE, l2=L2),
        {"PyTorch": fused, "JAX": jitted_in_place(step, w, g, m, v)},
        lambda _: assert_allclose(w, expected, atol=2e-6),
    )
    return note_memory_share(row, 7 * w.nbytes)


KERNELS = {
    "BatchNorm forward": batch_norm_forward,
    "BatchNorm backward": batch_norm_backward,
    "Dropout": dropout,
    "Momentum step": momentum_step,
    "Adam step": adam_step,
}
TABLES = {
    title: {"{}×{}".format(*shape): partial(kernel, shape) for shape in SHAPES}
    for title, kernel in KERNELS.items()
} | {
    "Kernels on {}×{}".format(*ODD_SHAPE): {
        name: partial(kernel, ODD_SHAPE) for name, kernel in KERNELS.items()
    }
}
