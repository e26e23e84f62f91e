"""How an ensemble tries its candidates, trains its picks and averages them."""

import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import MetaEstimatorMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import Array, LazyRows, check_weights
from fastnn._core.runtime.team import max_threads
from fastnn._estimator import Estimator, check_parameters
from fastnn._rules import BOOLEAN, RANDOM_STATE, Rule, integer, one_of, sequence_of
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.mlp._training.progress import progress_bar
from fastnn.tabular._rows import blocks_of
from fastnn.tabular._selection import Loss, is_past_the_best, picks
from fastnn.tabular._trainer import Rows, each, network_for, train

FOLDS = 5
ENOUGH_HELD_OUT = 600  # rows; further folds are tried until there are so many
MOST_HELD_OUT = 10_000
ROWS_WITHOUT_REFIT = 100_000  # a trial then sees at least nine tenths of them

Split = tuple[Rows, Rows]  # to train on, and held out

_CANDIDATES = sequence_of(Rule("a dict of parameters", lambda value: isinstance(value, dict)))


class Ensemble(MetaEstimatorMixin, Estimator):
    def __init__(
        self,
        estimator: Any,
        candidates: Any = (),
        *,
        n_networks: int = 4,
        ordered: bool = False,
        refit: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.candidates = candidates
        self.n_networks = n_networks
        self.ordered = ordered
        self.refit = refit
        self.random_state = random_state

    def _learn_targets(self, y: Any, sample_weight: Any) -> tuple[Array, Any]:
        """Return the targets as the networks take them, and the estimator to clone."""
        raise NotImplementedError

    def _validation_targets(self, y: Any) -> Array:
        raise NotImplementedError

    def _to_hold_out(self, y: Array, order: Array) -> Array:
        """From a shuffle of the rows, those to deal out to the folds."""
        raise NotImplementedError

    def _outputs(self, network: Any, X: Any) -> Array:
        raise NotImplementedError

    def _judged_outputs(self, network: Any, held: Rows) -> Array:
        """What the `_loss` takes."""
        raise NotImplementedError

    def _loss(self, estimator: Any, y: Array, weights: Array | None) -> Loss:
        raise NotImplementedError

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One that is set on `estimator` leaves the candidates, and so holds."""
        before = self.get_params()
        super().set_params(**params)
        named = {key: value for key, value in params.items() if key.startswith("estimator__")}
        if "candidates" in params:  # which win, unless this call changes the same parameter
            named = _changed(named, before)
        elif isinstance(params.get("estimator"), MLPClassifier | MLPRegressor):
            defaults = type(self.estimator)().get_params()
            named |= _changed(self.estimator.get_params(deep=False), defaults)
        fixed = {key.removeprefix("estimator__") for key in named}
        if _CANDIDATES.accepts(self.candidates) and any(fixed & set(c) for c in self.candidates):
            rest = [{key: c[key] for key in c if key not in fixed} for c in self.candidates]
            self.candidates = list({repr(c): c for c in rest}.values())
        return self

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Try the candidates, and train the networks on all rows of X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Encoded rows.
        y : array-like
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, in training and in the choice.
        X_val, y_val : array-like, optional
            The rows to choose on, in place of some of X. No network trains on them.

        Returns
        -------
        self
        """
        with self._fitting():
            check_parameters(self.estimator)
            y, estimator = self._learn_targets(y, sample_weight)
            weights = check_weights(sample_weight, len(y))
            if weights is not None and weights.any():  # their unit must not change the L2 penalty
                weights = weights / weights[weights > 0].mean()
            data = Rows(self._rows(X, reset=True), y, weights)
            check_consistent_length(np.empty((data.X.shape[0], 0)), y)
            seed = estimator.random_state if self.random_state is None else self.random_state
            rng = check_random_state(seed)
            if X_val is None and y_val is None:
                splits = self._splits(data, rng)
            else:
                splits = iter([(data, self._validation_rows(X_val, y_val))])
            candidates = list(self.candidates) or [{}]
            trials = list(splits) if len(candidates) > 1 else []
            seeds = rng.randint(2**31, size=len(candidates) + self.n_networks).tolist()
            refits = len(y) < ROWS_WITHOUT_REFIT if self.refit == "auto" else self.refit
            refits = refits or not trials
            total = len(trials) * len(candidates) + self.n_networks * bool(refits)
            one_at_a_time = threading.Lock()
            with progress_bar(estimator, total, "network") as advance:

                def trained(i: int, seed: int, rows: Rows) -> Any:
                    network = train(network_for(estimator, candidates[i], len(y), seed), rows)
                    with one_at_a_time:
                        advance(network.loss_)
                    return network

                ready = self._choose(estimator, len(candidates), trials, trained, seeds)
                if refits:
                    jobs = [(i, seeds.pop(), data) for i in self.choices_]
                    self.estimators_ = each(lambda job: trained(*job), jobs, data)
                else:
                    self.estimators_ = [ready[i] for i in self.choices_]
        return self

    def _rows(self, X: Any, *, reset: bool) -> Any:
        if isinstance(X, LazyRows):
            self._validate_rows(X.take(np.arange(1)), reset=reset, accept_sparse=True)
            return X
        X = self._validate_rows(X, reset=reset, accept_sparse=True)
        return X if sparse.issparse(X) else np.ascontiguousarray(X)

    def _validation_rows(self, X_val: Any, y_val: Any) -> Rows:
        if X_val is None or y_val is None:
            raise ValueError("X_val and y_val must be given together.")
        held = Rows(self._rows(X_val, reset=False), self._validation_targets(y_val), None)
        if held.X.shape[0] != len(held.y):
            raise ValueError(f"X_val has {held.X.shape[0]} rows, but y_val has {len(held.y)}.")
        return held

    def _splits(self, data: Rows, rng: Any) -> Iterator[Split]:
        n_rows = len(data.y)
        order = rng.permutation(n_rows)
        order = self._to_hold_out(
            data.y, order if data.weights is None else order[data.weights[order] > 0]
        )
        stride = max(FOLDS, math.ceil(len(order) / MOST_HELD_OUT))
        for fold in range(min(math.ceil(ENOUGH_HELD_OUT * FOLDS / n_rows), FOLDS, len(order))):
            is_held = np.zeros(n_rows, bool)
            is_held[order[fold::stride]] = True
            yield data.take(np.flatnonzero(~is_held)), data.take(np.flatnonzero(is_held))

    def _choose(
        self, estimator: Any, count: int, splits: list[Split], trained: Callable, seeds: list[int]
    ) -> dict[int, Any]:
        """Set `choices_`, and return each tried candidate's network of the first split."""
        self.validation_errors_ = None
        if not splits:
            self.choices_ = [i % count for i in range(self.n_networks)]
            return {}
        _, ys, weights = zip(*(held for _, held in splits), strict=True)
        all_weights = None if weights[0] is None else np.concatenate(weights)
        loss = self._loss(estimator, np.concatenate(ys), all_weights)

        def trial(job: tuple[int, int]) -> tuple[Any, Array]:
            i, fold = job
            network = trained(i, seeds[i] + fold, splits[fold][0])
            return network, self._judged_outputs(network, splits[fold][1])

        def in_turn() -> Iterator[list[tuple[Any, Array]]]:
            """Spare threads try the next candidates ahead of need, which changes no choice."""
            step = max(max_threads() // len(splits), 1) if self.ordered else count
            for start in range(0, count, step):
                jobs = [
                    (i, k) for i in range(count)[start : start + step] for k in range(len(splits))
                ]
                results = each(trial, jobs, splits[0][0])
                yield from (
                    results[at : at + len(splits)] for at in range(0, len(jobs), len(splits))
                )

        networks, outputs = {}, []
        for i, folds in enumerate(in_turn()):
            networks[i] = folds[0][0]
            outputs.append(np.concatenate([output for _, output in folds], dtype=np.float64))
            if self.ordered and is_past_the_best(outputs, loss, self.n_networks):
                break
        self.validation_errors_ = np.array(
            [*map(loss, outputs)] + [np.inf] * (count - len(outputs))
        )
        self.choices_ = picks(outputs, loss, self.n_networks)
        return networks

    def _averages(self, X: Any, finish: Callable[[Array, Any], Array]) -> Array:
        """Return `finish(mean output, rows)`, computed a block of rows at a time."""
        if "estimators_" not in vars(self):
            check_is_fitted(self)
        X = self._rows(X, reset=False)
        result = None
        for rows, block in blocks_of(X, self.estimators_[0].n_outputs_):
            total = self._outputs(self.estimators_[0], block).astype(np.float64)
            for network in self.estimators_[1:]:
                total += self._outputs(network, block)
            part = finish(total / len(self.estimators_), block)
            if result is None:
                result = np.empty((X.shape[0], *part.shape[1:]), part.dtype)
            result[rows] = part
        return np.asarray(result)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _changed(params: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in params.items() if repr(value) != repr(before.get(key))}


def rules_for(network: type) -> dict[str, Rule]:
    return {
        "estimator": Rule(f"a fastnn.{network.__name__}", lambda value: isinstance(value, network)),
        "candidates": _CANDIDATES,
        "n_networks": integer(1),
        "ordered": BOOLEAN,
        "refit": BOOLEAN | one_of("auto"),
        "random_state": RANDOM_STATE,
    }
