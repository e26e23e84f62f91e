"""Two-pass float64 twins of the preprocessing kernels."""

import numpy as np


def moments(X, weights=None):
    """Rows of count, mean, squares, low and high, without NaN and rows of weight 0."""
    X = np.asarray(X, np.float64)
    weights = np.ones(len(X)) if weights is None else weights
    table = []
    for column in X.T:
        kept = ~np.isnan(column) & (weights > 0)
        x, w = column[kept], weights[kept]
        mean = x[0] + np.average(x - x[0], weights=w) if len(x) else 0
        extremes = x.min(initial=np.inf), x.max(initial=-np.inf)
        table.append([w.sum(), mean, w @ (x - mean) ** 2, *extremes])
    return np.array(table).T


def centred(X):
    return np.asarray(X, np.float64) - moments(X)[1]


def standardised(X):
    deviations = np.sqrt(np.nanmean(centred(X) ** 2, axis=0))
    return centred(X) / np.where(deviations > 0, deviations, 1)


def min_max_scaled(X, low=0, high=1):
    least, most = moments(X)[3:]
    ranges = np.where(most > least, most - least, 1)
    return (np.asarray(X, np.float64) - least) / ranges * (high - low) + low


def principal_axes(X):
    """Variances, and axes whose largest entry is positive."""
    _, values, axes = np.linalg.svd(centred(X), full_matrices=False)
    peaks = axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)]
    return values**2 / (len(X) - 1), axes * np.sign(peaks)[:, None]


def covariance(X):
    return np.atleast_2d(np.cov(np.asarray(X, np.float64), rowvar=False))


def correlated(rows, columns, decay=1.0, seed=0):
    """Off-centre float32 rows whose k-th variance is about k ** -decay."""
    rng = np.random.default_rng(seed)
    rank = min(rows, columns)
    axes = np.linalg.qr(rng.standard_normal((columns, rank)))[0].T
    scores = rng.standard_normal((rows, rank)) * np.arange(1, rank + 1) ** (-decay / 2)
    return (scores @ axes + rng.standard_normal(columns)).astype(np.float32)
