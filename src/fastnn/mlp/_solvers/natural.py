"""Natural gradient, with a Kronecker-factored Fisher matrix (Martens and Grosse, 2015).

A layer's block of the Fisher matrix is taken as the product of two factors: the moments of its
inputs, and those of its deltas when the targets are drawn from the model's own predictions.
"""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from fastnn._arrays import Array, Floats
from fastnn._blas import blas_map, one_blas_thread
from fastnn._core.gemm.gemm import matmul
from fastnn._core.nn.dataset import Dataset
from fastnn._core.nn.elementwise import momentum_step
from fastnn._core.nn.training import BLOCK_ROWS, plan_batches
from fastnn.mlp._data.targets import Targets
from fastnn.mlp._losses import Loss
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers.base import LossSums, Solver
from fastnn.mlp._weights import NORMS, Arrays

DAMPING = 1e-3
RIDGE = 1e-3  # the share by which a factor's diagonal grows, so that float32 can invert it
BOUND = 1e-3  # on a step's squared length under the Fisher matrix, before momentum
REACH = 0.01  # and on a regressor's step, as a share of the length of its coefs_
WIDEST = 1024  # a wider factor keeps only its diagonal
MEASURE_EVERY = 16  # steps
INVERT_EVERY = 64
LEAST_SHARE = 0.2  # of a new sample in the running moments

VELOCITY, DIRECTION, GRADIENT = 1, 2, 3  # slots


class Natural(Solver):
    """Kronecker-factored natural gradient, with `momentum`."""

    name = "natural"
    refuses: ClassVar = {"input_l1": "needs a smooth loss"}

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.first = self.settings.frozen_layers  # every list here starts at this layer
        self.gradient, self.direction = (
            {name: group[self.first :] for name, group in self.weights.views(slot).items()}
            for slot in (GRADIENT, DIRECTION)
        )
        self.coefs = self.weights.coefs_from(self.first)
        self.moments: Arrays = {}
        self.inverses: Arrays = {}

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
    def count_slots(cls, settings: Settings, sums_blocks: bool) -> int:
        return 1 + GRADIENT

    def state(self) -> list[Arrays]:
        return [*super().state(), self.moments, self.inverses]

    def resume(self, state: list[Arrays]) -> None:
        super().resume(state)
        if state and self.trainer.steps[1]:
            self.moments, self.inverses = state[1:]

    def train(self, data: Dataset, order: Array | None, rows: Array, rate: float) -> LossSums:
        order = np.arange(len(rows)) if order is None else order
        row_weights = self.feed.targets.weights
        batches, _ = plan_batches(len(rows), self.batch_size, self.settings.normalizes)
        starts = range(0, batches * self.batch_size, self.batch_size)
        losses = penalties = 0.0
        with one_blas_thread(), np.errstate(all="ignore"):  # the loop reports divergence
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
                size = weight = stop - start
                if row_weights is not None:
                    weight = row_weights[rows[start:stop]].sum(dtype=np.float64)
                if weight == 0:
                    continue
                l2 = self.settings.alpha / float(weight)
                first = max(0, min(start, len(rows) - BLOCK_ROWS))
                self._refresh(rows[first : max(stop, first + BLOCK_ROWS)], l2)
                loss = self.trainer.gradient(data, order[start:stop], True)
                penalties += size * self._add_penalty(l2)
                losses += size * loss
                self._step(rate, loss)
        return losses, penalties

    def _add_penalty(self, l2: float) -> float:
        coefs, gradient = self.weights.slots[::GRADIENT, self.coefs]
        gradient += l2 * coefs
        return 0.5 * l2 * float(coefs @ coefs)

    def _step(self, rate: float, loss: float) -> None:
        gradient, direction, inverses = self.gradient, self.direction, self.inverses
        for i, mean in enumerate(inverses["means"]):
            # About the inputs' mean, the bias is independent of the weights.
            of_inputs, of_deltas = inverses["inputs"][i], inverses["deltas"][i]
            change = _times(gradient["coefs_"][i], of_deltas)
            by_bias = _times(gradient["intercepts_"][i][None], of_deltas)[0]
            change -= mean[:, None] * by_bias
            change = _times(of_inputs, change)
            direction["coefs_"][i][...] = change
            direction["intercepts_"][i][...] = inverses["biases"][i] * by_bias - mean @ change
        for name in NORMS[:2]:
            for i, inverse in enumerate(inverses.get(name, ())):
                np.multiply(gradient[name][i], inverse, out=direction[name][i])

        slots, settings = self.weights.slots, self.settings
        bounded = self._bounded(rate, loss)
        if settings.weight_decay:
            slots[0, self.coefs] *= 1 - rate * settings.weight_decay
        momentum_step(
            slots[0],
            slots[DIRECTION],
            slots[VELOCITY],
            bounded,
            settings.momentum,
            0,
            settings.nesterovs_momentum,
        )

    def _bounded(self, rate: float, loss: float) -> float:
        weights, _, direction, gradient = self.weights.slots
        # Errors may have the unit of y, and then so must the bound.
        limits = [rate, np.sqrt(BOUND * max(1, loss) / abs(gradient @ direction))]
        if not self.settings.loss.classifies:  # so a large y could outrun what the factors describe
            size, length = map(np.linalg.norm, (weights[self.coefs], direction[self.coefs]))
            limits.append(REACH * (1 + size) / length)
        return float(min(limits))

    def _refresh(self, rows: Array, l2: float) -> None:
        """The factors move fastest at first, so the gaps start at one step and double."""
        updates = self.trainer.steps[1]
        inverts = not self.inverses or updates % INVERT_EVERY == 0
        inverts |= updates < INVERT_EVERY and updates.bit_count() == 1
        if inverts or updates % MEASURE_EVERY == 0:
            self._measure(rows)
        if inverts:
            self._invert(DAMPING + l2 + 0.1 / len(rows) ** 2)  # a few rows say little

    def _measure(self, rows: Array) -> None:
        """Mix a sample into the moments. Stored arrays are replaced, never changed."""
        row_weights = self.feed.targets.weights
        shares = np.ones(len(rows)) if row_weights is None else row_weights[rows].astype(float)
        kept = np.argsort(shares == 0, kind="stable")[:BLOCK_ROWS]
        roots = np.sqrt(shares[kept] / shares[kept].sum()).astype(np.float32)
        table, scale = self._run_on_drawn_targets(rows[kept], roots)

        old = self.moments
        new: Arrays = {"means": [], "inputs": [], "deltas": []}
        share = max(LEAST_SHARE, 1 / (1 + self.trainer.steps[1].bit_length())) if old else 1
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

    def _run_on_drawn_targets(self, rows: Array, roots: Floats) -> tuple[Any, float]:
        """Return the inputs, and what turns each delta into its root times that of its own loss."""
        feed, trainer, arrays = self.feed, self.trainer, self.weights.arrays
        steps = trainer.steps
        table, divisor = feed.source.table(rows, steps[0])
        dataset = partial(feed.scaling.dataset, table, divisor)
        trainer.gradient(dataset(Targets(feed.targets.values[rows], None)), None)
        trainer.steps = steps  # so that dropout repeats
        inputs, _ = self._last_block(len(arrays["coefs_"]) - 1, table)
        logits = inputs @ arrays["coefs_"][-1].astype(float)
        logits += arrays["intercepts_"][-1]
        targets, size = self.settings.loss.sample(logits, np.random.default_rng(steps[0]))
        trainer.gradient(dataset(Targets(targets, roots)), None)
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


def _times(a: Floats, b: Floats) -> Floats:
    """The product of a matrix and a factor, in either order."""
    if a.ndim == 1:
        return a[:, None] * b
    return a * b if b.ndim == 1 else matmul(a, b, False)
