"""Float64 NumPy twins of the kernels and the network."""

import math

import numpy as np
from scipy.special import expit, huber, log_expit, log_softmax, ndtr, xlogy

ACTIVATIONS = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.where(z > 0, z, 0.01 * z),
    "logistic": expit,
    "tanh": np.tanh,
    "gelu": lambda z: z * ndtr(z),
    "silu": lambda z: z * expit(z),
}


def tweedie(z, y, p):
    return (
        y ** (2 - p) / (1 - p) / (2 - p)
        - y * np.exp((1 - p) * z) / (1 - p)
        + np.exp((2 - p) * z) / (2 - p)
    )


LOSSES = {  # of each row; some take a parameter for each output
    "softmax_log": lambda z, y: -log_softmax(z, axis=1)[np.arange(len(y)), y],
    "logistic_log": lambda z, y: -(y * log_expit(z) + (1 - y) * log_expit(-z)).sum(axis=1),
    "squared_error": lambda z, y: 0.5 * ((z - y) ** 2).sum(axis=1),
    "absolute_error": lambda z, y: np.abs(z - y).sum(axis=1),
    "huber": lambda z, y, delta: huber(delta, z - y).sum(axis=1),
    "quantile": lambda z, y, level: np.maximum(level * (y - z), (level - 1) * (y - z)).sum(axis=1),
    "gamma": lambda z, y: (z - np.log(y) + y * np.exp(-z) - 1).sum(axis=1),
    "tweedie": lambda z, y, power: tweedie(z, y, power).sum(axis=1),
    "poisson": lambda z, y: (xlogy(y, y) - y * z - y + np.exp(z)).sum(axis=1),
}


def loss_name(model):
    by_link = {"softmax": "softmax_log", "logistic": "logistic_log"}
    return by_link.get(model.out_activation_, model.loss)


def batch_norm(x, gamma, beta, mean=None, var=None, eps=1e-5):
    x = np.asarray(x, float)
    if mean is None:
        mean, var = x.mean(axis=0), x.var(axis=0)
    return (x - mean) / np.sqrt(np.asarray(var, float) + eps) * gamma + beta


def batch_norm_backward(dy, x, gamma, eps=1e-5):
    dy, x = np.asarray(dy, float), np.asarray(x, float)
    standard = batch_norm(x, 1, 0, eps=eps)
    dgamma, dbeta = (dy * standard).sum(axis=0), dy.sum(axis=0)
    dx = gamma / np.sqrt(x.var(axis=0) + eps) * (dy - (dbeta + standard * dgamma) / len(x))
    return dx, dgamma, dbeta


def momentum_step(w, grad, v, lr, momentum, l2, nesterov):
    g = grad + l2 * w.astype(float)
    v = momentum * v.astype(float) - lr * g
    return w + (momentum * v - lr * g if nesterov else v), v


def adam_step(w, grad, m, v, step, lr, beta_1, beta_2, eps, l2):
    g = grad + l2 * w.astype(float)
    m = beta_1 * m.astype(float) + (1 - beta_1) * g
    v = beta_2 * v.astype(float) + (1 - beta_2) * g**2
    rate = lr * np.sqrt(1 - beta_2**step) / (1 - beta_1**step)
    return w - rate * m / (np.sqrt(v) + eps), m, v


def logits(arrays, X, activation, training=False, masks=None, frozen=0):
    """`arrays` is keyed like a model's attributes; `masks` multiply each layer's input."""
    z = np.asarray(X, float)
    for i, (w, b) in enumerate(zip(arrays["coefs_"], arrays["intercepts_"], strict=True)):
        z = (z * masks[i] if masks else z) @ np.asarray(w, float) + b
        if i == len(arrays["coefs_"]) - 1:
            return z
        if "bn_scales_" in arrays:
            running = (
                ()
                if training and i >= frozen
                else (arrays["bn_means_"][i], arrays["bn_variances_"][i])
            )
            z = batch_norm(z, arrays["bn_scales_"][i], arrays["bn_offsets_"][i], *running)
        z = ACTIVATIONS[activation](z)


def relu_classifier(arrays, X, y, weights):
    """The mean loss of a network with one hidden layer, and its gradients in the `arrays`.

    The weights have a mean of 1 over all batches.
    """
    first, second, first_bias, second_bias = arrays
    hidden, shares = np.maximum(X @ first + first_bias, 0), weights[:, None] / len(weights)
    logs, hits = log_softmax(hidden @ second + second_bias, axis=1), np.eye(len(second_bias))[y]
    errors = shares * (np.exp(logs) - hits)
    deltas = errors @ second.T * (hidden > 0)
    gradients = X.T @ deltas, hidden.T @ errors, deltas.sum(axis=0), errors.sum(axis=0)
    return -(shares * hits * logs).sum(), gradients


def mixed_matmul(a, b, most_terms=128, levels=4095):
    """a @ b, with each row of a and column of b rounded to a scale of its own in each pass."""

    def rounded(x, axis):
        bound = np.maximum(np.abs(x).max(axis, keepdims=True), np.float32(1e-30))
        return np.rint(x * (levels / bound)).astype(float) * (bound / levels)

    step = math.ceil(len(b) / math.ceil(len(b) / most_terms))
    return sum(
        rounded(a[:, k : k + step], 1) @ rounded(b[k : k + step], 0) for k in range(0, len(b), step)
    )


def finite_differences(function, array, step=1e-6):
    """The gradient of `function()` in a float64 array that it reads."""
    gradient = np.empty(array.shape)
    for index in np.ndindex(array.shape):
        centre = array[index]
        array[index] = centre + step
        above = function()
        array[index] = centre - step
        gradient[index] = (above - function()) / (2 * step)
        array[index] = centre
    return gradient


def precondition(weights, gradient, bias_gradient, mean, of_inputs, of_deltas, c, l2):
    """A layer's natural direction with the bias as a last row, and what `Preconditioner` sums."""
    weights, mean = weights.astype(float), mean.astype(float)
    of_inputs, of_deltas = (np.diag(a) if a.ndim == 1 else a for a in (of_inputs, of_deltas))
    gradient = np.vstack([gradient + l2 * weights, bias_gradient])
    centring = np.column_stack([np.eye(len(mean)), -mean])
    inverse = centring.T @ of_inputs @ centring  # of the moments of the inputs and a constant 1
    inverse[-1, -1] += c[0]
    direction = inverse @ gradient @ of_deltas
    sums = np.vdot(gradient, direction), np.sum(weights**2), np.sum(direction[:-1] ** 2)
    return direction, sums
