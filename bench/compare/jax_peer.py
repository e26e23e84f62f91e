"""Training and prediction in JAX. A whole epoch is one compiled scan."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.compare.recipe import MOMENTUM, Recipe

Tree = Any


def dropout(x: jax.Array, rate: float, key: jax.Array) -> jax.Array:
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)


def batch_norm(x: jax.Array, gamma: jax.Array, beta: jax.Array, running: Tree) -> Tree:
    """The output, and the new running mean and variance."""
    mean, variance = x.mean(axis=0), x.var(axis=0)
    unbiased = variance * (len(x) / (len(x) - 1))
    running = 0.9 * running[0] + 0.1 * mean, 0.9 * running[1] + 0.1 * unbiased
    return (x - mean) * (gamma * jax.lax.rsqrt(variance + 1e-5)) + beta, running


def nesterov(w: Tree, g: Tree, velocity: Tree, rate: float) -> Tree:
    velocity = MOMENTUM * velocity - rate * g
    return w + MOMENTUM * velocity - rate * g, velocity


def adam(w: Tree, g: Tree, m: Tree, v: Tree, step: Any, rate: float) -> Tree:
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    rate = rate * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return w - rate * m / (jnp.sqrt(v) + 1e-8), m, v


def initial_state(recipe: Recipe) -> Tree:
    """Each parameter by name with its optimiser's state, and the running statistics."""
    rng = np.random.default_rng(0)
    parameters, running = {}, []
    for layer, (fan_in, fan_out) in enumerate(recipe.shapes):
        bound = (6 / (fan_in + fan_out)) ** 0.5
        parameters[f"w{layer}"] = jnp.float32(rng.uniform(-bound, bound, (fan_in, fan_out)))
        parameters[f"b{layer}"] = jnp.zeros(fan_out)
        if recipe.batch_norm and layer < len(recipe.shapes) - 1:
            parameters[f"gamma{layer}"] = jnp.ones(fan_out)
            running.append((jnp.zeros(fan_out), jnp.ones(fan_out)))
    slots = 2 if recipe.solver == "adam" else 1
    return {name: (w, *[jnp.zeros_like(w)] * slots) for name, w in parameters.items()}, running


def trainer(recipe: Recipe, X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
    """A call that trains one epoch, without its last short batch, and returns the mean loss."""
    activation = getattr(jax.nn, recipe.activation)
    last = len(recipe.shapes) - 1

    def loss(p: Tree, running: Tree, x: jax.Array, labels: jax.Array, keys: jax.Array) -> Tree:
        running = list(running)
        for layer in range(last):
            x, bias = x @ p[f"w{layer}"], p[f"b{layer}"]
            if recipe.batch_norm:
                x, running[layer] = batch_norm(x, p[f"gamma{layer}"], bias, running[layer])
            else:
                x = x + bias
            x = activation(x)
            if recipe.dropout:
                x = dropout(x, recipe.dropout, keys[layer])
        log_proba = jax.nn.log_softmax(x @ p[f"w{last}"] + p[f"b{last}"])
        return -jnp.sum(log_proba * jax.nn.one_hot(labels, recipe.widths[-1])) / len(x), running

    def update(name: str, state: Tree, g: jax.Array, step: jax.Array) -> Tree:
        w = state[0]
        if name.startswith("w"):
            g = g + recipe.l2 * w
        if recipe.solver == "adam":
            return adam(w, g, *state[1:], step, recipe.rate)
        return nesterov(w, g, state[1], recipe.rate)

    @jax.jit
    def epoch(start: Tree, X: jax.Array, y: jax.Array, batches: jax.Array, key: jax.Array) -> Tree:
        def train_step(carry: Tree, inputs: Tree) -> Tree:
            (state, running), (rows, step, keys) = carry, inputs
            parameters = {name: slots[0] for name, slots in state.items()}
            (value, running), grads = jax.value_and_grad(loss, has_aux=True)(
                parameters, running, X[rows], y[rows], keys
            )
            state = {name: update(name, state[name], grads[name], step) for name in state}
            return (state, running), value

        steps = jnp.arange(1.0, len(batches) + 1)
        keys = jax.random.split(key, (len(batches), last))
        end, losses = jax.lax.scan(train_step, start, (batches, steps, keys))
        return end, losses.mean()

    inputs = initial_state(recipe), jnp.asarray(X), jnp.asarray(y)
    rng, first_key = np.random.default_rng(0), jax.random.key(0)  # "rbg" keys are slower on a CPU
    used = len(X) - len(X) % recipe.batch_size

    def train() -> float:
        batches = rng.permutation(len(X))[:used].reshape(-1, recipe.batch_size)
        return float(jax.block_until_ready(epoch(*inputs, batches, first_key))[1])

    return train


def predictor(coefs: list[np.ndarray], intercepts: list[np.ndarray]) -> Callable:
    """The compiled `predict_proba` of a ReLU network."""

    @jax.jit
    def predict_proba(x: jax.Array) -> jax.Array:
        for w, b in zip(coefs[:-1], intercepts[:-1], strict=True):
            x = jax.nn.relu(x @ w + b)
        return jax.nn.softmax(x @ coefs[-1] + intercepts[-1])

    return predict_proba
