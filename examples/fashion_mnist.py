"""Whiten Fashion-MNIST and train a network on it.

The data is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence).
"""

import gzip
import time
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.datasets import fetch_openml
from sklearn.pipeline import Pipeline, make_pipeline

from fastnn import PCA, MLPClassifier

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # the package dataset-fashion-mnist
TRAINING_ROWS = 60_000


@cache
def load_fashion_mnist() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """X_train, X_test, y_train, y_test, with rows of 784 float32 pixels in [0, 1].

    Reads Debian's files where they are installed, and otherwise downloads from OpenML, once.
    """
    if DEBIAN_FOLDER.is_dir():
        pixels = _read("images-idx3", header=16).reshape(-1, 784)
        labels = _read("labels-idx1", header=8)
    else:
        pixels, labels = fetch_openml(
            "Fashion-MNIST", version=1, return_X_y=True, as_frame=False, parser="liac-arff"
        )
    X, y = np.divide(pixels, 255, dtype=np.float32, order="C"), labels.astype(np.int64)
    return X[:TRAINING_ROWS], X[TRAINING_ROWS:], y[:TRAINING_ROWS], y[TRAINING_ROWS:]


def _read(kind: str, header: int) -> np.ndarray:
    files = [DEBIAN_FOLDER / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
    return np.concatenate(
        [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=header) for f in files]
    )


def make_model() -> Pipeline:
    return make_pipeline(
        PCA(192, whiten=True, eps=0.3),
        MLPClassifier(
            (512, 256),
            batch_norm=True,
            dropout=0.2,
            solver="sgd",
            learning_rate="cosine",
            learning_rate_init=0.2,
            alpha=0.0512,  # divided by the batch size, as in scikit-learn: an L2 of 2e-4
            batch_size=256,
            max_iter=10,
            random_state=0,
        ),
    )


def main() -> None:
    X_train, X_test, y_train, y_test = load_fashion_mnist()
    model = make_model().set_params(mlpclassifier__progress=True)
    start = time.perf_counter()
    model.fit(X_train, y_train)
    print(f"Trained on {len(X_train):,} images in {time.perf_counter() - start:.2f} s")
    print(f"Test accuracy: {model.score(X_test, y_test):.4f}")


if __name__ == "__main__":
    main()
