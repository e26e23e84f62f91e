"""One epoch of training. "BN" is BatchNorm and dropout, which scikit-learn has to leave out."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn import clone, neural_network

import fastnn
from bench.compare import jax_peer, limits, torch_peer
from bench.compare.inputs import inputs
from bench.compare.recipe import Recipe
from bench.compare.report import durations
from bench.compare.timing import MIXED, OURS, Row, alternate, race
from fastnn.augment import Compose, Flip, Shift

BN = {"batch_norm": True, "dropout": 0.2}
CASES = {  # the recipe, and its rows
    "A": (Recipe((784, 100, 10), 200), 60_000),
    "B": (Recipe((784, 256, 128, 10), 128, **BN), 60_000),
    "C": (Recipe((54, 128, 64, 7), 128, **BN), 60_000),
    "D": (Recipe((54, 64, 64, 7), 32, **BN), 60_000),
    "E": (Recipe((54, 100, 7), 200), 60_000),
    "F": (Recipe((784, 1024, 1024, 10), 256, **BN), 15_360),
}
DENSE = [  # on centred inputs, which have no zeros to skip
    (Recipe((768, 100, 20), 200), 60_000),
    (Recipe((384, 256, 20), 200), 60_000),
    (Recipe((784, 300, 100, 10), 100), 60_000),
    (Recipe((512, 1024, 1024, 10), 256, activation="tanh"), 15_360),
]
UNTUNED = [  # dense too. These played no part in tuning
    (Recipe((1536, 128, 64, 5), 128), 8000),
    (Recipe((200, 400, 400, 30), 512, activation="tanh"), 8192),
    (Recipe((300, 70, 3), 64), 30_000),
    (Recipe((90, 180, 90, 12), 96, **BN), 24_000),
    (Recipe((1000, 640, 100), 1000), 6000),
]
SOLVERS = {"SGD": {"solver": "sgd", "rate": 0.01}, "Adam": {"solver": "adam", "rate": 0.001}}


def epoch(recipe: Recipe, rows: int, dense: bool = False) -> Row:
    X, y = inputs(recipe.widths, rows)
    X = X - X.mean(axis=0) if dense else X
    ours = fastnn.MLPClassifier(max_iter=1, **recipe.fastnn_parameters())
    theirs = neural_network.MLPClassifier(max_iter=1, **recipe.sklearn_parameters())
    peers = {
        "scikit-learn": partial(theirs.fit, X, y),
        "PyTorch": partial(torch_peer.trainer(recipe), X, y, [recipe.rate]),
        "torch.compile": partial(torch_peer.trainer(recipe, compiled=True), X, y, [recipe.rate]),
        "JAX": jax_peer.trainer(recipe, X, y),
    }
    mixed = clone(ours).set_params(precision="mixed")
    if dense:
        peers = {MIXED: partial(mixed.fit, X, y)} | peers

    def check(model: fastnn.MLPClassifier) -> None:
        # JAX trains from the same weights on other batches, in X's units, and reports no L2 term.
        raw = clone(model).set_params(standardize=False).fit(X, y)
        penalty = recipe.l2 / 2 * sum(np.sum(w**2) for w in raw.coefs_)
        np.testing.assert_allclose(raw.loss_ - penalty, peers["JAX"](), rtol=0.03)
        # The default may rescale columns, and then follows another path.
        assert model.score(X, y) >= 0.97 * raw.score(X, y)
        if dense:
            np.testing.assert_allclose(peers[MIXED]().loss_, model.loss_, rtol=0.01)

    row = race(partial(ours.fit, X, y), peers, check, finals=6)
    limit = limits.flops_per_second()
    share = rows * recipe.flops_per_row / row.seconds[OURS] / limit
    row.notes["Share of the dense limit"] = f"{share:.0%} of {limit / 1e9:.0f} GFLOP/s"
    return row


def augmented_epoch(dtype: str) -> Row:
    """Case B with Shift and Flip, beside the same epoch without them."""
    recipe, rows = CASES["B"]
    X, y = inputs(recipe.widths, rows)
    images = (np.rint(255 * X).astype(dtype) if dtype == "uint8" else X).reshape(rows, 28, 28)
    seconds = alternate(
        {
            name: partial(
                fastnn.MLPClassifier(max_iter=1, augment=augment, **recipe.fastnn_parameters()).fit,
                images,
                y,
            )
            for name, augment in {
                "plain": None,
                "augmented": Compose([Shift(x=(-2, 2), y=(-2, 2)), Flip()]),
            }.items()
        }
    )
    cost = seconds["augmented"] / seconds["plain"]
    notes = durations(seconds) | {"Ratio": f"{cost:.2f}"}
    return Row(notes=notes, failure="over 1.3 times" * (cost > 1.3))


TABLES = {
    f"Training with {name}": {
        f"{letter}: {recipe}": partial(epoch, replace(recipe, **solver), rows)
        for letter, (recipe, rows) in CASES.items()
    }
    for name, solver in SOLVERS.items()
}
TABLES |= {
    f"Dense training with {name}": {
        str(recipe): partial(epoch, replace(recipe, **solver), rows, dense=True)
        for recipe, rows in DENSE
    }
    for name, solver in SOLVERS.items()
} | {
    "Dense training with Adam, on shapes that nothing was tuned on": {
        f"{recipe}, {rows:,} rows": partial(
            epoch, replace(recipe, **SOLVERS["Adam"]), rows, dense=True
        )
        for recipe, rows in UNTUNED
    },
    "Case B with Shift and Flip": {
        dtype: partial(augmented_epoch, dtype) for dtype in ("uint8", "float32")
    },
}
