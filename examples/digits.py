"""Whiten the bundled digits and train a network, beside scikit-learn: `make demo`."""

import time
import warnings

import numpy as np
from sklearn import decomposition, neural_network
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import fastnn

# scikit-learn has no BatchNorm, dropout or cosine schedule. All else is the same.
SHARED = {
    "hidden_layer_sizes": (256, 128),
    "solver": "sgd",
    "learning_rate_init": 0.1,
    "alpha": 0.0128,
    "batch_size": 128,
    "max_iter": 20,
    "random_state": 0,
}
MODELS = {
    "fastnn": make_pipeline(
        fastnn.PCA(32, whiten=True),
        fastnn.MLPClassifier(**SHARED, batch_norm=True, dropout=0.2, learning_rate="cosine"),
    ),
    "scikit-learn": make_pipeline(
        decomposition.PCA(32, whiten=True), neural_network.MLPClassifier(**SHARED)
    ),
}


def main() -> None:
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(np.float32(X / 16), y, random_state=0)
    warnings.simplefilter("ignore", ConvergenceWarning)  # 20 epochs are all that is asked for
    print(f"PCA whitening and a 32-256-128-10 network, on {len(X_train):,} handwritten digits\n")
    print(f"{'':14}{'test accuracy':>14}{'fit, best of 5':>18}")
    for name, model in MODELS.items():
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            model.fit(X_train, y_train)
            seconds.append(time.perf_counter() - start)
        print(f"{name:14}{model.score(X_test, y_test):14.3f}{min(seconds) * 1000:15.0f} ms")


if __name__ == "__main__":
    main()
