"""SciPy's L-BFGS over the core's gradient."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import ClassVar

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from sklearn.exceptions import ConvergenceWarning

from fastnn._common.arrays import Array
from fastnn._common.blas import one_blas_thread
from fastnn._common.warnings import warn
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._settings import Settings
from fastnn.mlp._solvers.base import Solver

HISTORY_VECTORS = 32  # of float64, each as long as the parameters, that SciPy works in


class LBFGS(Solver):
    """A quasi-Newton method on all rows at once, for small data."""

    name = "lbfgs"
    takes_batches = False
    refuses: ClassVar = {
        **dict.fromkeys(("dropout", "input_dropout", "augment"), "needs a loss that is not random"),
        "input_l1": "needs a smooth loss",
        "weight_decay": "takes no steps at a rate. Use alpha",
    }

    @classmethod
    def check(cls, settings: Settings) -> None:
        super().check(settings)
        if settings.precision == "mixed":
            raise ValueError(
                "solver='lbfgs' cannot take precision='mixed': it needs a smooth loss."
            )

    @classmethod
    def count_slots(cls, settings: Settings) -> int:
        return 2  # the weights and their gradient

    @classmethod
    def count_own_bytes(cls, units: Sequence[int]) -> int:
        return 8 * HISTORY_VECTORS * sum((a + 1) * b for a, b in pairwise(units))

    def minimize(
        self,
        feed: Feed,
        max_iter: int,
        before_iteration: Callable[[], None] | None,
        after_iteration: Callable[[float], bool],
    ) -> float:
        """Return the last loss. `after_iteration` gets each loss, and says whether to stop.

        Whatever ends it, the weights are those of the last whole iteration.
        """
        settings, weights, trainer = self.settings, self.weights, self.trainer
        chunk, l2 = feed.plain(feed.all_rows()), settings.alpha / feed.n_rows
        share = settings.loss.reported_share(weights.units[-1])
        values, gradient = weights.slots
        places = self._trained_places()
        n_coefs = np.searchsorted(places, weights.coefs_size)

        has_begun = False  # the iteration that SciPy is in

        def loss_at(point: Array, clip: bool = False) -> float:
            values[places] = point
            trainer.steps = 0, 0  # a first step, whose statistics replace BatchNorm's running ones
            return trainer.gradient(*chunk, clip)

        def objective(point: Array) -> tuple[float, Array]:
            nonlocal has_begun
            if before_iteration and not has_begun:
                before_iteration()
            has_begun = True
            loss = loss_at(point)
            total, coefs = gradient[places].astype(float), point[:n_coefs]
            total[:n_coefs] += l2 * coefs
            return loss + 0.5 * l2 * (coefs @ coefs), total

        def report(intermediate_result: OptimizeResult) -> None:
            nonlocal has_begun
            has_begun = False
            reached[:], kept[:] = intermediate_result.x, values
            penalty = weights.penalty(l2, settings.frozen_layers)
            try:
                stops = after_iteration((intermediate_result.fun - penalty) * share + penalty)
            except StopIteration as error:  # the user's own, which SciPy would take for ours
                raised.append(error)
                raise
            if stops:
                raise StopIteration

        raised: list[StopIteration] = []
        reached, kept = values[places].astype(np.float64), values.copy()
        options = {"maxfun": settings.max_fun, "maxiter": max_iter, "gtol": settings.tol}
        try:
            with one_blas_thread(), np.errstate(all="ignore"):
                result = minimize(
                    objective,
                    reached.copy(),
                    jac=True,
                    method="L-BFGS-B",
                    options=options,
                    callback=report,
                )
        finally:
            values[:] = kept  # with BatchNorm's statistics, and no further pass over the data
        if raised:
            raise raised[0]
        # Status 2 is a line search that found no gain. After some progress, that is how a float32
        # loss converges.
        if result.status == 1 or (result.status == 2 and not result.nit):
            warn(
                f"lbfgs failed to converge after {result.nit} iterations: {result.message}. Raise "
                "max_iter or max_fun, or scale X and y.",
                ConvergenceWarning,
            )
        loss = loss_at(reached, clip=True) * share + weights.penalty(l2, settings.frozen_layers)
        if not (math.isfinite(loss) and np.isfinite(values).all()):
            raise ValueError(f"The loss is not finite in iteration {result.nit}. Scale X and y.")
        return loss

    def _trained_places(self) -> Array:
        """Where the parameters that are not frozen lie in a slot, among its padding."""
        gradient = self.weights.slots[1]
        for views in self.weights.views(1).values():
            for view in views[self.settings.frozen_layers :]:
                view.fill(1)
        places = np.flatnonzero(gradient)
        gradient.fill(0)  # nothing writes that of a bias which BatchNorm cancels
        return places
