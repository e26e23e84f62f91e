"""A few rows at a time: `partial_fit` beside one jitted JAX step and one PyTorch step."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

from bench.compare import jax_peer, torch_peer
from bench.compare.recipe import Recipe
from bench.compare.timing import Call, Row, race
from fastnn import MLPClassifier, MLPRegressor

CALLS = 200
TUNED = [((6, 64, 64, 3), 48), ((30, 100, 2), 1), ((120, 200, 100, 4), 32), ((384, 256, 8), 100)]
UNSEEN = [((11, 32, 32, 32, 5), 8), ((57, 150, 7), 20), ((200, 96, 48, 12), 64)]

Batches = list[tuple[np.ndarray, ...]]


def squared_error(xp, outputs, y):
    return ((outputs - y) ** 2).sum() / (2 * len(y))


def cross_entropy(xp, outputs, y):
    if xp is torch:
        return torch.nn.functional.cross_entropy(outputs, y)
    return -jnp.sum(jax.nn.log_softmax(outputs) * jax.nn.one_hot(y, outputs.shape[1])) / len(y)


def policy_loss(xp, outputs, y):
    """y holds each row's action and its advantage."""
    if xp is torch:
        taken = outputs.log_softmax(1).gather(1, y[:, :1].long())[:, 0]
    else:
        taken = (jax.nn.log_softmax(outputs) * jax.nn.one_hot(y[:, 0], outputs.shape[1])).sum(1)
    return -(taken * y[:, 1]).mean()


def policy_gradient(y, logits):
    logs = logits - logits.max(axis=1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
    taken, advantage = np.arange(logits.shape[1]) == y[:, :1], y[:, 1:]
    return -advantage[:, 0] * logs[taken], advantage * (np.exp(logs) - taken)


def jax_steps(recipe: Recipe, loss: Callable) -> tuple[Callable, Callable]:
    """A step, which donates its state and does not wait for its result; and the logits."""
    state, count = jax.tree.map(jnp.copy, jax_peer.initial_state(recipe)[0]), jnp.zeros(())

    def outputs(p, X):
        return jax_peer.forward(recipe, p, [], X, None)[0]

    @partial(jax.jit, donate_argnums=(0, 1))
    def jitted(state, count, X, y):
        gradients = jax.grad(lambda p: loss(jnp, outputs(p, X), y))(jax_peer.parameters_of(state))
        return {
            name: jax_peer.adam(w, gradients[name], m, v, count + 1, recipe.rate)
            for name, (w, m, v) in state.items()
        }, count + 1

    def step(X, y):
        nonlocal state, count
        state, count = jitted(state, count, X, y)
        return state

    logits = jax.jit(lambda state, X: outputs(jax_peer.parameters_of(state), X))
    return step, lambda X: np.asarray(logits(state, X))


def torch_steps(recipe: Recipe, loss: Callable) -> tuple[Callable, Callable]:
    model = torch_peer.network(recipe)
    optimiser = torch.optim.Adam(model.parameters(), recipe.rate, fused=True)

    def step(X, y):
        optimiser.zero_grad()
        loss(torch, model(torch.from_numpy(X)), torch.from_numpy(y)).backward()
        optimiser.step()

    return step, torch.no_grad()(lambda X: model(torch.from_numpy(X)).numpy())


def per_call(row: Row, least: float) -> Row:
    row.seconds = {name: seconds / CALLS for name, seconds in row.seconds.items()}
    row.failure = f"under {least}x" * (row.ratio < least)
    return row


def stream(step: Callable, batches: Batches) -> Call:
    return lambda: jax.block_until_ready([step(*batch) for batch in batches][-1])


def small_calls(widths: tuple[int, ...], rows: int, classifies: bool, unit: float = 1) -> Row:
    """With a `unit`, only fastnn gets raw numbers. The peers get them standardised for free."""
    rng, recipe = np.random.default_rng(0), Recipe(widths, rows, solver="adam", rate=1e-3)
    X = rng.standard_normal((CALLS, rows, widths[0]), np.float32)
    y = np.float32(X @ rng.standard_normal((widths[0], widths[-1])) / widths[0] ** 0.5)
    y = y.argmax(axis=2) if classifies else y
    raw = X if unit == 1 else unit * (X + 3), y if classifies or unit == 1 else unit * (y + 3)
    model = (MLPClassifier if classifies else MLPRegressor)(hidden_layer_sizes=widths[1:-1])
    first = {"classes": np.arange(widths[-1])} if classifies else {}
    model.set_params(random_state=0).partial_fit(raw[0][0], raw[1][0], **first)
    loss, batches = cross_entropy if classifies else squared_error, list(zip(X, y, strict=True))
    peers = {
        "JAX": stream(jax_steps(recipe, loss)[0], batches),
        "PyTorch": stream(torch_steps(recipe, loss)[0], batches),
    }

    def check(_: object) -> None:
        assert model.score(np.concatenate(raw[0]), np.concatenate(raw[1])) > 0.5

    ours = stream(model.partial_fit, list(zip(*raw, strict=True)))
    ours()  # twelve classes take a second pass to reach the check's score, in scikit-learn too
    return per_call(race(ours, peers, check, 2), 1.2)


def policy(players: int = 32, moves: int = 20) -> Row:
    """The manual's loop without its environment: a prediction for each move, and then a step."""
    rng, recipe = np.random.default_rng(0), Recipe((2, 32, 3), 0, solver="adam", rate=0.01)
    states = rng.standard_normal((moves, players, 2), np.float32)
    X, actions = np.concatenate(states), rng.integers(3, size=moves * players)
    y = np.float32(np.c_[actions, (actions == 1) - 1 / 3])
    model = MLPRegressor(policy_gradient, 32, n_outputs=3, batch_size="full", random_state=0)
    model.set_params(learning_rate_init=recipe.rate).partial_fit(X, y)

    def loop(step: Callable, logits: Callable) -> Call:
        def episode() -> object:
            for state in states:
                logits(state)
            return step(X, y)

        return stream(episode, [()] * CALLS)

    def check(_: object) -> None:
        assert (model.predict(X).argmax(axis=1) == 1).all()

    peers = {"JAX": jax_steps(recipe, policy_loss), "PyTorch": torch_steps(recipe, policy_loss)}
    loops = {name: loop(*functions) for name, functions in peers.items()}
    return per_call(race(loop(model.partial_fit, model.predict), loops, check), 1)


def cases(classifies: bool, unit: float = 1) -> dict[str, Callable[[], Row]]:
    return {
        f"{'-'.join(map(str, widths))}, {rows} rows": partial(
            small_calls, widths, rows, classifies, unit
        )
        for widths, rows in TUNED + UNSEEN
    }


TABLES = {
    "A regressor's `partial_fit`": cases(classifies=False),
    "A classifier's `partial_fit`": cases(classifies=True),
    "A regressor's `partial_fit`, on unscaled X and y": cases(classifies=False, unit=50),
    "A policy gradient": {"2-32-3, 20 moves of 32 players": policy},
}
