"""`fit(callback=...)` and scikit-learn's `set_callbacks`, as one hook after each epoch."""

from collections.abc import Callable
from typing import Any

from sklearn import get_config

from fastnn.mlp._fitting import FitCall
from fastnn.mlp._training.state import Result

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:  # before scikit-learn 1.9

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass

    def with_callbacks(method: Any) -> Any:
        return method


class Watchers:
    """`rows` and `validation` are X, y and the sample weights, as the user passed them."""

    def __init__(self, call: FitCall, callback: Any, rows: tuple, validation: tuple | None) -> None:
        self.call, self.callback = call, callback
        self.task: Any = None
        estimator: Any = call.estimator
        if getattr(estimator, "_skl_callbacks", None):  # else a task costs more than a small epoch
            names = ("sample_weight", "X_val", "y_val", "sample_weight_val")
            given = zip(names, (rows[2], *(validation or ())), strict=False)
            metadata = {name: value for name, value in given if value is not None}
            facts = {"estimator": estimator, "X": rows[0], "y": rows[1]}
            self.at_begin, self.at_end = (
                facts | {"metadata": _wanted(metadata, estimator._skl_callbacks, hook)}
                for hook in ("on_fit_task_begin", "on_fit_task_end")
            )
            epochs = 1 if call.settings.incremental else call.settings.max_iter
            self.task = estimator._init_callback_context(max_subtasks=epochs)
            self.task.call_on_fit_task_begin(**self.at_begin)

    def after_epoch(self, result: Callable[[], Result]) -> bool:
        """Whether anyone asks to stop. Each gets a model of its own, made only if it looks."""
        stops = False
        if self.task is not None:
            epoch = self.task.subcontext(task_name="epoch")
            stops = self._end(epoch.call_on_fit_task_begin(**self.at_begin), result)
        if self.callback is None:
            return stops
        return bool(self.callback(self.call.model_after(result()))) or stops

    def after_fit(self, result: Result) -> None:
        if self.task is not None:
            self._end(self.task, lambda: result)

    def _end(self, task: Any, result: Callable[[], Result]) -> bool:
        return task.call_on_fit_task_end(
            **self.at_end, reconstruction_attributes=lambda: self.call.attributes_after(result())
        )


def _wanted(metadata: dict[str, Any], callbacks: Any, hook: str) -> dict[str, Any]:
    """Callbacks fail on what they have not asked for. They can ask from scikit-learn 1.10 on."""
    names = {"sample_weight"}
    if get_config()["enable_metadata_routing"] and hasattr(callbacks, "get_metadata_routing"):
        names = callbacks.get_metadata_routing().consumes(hook, metadata)
    return {name: metadata[name] for name in metadata.keys() & names}
