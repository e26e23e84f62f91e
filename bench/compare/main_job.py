"""Whiten Fashion-MNIST, train and score the test set, as the example does.

Each peer whitens with scikit-learn's PCA, and trains the same network.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from sklearn.decomposition import PCA

from bench.compare import jax_peer, torch_peer
from bench.compare.inputs import fashion_mnist
from bench.compare.recipe import Recipe
from bench.compare.timing import MIXED, OURS, Row, race
from examples.fashion_mnist import make_model

LEAST_ACCURACY = 0.903


def main_job() -> Row:
    X_train, X_test, y_train, y_test = fashion_mnist()
    whitening, mlp = make_model()
    recipe = Recipe(
        (whitening.n_components, *mlp.hidden_layer_sizes, 10),
        mlp.batch_size,
        mlp.batch_norm,
        mlp.dropout,
        l2=mlp.alpha / mlp.batch_size,
    )
    cosine = (1 + np.cos(np.pi * np.arange(mlp.max_iter) / mlp.max_iter)) / 2
    rates = (mlp.learning_rate_init * cosine).tolist()
    fit_jax, fit_torch, accuracy = jax_peer.fitter(recipe), torch_peer.trainer(recipe), {}

    def ours(name: str, precision: str) -> None:
        model = make_model().set_params(mlpclassifier__precision=precision)
        accuracy[name] = model.fit(X_train, y_train).score(X_test, y_test)

    def with_jax(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        return np.asarray(jax_peer.logits(recipe, fit_jax(train, y_train, rates)[0], test))

    def with_torch(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        network = fit_torch(train, y_train, rates)
        with torch.inference_mode():
            return network(torch.from_numpy(test)).numpy()

    def peer(name: str, logits: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        pca = PCA(whitening.n_components)
        train, test = np.ascontiguousarray(pca.fit_transform(X_train)), pca.transform(X_test)
        for part in (train, test):
            part /= np.sqrt(pca.explained_variance_ + whitening.eps)
        accuracy[name] = np.mean(logits(train, test).argmax(axis=1) == y_test)

    def check(_: None) -> None:
        np.testing.assert_array_less(LEAST_ACCURACY, accuracy[OURS])

    others = {
        MIXED: partial(ours, MIXED, "mixed"),
        "JAX": partial(peer, "JAX", with_jax),
        "PyTorch": partial(peer, "PyTorch", with_torch),
    }
    row = race(partial(ours, OURS, "float32"), others, check)
    row.notes["Accuracy, in that order"] = ", ".join(f"{accuracy[n]:.4f}" for n in row.seconds)
    return row


TABLES = {"The main job": {"Fashion-MNIST": main_job}}
