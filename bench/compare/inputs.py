"""Inputs that several sections share."""

from functools import cache

import numpy as np

from bench.benchmarks.data import classification
from examples.fashion_mnist import load_fashion_mnist

fashion_mnist = cache(load_fashion_mnist)


def inputs(widths: tuple[int, ...], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """For a network of these layers: Fashion-MNIST if it has 784 inputs, else Gaussian data."""
    if widths[0] != 784:
        return classification(rows, widths[0], widths[-1])
    X, _, y, _ = fashion_mnist()
    return X[:rows], y[:rows]
