"""The recipe."""

from typing import Any, Self

from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from fastnn._estimator import Estimator
from fastnn._rules import RANDOM_STATE, one_of
from fastnn.mlp import MLPClassifier, MLPRegressor
from fastnn.tabular._columns import target_columns
from fastnn.tabular._display import ShowsColumns
from fastnn.tabular._encoder import TableEncoder
from fastnn.tabular._ensemble import EnsembleClassifier, EnsembleRegressor
from fastnn.tabular._kinds import has_missing
from fastnn.tabular._piecewise import PiecewiseLinearEncoder

# The candidates, as the L1 penalty and the epochs: from clean signals to noisy ones.
CLASSIFIERS = ((1e-4, 40), (5e-4, 40), (1.5e-3, 40), (4e-3, 20))
REGRESSORS = ((2e-5, 60), (1e-4, 60), (5e-4, 30), (2e-3, 20))


class TablePipeline(ShowsColumns, Pipeline, Estimator):
    """A `Pipeline` that names a missing target, and that a failed `fit` leaves as it was."""

    steps: list[tuple[str, Any]]

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit each step, as `Pipeline.fit` does."""
        if y is None:
            raise ValueError("TablePipeline requires y to be passed, but the target y is None.")
        for column in target_columns(y):
            if has_missing(column):
                name = "y" if column.name in (None, "") else repr(column.name)
                raise ValueError(
                    f"The target {name} has missing values (NaN, None or null). Drop those rows."
                )
        steps = list(self.steps)
        states = [(step, vars(step).copy()) for _, step in steps if hasattr(step, "fit")]
        try:
            return super().fit(X, y, **params)
        except BaseException:  # a new encoder must not feed the old networks
            self.steps = steps
            for step, state in states:
                step.__dict__ = state
            raise


def tabular_pipeline(task: str, random_state: Any = None) -> Pipeline:
    """Return an estimator that learns from a raw data frame.

    It encodes each column by its kind, tries four strengths of regularisation on held-out rows,
    and averages a few small networks.

    Parameters
    ----------
    task : {"classifier", "regressor"}
        Whether the target is a class or a number.
    random_state : int, RandomState or None, default=None
        Seeds the held-out rows and the networks.

    Returns
    -------
    pipeline : Pipeline
        Its steps are "encoder", a `TableEncoder`, and "model": an `EnsembleClassifier`, or an
        `EnsembleRegressor` inside a `TransformedTargetRegressor` that standardises the target.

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
        "beta_2": 0.95,
    }
    model: Any
    if task == "classifier":
        n_bins = 16
        classifier = MLPClassifier(learning_rate_init=0.01, dropout=0.1, **shared)
        model = EnsembleClassifier(
            classifier, _candidates(CLASSIFIERS), n_networks=8, random_state=random_state
        )
    else:
        n_bins = 64
        # Dropout before a ReLU shifts the mean prediction, so only the last layer has it.
        regressor = MLPRegressor(learning_rate_init=0.003, dropout=(0, 0.1), **shared)
        model = TransformedTargetRegressor(
            EnsembleRegressor(regressor, _candidates(REGRESSORS), random_state=random_state),
            transformer=StandardScaler(),
            check_inverse=False,
        )
    encoder = TableEncoder(PiecewiseLinearEncoder(n_bins))
    return TablePipeline([("encoder", encoder), ("model", model)])


def _candidates(settings: tuple[tuple[float, int], ...]) -> list[dict[str, Any]]:
    return [{"input_l1": penalty, "max_iter": epochs} for penalty, epochs in settings]
