"""The half of an MLP that trains. The classifier and the regressor add their targets to it."""

from collections.abc import Callable
from typing import Any, Self

from sklearn import get_config
from sklearn.utils import Tags

from fastnn._common.rules import CALLABLE, NONE
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._data.schema import ClassTotals
from fastnn.mlp._fitted import FittedMLP
from fastnn.mlp._fitting import FitCall, Samples
from fastnn.mlp._solvers import LBFGS, Hogwild
from fastnn.mlp._training.loop import Hooks, train

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:  # before scikit-learn 1.9

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass

    def with_callbacks(method: Any) -> Any:
        return method


def takes_batches(model: "BaseMLP") -> bool:
    if str(model.solver) == LBFGS.name:  # it may not have been checked yet
        raise AttributeError(
            f"partial_fit needs a mini-batch solver, and {model.solver} is not one."
        )
    return True


class BaseMLP(CallbackSupportMixin, FittedMLP):
    # So that a Pipeline with `transform_input` routes the validation set here unasked.
    __metadata_request__fit = dict.fromkeys(
        ("X_val", "y_val", "sample_weight_val", "callback"), True
    )

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callback: Callable[[Any], Any] | None = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), or an image stack
            Stacks of shape (n, h, w) or (n, h, w, c) are flattened, and uint8 ones divided by 255.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight in the loss. Only their ratios matter, and a row of weight 0 is as if
            absent.
        X_val, y_val, sample_weight_val : array-like, optional
            A validation set, which fills `validation_loss_curve_`. With `early_stopping` it
            replaces the held-out fraction.
        callback : callable, optional
            Called as ``callback(model)`` after each epoch, with a new model that can predict, be
            stored, and finish this fit under `warm_start`. A true result stops training. If it
            raises, this model stays as it was.

        Returns
        -------
        self

        Examples
        --------
        Before scikit-learn 1.10, a Pipeline needs ``transform_input`` to transform `X_val`:

        >>> import sklearn
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.pipeline import make_pipeline
        >>> from fastnn import MLPClassifier, StandardScaler
        >>> X, y = load_iris(return_X_y=True)
        >>> mlp = MLPClassifier(learning_rate="cosine", max_iter=5)
        >>> with sklearn.config_context(enable_metadata_routing=True):
        ...     pipeline = make_pipeline(StandardScaler(), mlp, transform_input=["X_val"])
        ...     _ = pipeline.fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
        >>> len(mlp.validation_loss_curve_)
        5

        `preprocess` does the same with no Pipeline:

        >>> mlp = MLPClassifier(learning_rate="cosine", max_iter=5, preprocess=StandardScaler())
        >>> len(mlp.fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2]).validation_loss_curve_)
        5
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")
        (NONE | CALLABLE).check(callback, "callback", "fit")
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit((X, y, sample_weight), False, validation, callback)

    def _fit(
        self,
        samples: Samples,
        incremental: bool,
        validation: Samples | None = None,
        callback: Callable[[Any], Any] | None = None,
        totals: ClassTotals | None = None,
    ) -> Self:
        """The one path of `fit` and, with `incremental`, of `partial_fit`."""
        with FitCall(self, incremental) as call:
            feed, hooks = call.prepare(samples, validation, totals)
            train_watched(call, feed, hooks, samples, validation, callback)
            call.finish()
        if (interrupt := call.engine.history.interrupt) is not None:
            raise interrupt  # now that the model has its finished epochs
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.non_deterministic = str(self.solver) == Hogwild.name
        return tags


def train_watched(
    call: FitCall,
    feed: Feed,
    hooks: Hooks,
    samples: Samples,
    validation: Samples | None = None,
    callback: Callable[[Any], Any] | None = None,
) -> None:
    """Train, with `callback` and scikit-learn's `set_callbacks` as one hook after each epoch.

    Each callback gets a model of its own, which is made only if it looks.
    """
    if callback is not None:
        hooks = hooks._replace(after_epoch=lambda: bool(callback(call.model_so_far())))
    if vars(call.model).get("_skl_callbacks"):
        _train_as_task(call.model, call, feed, hooks, (*samples, *(validation or ())))
    else:  # a task costs more than a small epoch
        train(call.engine, feed, hooks)


@with_callbacks
def _train_as_task(model: Any, call: FitCall, feed: Feed, hooks: Hooks, given: tuple) -> None:
    names = ("sample_weight", "X_val", "y_val", "sample_weight_val")
    metadata = {n: value for n, value in zip(names, given[2:], strict=False) if value is not None}
    at_begin, at_end = (
        {"estimator": model, "X": given[0], "y": given[1]}
        | {"metadata": _wanted(metadata, model._skl_callbacks, hook)}
        for hook in ("on_fit_task_begin", "on_fit_task_end")
    )
    # scikit-learn sets these on a copy of the old model, none of whose attributes may remain.
    at_end["reconstruction_attributes"] = lambda: {"__dict__": vars(call.model_so_far())}

    def after_epoch() -> bool:
        epoch = task.subcontext(task_name="epoch").call_on_fit_task_begin(**at_begin)
        stops = epoch.call_on_fit_task_end(**at_end)
        return bool(hooks.after_epoch and hooks.after_epoch()) or stops

    count = 1 if call.incremental else call.settings.max_iter
    task = model._init_callback_context(max_subtasks=count)
    task.call_on_fit_task_begin(**at_begin)
    train(call.engine, feed, hooks._replace(after_epoch=after_epoch))
    task.call_on_fit_task_end(**at_end)


def _wanted(metadata: dict[str, Any], callbacks: Any, hook: str) -> dict[str, Any]:
    """Callbacks fail on what they have not asked for. They can ask from scikit-learn 1.10 on."""
    names = {"sample_weight"}
    if get_config()["enable_metadata_routing"] and hasattr(callbacks, "get_metadata_routing"):
        names = callbacks.get_metadata_routing().consumes(hook, metadata)
    return {name: metadata[name] for name in metadata.keys() & names}
