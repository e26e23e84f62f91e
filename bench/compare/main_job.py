"""Whiten Fashion-MNIST, train for 20 epochs and score the test set, as the example does."""

import numpy as np
import torch
from sklearn.decomposition import PCA

from bench.compare import torch_peer
from bench.compare.recipe import Recipe
from bench.compare.timing import OURS, Row, race
from examples.fashion_mnist import load_fashion_mnist, make_model

PEER = "scikit-learn's PCA, PyTorch"
LEAST_ACCURACY = 0.895


def main_job() -> Row:
    X_train, X_test, y_train, y_test = load_fashion_mnist()
    model = make_model()
    components, mlp = model[0].n_components, model[-1]
    recipe = Recipe(
        (components, *mlp.hidden_layer_sizes, 10),
        mlp.batch_size,
        mlp.batch_norm,
        mlp.dropout,
        l2=mlp.alpha / mlp.batch_size,
    )
    cosine = (1 + np.cos(np.pi * np.arange(mlp.max_iter) / mlp.max_iter)) / 2
    train, accuracy = torch_peer.trainer(recipe), {}

    def ours() -> None:
        accuracy[OURS] = model.fit(X_train, y_train).score(X_test, y_test)

    def peer() -> None:
        pca = PCA(components, whiten=True)
        rates = (mlp.learning_rate_init * cosine).tolist()
        network = train(np.ascontiguousarray(pca.fit_transform(X_train)), y_train, rates)
        with torch.inference_mode():
            logits = network(torch.from_numpy(pca.transform(X_test))).numpy()
        accuracy[PEER] = np.mean(logits.argmax(axis=1) == y_test)

    def check(_: None) -> None:
        np.testing.assert_array_less(LEAST_ACCURACY, accuracy[OURS])

    row = race(ours, {PEER: peer}, check)
    row.notes = {"Accuracy": f"{accuracy[OURS]:.4f}", "Peer's accuracy": f"{accuracy[PEER]:.4f}"}
    return row


TABLES = {"The main job": {"Fashion-MNIST": main_job}}
