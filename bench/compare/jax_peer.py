"""Training and prediction in JAX. A whole epoch is one compiled scan."""

from collections.abc import Callable, Iterable
from functools import partial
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
    """Each parameter by name with its optimiser's state, and the running statistics.

    The draws are scikit-learn's and fastnn's, so that a short epoch's losses can be compared.
    """
    rng = np.random.RandomState(0)
    parameters, running = {}, []
    for layer, (fan_in, fan_out) in enumerate(recipe.shapes):
        bound = (6 / (fan_in + fan_out)) ** 0.5
        parameters[f"w{layer}"] = jnp.float32(rng.uniform(-bound, bound, (fan_in, fan_out)))
        parameters[f"b{layer}"] = jnp.float32(rng.uniform(-bound, bound, fan_out))
        if recipe.batch_norm and layer < len(recipe.shapes) - 1:
            parameters[f"b{layer}"] = jnp.zeros(fan_out)  # BatchNorm's offset
            parameters[f"gamma{layer}"] = jnp.ones(fan_out)
            running.append((jnp.zeros(fan_out), jnp.ones(fan_out)))
    slots = 2 if recipe.solver == "adam" else 1
    return {name: (w, *[jnp.zeros_like(w)] * slots) for name, w in parameters.items()}, running


def forward(recipe: Recipe, p: Tree, running: Tree, x: jax.Array, keys: jax.Array | None) -> Tree:
    """The logits and the new running statistics. Without dropout's keys, as in prediction."""
    running, last = list(running), len(recipe.shapes) - 1
    for layer in range(last):
        x, bias = x @ p[f"w{layer}"], p[f"b{layer}"]
        if not recipe.batch_norm:
            x = x + bias
        elif keys is None:
            mean, variance = running[layer]
            x = (x - mean) * (p[f"gamma{layer}"] * jax.lax.rsqrt(variance + 1e-5)) + bias
        else:
            x, running[layer] = batch_norm(x, p[f"gamma{layer}"], bias, running[layer])
        x = getattr(jax.nn, recipe.activation)(x)
        if recipe.dropout and keys is not None:
            x = dropout(x, recipe.dropout, keys[layer])
    return x @ p[f"w{last}"] + p[f"b{last}"], running


def parameters_of(state: Tree) -> Tree:
    return {name: slots[0] for name, slots in state.items()}


def fitter(recipe: Recipe) -> Callable[[Any, Any, Iterable[float]], tuple[Tree, float]]:
    """A call that trains from the first weights, for one epoch at each given rate.

    It leaves out each epoch's last short batch, and returns the model and its last mean loss.
    """

    def loss(p: Tree, running: Tree, x: jax.Array, labels: jax.Array, keys: jax.Array) -> Tree:
        logits, running = forward(recipe, p, running, x, keys)
        if recipe.widths[-1] == 1:  # a regression
            return jnp.mean((logits[:, 0] - labels) ** 2) / 2, running
        hits = jax.nn.one_hot(labels, recipe.widths[-1])
        return -jnp.sum(jax.nn.log_softmax(logits) * hits) / len(x), running

    def update(name: str, state: Tree, g: jax.Array, step: jax.Array, rate: float) -> Tree:
        w = state[0]
        if name.startswith("w"):
            g = g + recipe.l2 * w
        if recipe.solver == "adam":
            return adam(w, g, *state[1:], step, rate)
        return nesterov(w, g, state[1], rate)

    @jax.jit
    def epoch(
        start: Tree, X: jax.Array, y: jax.Array, batches: jax.Array, done: int, rate: float
    ) -> Tree:
        def train_step(carry: Tree, inputs: Tree) -> Tree:
            (state, running), (rows, step, keys) = carry, inputs
            (value, running), grads = jax.value_and_grad(loss, has_aux=True)(
                parameters_of(state), running, X[rows], y[rows], keys
            )
            state = {name: update(name, state[name], grads[name], step, rate) for name in state}
            return (state, running), value

        steps = done * len(batches) + jnp.arange(1.0, len(batches) + 1)
        key = jax.random.key(done)  # "rbg" keys are slower on a CPU
        keys = jax.random.split(key, (len(batches), len(recipe.shapes) - 1))
        end, losses = jax.lax.scan(train_step, start, (batches, steps, keys))
        return end, losses.mean()

    start, rng = initial_state(recipe), np.random.default_rng(0)

    def fit(X: Any, y: Any, rates: Iterable[float]) -> tuple[Tree, float]:
        model, X, y = start, jnp.asarray(X), jnp.asarray(y)
        used = len(X) - len(X) % recipe.batch_size
        for done, rate in enumerate(rates):
            batches = rng.permutation(len(X))[:used].reshape(-1, recipe.batch_size)
            model, mean_loss = epoch(model, X, y, batches, done, rate)
        return jax.block_until_ready(model), float(mean_loss)

    return fit


def trainer(recipe: Recipe, X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
    """A call that trains one epoch, on arrays that JAX already holds, and returns its loss."""
    fit, inputs = fitter(recipe), (jnp.asarray(X), jnp.asarray(y))
    return lambda: fit(*inputs, [recipe.rate])[1]


@partial(jax.jit, static_argnums=0)
def logits(recipe: Recipe, model: Tree, x: jax.Array) -> jax.Array:
    return forward(recipe, parameters_of(model[0]), model[1], x, None)[0]


def predictor(coefs: list[np.ndarray], intercepts: list[np.ndarray]) -> Callable:
    """The compiled `predict_proba` of a ReLU network."""

    @jax.jit
    def predict_proba(x: jax.Array) -> jax.Array:
        for w, b in zip(coefs[:-1], intercepts[:-1], strict=True):
            x = jax.nn.relu(x @ w + b)
        return jax.nn.softmax(x @ coefs[-1] + intercepts[-1])

    return predict_proba
