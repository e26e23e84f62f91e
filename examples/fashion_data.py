"""Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT)."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.datasets import fetch_openml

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
