"""The recipe."""

from typing import Any, Self

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from fastnn._estimator import Estimator
from fastnn._rules import RANDOM_STATE, one_of
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.tabular._columns import target_columns
from fastnn.tabular._display import ShowsColumns
from fastnn.tabular._encoder import TableEncoder
from fastnn.tabular._ensemble import EnsembleClassifier, EnsembleRegressor
from fastnn.tabular._ensemble_base import Ensemble
from fastnn.tabular._kinds import has_missing
from fastnn.tabular._piecewise import PiecewiseLinearEncoder
from fastnn.tabular._scaled_target import ScaledTargetRegressor

# The candidates, from those for noisy signals to those for clean ones.
CLASSIFIERS: tuple[dict[str, Any], ...] = (
    {"input_l1": 4e-3, "max_iter": 20},
    {"input_l1": 1.5e-3, "max_iter": 40},
    {"input_l1": 5e-4, "max_iter": 40},
    {"input_l1": 1e-4, "max_iter": 40},
    {"input_l1": 2e-4, "max_iter": 80, "hidden_layer_sizes": (128, 128), "activation": "silu"},
)
REGRESSORS: tuple[dict[str, Any], ...] = (
    {"input_l1": 2e-3, "max_iter": 20},
    {"input_l1": 5e-4, "max_iter": 30},
    {"input_l1": 1e-4, "max_iter": 64, "hidden_layer_sizes": (64, 64, 64), "activation": "silu"},
    {"input_l1": 2e-5, "max_iter": 60, "hidden_layer_sizes": (64, 192)},
    {"input_l1": 5e-6, "max_iter": 90, "hidden_layer_sizes": (64, 256)},
)


class TablePipeline(ShowsColumns, Pipeline, Estimator):
    """A `Pipeline` for a `TableEncoder` and an ensemble, which never holds a large encoding whole.

    It names a missing target, and a failed `fit` leaves it as it was.
    """

    steps: list[tuple[str, Any]]

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        **params: Any,
    ) -> Self:
        """Fit each step.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            The raw table.
        y : array-like
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight, in training and in the choice among the candidates.
        X_val, y_val : like X and y, optional
            The rows to choose the candidates on. Nothing is learnt from them.
        **params
            As for `Pipeline.fit`.

        Returns
        -------
        self
        """
        if y is None:
            raise ValueError("TablePipeline requires y to be passed, but the target y is None.")
        _refuse_missing(y, "y")
        if y_val is not None:
            _refuse_missing(y_val, "y_val")
        prefix = f"{self.steps[-1][0]}__"
        ours = {"sample_weight": sample_weight, "X_val": X_val, "y_val": y_val}
        ours = {name: params.pop(prefix + name, value) for name, value in ours.items()}
        steps = list(self.steps)
        states = [(step, vars(step).copy()) for _, step in steps if hasattr(step, "fit")]
        try:
            if self._is_recipe() and not params:
                return self._fit_recipe(X, y, **ours)
            if ours["X_val"] is not None or ours["y_val"] is not None:
                raise ValueError(
                    "X_val and y_val need the two steps of a new tabular_pipeline, without memory "
                    "or verbose."
                )
            if ours["sample_weight"] is not None:
                routes = get_config()["enable_metadata_routing"]
                params[prefix * (not routes) + "sample_weight"] = ours["sample_weight"]
            return super().fit(X, y, **params)
        except BaseException:  # a new encoder must not feed the old networks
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
        """Whether a plain `Pipeline` would do the same, but for the memory it takes."""
        return (
            len(self.steps) == 2
            and isinstance(self.steps[0][1], TableEncoder)
            and isinstance(self.steps[1][1], Ensemble | ScaledTargetRegressor)
            and not (self.memory or self.verbose)
        )

    def _fit_recipe(self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any) -> Self:
        (_, encoder), (_, model) = self.steps
        rows = encoder.fit_transform_lazily(X, y, sample_weight)
        X_val = None if X_val is None else encoder.transform_lazily(X_val)
        model.fit(rows, y, sample_weight, X_val=X_val, y_val=y_val)
        return self

    def _call(self, method: str, X: Any, **params: Any) -> Any:
        if not self._is_recipe():
            return getattr(super(), method)(X, **params)
        (_, encoder), (_, model) = self.steps
        return getattr(model, method)(encoder.transform_lazily(X), **params)


def _refuse_missing(y: Any, argument: str) -> None:
    for column in target_columns(y):
        if has_missing(column):
            name = argument if column.name in (None, "") else repr(column.name)
            raise ValueError(
                f"The target {name} has missing values (NaN, None or null). Drop those rows."
            )


def tabular_pipeline(task: str, random_state: Any = None, **network: Any) -> Pipeline:
    """Return an estimator that learns from a raw data frame.

    It encodes each column by its kind, tries ever more flexible networks on held-out rows while
    they help, and averages a few of the best.

    Parameters
    ----------
    task : {"classifier", "regressor"}
        Whether the target is a class or a number.
    random_state : int, RandomState or None, default=None
        Seeds the held-out rows and the networks.
    **network
        Parameters for every `MLPClassifier` or `MLPRegressor`, such as `class_weight`, `loss`
        and `quantile`.

    Returns
    -------
    pipeline : Pipeline
        Its steps are "encoder", a `TableEncoder`, and "model": an `EnsembleClassifier`, or an
        `EnsembleRegressor` inside a `ScaledTargetRegressor`.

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
    shared: dict[str, Any] = {
        "hidden_layer_sizes": (64, 64),
        "learning_rate": "cosine",
        "max_iter": 40,
        "beta_2": 0.95,
        "standardize": False,
    }
    ensemble: Ensemble
    if task == "classifier":
        classifier = MLPClassifier(learning_rate_init=0.01, dropout=0.1, **shared)
        ensemble = EnsembleClassifier(classifier, list(map(dict, CLASSIFIERS)), n_networks=8)
    else:
        # Dropout before a ReLU shifts the mean prediction, so only the last layer has it.
        regressor = MLPRegressor(learning_rate_init=0.003, dropout=(0, 0.1), **shared)
        ensemble = EnsembleRegressor(regressor, list(map(dict, REGRESSORS)), n_networks=5)
    network = {f"estimator__{name}": value for name, value in network.items()}
    ensemble.set_params(ordered=True, random_state=random_state, **network)
    encoder = TableEncoder(
        PiecewiseLinearEncoder(16 if task == "classifier" else 64),
        max_categories=2048,
        max_total_categories=2048,
        whole_numbers=True,
        whiten=True,
        target="classes" if task == "classifier" else "numbers",
    )
    if network.get("estimator__loss") == "quantile":  # a column may set the spread, not the mean
        encoder.target = None
    model = ensemble if task == "classifier" else ScaledTargetRegressor(ensemble)
    return TablePipeline([("encoder", encoder), ("model", model)])
