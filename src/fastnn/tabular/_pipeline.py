"""`tabular_pipeline`, with its candidates and the Pipeline that it returns."""

import time
from typing import Any, Self

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.metaestimators import available_if

from fastnn._common.estimator import Estimator
from fastnn._common.pipelines import steps_of
from fastnn._common.rules import RANDOM_STATE, one_of
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.mlp._callbacks import with_callbacks
from fastnn.tabular._display import display
from fastnn.tabular._encoder import TableEncoder
from fastnn.tabular._ensemble import Ensemble, EnsembleClassifier, EnsembleRegressor
from fastnn.tabular._piecewise import PiecewiseLinearEncoder

BINS = {"classifier": 16, "regressor": 64}  # for each number
MOST_CATEGORIES = 2048  # that are one-hot encoded
SHARED: dict[str, Any] = dict(
    hidden_layer_sizes=(64, 64), learning_rate="cosine", max_iter=40, beta_2=0.95, standardize=False
)
# The candidates, from those for noisy signals to those for clean ones.
LINEAR = {"hidden_layer_sizes": (), "learning_rate_init": 0.01, "alpha": 0.1}
CLASSIFIERS: tuple[dict[str, Any], ...] = (
    {"input_l1": 3e-3, "max_iter": 20, **LINEAR},
    {"input_l1": 2e-2, "max_iter": 20},
    {"input_l1": 8e-3, "max_iter": 20},
    {"input_l1": 4e-3, "max_iter": 20},
    {"input_l1": 1.5e-3, "max_iter": 40},
    {"input_l1": 5e-4, "max_iter": 40},
    {"input_l1": 1e-4, "max_iter": 40},
    {"input_l1": 2e-4, "max_iter": 80, "hidden_layer_sizes": (128, 128), "activation": "silu"},
)
REGRESSORS: tuple[dict[str, Any], ...] = (
    {"input_l1": 1e-2, "max_iter": 20, **LINEAR},
    {"input_l1": 2e-2, "max_iter": 20},
    {"input_l1": 6e-3, "max_iter": 20},
    {"input_l1": 2e-3, "max_iter": 20},
    {"input_l1": 5e-4, "max_iter": 30},
    {"input_l1": 1e-4, "max_iter": 64, "hidden_layer_sizes": (64, 64, 64), "activation": "silu"},
    {"input_l1": 2e-5, "max_iter": 60, "hidden_layer_sizes": (64, 192)},
    {"input_l1": 5e-6, "max_iter": 90, "hidden_layer_sizes": (64, 256)},
)


class TablePipeline(Pipeline, Estimator):
    """A `Pipeline` for a `TableEncoder` and an ensemble, which never holds a large encoding whole.

    The two steps hold out the same rows, and a failed `fit` leaves both as they were.
    """

    steps: list[tuple[str, Any]]
    _html_repr = display

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        **params: Any,
    ) -> Self:
        """Fit each step.

        Parameters
        ----------
        X, y : frame or array-like
            The raw table, and the targets.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, in training and in the choice among the candidates.
        groups : array-like of shape (n_samples,), optional
            Each row's group, such as its patient. It goes to the ensemble's `cv`. Without one,
            the rows of a group are held out together.
        X_val, y_val, sample_weight_val : like X, y and sample_weight, optional
            The rows to choose and calibrate the candidates on. No network trains on them.
        **params
            As for `Pipeline.fit`.
        """
        options = {
            "sample_weight": sample_weight,
            "groups": groups,
            "X_val": X_val,
            "y_val": y_val,
            "sample_weight_val": sample_weight_val,
        }
        prefix = f"{self.steps[-1][0]}__"
        options = {name: params.pop(prefix + name, value) for name, value in options.items()}
        options = {name: value for name, value in options.items() if value is not None}
        is_routed = get_config()["enable_metadata_routing"]
        steps = list(self.steps)
        states = [(step, vars(step).copy()) for _, step in steps if hasattr(step, "fit")]
        try:
            aliased = self._routed_to_last(params) if is_routed and params else {}
            if self._is_recipe() and (is_routed or not params):
                return self._fit_recipe(X, y, options | aliased)
            self._refuse_what_needs_the_recipe(options | aliased)
            prefix = "" if is_routed else prefix
            params |= {prefix + name: value for name, value in options.items()}
            return super().fit(X, y, **params)
        except BaseException:  # A new encoder must not feed the old networks.
            self.steps = steps
            for step, state in states:
                step.__dict__ = state
            raise

    @available_if(lambda self: hasattr(self.steps[-1][1], "predict"))
    def predict(self, X: Any, **params: Any) -> Any:
        """Return the predictions for a raw table."""
        return self._call("predict", X, **params)

    @available_if(lambda self: hasattr(self.steps[-1][1], "predict_proba"))
    def predict_proba(self, X: Any, **params: Any) -> Any:
        """Return the probability of each class in `classes_`."""
        return self._call("predict_proba", X, **params)

    @available_if(lambda self: hasattr(self.steps[-1][1], "score"))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Return the accuracy, R² or, for quantiles, D² of the pinball loss."""
        return self._call("score", X, y=y, sample_weight=sample_weight, **params)

    def _is_recipe(self) -> bool:
        """Whether the steps are an encoder and an ensemble, which can then work together."""
        if len(self.steps) != 2 or self.memory:
            return False
        (_, first), (_, last) = self.steps
        return isinstance(first, TableEncoder) and isinstance(last, Ensemble)

    def _routed_to_last(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return what metadata routing gives the last step, under the names that it knows."""
        routed = process_routing(self, "fit", **params)
        return dict(routed.get(self.steps[-1][0], {}).get("fit", {}))

    def _refuse_what_needs_the_recipe(self, options: dict[str, Any]) -> None:
        """In a plain Pipeline the encoder holds out rows of its own, and does not encode X_val.

        Its means of the target would then give away the rows that the ensemble holds out.
        """
        refused: list[str] = [name for name in ("X_val", "y_val") if name in options]
        steps = [step for _, step in steps_of(self)]
        uses_targets = any(isinstance(step, TableEncoder) and step.target for step in steps)
        if uses_targets and "groups" in options:
            refused.append("groups")
        if uses_targets and isinstance(steps[-1], Ensemble) and steps[-1].cv is not None:
            refused.append("cv")
        if refused:
            raise ValueError(
                f"{refused[0]} needs tabular_pipeline's own two steps, and no memory. Put further "
                "steps before it, in an outer Pipeline."
            )

    @with_callbacks
    def _fit_recipe(self, X: Any, y: Any, options: dict[str, Any]) -> Self:
        (_, encoder), (_, ensemble) = self.steps
        task = self._init_callback_context() if hasattr(self, "_skl_callbacks") else None
        if task:
            task.call_on_fit_task_begin(estimator=self, X=X, y=y)
        start = time.perf_counter()
        ensemble.fit(X, y, encoder=encoder, **options)
        if self.verbose:
            names = " and ".join(self.named_steps)
            print(f"[Pipeline] Processing {names}, total={time.perf_counter() - start:.1f}s")
        if task:
            task.call_on_fit_task_end(estimator=self, X=X, y=y, reconstruction_attributes={})
        return self

    def _call(self, method: str, X: Any, **params: Any) -> Any:
        if not self._is_recipe():
            return getattr(super(), method)(X, **params)
        (_, encoder), (_, ensemble) = self.steps
        return getattr(ensemble, method)(encoder.transform_lazily(X), **params)


def tabular_pipeline(
    task: str, random_state: Any = None, *, cv: Any = None, **network: Any
) -> Pipeline:
    """Return an estimator that learns from a raw data frame.

    It encodes each column by its kind, tries ever more flexible networks on held-out rows while
    they help, calibrates them on those rows, and averages a few of the best.

    Parameters
    ----------
    task : {"classifier", "regressor"}
        Whether the target is a class or a number.
    random_state : int, RandomState or None, default=None
        Seeds the held-out rows and the networks.
    cv : scikit-learn splitter, optional
        Which rows are held out, such as `TimeSeriesSplit()`. By default they are random rows,
        with their copies. The final networks learn from all rows.
    **network
        Parameters for every `MLPClassifier` or `MLPRegressor`, such as `class_weight`, `loss`
        and `quantile`.

    Returns
    -------
    pipeline : Pipeline
        Its steps are "encoder", a `TableEncoder`, and "model": an `EnsembleClassifier` or an
        `EnsembleRegressor`.

    Examples
    --------
    >>> X = [[size, colour] for size in [*range(50), None] for colour in ("red", "blue")]
    >>> y = ["yes" if colour == "red" and (size or 0) > 25 else "no" for size, colour in X]
    >>> model = tabular_pipeline("classifier", random_state=0).fit(X, y)
    >>> model.predict([[40, "red"], [40, "blue"], [None, "green"]]).tolist()
    ['yes', 'no', 'no']
    """
    one_of("classifier", "regressor").check(task, "task", "tabular_pipeline")
    RANDOM_STATE.check(random_state, "random_state", "tabular_pipeline")
    ensemble: Ensemble
    if task == "classifier":
        classifier = MLPClassifier(learning_rate_init=0.01, dropout=0.1, **SHARED)
        ensemble = EnsembleClassifier(classifier, list(map(dict, CLASSIFIERS)), n_networks=8)
    else:
        # Dropout before a ReLU shifts the mean prediction, so only the last layer has it.
        regressor = MLPRegressor(learning_rate_init=0.003, dropout=(0, 0.1), **SHARED)
        ensemble = EnsembleRegressor(regressor, list(map(dict, REGRESSORS)), n_networks=5)
    for_networks = {f"estimator__{name}": value for name, value in network.items()}
    ensemble.set_params(ordered=True, cv=cv, random_state=random_state, **for_networks)

    target: str | None = "classes" if task == "classifier" else "numbers"
    if network.get("loss") == "quantile":  # A column may set only the spread, and no mean.
        target = None
    encoder = TableEncoder(
        PiecewiseLinearEncoder(BINS[task]),
        max_categories=MOST_CATEGORIES,
        max_total_categories=MOST_CATEGORIES,
        whole_numbers=True,
        whiten=True,
        target=target,
    )
    return TablePipeline([("encoder", encoder), ("model", ensemble)])
