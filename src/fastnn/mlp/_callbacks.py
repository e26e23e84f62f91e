"""Reports each epoch to the user's `callback`, and to those of scikit-learn's `set_callbacks`."""

from collections.abc import Callable
from typing import Any

from sklearn import get_config

from fastnn.mlp._call import Call
from fastnn.mlp._data.feed import Feed
from fastnn.mlp._samples import Samples
from fastnn.mlp._training.loop import Hooks, train

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:  # before scikit-learn 1.9

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass

    def with_callbacks(method: Any) -> Any:
        return method


def train_watched(
    call: Call, feed: Feed, hooks: Hooks, samples: Samples, callback: Callable[[Any], Any] | None
) -> None:
    """Each callback gets a model of its own, which is made only if it looks."""
    if callback is not None:
        hooks = hooks._replace(after_epoch=lambda: bool(callback(call.model_so_far())))
    if vars(call.model).get("_skl_callbacks"):
        _train_as_task(call.model, call, feed, hooks, samples)
    else:  # a task costs more than a small epoch
        train(call.engine, feed, hooks)


@with_callbacks
def _train_as_task(model: Any, call: Call, feed: Feed, hooks: Hooks, samples: Samples) -> None:
    at_begin = _arguments(model, samples, "on_fit_task_begin")
    at_end = _arguments(model, samples, "on_fit_task_end")
    # scikit-learn sets these on a copy of the old model, none of whose attributes may remain.
    at_end["reconstruction_attributes"] = lambda: {"__dict__": vars(call.model_so_far())}
    open_epochs = []  # at most one

    def before_epoch() -> None:
        open_epochs.append(task.subcontext(task_name="epoch").call_on_fit_task_begin(**at_begin))

    def after_epoch() -> bool:
        stops = open_epochs.pop().call_on_fit_task_end(**at_end)
        return bool(hooks.after_epoch and hooks.after_epoch()) or stops

    settings = call.engine.settings
    task = model._init_callback_context(
        max_subtasks=1 if settings.incremental else settings.max_iter
    )
    task.call_on_fit_task_begin(**at_begin)
    train(call.engine, feed, hooks._replace(before_epoch=before_epoch, after_epoch=after_epoch))
    for epoch in open_epochs:  # Ctrl-C cut it short, or L-BFGS found no step
        epoch.call_on_fit_task_end(**at_end)
    task.call_on_fit_task_end(**at_end)


def _arguments(model: Any, samples: Samples, hook: str) -> dict[str, Any]:
    """Callbacks fail on metadata that they have not asked for. They can from scikit-learn 1.10."""
    given = {"sample_weight": samples.weights}
    if (validation := samples.validation) is not None:
        given.update(X_val=validation.X, y_val=validation.y, sample_weight_val=validation.weights)
    given = {name: value for name, value in given.items() if value is not None}
    wanted, callbacks = {"sample_weight"}, model._skl_callbacks
    if get_config()["enable_metadata_routing"] and hasattr(callbacks, "get_metadata_routing"):
        wanted = callbacks.get_metadata_routing().consumes(hook, given)
    metadata = {name: given[name] for name in given.keys() & wanted}
    return {"estimator": model, "X": samples.X, "y": samples.y, "metadata": metadata}
