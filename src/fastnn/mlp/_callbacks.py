"""`fit(callback=...)` and scikit-learn's `set_callbacks`, as one hook after each epoch."""

from collections.abc import Callable
from typing import Any

from sklearn import get_config

from fastnn.mlp._data.feed import Feed
from fastnn.mlp._fitting import FitCall, Samples
from fastnn.mlp._training.loop import Hooks, train

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:  # before scikit-learn 1.9

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass

    def with_callbacks(method: Any) -> Any:
        return method


def train_watched(
    call: FitCall,
    feed: Feed,
    hooks: Hooks,
    samples: Samples,
    validation: Samples | None = None,
    callback: Callable[[Any], Any] | None = None,
) -> None:
    """Train. Each callback gets a model of its own, which is made only if it looks."""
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
