"""Natural gradient, with a Kronecker-factored Fisher matrix F (Martens and Grosse, 2015).

A layer's block of F is taken as the product of two factors: the moments of its inputs, and those
of its deltas when the targets are drawn from the model's own predictions. For a gradient g,

    d = inv(F + damping) g          step = -rate d / sqrt(mean(g . d) + EPSILON)

before momentum. g . d is the squared length of d under F, so on noisy targets `rate` is how far a
step moves the predictions. In a close fit a step is a fixed share of d, and the damping is small.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from fastnn._common.arrays import Array, Floats
from fastnn._common.blas import blas_map, one_blas_thread
from fastnn._common.losses import Loss
from fastnn._core.gemm.gemm import matmul
from fastnn._core.nn import elementwise
from fastnn._core.nn.kronecker import Preconditioner
from fastnn._core.nn.training import BLOCK_ROWS
from fastnn.mlp._data.feed import Batches, Feed
from fastnn.mlp._data.schema import Targets
from fastnn.mlp._network import NORMS, Arrays
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers.base import LossSums, Solver

DAMPING = 0.2  # over the rows that the factors were measured on, and times a regressor's loss
RIDGE = 1e-4  # the share by which a factor's diagonal grows, so that float32 can invert it
EPSILON = 0.01  # so a step is at most 10 rate d
REACH = 0.01  # the longest step, as a share of the length of coefs_
WIDEST = 1024  # a wider factor keeps only its diagonal
REFRESH_EVERY = 64  # steps
NEW_SHARE = 0.5  # of a new sample in the running moments
VELOCITY, GRADIENT = 1, 2  # slots
FACTORS = ("means", "inputs", "deltas", "biases")


class Natural(Solver):
    """Kronecker-factored natural gradient, with `momentum`."""

    name = "natural"
    default_rate = 0.01
    refuses: ClassVar = {"input_l1": "needs a smooth loss"}
    moments: Arrays  # the factors, as running means
    inverses: Arrays  # of the damped factors

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.first = self.settings.frozen_layers  # every list here starts at this layer
        self.arrays, self.gradient = (
            {name: group[self.first :] for name, group in self.weights.views(slot).items()}
            for slot in (0, GRADIENT)
        )
        self.preconditioner = Preconditioner()
        self.resume([])

    @classmethod
    def check(cls, settings: Settings) -> None:
        super().check(settings)
        if type(settings.loss).sample is Loss.sample:
            raise ValueError(
                f"solver='natural' cannot take loss={settings.loss.name!r}: it draws targets from "
                "the model, and has no distribution for that loss."
            )

    @classmethod
    def count_states(cls, settings: Settings) -> int:
        return 1

    @classmethod
    def count_slots(cls, settings: Settings) -> int:
        return 1 + GRADIENT

    @classmethod
    def count_own_bytes(cls, units: Sequence[int]) -> int:
        """A refresh holds the old and the new factors, and their inverses."""
        return 4 * 4 * sum(n * n for n in (*units[:-1], *units[1:]) if n <= WIDEST)

    def state(self) -> list[Arrays]:
        means = {"means": [np.array([self.mean_loss, self.mean_dot])]}
        return [*super().state(), self.moments, self.inverses, means]

    def resume(self, state: list[Arrays]) -> None:
        super().resume(state)
        learned = state[1:] if self.trainer.steps[1] else []
        self.moments, self.inverses = learned[:2] or ({}, {})
        means = learned[2]["means"][0] if learned[2:] else (1, 1)  # formats 1 and 2 have none
        self.mean_loss, self.mean_dot = map(float, means)

    def train(self, feed: Feed, batches: Batches, rate: float) -> LossSums:
        data, rows, batch_size = batches.data, batches.rows, batches.size
        order = np.arange(len(rows)) if batches.order is None else batches.order
        losses = penalties = 0.0
        with np.errstate(all="ignore"):  # the loop reports divergence
            for start in range(0, len(rows), batch_size):
                stop = min(start + batch_size, len(rows))
                size = stop - start
                l2 = self.settings.alpha / size
                first = max(0, min(start, len(rows) - BLOCK_ROWS))
                sample = rows[first : max(stop, first + BLOCK_ROWS)]
                self._refresh(feed, sample, l2)
                loss = self.trainer.gradient(data, order[start:stop], True)
                losses += size * loss
                penalties += size * self._step(rate, loss, l2, size, len(sample))
        return losses, penalties

    def _step(self, rate: float, loss: float, l2: float, n_rows: int, n_sampled: int) -> float:
        """Step on a batch's gradient, and return the L2 penalty."""
        settings, slots = self.settings, self.weights.slots
        dot, weight_squares, direction_squares = self._precondition(l2)
        # The means span a block of rows. A tiny batch's own g . d would weigh large errors down.
        share = min(1, max(n_rows / BLOCK_ROWS, 1 / self.trainer.steps[1]))
        self.mean_loss += share * (abs(loss) - self.mean_loss)
        self.mean_dot += share * (abs(dot) - self.mean_dot)
        if settings.weight_decay:
            slots[0, self.weights.coefs_from(self.first)] *= 1 - rate * settings.weight_decay
        # A step goes as the root of its batch's size. It is longer in a model's first steps, and
        # in a call of few rows, whose rough factors overstate g . d.
        rate *= (share * n_rows / n_sampled) ** 0.25
        # A loss above 1 has the units of a large y, and so must the step.
        rate /= math.sqrt(self.mean_dot / max(1, self.mean_loss) + EPSILON)
        if direction_squares:  # the factors describe the network only near its present weights
            rate = min(rate, REACH * (1 + weight_squares**0.5) / direction_squares**0.5)
        rule, v = "nesterov" if settings.nesterovs_momentum else "momentum", slots[VELOCITY]
        elementwise.step(slots[0], slots[GRADIENT], v, v, rule, 1, rate, 0, settings.momentum)
        return 0.5 * l2 * weight_squares

    def _precondition(self, l2: float) -> tuple[float, float, float]:
        """Turn g into d, in place. Return g . d, and the sums of squares of coefs_ and their d."""
        gradient, inverses = self.gradient, self.inverses
        if self.settings.normalizes:  # BatchNorm cancels a bias, so the core skips its gradient
            for by_bias in gradient["intercepts_"][:-1]:
                by_bias.fill(0)
        arrays = self.arrays["coefs_"], gradient["coefs_"], gradient["intercepts_"]
        layers = zip(*arrays, *(inverses[name] for name in FACTORS), strict=True)
        sums = [self.preconditioner.apply(*layer, l2=l2) for layer in layers]
        dot, weight_squares, direction_squares = (sum(s) for s in zip(*sums, strict=True))
        for name in NORMS[:2]:
            for by_norm, inverse in zip(gradient.get(name, ()), inverses[name], strict=True):
                dot += float(np.square(by_norm) @ inverse)
                by_norm *= inverse
        return dot, weight_squares, direction_squares

    def _refresh(self, feed: Feed, rows: Array, l2: float) -> None:
        """Measure and invert the factors when due. They move fastest in the first steps."""
        updates = self.trainer.steps[1]
        if not self.inverses or updates in (1, 4, 16) or updates % REFRESH_EVERY == 0:
            # A classifier's factors shrink with its loss, so its damping must not.
            noise = 1 if self.settings.loss.classifies else np.clip(self.mean_loss, 1e-14, 1)
            with one_blas_thread():
                effective_rows = self._measure(feed, rows)
                self._invert(DAMPING * float(noise) / effective_rows + l2)

    def _measure(self, feed: Feed, rows: Array) -> float:
        """Mix a sample into new arrays of moments, and return its effective number of rows."""
        row_weights = feed.targets.weights
        shares = np.ones(len(rows)) if row_weights is None else row_weights[rows].astype(float)
        kept = np.argsort(shares == 0, kind="stable")[:BLOCK_ROWS]
        roots = np.sqrt(shares[kept] / shares[kept].sum()).astype(np.float32)
        table, scale = self._run_on_drawn_targets(feed, rows[kept], roots)

        old = self.moments
        new: Arrays = {"means": [], "inputs": [], "deltas": []}
        share = NEW_SHARE if old else 1
        for i in range(len(self.gradient["coefs_"])):
            inputs, deltas = self._last_block(self.first + i, table)
            mean, spread = _mean_and_spread(inputs, roots)
            if old:
                spread += (1 - share) * _products((mean - old["means"][i])[None])
            new["means"].append(mean)
            new["inputs"].append(spread)
            new["deltas"].append(_products(scale * deltas))
        for name in NORMS[:2]:
            if name in self.gradient:
                new[name] = [(scale * gradient) ** 2 for gradient in self.gradient[name]]
        for name, group in old.items():
            for array, earlier in zip(new[name], group, strict=True):
                array *= share
                array += (1 - share) * earlier
        self.moments = new
        return 1 / float(np.sum(roots**4))

    def _run_on_drawn_targets(self, feed: Feed, rows: Array, roots: Floats) -> tuple[Any, float]:
        """Return the inputs, and what turns each delta into its root times that of its own loss."""
        trainer, arrays = self.trainer, self.weights.arrays
        steps = trainer.steps
        table, divisor = feed.source.table(rows, steps[0])
        dataset = partial(feed.dataset, table, divisor)
        trainer.gradient(dataset(Targets(feed.targets.values[rows], None)), None)
        trainer.steps = steps  # so that dropout repeats
        inputs, _ = self._last_block(len(arrays["coefs_"]) - 1, table)
        logits = inputs @ arrays["coefs_"][-1].astype(float)
        logits += arrays["intercepts_"][-1]
        targets, size = self.settings.loss.sample(logits, np.random.default_rng(steps[0]))
        trainer.gradient(dataset(Targets(targets, roots / roots.mean())), None)
        trainer.steps = steps
        return table, float(roots.sum()) / size

    def _last_block(self, layer: int, table: Any) -> tuple[Any, Floats]:
        """A layer's inputs, after dropout, and its deltas, from the last pass over `table`."""
        inputs, deltas = self.trainer.last_block(layer)
        if inputs.ndim == 1:
            parts = inputs[: table.nnz], table.indices, table.indptr
            return sparse.csr_array(parts, table.shape, copy=True), deltas
        return inputs, deltas

    def _invert(self, damping: float) -> None:
        moments, root = self.moments, math.sqrt(damping)
        # Each factor takes a part of the damping in proportion to its size.
        parts = [
            np.sqrt(
                (_trace(inputs) + 1) / (len(inputs) + 1) / (_trace(deltas) / len(deltas) + 1e-12)
            )
            for inputs, deltas in zip(moments["inputs"], moments["deltas"], strict=True)
        ]
        dampings = [root * part for part in parts] + [root / part for part in parts]
        jobs = list(zip(moments["inputs"] + moments["deltas"], dampings, strict=True))
        found = blas_map(lambda job: _inverse(*job), jobs, 0)
        inverses = {
            "means": moments["means"],
            "inputs": found[: len(parts)],
            "deltas": found[len(parts) :],
            "biases": [np.array([1 / (1 + root * part)], np.float32) for part in parts],
        }
        for name in NORMS[:2]:  # each sample gives one noisy value a unit, which the mean steadies
            inverses[name] = [1 / (v + v.mean() + damping) for v in moments.get(name, ())]
        self.inverses = inverses


def _mean_and_spread(inputs: Any, roots: Floats) -> tuple[Floats, Floats]:
    shares = roots**2
    if sparse.issparse(inputs):
        inputs = inputs.astype(np.float32)
        if inputs.shape[1] > WIDEST:
            mean = shares @ inputs
            return mean, np.maximum(shares @ inputs.multiply(inputs) - mean**2, 0)
        inputs = inputs.toarray()
    mean = shares @ inputs
    return mean, _products(roots[:, None] * (inputs - mean))


def _products(rows: Floats) -> Floats:
    """A factor: the sums of products of the columns, or if there are too many just the diagonal."""
    if rows.shape[1] > WIDEST:
        return np.einsum("ij,ij->j", rows, rows)
    return matmul(rows.T, rows, False)


def _trace(factor: Floats) -> float:
    return (factor if factor.ndim == 1 else factor.diagonal()).sum(dtype=np.float64)


def _inverse(factor: Floats, damping: float) -> Floats:
    if factor.ndim == 1:
        return np.reciprocal(factor * (1 + RIDGE) + damping, dtype=np.float32)
    damped = factor.copy()
    np.fill_diagonal(damped, factor.diagonal() * (1 + RIDGE) + damping)
    triangle, failed = lapack.spotrf(damped.T, overwrite_a=True)
    if failed:  # the ridge rules that out, unless the moments overflowed
        return np.full_like(factor, np.nan)
    root, _ = lapack.strtri(triangle, overwrite_c=True)
    return root @ root.T
