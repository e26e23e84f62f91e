"""SciPy's L-BFGS over the core's gradient."""

import math
import warnings

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from sklearn.exceptions import ConvergenceWarning

from fastnn._arrays import Array, require_memory
from fastnn._blas import one_blas_thread
from fastnn.mlp.problem import Problem
from fastnn.mlp.progress import progress_bar

HISTORY_VECTORS = 32  # of float64, each as long as the parameters, that SciPy works in


def train(problem: Problem) -> None:
    model, weights, trainer = problem.model, problem.weights, problem.trainer
    data, _ = problem.feed.plain(problem.rows)
    sample_weights = problem.targets.weights
    total = len(data) if sample_weights is None else sample_weights.sum(dtype=np.float64)
    l2 = model.alpha / float(total)
    values, gradient = weights.slots
    require_memory(8 * HISTORY_VECTORS * len(values), "solver='lbfgs' on this network")
    for views in weights.views(1).values():  # marks the parameters among the padding
        for view in views:
            view.fill(1)
    places = np.flatnonzero(gradient)
    gradient.fill(0)  # nothing writes that of a bias which BatchNorm cancels
    n_coefs = np.searchsorted(places, weights.coefs_size)

    def loss_at(point: Array, clip: bool = False) -> float:
        values[places] = point
        trainer.steps = 0, 0  # a first step, whose statistics replace BatchNorm's running ones
        return trainer.gradient(data, None, clip)

    def objective(point: Array) -> tuple[float, Array]:
        loss, slope, coefs = loss_at(point), gradient[places].astype(np.float64), point[:n_coefs]
        slope[:n_coefs] += l2 * coefs
        return loss + 0.5 * l2 * (coefs @ coefs), slope

    def after_iteration(intermediate_result: OptimizeResult) -> None:
        reached[:], kept[:] = intermediate_result.x, values
        penalty = weights.penalty(l2)
        model.loss_ = (intermediate_result.fun - penalty) * model._reported_share + penalty
        model.n_iter_ += 1
        advance(intermediate_result.fun)
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {intermediate_result.fun:.8f}")
        if problem.validation is not None:
            model.validation_loss_curve_.append(
                problem.validation.evaluate(model, problem.network)[0]
            )

    reached, kept = values[places].astype(np.float64), values.copy()
    model.n_iter_ = 0
    if problem.validation is not None:
        model.validation_loss_curve_ = []
    options = {"maxfun": model.max_fun, "maxiter": model.max_iter, "gtol": model.tol}
    try:
        with (
            one_blas_thread(),
            progress_bar(model, model.max_iter) as advance,
            np.errstate(all="ignore"),
        ):
            result = minimize(
                objective,
                reached.copy(),
                jac=True,
                method="L-BFGS-B",
                options=options,
                callback=after_iteration,
            )
    except KeyboardInterrupt:
        values[:] = kept  # with BatchNorm's statistics, and no further pass over the data
        warnings.warn("Training interrupted by user.", stacklevel=2)
        return
    # Status 2 is a line search that found no gain. After some progress, that is how a float32
    # loss converges.
    if result.status == 1 or (result.status == 2 and not result.nit):
        warnings.warn(
            f"lbfgs failed to converge after {result.nit} iterations: {result.message}. Raise "
            "max_iter or max_fun, or scale X and y.",
            ConvergenceWarning,
            stacklevel=2,
        )
    model.loss_ = loss_at(reached, clip=True) * model._reported_share + weights.penalty(l2)
    if not (math.isfinite(model.loss_) and np.isfinite(values).all()):
        raise ValueError(f"The loss is not finite in iteration {model.n_iter_}. Scale X and y.")
