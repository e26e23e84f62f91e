"""Table regressors that were stored in format 2 name this class."""

from typing import Any

from fastnn.tabular._ensemble import EnsembleRegressor


class ScaledTargetRegressor(EnsembleRegressor):
    """It held an ensemble and scaled its target. It opens as an ensemble, which now does both."""

    @staticmethod
    def _upgrade(state: dict[str, Any], version: int) -> None:
        if version > 2:
            return
        unfitted, fitted = state.pop("regressor"), state.pop("regressor_", None)
        state |= vars(fitted or unfitted) | vars(unfitted) | state
        if fitted:
            state["target_range_"] = fitted.target_range_.reshape(2, -1) * state["scale_"]
            state["target_range_"] += state["center_"]
