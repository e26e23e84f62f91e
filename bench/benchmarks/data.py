"""Seeded inputs for the comparison and the asv suites."""

import numpy as np
from scipy import sparse


def gaussian(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def correlated(rows: int, columns: int) -> np.ndarray:
    """Off-centre rows whose variances fall as 1/k along random axes, as in natural data."""
    rank = min(rows, columns)
    axes = np.linalg.qr(gaussian(columns, rank, seed=1))[0].T
    spreads = np.arange(1, rank + 1, dtype=np.float32)[:, None] ** -0.5
    return gaussian(rows, rank) @ (spreads * axes) + gaussian(columns, seed=2)


def labels(X: np.ndarray, classes: int) -> np.ndarray:
    """Classes that a network can learn: the largest of some random projections of each row."""
    scores = X @ gaussian(X.shape[1], classes, seed=3)
    return (scores - scores.mean(axis=0)).argmax(axis=1)


def classification(rows: int, columns: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    X = gaussian(rows, columns)
    return X, labels(X, classes)


def regression(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    X = gaussian(rows, columns)
    return X, np.tanh(X @ gaussian(columns, seed=3) / columns**0.5)


def documents(rows: int, columns: int, classes: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Bags of 50 words that follow Zipf's law. 15% of them come from the class's own ranking."""
    rng, words = np.random.default_rng(0), 50
    y = rng.integers(classes, size=rows)
    ranks = (columns ** rng.random((rows, words))).astype(int) - 1
    shifts = (rng.random((rows, words)) < 0.15) * (y[:, None] + 1) * (columns // (classes + 1))
    values, indices = np.full(rows * words, words**-0.5, np.float32), (ranks + shifts) % columns
    X = sparse.csr_array((values, indices.ravel(), np.arange(rows + 1) * words), (rows, columns))
    X.sum_duplicates()
    return X, y
